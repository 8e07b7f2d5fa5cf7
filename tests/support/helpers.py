import io
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import chdir, contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pyarrow.parquet as pq
import pytest

from wattback.cli import app
from wattback.commands import options
from wattback.readers import formats

ROOT = Path(__file__).resolve().parents[2]
EXAMPLE = ROOT / "examples" / "three-nodes"
CLUSTER = '[[nodes]]\nnames = "n[1-3]"\ncpus = 4\nwatts = [100, 300]\n'
START = datetime(2026, 3, 2, tzinfo=UTC)


def at(hours):
    """A time as sacct prints it, this many hours after START."""
    return f"{START + timedelta(hours=hours):%Y-%m-%dT%H:%M:%S}"


def us(hours):
    return round((START.timestamp() + hours * 3600) * 1e6)


def table(header, *rows, separator="|"):
    lines = (separator.join(map(str, row)) for row in rows)
    return "\n".join([header.replace(" ", separator), *lines, ""])


def csv(header, *rows):
    return table(header, *rows, separator=",")


def wh(result):
    """The ledger's lines that hold energy, in Wh."""
    return {name: line.kwh * 1000 for name, line in result.lines.items() if line.kwh > 1e-9}


def close(expected, rel=1e-9):
    return pytest.approx(expected, rel=rel, abs=1e-7)


def read_history(paths, folder, timezone=None, format=None, columns=None, dates=None, decimal=None):
    settings = options.settings_of(None, timezone)
    reading = options.read_options(settings, format, columns, dates, decimal)
    history = formats.read(paths, [], reading, Path(tempfile.mkdtemp(dir=folder)))
    tables = {
        name: [row for file in files for row in pq.read_table(file).to_pylist()]
        for name, files in history.files.items()
    }
    tables["attempts"].sort(key=lambda a: (a["job"] or "", a["task"] or "", a["end_us"] or 0))
    rows = sum(file.rows for file in history.origin.files)
    return SimpleNamespace(**tables, origin=history.origin, rows=rows)


def pluck(rows, *names):
    return [row[names[0]] if len(names) == 1 else tuple(row[n] for n in names) for row in rows]


def cli(*arguments, input="", cwd=".", check=False, **of_a_process):
    """Run the command line, and return what `subprocess.run` would.

    It runs in this process, which saves a second. Any other option of `subprocess.run`, such as
    `env`, starts a process, as `cli_process` does.
    """
    if of_a_process:
        return cli_process(*arguments, input=input, cwd=cwd, check=check, **of_a_process)
    words = ["wattback", *map(str, arguments)]
    stdin, stdout, stderr = (
        io.TextIOWrapper(io.BytesIO(text.encode()), encoding="utf-8", write_through=True)
        for text in (input, "", "")
    )
    status = 0
    with (
        mock.patch.multiple(sys, argv=words, stdin=stdin, stdout=stdout, stderr=stderr),
        _process_state_restored(),
        chdir(cwd),
    ):
        try:
            app.main()
        except SystemExit as stop:
            status = stop.code or 0
    printed = (stream.buffer.getvalue().decode() for stream in (stdout, stderr))
    done = subprocess.CompletedProcess(words, status, *printed)
    if check:
        done.check_returncode()
    return done


def cli_process(*arguments, **keywords):
    """Run the command line in a process of its own."""
    command = [sys.executable, "-m", "wattback", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, encoding="utf-8", **keywords)


@contextmanager
def _process_state_restored():
    """Undo what a command may set for its whole process. Its terminal is 80 columns wide."""
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    handlers = {number: signal.getsignal(number) for number in numbers}
    hooks = sys.excepthook, sys.unraisablehook
    try:
        with mock.patch.dict(os.environ, COLUMNS="80"):
            yield
    finally:
        sys.excepthook, sys.unraisablehook = hooks
        for number, handler in handlers.items():
            signal.signal(number, handler)
