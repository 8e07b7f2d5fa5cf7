"""SQL that reads times, durations and numbers however a file spells them.

A file has one spelling throughout, so one telling value (the 31st, or `1,5`) settles it.
Where none does, the user is asked.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc

from wattback.core.database import literal
from wattback.core.errors import InputError
from wattback.readers.intake import ReadOptions
from wattback.readers.tables import quick
from wattback.readers.tables.columns import Column

DATE_ORDERS = ("dmy", "mdy", "serial", "epoch")
_LAST_US = 7_258_118_400_000_000  # the year 2200
# An outage may end in the year 9999, for "never". Its reader then leaves it open.
_OUTAGE_ENDS = ("end", "TimeEnd")
_NEVER_US = 253_402_400_000_000_000
_CLOCKS = (" %H:%M", " %H:%M:%S", "", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
_NAMED_DATES = ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d-%b-%y", "%d-%b-%Y")
_DAY = r"(1[3-9]|2\d|3[01])"
_SERIAL = r"(3[3-9]|[45]\d)\d\d\d"  # 1990 to 2064 in a spreadsheet's days
# Patterns whose presence anywhere in a file shows how it writes times, or numbers.
_TIME_CLUES = {
    "slashed": r"^\d\d?[/-]\d\d?[/-]\d\d",
    "dmy": rf"^{_DAY}[/-]\d\d?[/-]\d\d",
    "mdy": rf"^\d\d?[/-]{_DAY}[/-]\d\d",
    "day_count": rf"^{_SERIAL}([.,]\d+)?$",
    "serial": rf"^{_SERIAL}[.,]\d*[1-9]",
    "compact": r"^(19[7-9]|20\d)\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])$",
    "count": r"^(\d{1,7}|\d{9,}|(1[0-8]|2[1-9]|[3-9]\d)\d{6})([.,]\d+)?$",
    "epoch": r"^(\d{1,4}|[12]\d{4}|[6-9]\d{4}|\d{6,})([.,]\d+)?$",
}
_ZONED = r"^\d{4}[-/].*:\d\d[.\d]* ?(Z|UTC|[-+]\d\d(:?\d\d)?)$"
_EPOCH = r"^[12]\d{9}(\d{3}|\d{6}|\d{9}|[.,]\d+)?$"
_DATE = r"^\d{1,4}[-/.]\d\d?[-/.]\d|^(\d\d?[ -][A-Za-z]{3,9}|[A-Za-z]{3,9} +\d\d?),?[ -]+\d\d"
_NUMBER_CLUES = {
    "comma_group": r"^-?[1-9]\d{0,2},\d{3}$",
    "point_group": r"^-?[1-9]\d{0,2}\.\d{3}$",
    ",": r"\d,(\d\d?|\d{4,})([eE].*)?$|^-?(0|\d{4,}),\d|\.\d{3}[.,]|\d[ \x{a0}\x{202f}]\d{3},",
    ".": r"\d\.(\d\d?|\d{4,})([eE].*)?$|^-?(0|\d{4,})\.\d|,\d{3}[.,]|\d[ \x{a0}\x{202f}]\d{3}\.",
}


@dataclass(frozen=True)
class Spelling:
    """How one file writes its times and numbers. `dates` is one of DATE_ORDERS, or `compact`."""

    timezone: str
    dates: str | None = None
    decimal: str = "."

    def read(self, column: Column, text: str) -> str:
        """Return SQL for the value of the SQL expression `text`, or null if it is unreadable."""
        readers = {"time": self.time_us, "duration": duration_s, "number": self.number}
        return readers[column.kind](text) if column.kind in readers else text

    def number(self, text: str) -> str:
        """Return SQL for `text` as a number, given the decimal mark and any thousands marks."""
        mark, group = (",", r"\.") if self.decimal == "," else (r"\.", ",")
        group = rf"[{group} '\x{{a0}}\x{{202f}}]"
        shape = rf"[-+]?(\d{{1,3}}({group}\d{{3}})+|\d*)({mark}\d*)?([eE][-+]?\d\d?)?"
        bare = f"replace(regexp_replace({text}, {literal(group)}, '', 'g'), ',', '.')"
        return f"""CASE WHEN length({text}) < 40 AND regexp_full_match({text}, {literal(shape)})
                        THEN TRY_CAST({bare} AS DOUBLE) END"""

    def time_us(self, text: str) -> str:
        """Return SQL for `text` as microseconds since 1970 in UTC.

        An epoch of 13, 16 or 19 digits can only be in milli-, micro- or nanoseconds.
        """
        number = self.number(text)
        if self.dates == "serial":
            counted = self.local_us(
                f"TRY(make_timestamp(CAST(round(({number} - 25569) * 86400) AS BIGINT) * 1000000))"
            )
        elif self.dates == "compact":
            counted = self.local_us(f"try_strptime({text}, '%Y%m%d')")
        else:
            counted = f"TRY_CAST({number} * 1e6 AS BIGINT)"
        iso = self.local_us(f"TRY_CAST({text} AS TIMESTAMP)")
        return rf"""CASE
            WHEN length({text}) = 19 AND {text} LIKE '____-__-_____:__:__' THEN {iso}
            WHEN length({text}) = 10 AND NOT contains({text}, '.')
                 AND TRY_CAST({text} AS UINTEGER) IS NOT NULL
                THEN TRY_CAST({text} AS BIGINT) * 1000000
            WHEN length({text}) IN (13, 16, 19) AND regexp_matches({text}, '^[12]\d+$')
                THEN CAST(left({text} || '000', 16) AS BIGINT)
            WHEN regexp_matches({text}, '{_ZONED}')
                THEN epoch_us(TRY_CAST(regexp_replace(regexp_replace({text}, ' ([-+Z])', '\1'),
                    '([T ]\d\d?:\d\d)([-+Z])', '\1:00\2') AS TIMESTAMPTZ))
            WHEN regexp_matches({text}, '^\d{{4}}[-/][\d/T :.-]*$') THEN {iso}
            WHEN regexp_matches({text}, '[:/]|[A-Za-z]{{3}}|\d-\d|\.\d\d?\.')
                THEN {self.local_us(self._written(text))}
            ELSE {counted} END"""

    def has_local_times(self, times: pa.ChunkedArray) -> bool:
        """Return whether a time column, as text or converted, has a time without a zone."""
        if not pa.types.is_string(times.type):
            return bool(pa.types.is_timestamp(times.type) and times.null_count < len(times))
        if self.dates in {"serial", "compact"} and _any_match(times, r"^(\d{5}([.,]\d+)?|\d{8})$"):
            return True
        return _any_match(times.filter(pc.invert(pc.match_substring_regex(times, _ZONED))), _DATE)

    def has_fixed_times(self, times: pa.ChunkedArray) -> bool:
        """Return whether such a column has an epoch, or a time with a zone."""
        if not pa.types.is_string(times.type):
            return bool(pa.types.is_integer(times.type) and times.null_count < len(times))
        return _any_match(times, f"{_ZONED}|{_EPOCH}")

    def _written(self, text: str) -> str:
        """Return SQL for a date that does not start with its year.

        The date's shape picks the few formats to try.
        """
        starts = {"[.]": "%d.%m."}
        if self.dates in {"dmy", "mdy"}:
            order = "%d/%m/" if self.dates == "dmy" else "%m/%d/"
            starts = {"/": order, "-": order.replace("/", "-")} | starts

        def parsed(*dates: str) -> str:
            formats = literal([date + clock for date in dates for clock in _CLOCKS])
            return rf"try_strptime(regexp_replace({text}, ',? +|(\d)T', '\1 ', 'g'), {formats})"

        cases = " ".join(
            rf"WHEN regexp_matches({text}, '^(\d\d?{mark}){{2}}{digits}') THEN {parsed(day + year)}"
            for mark, day in starts.items()
            for digits, year in ((r"\d{4}", "%Y"), ("", "%y"))
        )
        return f"CASE {cases} ELSE {parsed(*_NAMED_DATES)} END"

    def local_us(self, timestamp: str) -> str:
        """Return SQL for a local timestamp in UTC. In a repeated hour, it takes the second."""
        if self.timezone == "UTC":
            return f"epoch_us({timestamp})"
        return f"epoch_us(timezone({literal(self.timezone)}, {timestamp}))"


def _any_match(texts: pa.ChunkedArray, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(texts, pattern)).as_py())


def last_plausible_us(column: Column) -> int:
    """Return the latest time that a column of times can hold."""
    return _NEVER_US if column.name in _OUTAGE_ENDS else _LAST_US


def plausible(column: Column, value: str) -> str:
    """Return SQL for whether a parsed value is in range."""
    if column.kind != "time":
        return f"{value} IS NOT NULL"
    return f"{value} BETWEEN 0 AND {last_plausible_us(column)}"


def duration_s(text: str) -> str:
    """Return SQL for the seconds in Slurm's `[days-][hours:]minutes:seconds[.fraction]`."""

    def part(index: int) -> str:
        return f"TRY_CAST(split_part(split_part({text}, '-', -1), ':', {index}) AS DOUBLE)"

    return rf"""CASE WHEN {text} = '00:00:00' THEN 0
        WHEN regexp_full_match({text}, '(\d{{1,6}}-)?\d{{1,9}}(:\d\d?){{1,2}}(\.\d+)?')
        THEN {part(-1)} + 60 * {part(-2)} + 3600 * coalesce({part(-3)}, 0)
             + 86400 * coalesce(TRY_CAST(split_part({text}, '-', -2) AS DOUBLE), 0) END"""


