"""Which columns of a series say when each row holds, and their cells joined into whole times."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wattback.core.errors import InputError
from wattback.core.units import zone as zone_named
from wattback.readers.tables.columns import key

DATE = re.compile(
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d\d|\d\d?[ -][A-Za-z]{3,9}[ -]\d\d"
    r"|[A-Za-z]{3,9} \d\d?,? \d{4}"
)
_EPOCH = re.compile(r"[12]\d{9}(\d{3}){0,3}([.,]\d+)?")
_CLOCK = re.compile(r"\d\d?:\d\d(:\d\d([.,]\d+)?)?( ?[AaPp][Mm])?( ?[-–] ?\d\d?:\d\d(:\d\d)?)?")
_HOURS = re.compile(r"\d\d?\s*[-–]\s*\d\d?|\d\d?")
_DAY_NUMBER = re.compile(r"[345]\d{4}|20\d{6}")  # a spreadsheet's, or 20260302
_STARTS = {"start", "starting", "from", "begin", "beginning", "since", "von", "beginn"}
_ENDS = {"end", "ending", "to", "until", "till", "bis", "ende", "he"}
_INSTANTS = {"time", "timestamp", "datetime", "mtu", "stamp", "ts", "epoch", "zeit", "uhrzeit"}
_DATES = {"date", "day", "dt", "datum"}
_FILLERS = {
    *("interval", "period", "delivery", "valid", "point", "local", "settlement", "opr", "at"),
    *("unix", "ms", "s", "trading", "operating", "oper", "reading", "sample", "hour", "hours"),
    "hr",
}
_ZONES = {
    **dict.fromkeys(("utc", "gmt"), "UTC"),
    **dict.fromkeys(("cet", "cest"), "Europe/Brussels"),
    **dict.fromkeys(("eet", "eest"), "Europe/Helsinki"),
    **dict.fromkeys(("wet", "west"), "Europe/Lisbon"),
    "bst": "Europe/London",
    "ept": "America/New_York",
    "cpt": "America/Chicago",
    "mpt": "America/Denver",
    "ppt": "America/Los_Angeles",
    "aest": "Etc/GMT-10",
}
# People write these both for a fixed offset and for clocks that change in summer.
_UNCLEAR_ZONES = {"est", "edt", "cst", "cdt", "mst", "mdt", "pst", "pdt"}
_PARTS = {"deliveryinterval": 900, "settlementperiod": 1_800}  # numbered from 1; their seconds
_SERIAL_1970 = 25_569  # a spreadsheet's number for 1 January 1970
_ROLES = ("start", "end", "date", "zone")


@dataclass(frozen=True)
class TimeColumns:
    """The positions of the columns that say when a row holds.

    With a `date`, `start` and `end` hold clock times or hours of that date, and `part` numbers the
    periods within the hour or the day. With only an `end`, each time ends its period.
    """

    start: int | None = None
    end: int | None = None
    date: int | None = None
    part: int | None = None
    zone: str | None = None
    named: bool = False  # by the user, who has then said whether they start or end a period

    @property
    def positions(self) -> list[int]:
        """The positions of all these columns."""
        return [i for i in (self.start, self.end, self.date, self.part) if i is not None]


def words(header: str) -> list[str]:
    """Return a header's words in lower case, split at capitals too: `HourEnding` has two."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", header).lower()
    spaced = re.sub(r"(interval|^)(start|end)(time|date)", r"\1 \2 \3", spaced)
    return re.findall(r"[^\W\d_]+", spaced)


def is_time(cell: str) -> bool:
    """Return whether a cell starts with a date, or is an epoch."""
    return bool(DATE.match(cell) or _EPOCH.fullmatch(cell))


def names_time(header: str) -> bool:
    """Return whether a header names a column of times, whatever its cells look like."""
    own = set(words(re.sub(r"\(.*\)|\[.*\]", "", header))) - _FILLERS - _ZONES.keys()
    return bool(own) and own <= _STARTS | _ENDS | _INSTANTS | _DATES | _UNCLEAR_ZONES


