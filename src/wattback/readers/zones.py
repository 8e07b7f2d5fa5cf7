"""Keeps times that have no zone apart from those that do, and gives them their zone later.

With no zone named, a time such as `2026-03-02T07:00:00` is kept as if it were in UTC, and its
History's `times` are "local". Such times are never put beside epochs or zoned times. So once a
zone is named, every time of that History moves, and none of any other.
"""

from dataclasses import replace
from pathlib import Path

from wattback.core.database import Connection, connect, literal, scalar
from wattback.core.errors import InputError
from wattback.core.units import HOUR_US
from wattback.history import schema
from wattback.history.history import History, Origin, Span, Times, write_table

# How `jobs` begins its reason for ending a run by its elapsed time, and not by its logged end.
CLOCK_CHANGE = "an hour off its elapsed time"
_NO_DATE_US = 2**60  # times beyond this stand for "ever"


def mixed_times(local: str, fixed: str) -> InputError:
    """Return the refusal of the zoneless times in `local` beside the exact ones in `fixed`."""
    return InputError(
        f"{local}: its times have no zone, but {fixed} has epochs or times with a zone, so they "
        "cannot be lined up. Name the zone of the clock that wrote them, such as --timezone "
        "Europe/Berlin or --timezone UTC."
    )


def in_zone(history: History, zone: str, folder: Path) -> History:
    """Return the History as it would have been read in `zone`, with any new files in `folder`."""
    origin = history.origin
    if origin.times != "local":
        return history
    origin = replace(origin, times="fixed", timezone=zone)
    if zone == "UTC":
        return replace(history, origin=origin)
    folder.mkdir()
    with connect(folder) as db:
        _define_moves(db, zone)
        files = {table: (folder / f"{table}.parquet",) for table in history.files}
        for table, (path,) in files.items():
            write_table(db, table, _moved_rows(table, history.query(table)), path)
        return History(files, _moved_origin(db, origin))


def aligned(old: History, new: History, folder: Path) -> tuple[History, History]:
    """Return both Histories on one clock. A zone named for either holds for the other as well."""
    if new.origin.timezone:
        old = in_zone(old, new.origin.timezone, folder / "old-in-zone")
    elif old.origin.timezone:
        new = in_zone(new, old.origin.timezone, folder / "new-in-zone")
    for local, fixed in ((old.origin, new.origin), (new.origin, old.origin)):
        if (local.times, fixed.times) == ("local", "fixed"):
            raise mixed_times(_name(local), _name(fixed))
    return old, new


def times_of_both(old: Origin, new: Origin) -> Times:
    """Return the kind of times that two aligned Histories have together."""
    if "unknown" in (old.times, new.times):
        return "unknown"
    return new.times if old.times == "none" else old.times


def refuse_shifted_runs(db: Connection, old: Origin, new: Origin) -> None:
    """Refuse runs in `new_attempts` that `old_attempts` has too, as read in another zone."""
    # Format 1 read times without a zone as UTC, unless it was told otherwise.
    old_zone = "UTC" if old.times == "unknown" else old.timezone
    if not old_zone or not new.timezone or new.timezone == old_zone:
        return
    _define_moves(db, new.timezone)
    clock = f"epoch_us(timezone({literal(old_zone)}, to_timestamp(old.start_us / 1e6)))"
    shifted = f"""
        SELECT count(*) FILTER (new.start_us = moved({clock}))
               > count(*) FILTER (new.start_us = old.start_us)
        FROM old_attempts old JOIN new_attempts new
          ON hash(old.job, old.task, old."user", old.run_s)
           = hash(new.job, new.task, new."user", new.run_s)
        WHERE old.job IS NOT NULL"""
    if scalar(db, shifted):
        raise InputError(
            f"{_name(new)}: its jobs are stored already, with their times read in {old_zone}, so "
            f"in {new.timezone} they would count twice. Give --timezone {old_zone}. If that zone "
            "was wrong, take the earlier import back with `import --undo`, or use a new folder."
        )


