"""Shows progress, and sends a result to the terminal and to files."""

import json
import re
import sys
import textwrap
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import pyarrow as pa
from rich.console import Console, Group, RenderableType

from wattback import progress
from wattback.availability.result import Nodes
from wattback.cli.options import OUTPUT
from wattback.ledger.notes import counted
from wattback.ledger.result import Audit, Input, plain
from wattback.readers.importing import Stored
from wattback.report import files, nodes_words, terminal

if TYPE_CHECKING:
    from wattback.advice.result import Advice

_WARNINGS_SHOWN = 4
_PADDING = re.compile(r"(?m) +((?:\x1b\[[\d;]*m)*)$")  # at the end of a line
_QUIET_S = 10  # between lines of progress, when no one is watching


def note(text: str) -> None:
    print(terminal.printable(text), file=sys.stderr)


def _caution(text: str) -> None:
    """Wrapped for a person, and on one line for a log."""
    console, text = Console(stderr=True), terminal.printable(f"Note: {text}")
    width = console.width if console.is_terminal else len(text)
    for line in textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False):
        note(line)


def _show(summary: RenderableType) -> None:
    console = Console(highlight=False)
    with console.capture() as shown:
        console.print(summary, crop=False)
    print(_PADDING.sub(r"\1", shown.get()), end="", flush=True)


@contextmanager
def showing_progress() -> Iterator[None]:
    console = Console(stderr=True)
    if console.is_terminal:
        with (
            console.status("Starting") as status,
            progress.listening(
                lambda step: status.update(
                    console.render_str(terminal.printable(step), markup=False)
                )
            ),
        ):
            yield
        return
    last = time.monotonic()

    def now_and_then(step: str) -> None:
        nonlocal last
        if time.monotonic() - last > _QUIET_S:
            last = time.monotonic()
            note(step)

    with progress.listening(now_and_then):
        yield


def audit_summary(audit: Audit) -> RenderableType:
    console = Console()
    return terminal.summary(audit, console.options.ascii_only, console.width)


# The pages' libraries take long to import, so only a run with --html does.
def audit_page(audit: Audit) -> str:
    from wattback.report import page

    return page.render(audit)


def nodes_page(nodes: Nodes) -> str:
    from wattback.report import page

    return page.render_nodes(nodes)


def show_story(advice: "Advice", as_json: bool, html: Path) -> None:
    """The audit, the nodes' headline, and the plan."""
    from wattback.report import advice as report

    files.write_text(html, report.page(advice))
    if as_json:
        print(json.dumps(advice.audit.to_dict() | {"advice": advice.to_dict()}, indent=2))
    else:
        _show(audit_summary(advice.audit))
        _warn(advice.audit.warnings, everything=False)
        nodes = [terminal.say(nodes_words.headline(advice.nodes))] if advice.nodes else []
        _show(Group(*nodes, "", report.summary(advice)))
    note(f"The report is in {html}")


class Shown(Protocol):
    """What every result has."""

    @property
    def warnings(self) -> tuple[str, ...]: ...

    @property
    def tables(self) -> Mapping[str, pa.Table]: ...

    def to_dict(self) -> dict[str, Any]: ...


Result = TypeVar("Result", bound=Shown)


def present(
    compute: Callable[..., Result],
    summary: Callable[[Result], RenderableType],
    page: Callable[[Result], str],
    sources: Sequence[object] | None,
    shared: Mapping[str, Any],
    also_written: Path | None = None,
) -> Result:
    """Call `compute` with the shared options, and send its result where those of OUTPUT say."""
    given = {name: value for name, value in shared.items() if name not in OUTPUT}
    inputs = [*(sources or []), *(given.get("outages") or [])]
    inputs += [given.get(name) for name in ("cluster", "price", "carbon", "meter", "policy")]
    html, as_json = shared["html"], shared["json"]
    files.refuse_inputs([html, also_written], inputs)
    with showing_progress():
        result = compute(**given)
        if html:
            files.write_text(html, page(result))
    if shared["tables"]:
        write_tables(result.tables, shared["tables"], shared["table_format"] == "parquet", inputs)
    if as_json:
        print(json.dumps(result.to_dict(), indent=2, allow_nan=False))
    else:
        _show(summary(result))
    _warn(result.warnings, everything=as_json or shared["problems"])
    if (problems := result.tables.get("problems")) is not None:
        _list_problems(problems, shared["problems"], getattr(result, "input", None))
    if html:
        note(f"The report is in {html}")
    return result


def _list_problems(problems: pa.Table, wanted: bool, read: Input | None) -> None:
    if wanted:
        for line in terminal.problems(problems):
            note(line)
    elif read and (odd := read.repaired + read.rejected):
        note(f"--problems lists the odd rows ({odd:,}) with their line numbers.")


def _warn(warnings: Sequence[str], everything: bool) -> None:
    shown = (
        warnings
        if everything or len(warnings) <= _WARNINGS_SHOWN + 1
        else warnings[:_WARNINGS_SHOWN]
    )
    for warning in shown:
        _caution(warning)
    if more := len(warnings) - len(shown):
        note(f"{more} more notes: see --problems, --html or --json.")


def write_policy(text: str | None, path: Path | None) -> None:
    if path and text:
        files.write_text(path, text)
        note(f"The policy is in {path}. `wattback run {path}` tries it, and changes nothing.")
    elif path:
        note(f"There is no policy to run, so {path} was not written.")


def write_tables(
    tables: Mapping[str, pa.Table], folder: Path, parquet: bool, inputs: Sequence[object]
) -> None:
    files.refuse_inputs(files.table_paths(tables, folder, parquet), inputs)
    files.write_tables(tables, folder, parquet)
    note(f"The tables are in {folder}")


def show_stored(stored: Stored, folder: Path, as_json: bool) -> None:
    if as_json:
        print(json.dumps(plain(stored), indent=2))
    else:
        print(
            f"Read {counted(stored.rows, 'row')}: {counted(stored.added, 'new job record')}, "
            f"{stored.known:,} known already. {terminal.printable(folder)} now holds "
            f"{counted(stored.attempts, 'job record')}, {counted(stored.nodes, 'node')} and "
            f"{counted(stored.outages, 'outage')}."
        )
    if stored.stale:
        _caution(
            f"{counted(stored.stale, 'stored job')} still running when last seen are not in "
            "this import, so their energy stops there. Import logs that reach back to their start."
        )
    if stored.repaired or stored.rejected:
        _caution(
            f"{counted(stored.repaired, 'row')} repaired and {stored.rejected:,} set aside. "
            f"`wattback audit {folder} --problems` lists them."
        )


def show_config(text: str, path: Path | None, as_json: bool) -> None:
    if path:
        files.write_text(path, text)
        note(f"Wrote {path}. Check your nodes' watts in it, then give it to audit as --cluster.")
    if as_json:
        print(json.dumps({"file": path and str(path), "text": text}, indent=2))
    elif not path:
        print(text, end="")
