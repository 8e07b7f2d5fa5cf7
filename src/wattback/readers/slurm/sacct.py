"""`sacct` as text: any fields, order and separator, with or without steps."""

from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter

from wattback.core.database import scalar
from wattback.readers.intake import Format, Intake, ReadOptions
from wattback.readers.slurm import steps, tres
from wattback.readers.slurm.sacct_columns import COLUMNS, EXPORT, HEADERLESS
from wattback.readers.source import Source
from wattback.readers.states import outcomes, state_word
from wattback.readers.tables import typed, unused
from wattback.readers.tables.header import Layout, find_layout
from wattback.readers.tables.spelling import duration_s

NEEDS = (
    ("AllocCPUS", "AllocTRES", "NNodes", "NodeList", "ReqCPUS", "ReqTRES", "CPUTimeRAW", "CPUTime"),
    ("Start+End", "Elapsed", "ElapsedRaw", "CPUTimeRAW", "CPUTime"),
)
READINGS = ("ConsumedEnergyRaw", "ConsumedEnergy")  # either does for all of NEEDS
_SUGGESTED = {
    ("State",): "State would split the energy by how jobs ended",
    (
        "NodeList",
    ): "NodeList would show the unused part of busy nodes, and the nodes that cost most",
    ("User", "UID"): "User would show whose jobs lost energy",
    ("JobID", "JobIDRaw"): "JobID would show crash loops",
}


def recognise(source: Source, options: ReadOptions) -> int:
    """Return how well the header fits sacct's fields, or the values fit a known list of them."""
    layout = find_layout(source, COLUMNS, options, HEADERLESS)
    return layout.score if layout else 0


def read(sources: Sequence[Source], intake: Intake) -> None:
    """Add the exports' jobs.

    Files with one layout are read together, since planning the queries costs more than a day's
    jobs.
    """
    files = [(source, _layout(source, intake)) for source in sources]
    for layout, alike in groupby(files, key=itemgetter(1)):
        typed.load_all(list(alike), COLUMNS, intake)
        unused.warn("the sacct export", layout, intake)
        add_jobs(set(layout.kept), intake)


def _layout(source: Source, intake: Intake) -> Layout:
    """Return the file's layout, or refuse it if it has neither energy nor sizes and run times."""
    layout = typed.layout_of(source, COLUMNS, intake.options, HEADERLESS)
    present = set(layout.kept)
    if present.isdisjoint(READINGS):
        remedy = (
            "Energy needs each job's size and run time. Use --slurm --since 30d, or export them: "
            f"sacct -a -D -P -S now-30days -o {','.join(EXPORT)}"
        )
        typed.require(source, present, *NEEDS, remedy=remedy)
    if not layout.skip and not intake.options.columns and not source.is_parquet:
        intake.assumptions.append(
            "A file has no header. Its values fit this known list of fields: "
            f"{','.join(filter(None, layout.headers))}."
        )
    return layout.without("JobIDRaw") if "JobID" in present else layout


