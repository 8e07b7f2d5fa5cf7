"""Shows progress, and sends a result to the terminal and to files."""

import json
import os
import re
import sys
import textwrap
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import pyarrow as pa
from rich.console import Console
from typer import Exit

from wattback.cli.destinations import Destinations
from wattback.cli.options import OUTPUT
from wattback.core import progress
from wattback.core.errors import InputError
from wattback.core.text import printable
from wattback.ledger.anonymise import without_names
from wattback.ledger.result import Input
from wattback.report import files, terminal
from wattback.report.blocks import Report, Text
from wattback.report.table_folder import TableFolder

if TYPE_CHECKING:
    from wattback.advice.result import Advice

_WARNINGS_SHOWN = 4
_PADDING = re.compile(r"(?m) +((?:\x1b\[[\d;]*m)*)$")  # at the end of a line
_QUIET_S = 10  # between lines of progress, when no one is watching


def note(text: str) -> None:
    """Print a line on standard error, with nothing in it that a terminal would obey."""
    print(printable(text), file=sys.stderr)


def _print_warning(text: str) -> None:
    """Print a warning, wrapped if a person reads it, and on one line for a log."""
    console, text = Console(stderr=True), printable(f"Note: {text}")
    width = console.width if console.is_terminal else len(text)
    for line in textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False):
        note(line)


def _show(report: Report) -> None:
    console = Console(highlight=False)
    with console.capture() as shown:
        console.print(terminal.render(report), crop=False)
    print(_PADDING.sub(r"\1", shown.get()), end="", flush=True)


@contextmanager
def showing_progress(anonymise: bool = False) -> Iterator[None]:
    """Show each step on standard error: as a spinner in a terminal, or else now and then."""

    def shown(step: str) -> str:
        return printable(without_names(step) if anonymise else step)

    console = Console(stderr=True)
    if console.is_terminal:
        with (
            console.status("Starting") as status,
            progress.listening(
                lambda step: status.update(console.render_str(shown(step), markup=False))
            ),
        ):
            yield
        return
    last, last_step = time.monotonic(), ""

    def now_and_then(step: str) -> None:
        nonlocal last, last_step
        if time.monotonic() - last > _QUIET_S and step != last_step:
            last, last_step = time.monotonic(), step
            note(shown(step))

    with progress.listening(now_and_then):
        yield


def _page(report: Report) -> str:
    from wattback.report import page  # whose libraries take long to import

    return page.render(report)


def present_demo(compute: Callable[[], "Advice"], as_json: bool, html: Path) -> None:
    """Print the demo's audit, its finding on the nodes and its plan, and write the plan's page."""
    from wattback.report.commands import advise, audit
    from wattback.report.commands.nodes.text import headline

    destinations = Destinations(html)
    destinations.check("demo", {}, [])
    with showing_progress():
        advice = compute()

    def show() -> Iterable[str]:
        if as_json:
            print(json.dumps(advice.audit.to_dict() | {"advice": advice.to_dict()}, indent=2))
            return ()
        first = audit.report(advice.audit)
        on_nodes = Text(headline(advice.nodes) if advice.nodes else "")
        _show(replace(first, blocks=[*first.blocks, on_nodes]))
        _warn(advice.audit.warnings, everything=False)
        print()
        _show(advise.report(advice))
        return ()

    def write_page() -> Iterable[str]:
        return destinations.write_page(lambda: _page(advise.report(advice)))

    _deliver({"result": show, "page": write_page})


class Presentable(Protocol):
    """What the command line needs of every result."""

    @property
    def warnings(self) -> tuple[str, ...]:
        """The notes to print on standard error."""

    @property
    def tables(self) -> Mapping[str, pa.Table]:
        """The tables that `--tables` writes, by name."""

    def to_dict(self) -> dict[str, Any]:
        """Return the document that `--json` prints."""


Result = TypeVar("Result", bound=Presentable)