def find_times(
    headers: Sequence[str], sample: Sequence[Sequence[str]], asked: str | None, option: str
) -> TimeColumns:
    """Return the columns of times: those that the option names, or else those the table shows.

    `sample` has the first cells of each column. Raises `InputError` if they cannot be told.
    """
    given = _parse(asked, option) if asked else {}
    zone = zone_named(given.pop("zone")).key if "zone" in given else None
    named = {role: _position(headers, name, option) for role, name in given.items()}

    def mostly(position: int, pattern: re.Pattern[str]) -> bool:
        cells = [cell for cell in sample[position] if cell]
        return 2 * sum(bool(pattern.fullmatch(cell)) for cell in cells) > len(cells)

    positions = range(len(headers))
    dated = [i for i in positions if mostly(i, re.compile(f"(?:{DATE.pattern}).*"))]
    days = [i for i in dated if not any(re.search(r"[1-9]\d?:|:[0-5]?[1-9]", c) for c in sample[i])]
    days += [
        i for i in positions if _DATES.intersection(words(headers[i])) and mostly(i, _DAY_NUMBER)
    ]
    clocks = [
        i
        for i in positions
        if mostly(i, _CLOCK)
        or (mostly(i, _HOURS) and not {"hour", "hours", "hr", "he"}.isdisjoint(words(headers[i])))
    ]
    parts = [i for i in positions if key(headers[i]) in _PARTS]
    whole = [i for i in positions if i not in clocks and (i in dated or names_time(headers[i]))]
    whole = whole or [i for i in positions if mostly(i, _EPOCH)]
    timed = [i for i in dated if i not in days]
    if "start" in named or "end" in named:
        start, end = named.get("start"), named.get("end")
        split = any(i in clocks or mostly(i, _HOURS) for i in (start, end) if i is not None)
        date = named.get("date", days[0] if split and days else None)
    elif (clocks or parts) and (days or "date" in named) and not timed:
        date = named.get("date", days[0] if days else None)
        start, end = _start_and_end(headers, clocks, option) if clocks else (None, None)
    else:
        date = None
        edges = [i for i in days if (_STARTS | _ENDS).intersection(words(headers[i]))]
        if timed:
            whole = sorted({*timed, *edges, *(i for i in whole if i not in days)})
        start, end = _start_and_end(headers, list(named.values()) or whole, option)
    part = parts[0] if parts and date is not None else None
    return TimeColumns(
        start, end, date, part, zone, named="=" in (asked or "") and "start" in named
    )


def _parse(asked: str, option: str) -> dict[str, str]:
    """Return the names that the option gives, by role: `start`, `end`, `date` or `zone`."""
    if "=" not in asked:
        return {"end" if _ENDS.intersection(words(asked)) else "start": asked}
    pairs = (item.partition("=") for item in asked.split(","))
    given = {role.strip().lower(): name.strip() for role, _, name in pairs}
    if not given.keys() <= set(_ROLES):
        raise InputError(
            f"{option} takes a column's name, or some of start=NAME,end=NAME,date=NAME,zone=ZONE."
        )
    return given


def _position(headers: Sequence[str], name: str, option: str) -> int:
    keys = [key(header) for header in headers]
    if key(name) not in keys:
        raise InputError(f"no column {name!r}, which {option} names. It has {_listed(headers)}.")
    return keys.index(key(name))


def _listed(headers: Sequence[str]) -> str:
    return "; ".join(header[:50] for header in headers[:20])


def _start_and_end(
    headers: Sequence[str], positions: Sequence[int], option: str
) -> tuple[int | None, int | None]:
    """Return the columns of a start and an end on one clock. UTC is preferred to a local time."""
    in_utc = [i for i in positions if not {"utc", "gmt"}.isdisjoint(words(headers[i]))]
    positions = in_utc or positions
    ends = [i for i in positions if _ENDS.intersection(words(headers[i]))]
    starts = [i for i in positions if _STARTS.intersection(words(headers[i])) and i not in ends]
    others = [i for i in positions if i not in ends]
    named = [i for i in others if names_time(headers[i])]
    instants = [i for i in named if _INSTANTS.intersection(words(headers[i]))]
    if starts or instants or named:
        return (starts or instants or named)[0], ends[0] if ends else None
    if ends:
        return None, ends[0]
    if len(others) != 1:
        raise InputError(
            f"{len(others) or 'none'} of its columns could hold the times. Give {option} with one "
            f"of: {_listed([headers[i] for i in others] or headers)}."
        )
    return others[0], None


def zone_in(header: str, zone_given: bool, option: str) -> str | None:
    """Return the time zone that a header names. An unclear one is refused, unless `zone_given`."""
    if offset := re.search(r"(?i)(?:UTC|GMT) ?([-+])(\d\d?)(?::?(\d\d))?", header):
        sign, hours, minutes = offset.groups()
        if int(hours) <= 12 and not int(minutes or 0):
            return f"Etc/GMT{'-' if sign == '+' else '+'}{int(hours)}"  # these names invert it
    elif zones := [_ZONES[word] for word in words(header) if word in _ZONES]:
        return zones[-1]
    if (offset or _UNCLEAR_ZONES.intersection(words(header))) and not zone_given:
        raise InputError(
            f"the zone in {header!r} is not clear. Give {option} zone=America/New_York, with "
            "your zone."
        )
    return None


def date_order(times: pa.ChunkedArray) -> str | None:
    """Return `dmy` or `mdy` if a day past the 12th, or the part that varies, shows which it is."""
    fields = pc.extract_regex(pc.unique(times), r"^(?P<a>\d\d?)[/-](?P<b>\d\d?)[/-]\d\d")
    fields = fields.drop_null()
    if not len(fields):
        return None
    first, second = (np.unique(fields.field(name).cast(pa.int64())) for name in "ab")
    if (first[-1] > 12) != (second[-1] > 12):
        return "dmy" if first[-1] > 12 else "mdy"
    several_a_day = len(fields) > max(len(first), len(second))
    if several_a_day and (len(first) == 1) != (len(second) == 1):
        return "mdy" if len(first) == 1 else "dmy"
    return None


