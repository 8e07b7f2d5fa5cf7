"""An audit on one screen, with the finding first."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa
from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.padding import Padding
from rich.segment import Segment, Segments
from rich.style import Style
from rich.table import Table
from rich.text import Text

from wattback.core.text import counted
from wattback.ledger.result import Audit, Month
from wattback.report import statement, words
from wattback.report.palette import LEDGER
from wattback.report.words import LINE_NAMES, energy, figure, percent, shortened

_BAR_CELLS = 16
_WORDS_CELLS = 16  # the least that a column of words is wrapped to
_OWNERS = 12


def printable(text: object) -> str:
    """Text from a log, with nothing in it that a terminal would obey."""
    return "".join(char if char.isprintable() else "?" for char in str(text))


def say(text: object, style: str = "") -> Text:
    return Text(printable(text), style=style)


def verbatim(lines: Sequence[str]) -> Segments:
    """Lines to copy, which are never broken or indented: either would change what they do."""
    styled = (
        Segment(f"{printable(line)}\n", Style.parse("dim" if line.startswith("#") else "cyan"))
        for line in lines
    )
    return Segments(styled)


@dataclass(frozen=True)
class Grid:
    """A header and its rows: names on the left, figures on the right, and no figure ever broken.

    Columns that do not fit go on in another table below. `words` are the places of more columns of
    words, which may wrap, and `dim` those to show faintly. With `total`, the last row is bold.
    """

    rows: Sequence[Sequence[object]]
    words: Collection[int] = ()
    dim: Collection[int] = ()
    total: bool = False

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        cells = [[c if isinstance(c, Text) else say(c) for c in row] for row in self.rows]
        least = [
            min(_WORDS_CELLS, size) if place in self.words else size
            for place, size in enumerate(_sizes(cells))
        ]
        longest = max(cell_len(word) for row in cells for word in row[0].plain.split(" "))
        least[0] = min(longest, options.max_width - max(least[1:], default=0) - 2)
        parts: list[list[int]] = [[0]]
        for place in range(1, len(least)):
            if (
                len(parts[-1]) > 1
                and _width([least[p] for p in (*parts[-1], place)]) > options.max_width
            ):
                parts.append([0])
            parts[-1].append(place)
        for places in parts:
            table = Table(box=None, pad_edge=False, header_style="dim")
            for place in places:
                wraps = not place or place in self.words
                table.add_column(
                    cells[0][place],
                    justify="left" if wraps else "right",
                    no_wrap=not wraps,
                    overflow="fold",
                    style="dim" if place in self.dim else "",
                )
            for row in cells[1:]:
                if places is not parts[0] and not any(row[place] for place in places[1:]):
                    continue
                bold = self.total and row is cells[-1]
                table.add_row(*(row[place] for place in places), style="bold" if bold else "")
            if places is parts[0]:
                yield table
            elif table.row_count:
                yield Padding(table, (1, 0, 0, 0), expand=False)


def _sizes(rows: Sequence[Sequence[object]]) -> list[int]:
    return [max(cell_len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]


def _width(sizes: Sequence[int]) -> int:
    return sum(sizes) + 2 * (len(sizes) - 1)


def summary(audit: Audit, ascii_only: bool = False, width: int = 80) -> RenderableType:
    if audit.month:
        return _month(audit, audit.month, width)
    coverage = audit.coverage
    counts = {"job run": coverage.attempts, "user": coverage.users, "queue": coverage.queues}
    facts = [counted(count, noun) for noun, count in counts.items() if count]
    label = "Generated data. " if audit.generated else ""
    site = f"{audit.name}: " if audit.name else ""
    sizes = ", ".join([*facts, words.nodes(audit)])
    return Group(
        say(f"{label}{site}{words.covers(audit)}; {sizes}.", "dim"),
        Text(words.headline(audit), style="bold"),
        _ledger(audit, "#" if ascii_only else "█", width),
        *(Text(printable(line)) for line in (*_totals(audit), *_meter(audit), *_leads(audit))),
    )


def _month(audit: Audit, month: Month, width: int) -> RenderableType:
    """As many amounts have the month before beside them as the width allows."""
    for beside in range(6, 0, -1):
        cells = statement.month_cells(audit, month, _OWNERS, beside)
        cells = [[shortened(name, 22), *amounts] for name, *amounts in cells]
        if _width(_sizes(cells)) <= width:
            break
    before = [place for place, header in enumerate(cells[0]) if header == month.previous.name]
    table = Grid(cells, dim=before, total=True)
    notes = list(_meter(audit))
    if apart := words.apart(audit):
        notes.append(apart)
    if month.current.total and (span := words.wide_range(audit)):
        notes.append(f"Given what was assumed, the total may be {words.energy_range(span)}.")
    return Group(
        say(f"{audit.name}: " if audit.name else "", "bold")
        + say(statement.month_headline(audit, month), "bold"),
        table,
        *map(Text, notes),
        Text(statement.stamp(audit, month), style="dim"),
    )


def _ledger(audit: Audit, block: str, width: int) -> Grid:
    """A narrow terminal loses the bars and then the groups, and never a figure."""
    shown = words.covered_lines(audit)
    unit, scale = ("kWh", 1) if audit.covered_kwh >= 1 else ("Wh", 1_000)
    pue = audit.metrics.pue or 1
    # Cost is at the facility's meter, so the energy that it pays for stands beside it.
    priced = [] if audit.cost is None else ["cost"] if pue == 1 else ["with cooling", "cost"]
    rows: list[list[object]] = [["", "", unit, "share", *priced, "runs"]]
    largest, group = max((line.kwh for line in shown.values()), default=0), None
    for name, line in shown.items():
        bill = {"with cooling": figure(line.kwh * pue * scale), "cost": words.money(line.cost)}
        rows.append(
            [
                words.GROUP_NAMES[line.group] if line.group != group else "",
                LINE_NAMES[name],
                figure(line.kwh * scale),
                percent(line.kwh / audit.covered_kwh) if largest else "",
                *(bill[column] for column in priced),
                f"{line.attempts:,}" if line.attempts else "",
            ]
        )
        group = line.group
    spare = width - _width(_sizes(rows))
    if spare < 0:
        return Grid([row[1:] for row in rows])
    if spare < 8 or not largest:
        return Grid(rows, words=[1])
    cells = min(_BAR_CELLS, spare - 2) / largest
    bars = (Text(block * round(cells * shown[n].kwh), LEDGER[n].light) for n in shown)
    rows = [[*row, bar] for row, bar in zip(rows, ("", *bars), strict=True)]
    return Grid(rows, words=[1, len(rows[0]) - 1])


def _totals(audit: Audit) -> Iterator[str]:
    yield words.total(audit)
    if apart := words.apart(audit):
        yield apart


def _meter(audit: Audit) -> Iterator[str]:
    if audit.meter:
        yield statement.meter_finding(audit, audit.meter)


def _leads(audit: Audit) -> Iterator[str]:
    for key in ("account", "user"):
        for row in words.most_to_gain(audit, f"by_{key}", 1):
            kwh = row["lost_kwh"] + row["perhaps_lost_kwh"]
            yield (
                f"Most to gain, {key} {shortened(row[key])}: up to {energy(kwh)}, "
                f"{percent(kwh / row['kwh'])} of what it used."
            )
    for loop in words.most_to_gain(audit, "loops", 1):
        yield (
            f"Costliest crash loop: {loop['attempts']:,} failures, {energy(loop['kwh'])}, "
            f"job {words.job_ids(loop)}."
        )
    for node in words.most_to_gain(audit, "by_node", 1):
        yield (
            f"Costliest node, {shortened(node['node'])}: {energy(node['lost_kwh'])} lost, in "
            f"{node['lost_attempts']:,} of {counted(node['attempts'], 'run')}."
        )
    if audit.uncertainty and words.wide_range(audit):
        yield f"To narrow the range most, give {audit.uncertainty.best_input}."


def problems(table: pa.Table) -> Iterator[str]:
    """A line for each odd row."""
    for batch in table.to_batches(10_000):
        for row in batch.to_pylist():
            place = row["file"] if row["line"] is None else f"{row['file']}:{row['line']}"
            value = f": {row['value']}" if row.get("value") else ""
            yield printable(f"{place}: {row['action']}: {row['reason']}{value}")