def add_jobs(present: set[str], intake: Intake, *, has_every_run: bool = False) -> None:
    """Make job rows of the `typed` table. A job's steps only fill in what it used."""
    tres.define(intake.db)
    is_step = _is_step(present, intake)
    has_steps = scalar(intake.db, f"SELECT 1 FROM typed WHERE {is_step} LIMIT 1")
    listed = "AllocTRES" if "AllocTRES" in present else "ReqTRES"
    is_step = is_step if has_steps else "false"
    blank = scalar(intake.db, f"SELECT 1 FROM typed WHERE {is_step} AND Cluster IS NULL LIMIT 1")
    owner = "id" if blank else "coalesce(Cluster, '') || '/' || id"
    # The list of usage stands in where the export's own CPU time is 0.
    cpu_usage = "TRESUsageInTot" if {"TotalCPU", "UserCPU"} & present else "NULL::VARCHAR"
    intake.db.execute(
        _RECORDS.format(is_step=is_step, owner=owner, listed=listed, cpu_usage=cpu_usage)
    )
    intake.db.execute(_LISTS.format(listed=listed))
    steps.measure(present, intake)
    _find_stand_ins(intake)
    intake.flag(
        "records",
        "repaired",
        "its list of resources is cut short, so any GPUs are not known",
        f"{listed} LIKE '%+' AND NOT is_step",
        listed,
    )
    if "MaxRSS" in present:
        reason = "MaxRSS is not a size, so left out"
        intake.flag("records", "repaired", reason, steps.UNREAD_RSS, "MaxRSS")
    if "ConsumedEnergy" in present:
        unread = "sized(ConsumedEnergy, 1000, 1) IS NULL AND ConsumedEnergy NOTNULL AND NOT is_step"
        intake.flag(
            "records",
            "repaired",
            "ConsumedEnergy is not a number, so left out",
            unread,
            "ConsumedEnergy",
        )
    intake.db.execute(f"""CREATE OR REPLACE TABLE words AS
        SELECT State, {state_word("State")} AS word FROM (SELECT DISTINCT State FROM typed)""")
    intake.add("job_rows", _jobs(present, outcomes(intake.db, "word", "words")))
    _warn_of_missing_columns(present, intake)
    can_show_reruns = {"JobID", "JobIDRaw"} & present and "State" in present
    if can_show_reruns and not has_every_run and not intake.options.fetched:
        intake.may_lack_reruns = True
    intake.db.execute("DROP TABLE step_use")


_RECORDS = """
CREATE OR REPLACE VIEW records AS
SELECT *, coalesce(JobID, JobIDRaw) AS step, {is_step} AS is_step,
       CASE WHEN contains(step, '.') THEN split_part(step, '.', 1) ELSE step END AS id,
       {owner} AS owner, {listed} AS listed, {cpu_usage} AS cpu_usage,
       coalesce(TRY_CAST(NNodes AS DOUBLE), TRY_CAST(tres_value(AllocTRES, 'node') AS DOUBLE))
           AS node_total,
       coalesce(ElapsedRaw, Elapsed) AS elapsed_s,
       nullif(coalesce(TotalCPU, UserCPU + coalesce(SystemCPU, 0)), 0) AS used_s
FROM typed"""


# Few lists of resources differ, so each is read once.
_LISTS = """
CREATE OR REPLACE TABLE lists AS
WITH whole AS (
    SELECT listed, CASE WHEN listed LIKE '%+' THEN regexp_replace(listed, ',?[^,]*$', '')
                        ELSE listed END AS tres
    FROM (SELECT DISTINCT {listed} AS listed FROM typed) OFFSET 0
), parts AS (
    SELECT *, tres_value(tres, 'cpu') AS cpu, tres_value(tres, 'node') AS node,
           tres_value(tres, 'mem') AS mem, tres_value(tres, 'energy') AS energy,
           tres_gpus(tres) AS cards
    FROM whole OFFSET 0
)
SELECT listed, sized(cpu, 1024, 1) AS listed_cpus, sized(node, 1024, 1) AS listed_nodes,
       sized(mem, 1024, 1048576) AS listed_bytes, sized(energy, 1000, 1) AS listed_j,
       -- A list that is cut short, or has a resource known only by number, may hide GPUs.
       CASE WHEN (tres = listed AND NOT contains(tres, 'unnamed/')) OR cards > 0 THEN cards END
           AS listed_gpus,
       tres_slices(tres) AS listed_slices,
       tres_gpu_model(tres) AS gpu_model
FROM parts"""


