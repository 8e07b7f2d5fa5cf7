"""Cuts a History at an instant, so that what is chosen on it cannot rest on anything later."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from wattback.core.database import connect
from wattback.history import spans
from wattback.history.history import Export, History, Span, write_table

# What is known of a run only once it has ended.
_AT_THE_END = (
    *("cpu_used_s", "cpu_held_s", "gpu_load", "peak_memory_bytes"),
    *("energy_j", "saved_s", "checkpoint_s"),
)
# What is known of a job only once it has started.
_AT_THE_START = ("start_us", "nodes", "node_cpus", "node_gpus")

_ATTEMPTS = f"""
    SELECT * EXCLUDE (ended, started) REPLACE (
        CASE WHEN ended THEN state WHEN started THEN 'RUNNING' ELSE 'PENDING' END AS state,
        CASE WHEN ended THEN outcome WHEN started THEN 'running' ELSE 'pending' END AS outcome,
        ran AND started AS ran, least(end_us, {{time_us}}) AS end_us,
        CASE WHEN eligible_us < {{time_us}} THEN eligible_us END AS eligible_us,
        CASE WHEN ended THEN run_s WHEN started THEN ({{time_us}} - start_us) / 1e6 END AS run_s,
        {", ".join(f"CASE WHEN started THEN {name} END AS {name}" for name in _AT_THE_START)},
        {", ".join(f"CASE WHEN ended THEN {name} END AS {name}" for name in _AT_THE_END)})
    FROM (SELECT *, coalesce(end_us <= {{time_us}}, false) AS ended,
                 coalesce(start_us < {{time_us}}, false) AS started
          FROM attempts
          WHERE least(submit_us, start_us) < {{time_us}} AND (start_us IS NOT NULL OR NOT ran)
            AND NOT coalesce(continued AND start_us >= {{time_us}}, false))"""
_OUTAGES = """
    SELECT * REPLACE (CASE WHEN end_us <= {time_us} THEN end_us END AS end_us)
    FROM outages WHERE start_us < {time_us}"""
_NODES = """
    SELECT * REPLACE (CASE WHEN left_us <= {time_us} THEN left_us END AS left_us) FROM nodes"""


def in_span(span: Span) -> str:
    """Return SQL for whether an attempt was waiting or running at some time in the span."""
    return f"least(submit_us, start_us) < {span[1]} AND coalesce(end_us >= {span[0]}, true)"


def during(history: History, span: Span, covered: Iterable[Span], folder: Path) -> History:
    """Return the History with only the attempts that are `in_span`, which are left whole.

    `covered` are the spans in which the whole History shows all that ran.
    """
    path = folder / "attempts-during.parquet"
    with connect(folder) as db:
        history.attach(db)
        write_table(db, "attempts", f"FROM attempts WHERE {in_span(span)}", path)
    seen = tuple(Export(since, until) for since, until in spans.intersection(covered, [span]))
    origin = replace(history.origin, exports=seen, blind=()) if seen else history.origin
    return History({**history.files, "attempts": (path,)}, origin)


def as_known_at(history: History, time_us: int, covered: Iterable[Span], folder: Path) -> History:
    """Return the History that an export at `time_us` would have given, in files in `folder`.

    Jobs that had not ended are running, and those that had not started are waiting. `covered` are
    the spans in which the whole History shows all that ran.
    """
    files = dict(history.files)
    with connect(folder) as db:
        history.attach(db)
        for table, query in (("attempts", _ATTEMPTS), ("outages", _OUTAGES), ("nodes", _NODES)):
            files[table] = (folder / f"{table}.parquet",)
            write_table(db, table, query.format(time_us=time_us), files[table][0])
    seen = tuple(Export(since, min(until, time_us)) for since, until in covered if since < time_us)
    return History(files, replace(history.origin, exports=seen, blind=()))