def joined(
    cells: Mapping[int, pa.ChunkedArray], headers: Sequence[str], times: TimeColumns, option: str
) -> dict[str, pa.ChunkedArray]:
    """Return the texts `time` and `end`, and the seconds `time_shift` and `end_shift` to add.

    There is no `end` if the table has one time a row, be it the start or the end of its period.
    Numbered periods have their start as `time`, and a `length_s`.
    """
    start, end = (None if i is None else cells[i] for i in (times.start, times.end))
    if times.date is None:
        texts = [_first_of_range(text) for text in (start, end) if text is not None]
    else:
        day = _days(cells[times.date])
        clocks = [text for text in (start, end) if text is not None]
        if not clocks or (len(clocks) == 1 and _all_match(clocks[0], r"^\d\d?$")):
            return _numbered(day, cells, headers, times, option)
        if len(clocks) == 1 and _all_match(clocks[0], "[-–]"):
            halves = (r"\s*[-–].*", r".*[-–]\s*")
            clocks = [pc.replace_substring_regex(clocks[0], half, "") for half in halves]
        clocks = [pc.replace_substring_regex(text, r"^(\d\d?)$", r"\1:00") for text in clocks]
        if len(clocks) == 2:
            clocks[1] = pc.replace_substring_regex(clocks[1], r"^0?0:00(:00)?$", "24:00")
        texts = [pc.binary_join_element_wise(day, clock, " ") for clock in clocks]
    found = {}
    for name, text in zip(("time", "end"), texts, strict=False):
        # 24:00 is an hour after 23:00, which every parser reads.
        late = pc.match_substring_regex(text, r"[T ]24:00")
        found[name] = pc.replace_substring_regex(text, r"([T ])24:00", r"\123:00")
        found[f"{name}_shift"] = pc.if_else(late, 3_600, 0)
    return found


def _days(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return dates that a clock time can follow: with no time of their own, and not as a number."""
    days = pc.replace_substring_regex(cells, r"[T ]\d\d?:.*", "")
    days = pc.replace_substring_regex(days, r"^(20\d\d)(\d\d)(\d\d)$", r"\1-\2-\3")
    serial = pc.if_else(pc.match_substring_regex(days, r"^[345]\d{4}$"), days, None)
    since_1970 = pc.subtract(serial.cast(pa.int32()), pa.scalar(_SERIAL_1970, pa.int32()))
    return pc.coalesce(since_1970.cast(pa.date32()).cast(pa.string()), days)


def _all_match(texts: pa.ChunkedArray, pattern: str) -> bool:
    with_digits = texts.filter(pc.match_substring_regex(texts, r"\d"))
    return bool(pc.all(pc.match_substring_regex(with_digits, pattern)).as_py())


def _first_of_range(texts: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return the start of each `start - end`. ENTSO-E's ends are wrong where the clocks change."""
    return pc.replace_substring_regex(texts, r"( \(\w+\))? - .*", "")


def _numbered(
    day: pa.ChunkedArray,
    cells: Mapping[int, pa.ChunkedArray],
    headers: Sequence[str],
    times: TimeColumns,
    option: str,
) -> dict[str, pa.ChunkedArray]:
    """Return `joined`'s columns for periods numbered within their day: hours, or shorter ones."""

    def numbers(position: int) -> np.ndarray:
        whole = pc.match_substring_regex(cells[position], r"^\d\d?$")
        return np.asarray(pc.if_else(whole, cells[position], None).cast(pa.float64()).to_numpy())

    hours, length_s = np.zeros(len(day)), 3_600
    if (position := times.start if times.end is None else times.end) is not None:
        hours = numbers(position)
        ending = times.end is not None or np.nanmax(hours) >= 24 or times.part is not None
        declared_start = _STARTS.intersection(words(headers[position])) or times.named
        if not ending and not declared_start and np.nanmin(hours) > 0:
            raise InputError(
                f"{headers[position]!r} has no hour 0 or 24, so it may number the hour that "
                f"starts or that ends. Give {option} start={headers[position]} or "
                f"end={headers[position]}."
            )
        hours = hours - 1 if ending and np.nanmin(hours) > 0 else hours
    shift_s = np.zeros(len(day))
    if times.part is not None:
        length_s = _PARTS[key(headers[times.part])]
        shift_s = (numbers(times.part) - 1) * length_s
    # When the clocks change, some markets skip or repeat an hour, and others count to 23 or 25.
    days = pc.dictionary_encode(day.combine_chunks()).indices.to_numpy()
    last_hours = np.zeros(len(day))
    np.fmax.at(last_hours, days, hours)
    on_clock = np.where(last_hours[days] == 23, hours, 0)
    shift_s += (hours - on_clock) * 3_600
    known = ~np.isnan(shift_s)
    clock = pa.array(np.where(known, on_clock, 0).astype(int)).cast(pa.string())
    text = pc.if_else(known, pc.binary_join_element_wise(day, " ", clock, ":00", ""), "")
    shift = np.where(known, shift_s, 0).astype(int)
    return {
        "time": text,
        "time_shift": pa.chunked_array([shift]),
        "length_s": pa.chunked_array([np.full(len(day), length_s)]),
    }
