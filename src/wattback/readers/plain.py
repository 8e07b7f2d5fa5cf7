"""Plain tables of jobs and of outages, for any scheduler without a reader."""

from collections.abc import Sequence
from functools import partial

from wattback.readers.intake import Format, Intake
from wattback.readers.source import Source
from wattback.readers.states import state_word
from wattback.readers.tables import typed
from wattback.readers.tables.columns import Column
from wattback.units import GIB

_START = Column("start", "time", ("start_time",), vital=True)
_END = Column("end", "time", ("end_time",), vital=True)
JOB_COLUMNS = (
    _START,
    _END,
    Column("submit", "time", ("submit_time",)),
    Column("wait_s", "number", vital=True),
    Column("run_s", "number", vital=True),
    Column("cpus", "number", vital=True),
    Column("gpus", "number", vital=True),
    Column("node_count", "number", vital=True),
    Column("job", aliases=("job_id",)),
    Column("state", aliases=("status",)),
    Column("nodes", aliases=("node",), free=True, shape=r"[^\[\]]*(\[[^\[\]]*\][^\[\]]*)*"),
    Column("user"),
    Column("account", aliases=("project",)),
    Column("queue", aliases=("partition",)),
    Column("name", aliases=("job_name",), free=True),
    *(
        Column(name, "number")
        for name in (
            *("priority", "memory_gb", "limit_s", "energy_j", "watts_per_node"),
            *("cpu_used_s", "gpu_load", "saved_s", "checkpoint_s"),
        )
    ),
)
OUTAGE_COLUMNS = (
    Column("node", aliases=("nodes",), vital=True),
    _START,
    _END,
    Column("kind"),
    Column("reason", free=True),
)


def read_jobs(sources: Sequence[Source], intake: Intake) -> None:
    for source in sources:
        layout = typed.layout_of(source, JOB_COLUMNS, intake.options)
        present = set(layout.kept)
        typed.require(
            source,
            present,
            ("start+end", "start+run_s", "end+run_s", "submit+wait_s+run_s"),
            ("cpus", "gpus", "node_count", "nodes"),
            mend="If they have other names, give --columns start=begin_time,…",
        )
        typed.load(source, layout, JOB_COLUMNS, intake)
        _add_jobs(source, present, intake)


def _add_jobs(source: Source, present: set[str], intake: Intake) -> None:
    counted = "SELECT bool_and(regexp_full_match(nodes, '[1-9]\\d*(\\.0)?')) FROM typed"
    if "node_count" not in present and intake.db.execute(counted).fetchall()[0][0]:
        typed.require(
            source,
            present,
            ("cpus", "gpus", "node_count"),
            mend="Its `nodes` are numbers, not names: if they are counts, give "
            "--columns node_count=nodes.",
        )
    intake.flag(
        "typed",
        "repaired",
        "gpu_load is not from 0 to 1, so left out",
        "gpu_load NOT BETWEEN 0 AND 1",
    )
    intake.flag("typed", "rejected", "a negative wait", "start IS NULL AND wait_s < 0")
    intake.add(
        "job_rows",
        rf"""
        SELECT file, line, regexp_replace(job, '^(\d+)\.0$', '\1') AS job, name, "user", account,
               queue, TRY_CAST(priority AS BIGINT) AS priority, {state_word("state")} AS state,
               submit AS submit_us, submit AS eligible_us,
               coalesce(start, submit + TRY_CAST(wait_s * 1e6 AS BIGINT)) AS start_us,
               "end" AS end_us, run_s, nullif(limit_s, 0) AS limit_s,
               start_us IS NOT NULL OR coalesce(run_s > 0, false)
                   OR coalesce(upper(state) = 'COMPLETED', false) AS ran,
               nullif(cpus, 0) AS cpus, gpus, nullif(memory_gb, 0) * {GIB} AS memory_bytes,
               nullif(TRY_CAST(node_count AS INTEGER), 0) AS node_count, nodes AS hostlist,
               nullif(energy_j, 0) AS energy_j, nullif(watts_per_node, 0) AS watts_per_node,
               cpu_used_s, CASE WHEN gpu_load BETWEEN 0 AND 1 THEN gpu_load END AS gpu_load,
               saved_s, checkpoint_s
        FROM typed WHERE start IS NOT NULL OR coalesce(wait_s, 0) >= 0""",
    )


def read_outages(sources: Sequence[Source], intake: Intake) -> None:
    for source in sources:
        layout = typed.layout_of(source, OUTAGE_COLUMNS, intake.options)
        needs = (("node",), ("start",), ("end",))
        typed.require(source, set(layout.kept), *needs, mend="A table of outages needs all three.")
        typed.load(source, layout, OUTAGE_COLUMNS, intake)
        intake.add(
            "outage_rows",
            """SELECT file, line, node AS hostlist, start AS start_us, "end" AS end_us,
                      coalesce(lower(kind), 'failure') AS kind, reason FROM typed""",
        )


JOBS = Format("jobs", partial(typed.header_score, JOB_COLUMNS), read_jobs)
OUTAGES = Format("outages", partial(typed.header_score, OUTAGE_COLUMNS), read_outages)