def find_spelling(
    blocks: Iterator[pa.Table],
    columns: Sequence[Column],
    separator: str,
    options: ReadOptions,
    file: str,
) -> tuple[Spelling, Iterator[pa.Table]]:
    """Return the file's spelling and all its blocks, reading only as far as settles it.

    Raises `InputError`, naming the option to give, if no value settles it.
    """
    seen: list[pa.Table] = []
    clues: dict[str, str] = {}
    question = None
    for block in blocks:
        seen.append(block)
        clues = _find_clues(block, columns) | clues
        dates, decimal, question = _settle(clues, separator, options)
        if not question:
            return Spelling(options.timezone.key, dates, decimal), chain(seen, blocks)
    if question:
        raise InputError(f"{file}, {question}")
    return Spelling(options.timezone.key), iter(())


def _find_clues(block: pa.Table, columns: Sequence[Column]) -> dict[str, str]:
    """Return the line and value at which each clue is first found."""
    found: dict[str, str] = {}
    for column in columns:
        if column.kind not in {"time", "number"}:
            continue
        patterns = _NUMBER_CLUES if column.kind == "number" else _TIME_CLUES
        usual = r"^\d*$" if column.kind == "number" else r"^(\d{4}-|\d{10}$|[A-Za-z]*$)"
        if quick.converted(block[column.name], column) is not None:
            continue
        rows = block.select([column.name, "line"])
        rows = rows.filter(pc.invert(pc.match_substring_regex(rows[0], usual)))
        values = pc.utf8_trim_whitespace(rows[0])
        if column.kind == "time":
            patterns = {**patterns, ",": r"^\d+,\d+$"}
        for clue, pattern in patterns.items():
            at = pc.index(pc.match_substring_regex(values, pattern), True).as_py()
            if at >= 0:
                found.setdefault(clue, f"line {rows['line'][at]}: {values[at].as_py()!r}")
    return found