def present(
    compute: Callable[..., Result],
    report: Callable[[Result], Report],
    sources: Sequence[object] | None,
    shared: Mapping[str, Any],
    policy_out: Path | None = None,
) -> Result:
    """Call `compute` with the shared options, and send its result where those of OUTPUT say.

    `report` lays the result out, for both the terminal and the page. `sources` are the files that
    it reads, which no output may replace.
    """
    given = {name: value for name, value in shared.items() if name not in OUTPUT}
    inputs = [*(sources or []), *(given.get("outages") or [])]
    inputs += [given.get(name) for name in ("cluster", "price", "carbon", "meter", "policy")]
    inputs.append(given.get("temperature"))
    anonymise, as_json = bool(given.get("anonymise")), shared["json"]
    tables = None
    if shared["tables"]:
        tables = TableFolder(shared["tables"], shared["table_format"] == "parquet", inputs)
    destinations = Destinations(shared["html"], policy_out, tables, anonymise)
    call = partial(compute, **given)
    with _errors_without_names() if anonymise else nullcontext():
        destinations.check(call.func.__name__, call.keywords, inputs)
        with showing_progress(anonymise):
            result = call()

    def show() -> Iterable[str]:
        if as_json:
            print(json.dumps(result.to_dict(), indent=2, allow_nan=False), flush=True)
        else:
            _show(report(result))
        _warn(result.warnings, everything=as_json or shared["problems"])
        if (problems := result.tables.get("problems")) is not None:
            _list_problems(problems, shared["problems"], getattr(result, "input", None))
        return ()

    # The page is last, since drawing takes the most memory and is the likeliest to be killed.
    outputs: dict[str, Callable[[], Iterable[str]]] = {
        "tables": lambda: destinations.write_tables(result.tables),
        "policy": lambda: destinations.write_policy(getattr(result, "policy_file", None)),
        "result": show,
        "page": lambda: destinations.write_page(lambda: _page(report(result))),
    }
    _deliver(outputs, anonymise)
    return result


def _deliver(outputs: Mapping[str, Callable[[], Iterable[str]]], anonymise: bool = False) -> None:
    """Produce every output, whichever of them fail. Then exit with 1 if any did, and say why."""
    remarks: list[str] = []
    failures: dict[str, Exception] = {}
    for name, produce in outputs.items():
        try:
            remarks += produce()
        except Exception as error:
            failures[name] = error
    closed_pipe = isinstance(failures.get("result"), BrokenPipeError)
    if closed_pipe and len(failures) == 1:
        raise failures["result"]  # which is no error to print
    for remark in remarks:
        note(remark)
    if failures:
        if os.environ.get("WATTBACK_DEBUG"):
            raise next(iter(failures.values()))
        causes = (f"The {name} failed: {_cause(error)}" for name, error in failures.items())
        message = f"{' '.join(causes)} The other outputs are complete."
        note(f"wattback: {without_names(message) if anonymise else message}")
        raise Exit(1)


def _cause(error: Exception) -> str:
    first_line = str(error).partition("\n")[0].rstrip(".")
    if isinstance(error, InputError):
        return f"{first_line}."
    return f"{': '.join(filter(None, [type(error).__name__, first_line]))}."


@contextmanager
def _errors_without_names() -> Iterator[None]:
    hint = "Leave out --anonymise to see all of this message."
    try:
        yield
    except Exception as error:
        message = str(error) if isinstance(error, InputError) else str(error).partition("\n")[0]
        if (hidden := without_names(message)) == message:
            raise
        if isinstance(error, InputError):
            raise InputError(f"{hidden} {hint}") from None
        raise RuntimeError(f"{type(error).__name__}: {hidden} {hint}") from None


def _list_problems(problems: pa.Table, wanted: bool, read: Input | None) -> None:
    if wanted:
        for batch in problems.to_batches(10_000):
            for row in batch.to_pylist():
                place = row["file"] if row["line"] is None else f"{row['file']}:{row['line']}"
                value = f": {row['value']}" if row.get("value") else ""
                note(f"{place}: {row['action']}: {row['reason']}{value}")
    elif read and read.repaired + read.rejected:
        odd = read.repaired + read.rejected + read.duplicates + read.unpaired
        note(f"--problems lists the odd rows ({odd:,}) with their line numbers.")


def _warn(warnings: Sequence[str], everything: bool) -> None:
    shown = (
        warnings
        if everything or len(warnings) <= _WARNINGS_SHOWN + 1
        else warnings[:_WARNINGS_SHOWN]
    )
    for warning in shown:
        _print_warning(warning)
    if more := len(warnings) - len(shown):
        note(f"{more} more notes: see --problems, --html or --json.")


def show_config(text: str, path: Path | None, as_json: bool) -> None:
    """Write a cluster.toml to `path`, keeping a copy of any that it replaces; or print it."""
    from wattback.report.fitted_modes import headlines

    if path:
        if copy := files.keep_copy(path, text):
            note(f"What {path} held before is kept in {copy}.")
        files.write_text(path, text)
        for sentence in headlines(text):
            note(sentence)
        note(f"Wrote {path}. Check your nodes' watts in it, then give it to audit as --cluster.")
    if as_json:
        print(json.dumps({"file": path and str(path), "text": text}, indent=2))
    elif not path:
        print(text, end="")
