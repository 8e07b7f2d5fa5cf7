import subprocess
import sys
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import pyarrow.parquet as pq
import pytest

from wattback import options
from wattback.readers import formats

EXAMPLE = Path(__file__).resolve().parents[1] / "examples" / "three-nodes"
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


def cli(*arguments, **keywords):
    command = [sys.executable, "-m", "wattback", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, encoding="utf-8", **keywords)