def _is_step(present: set[str], intake: Intake) -> str:
    """Return SQL for whether a row is a job's step.

    A step's id has a point. Where that is cut off or lost, a step has no user or partition.
    """
    owners = [f'"{name}"' for name in ("User", "Partition") if name in present]
    owned = owners and scalar(
        intake.db, f"SELECT 1 FROM typed WHERE coalesce({', '.join(owners)}) NOTNULL LIMIT 1"
    )
    blank = f"coalesce({', '.join(owners)}) IS NULL" if owned else "false"
    looks = f"({blank} OR JobName IN ('batch', 'extern'))"
    if not {"JobID", "JobIDRaw"} & present:
        return f"coalesce({looks}, false)"
    job = "coalesce(JobID, JobIDRaw)"
    # A spreadsheet saves the step `7.0` as `7`, and pandas may save the job `7` as `7.0`.
    has_steps = scalar(intake.db, f"SELECT 1 FROM typed WHERE contains({job}, '.') LIMIT 1")
    return f"""coalesce(CASE
        WHEN ends_with({job}, '+') THEN contains({job}, '.') OR {looks}
        WHEN ends_with({job}, '.0') THEN {blank if owned else "true"}
        ELSE contains({job}, '.') OR {blank if has_steps and len(owners) == 2 else "false"}
        END, false)"""


def _find_stand_ins(intake: Intake) -> None:
    """Create `stand_ins`: the largest step of each job that has no row of its own."""
    intake.db.execute("""
        CREATE OR REPLACE TABLE stand_ins AS
        SELECT file, line, record FROM records
        WHERE is_step AND NOT ends_with(id, '+')
          AND owner NOT IN (SELECT owner FROM records WHERE NOT is_step AND id IS NOT NULL)
        QUALIFY row_number() OVER (PARTITION BY owner ORDER BY JobName = 'extern',
                                   AllocCPUS * elapsed_s DESC, record) = 1
    """)
    intake.flag("stand_ins", "repaired", "a step with no job row, so it stands for its job", "true")


