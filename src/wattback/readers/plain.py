"""Plain tables of jobs and of outages, for any scheduler without a reader."""

from collections.abc import Sequence
from functools import partial

from wattback.core.database import scalar
from wattback.core.errors import InputError
from wattback.core.units import GIB
from wattback.history.schema import OUTCOMES
from wattback.readers.intake import Format, Intake, ReadOptions
from wattback.readers.source import Source
from wattback.readers.states import outcomes, state_word, words_for
from wattback.readers.tables import typed, unused
from wattback.readers.tables.columns import Column, key, vocabulary
from wattback.readers.tables.header import Layout, find_layout

_START = Column("start", "time", ("start_time",), vital=True)
_END = Column("end", "time", ("end_time",), vital=True)
JOB_COLUMNS = (
    _START,
    _END,
    Column("submit", "time", ("submit_time",)),
    Column("wait_s", "number", vital=True),
    Column("run_s", "number", vital=True),
    Column("cpus", "number", ("ncpus", "alloc_cpus"), vital=True),
    Column("gpus", "number", ("ngpus",), vital=True),
    Column("node_count", "number", ("nnodes",), vital=True),
    Column("job", aliases=("job_id",)),
    Column("state", aliases=("status",)),
    Column(
        "nodes",
        aliases=("node", "node_list"),
        free_text=True,
        shape=r"[^\[\]]*(\[[^\[\]]*\][^\[\]]*)*",
    ),
    Column("user"),
    Column("account", aliases=("project",)),
    Column("queue", aliases=("partition",)),
    Column("name", aliases=("job_name",), free_text=True),
    *(
        Column(name, "number")
        for name in (
            *("priority", "memory_gb", "limit_s", "energy_j", "watts_per_node"),
            *("cpu_used_s", "gpu_load", "peak_memory_gb", "saved_s", "checkpoint_s"),
        )
    ),
)
OUTAGE_COLUMNS = (
    Column("node", aliases=("nodes",), vital=True),
    _START,
    _END,
    Column("kind"),
    Column("reason", free_text=True),
)
# For a column that a table lacks: the headers that may hold it, and what it means.
_JOB_HINTS = {
    "watts_per_node": (
        "(power|watts?).*node|node.*(power|watts?)|^(avg|mean)?(power|watts)w?$",
        "a job's mean watts on each node",
    ),
    "energy_j": (
        "^(consumed|total|job)?(energy(j|joules|raw)?|joules)$",
        "a job's energy in joules",
    ),
    "state": ("state|status|outcome|result", "how a job ended"),
    "cpus": (
        "^(num|n|alloc|allocated|used)?(cpu|core|proc|processor|slot)s?(count|used)?$",
        "a job's CPUs",
    ),
    "gpus": ("^(num|n|alloc|allocated|used)?gpus?(count|used)?$", "a job's GPUs"),
    "node_count": ("^(num|n|alloc|allocated)(node|host)s?$|^nodesused$", "a job's number of nodes"),
    "nodes": ("^(exec)?host(s|name|names|list)?$|^nodenames?$|^machines?$", "a job's hosts"),
    "submit": ("submi|queued", "when a job was submitted"),
    "limit_s": (
        "limit(s|sec|secs|seconds)?$|^requested(wall)?time",
        "a job's time limit in seconds",
    ),
    "user": ("^(user(name|id)|owner|uid)$", "a job's user"),
    "account": ("^(group|project(name|id)|accountname)$", "a job's account"),
    "queue": ("^(queue|partition)name$", "a job's queue"),
    "job": ("^(id|jobnumber)$", "a job's id"),
}
# A table must meet one choice of each need. `a+b` is a choice of two columns.
JOB_NEEDS = (
    ("start+end", "start+run_s", "end+run_s", "submit+wait_s+run_s"),
    ("cpus", "gpus", "node_count", "nodes"),
)
OUTAGE_NEEDS = (("node",), ("start",), ("end",))
RENAME = "If they have other names, give --columns start=begin_time,…"
_STATES = "(SELECT DISTINCT state FROM typed)"
# With no start, a row never ran only if nothing else in it says that it did.
_RAN = f"""start_us IS NOT NULL OR coalesce(greatest(run_s, energy_j, cpu_used_s) > 0, false)
    OR CASE WHEN word IN {words_for("pending", "cancelled")} THEN false
            WHEN word IN {words_for(*set(OUTCOMES) - {"unknown"})} THEN true
            ELSE "end" IS NOT NULL END"""


def read_jobs(sources: Sequence[Source], intake: Intake) -> None:
    """Add a job row for each row of these tables, and warn of the columns that are not read."""
    for source in sources:
        layout = typed.layout_of(source, JOB_COLUMNS, intake.options)
        present = set(layout.kept)
        typed.require(source, present, *JOB_NEEDS, remedy=RENAME)
        if "watts_per_node" in present:
            remedy = "Its watts_per_node gives no energy without the number of nodes."
            typed.require(source, present, ("node_count", "nodes"), remedy=remedy)
        typed.load(source, layout, JOB_COLUMNS, intake)
        _refuse_counts_as_names(source, layout, intake)
        _add_jobs(intake)
        intake.tables_of_jobs.append(source.name)
        unused.warn("the job table", layout, intake, _JOB_HINTS)