def _settle(
    clues: dict[str, str], separator: str, options: ReadOptions
) -> tuple[str | None, str, str | None]:
    """Return the date order, the decimal mark, and any question that the user must answer."""
    question = None
    dates = options.dates
    if not dates and "slashed" in clues:
        orders = [order for order in ("dmy", "mdy") if order in clues]
        dates = orders[0] if len(orders) == 1 else None
        if not dates:
            question = (
                f"{clues['slashed']} can be day first or month first, and the other dates do "
                "not settle it. Give --dates dmy or --dates mdy."
            )
    elif not dates and "day_count" in clues and "epoch" not in clues:
        dates = "serial" if "serial" in clues else None
        if not dates:
            question = (
                f"{clues['day_count']} can be a spreadsheet's day number or seconds. "
                "Give --dates serial or --dates epoch."
            )
    elif not dates and "compact" in clues and "count" not in clues:
        dates = "compact"
    marks = [mark for mark in ".," if mark in clues]
    decimal = options.decimal or (marks[0] if len(marks) == 1 else None)
    ambiguous = clues.get("comma_group") if separator != "," else None
    ambiguous = ambiguous or (clues.get("point_group") if separator == ";" else None)
    ambiguous = clues[","] if len(marks) == 2 else ambiguous
    if not decimal and ambiguous:
        question = (
            f"{ambiguous} can hold a decimal mark or a thousands mark, and the other numbers do "
            "not settle it. Give --decimal . or --decimal ,"
        )
    return dates, decimal or ".", question