def _jobs(present: set[str], outcome: str) -> str:
    """Return the query of `job_rows`, given the fields `present` and the SQL for the `outcome`."""
    timed = "Start" in present
    eligible = "Eligible" if "Eligible" in present else "Submit"
    # A request is not the allocation, so it stands in only where nothing better is logged.
    asked = "NULL" if {"CPUTimeRAW", "CPUTime"} & present else "ReqCPUS"
    return rf"""
    WITH jobs AS (
        SELECT *, coalesce(CPUTimeRAW, CPUTime) AS held_s,
               CASE WHEN contains(id, '_') OR contains(id, '+')
                    THEN split_part(split_part(id, '_', 1), '+', 1) ELSE id END AS job,
               coalesce(elapsed_s, ("End" - Start) / 1e6) AS seconds,
               tres_value(cpu_usage, 'cpu') AS cpu_clock,
               nullif({duration_s("cpu_clock")}, 0) AS own_used_s
        FROM records LEFT JOIN step_use USING (record) LEFT JOIN lists USING (listed)
        LEFT JOIN (SELECT *, {outcome} AS meaning FROM words) USING (State)
        WHERE NOT is_step OR record IN (SELECT record FROM stand_ins)
        OFFSET 0
    )
    SELECT file, line, Cluster AS cluster, job,
           -- Ids that were cut short may be equal without being the same.
           CASE WHEN ends_with(id, '+') THEN substr(id, length(job) + 1) || line
                WHEN id <> job THEN substr(id, length(job) + 1) END AS task,
           JobName AS name, coalesce("User", UID) AS "user", Account AS account,
           "Partition" AS queue, TRY_CAST(Priority AS BIGINT) AS priority, word AS state,
           coalesce(meaning, 'unknown') AS outcome,
           nullif(Submit, 0) AS submit_us, nullif({eligible}, 0) AS eligible_us,
           nullif(Start, 0) AS start_us, nullif("End", 0) AS end_us,
           coalesce(elapsed_s, CASE WHEN Suspended > 0 AND Suspended <= seconds
                                    THEN seconds - Suspended END) AS run_s,
           Suspended AS suspended_s,
           nullif(coalesce(TimelimitRaw * 60, Timelimit), 0) AS limit_s,
           CASE WHEN starts_with(NodeList, 'None a') THEN false
                WHEN start_us IS NOT NULL
                    THEN NodeList IS NOT NULL OR word NOT LIKE 'CANC%' OR word IS NULL
                         OR seconds IS DISTINCT FROM 0
                ELSE coalesce(greatest(elapsed_s, held_s, ConsumedEnergyRaw) > 0, false)
                     OR (coalesce(word NOT LIKE 'CANC%', true)
                         AND ({not timed} OR word = 'COMPLETED'))
           END IS TRUE AS ran,
           CASE WHEN contains(task, '[') THEN TRY_CAST(list_sum(list_transform(
               regexp_extract_all(split_part(task, '%', 1), '\d+(-\d+(:\d+)?)?'),
               lambda r: 1 + floor(
                   (TRY_CAST(split_part(split_part(r, ':', 1), '-', -1) AS DOUBLE)
                    - TRY_CAST(split_part(r, '-', 1) AS DOUBLE))
                   / greatest(1, TRY_CAST(split_part(r, ':', 2) AS DOUBLE))))) AS INTEGER)
           END AS copies,
           nullif(coalesce(AllocCPUS, listed_cpus,
                           held_s / nullif(seconds, 0), {asked}), 0) AS cpus,
           nullif(TRY_CAST(coalesce(
               TRY_CAST(NNodes AS DOUBLE), listed_nodes,
               sized(coalesce(NNodes, CASE WHEN seconds NOTNULL THEN ReqNodes END), 1024, 1))
                           AS INTEGER), 0) AS node_count,
           nullif(coalesce(listed_bytes,
                           sized(rtrim(ReqMem, 'cn'), 1024, 1048576)
                           * CASE right(ReqMem, 1) WHEN 'c' THEN cpus
                                  WHEN 'n' THEN coalesce(node_count, 1) ELSE 1 END), 0)
               AS memory_bytes,
           CASE WHEN AllocGRES IS NULL THEN listed_gpus
                ELSE gres_gpus(AllocGRES) END AS gpus,
           -- A job has whole cards or slices. Slices listed beside cards are those of its cards.
           CASE WHEN gpus > 0 THEN NULL WHEN AllocGRES IS NULL THEN listed_slices
                ELSE gres_slices(AllocGRES) END AS gpu_slices,
           gpu_model, NodeList AS hostlist,
           CASE WHEN cpus IS NULL OR seconds IS NULL THEN held_s END AS cpu_held_s,
           CASE WHEN unmeasured IS NOT TRUE THEN coalesce(used_s, steps_used_s, own_used_s) END
               AS cpu_used_s,
           CASE WHEN steps_gpu_s IS NOT NULL AND NOT unmeasured AND gpus * seconds > 0
                THEN least(1, steps_gpu_s / (gpus * seconds)) END AS gpu_load,
           CASE WHEN unmeasured IS NOT TRUE THEN coalesce(steps_peak_bytes, {steps.PEAK_BYTES}) END
               AS peak_memory_bytes,
           -- Slurm prints 0, or its 32-bit "no value", for a job that has no reading.
           nullif(nullif(coalesce(ConsumedEnergyRaw, sized(ConsumedEnergy, 1000, 1),
                                  listed_j), 0), 4294967294)
               AS energy_j
    FROM jobs"""


def _warn_of_missing_columns(present: set[str], intake: Intake) -> None:
    """Say what the export's columns leave unknown."""
    wanted = [text for names, text in _SUGGESTED.items() if not present & set(names)]
    if not {"Start", "End"} & present:
        wanted.insert(0, "Start and End would show idle energy and power over time")
    if wanted:
        intake.warnings.append(f"More columns would unlock more: {'; '.join(wanted)}.")
    sizes = {"AllocCPUS", "AllocTRES", "CPUTimeRAW", "CPUTime"}
    if not sizes & present and {"ReqCPUS", "ReqTRES"} & present:
        intake.assumptions.append("The log has no AllocCPUS, so jobs hold the CPUs they asked for.")


FORMAT = Format(
    "sacct",
    recognise,
    read,
    columns=COLUMNS,
    needs=[(*need, *READINGS) for need in NEEDS],
    headerless=HEADERLESS,
)