def _refuse_counts_as_names(source: Source, layout: Layout, intake: Intake) -> None:
    """Refuse numbers under `nodes`, unless --columns or a `node_count` says what they are."""
    if "nodes" not in layout.kept or "node_count" in layout.kept:
        return
    header = layout.headers[layout.kept["nodes"]]
    if key(header) != "nodes" or "nodes" in map(key, intake.options.renames):
        return
    numbers = r"SELECT bool_and(regexp_full_match(nodes, '(0|[1-9]\d*)([.,]0+)?')) FROM typed"
    if scalar(intake.db, numbers):
        raise InputError(
            f"{source.name}: its `nodes` are numbers. If they are counts, give --columns "
            "node_count=nodes; if they are names, --columns nodes=nodes."
        )


def _add_jobs(intake: Intake) -> None:
    """Add the table `typed` to `job_rows`, in SI units. A size or reading of 0 is not known."""
    intake.flag(
        "typed",
        "repaired",
        "watts_per_node with no nodes or node_count, so left out",
        "watts_per_node > 0 AND nodes IS NULL AND coalesce(node_count, 0) = 0",
    )
    intake.flag(
        "typed",
        "repaired",
        "gpu_load is not from 0 to 1, so left out",
        "gpu_load NOT BETWEEN 0 AND 1",
    )
    intake.flag("typed", "rejected", "a negative wait", "start IS NULL AND wait_s < 0")
    word = state_word("state")
    # A join would name the outcomes too, but lose the rows' order, in which later records win.
    outcome = outcomes(intake.db, "word", f"(SELECT {word} AS word FROM {_STATES})")
    intake.add(
        "job_rows",
        rf"""
        SELECT file, line, regexp_replace(job, '^(\d+)\.0$', '\1') AS job, name, "user", account,
               queue, TRY_CAST(priority AS BIGINT) AS priority, word AS state,
               {outcome} AS outcome,
               submit AS submit_us, submit AS eligible_us,
               coalesce(start, submit + TRY_CAST(wait_s * 1e6 AS BIGINT)) AS start_us,
               "end" AS end_us, run_s, nullif(limit_s, 0) AS limit_s,
               {_RAN} AS ran,
               nullif(cpus, 0) AS cpus, gpus, nullif(memory_gb, 0) * {GIB} AS memory_bytes,
               nullif(TRY_CAST(node_count AS INTEGER), 0) AS node_count, nodes AS hostlist,
               nullif(energy_j, 0) AS energy_j, nullif(watts_per_node, 0) AS watts_per_node,
               cpu_used_s, CASE WHEN gpu_load BETWEEN 0 AND 1 THEN gpu_load END AS gpu_load,
               nullif(peak_memory_gb, 0) * {GIB} AS peak_memory_bytes, saved_s, checkpoint_s
        FROM (SELECT *, {word} AS word FROM typed)
        WHERE start IS NOT NULL OR coalesce(wait_s, 0) >= 0""",
    )


def read_outages(sources: Sequence[Source], intake: Intake) -> None:
    """Add an outage row for each row of these tables. One with no kind is a failure."""
    for source in sources:
        layout = typed.layout_of(source, OUTAGE_COLUMNS, intake.options)
        remedy = "A table of outages needs all three."
        typed.require(source, set(layout.kept), *OUTAGE_NEEDS, remedy=remedy)
        typed.load(source, layout, OUTAGE_COLUMNS, intake)
        unused.warn("the table of outages", layout, intake)
        intake.add(
            "outage_rows",
            """SELECT file, line, node AS hostlist, start AS start_us, "end" AS end_us,
                      coalesce(lower(kind), 'failure') AS kind, reason FROM typed""",
        )


def _outage_score(source: Source, options: ReadOptions) -> int:
    """Return the header's score, or 0 if --columns takes its `nodes` for a column of jobs."""
    layout = find_layout(source, OUTAGE_COLUMNS, options)
    if not layout or "node" not in layout.kept or {"kind", "reason"} & layout.kept.keys():
        return layout.score if layout else 0
    of_jobs = vocabulary(JOB_COLUMNS).keys() - vocabulary(OUTAGE_COLUMNS).keys()
    claimed = {key(theirs) for ours, theirs in options.renames.items() if key(ours) in of_jobs}
    return 0 if key(layout.headers[layout.kept["node"]]) in claimed else layout.score


JOBS = Format("jobs", partial(typed.header_score, JOB_COLUMNS), read_jobs, JOB_COLUMNS, JOB_NEEDS)
OUTAGES = Format("outages", _outage_score, read_outages, OUTAGE_COLUMNS, OUTAGE_NEEDS)