def _name(origin: Origin) -> str:
    return origin.files[0].name if origin.files else "the other source"


def is_repeated(zone: str, time_us: str) -> str:
    """Return SQL for whether a time is in the second pass of an hour that the clock repeats."""
    now, an_hour_ago = (
        f"timezone({literal(zone)}, to_timestamp({time_us} / 1e6 - {back_s}))"
        for back_s in (0, 3600)
    )
    return f"{now} = {an_hour_ago}"


def _define_moves(db: Connection, zone: str) -> None:
    """Define the SQL macros `moved`, which turns a clock's reading into UTC, and `repeated`."""
    tz = literal(zone)
    db.execute(f"""
        CREATE OR REPLACE MACRO moved(t) AS
            CASE WHEN abs(t) < {_NO_DATE_US} THEN epoch_us(timezone({tz}, make_timestamp(t)))
                 ELSE t END;
        CREATE OR REPLACE MACRO repeated(t) AS {is_repeated(zone, "t")}
    """)


def _moved_rows(table: str, rows: str) -> str:
    """Return the query of a table's rows with every time moved."""
    if table == "problems":
        return f"FROM ({rows}) WHERE NOT starts_with(reason, {literal(CLOCK_CHANGE)})"
    times = [name for name in schema.TABLES[table] if name.endswith("_us")]
    moves = ", ".join(f"moved({name}) AS {name}" for name in times)
    if table != "attempts":
        return f"SELECT * REPLACE ({moves}) FROM ({rows})"
    # Across a clock change, a logged elapsed time outranks the clock, as it does in `jobs`.
    return f"""
        SELECT * REPLACE (
            first_us AS start_us, last_us AS end_us, NULL AS timed_by,
            CASE WHEN submit_us > first_us AND repeated(submit_us) THEN submit_us - {HOUR_US}
                 ELSE submit_us END AS submit_us,
            CASE WHEN eligible_us > first_us AND repeated(eligible_us) THEN first_us
                 ELSE eligible_us END AS eligible_us,
            CASE WHEN timed_by IS NULL AND unbroken THEN (last_us - first_us) / 1e6
                 ELSE run_s END AS run_s)
        FROM (
            SELECT *, CASE WHEN timed_by = 'clock change' AND repeated(start_us)
                           THEN start_us - {HOUR_US} ELSE start_us END AS first_us,
                   CASE WHEN timed_by = 'clock change' OR (timed_by = 'elapsed' AND unbroken)
                        THEN first_us + span_us
                        WHEN end_us < first_us THEN first_us ELSE end_us END AS last_us
            FROM (SELECT * REPLACE ({moves}), abs(run_s - span_us / 1e6) <= 60 AS unbroken
                  FROM (SELECT *, end_us - start_us AS span_us FROM ({rows}))))"""


def _moved_origin(db: Connection, origin: Origin) -> Origin:
    """Return the origin with each of its spans moved to UTC."""
    spans = [*origin.blind, *origin.inventories]
    for export in origin.exports:
        spans += [(export.since_us, export.until_us), *export.gaps]
    times = [time_us for span in spans for time_us in span]
    query = f"SELECT t, moved(t) FROM unnest(CAST({literal(times)} AS BIGINT[])) times(t)"
    moved = dict(db.execute(query).fetchall())

    def moved_spans(spans: tuple[Span, ...]) -> tuple[Span, ...]:
        return tuple((moved[since], moved[until]) for since, until in spans)

    return replace(
        origin,
        blind=moved_spans(origin.blind),
        inventories=moved_spans(origin.inventories),
        exports=tuple(
            replace(
                export,
                since_us=moved[export.since_us],
                until_us=moved[export.until_us],
                gaps=moved_spans(export.gaps),
            )
            for export in origin.exports
        ),
    )
