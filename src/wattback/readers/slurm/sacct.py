"""`sacct` as text: any fields, order and separator, with or without steps."""

from collections.abc import Sequence

from wattback.database import scalar
from wattback.readers.intake import Format, Intake, ReadOptions
from wattback.readers.slurm import tres
from wattback.readers.slurm.sacct_columns import COLUMNS, HEADERLESS
from wattback.readers.source import Source
from wattback.readers.states import state_word
from wattback.readers.tables import typed
from wattback.readers.tables.layout import find_layout

_NEEDS = (
    ("AllocCPUS", "AllocTRES", "NNodes", "NodeList", "ReqCPUS", "ReqTRES", "CPUTimeRAW", "CPUTime"),
    ("Start+End", "Elapsed", "ElapsedRaw", "CPUTimeRAW", "CPUTime"),
)
_SUGGESTED = {
    ("State",): "State would split the energy by how jobs ended",
    ("NodeList",): "NodeList would show stranded energy and the nodes that cost most",
    ("User", "UID"): "User would show whose jobs lost energy",
    ("JobID", "JobIDRaw"): "JobID would show crash loops",
}


def recognise(source: Source, options: ReadOptions) -> int:
    layout = find_layout(source, COLUMNS, options, HEADERLESS)
    return layout.score if layout else 0


def read(sources: Sequence[Source], intake: Intake) -> None:
    for source in sources:
        layout = typed.layout_of(source, COLUMNS, intake.options, HEADERLESS)
        present = set(layout.kept)
        if not {"ConsumedEnergyRaw", "ConsumedEnergy"} & present:
            mend = "Energy needs each job's size and run time: add them to sacct's --format."
            typed.require(source, present, *_NEEDS, mend=mend)
        if not layout.skip and not intake.options.columns and not source.is_parquet:
            intake.assumptions.append(
                "A file has no header. Its values fit this known list of fields: "
                f"{','.join(filter(None, layout.headers))}."
            )
        typed.load(source, layout, COLUMNS, intake)
        add_jobs(present, intake)


def add_jobs(present: set[str], intake: Intake) -> None:
    """Make job rows of the `typed` table. A job's steps only fill in its use of CPUs and GPUs."""
    tres.define(intake.db)
    intake.db.execute(_RECORDS.format(is_step=_is_step(present)))
    _match_steps(intake)
    intake.add("job_rows", _jobs(present))
    _note_gaps(present, intake)
    intake.db.execute("DROP TABLE parsed; DROP TABLE step_use")


_RECORDS = """
CREATE OR REPLACE VIEW records AS
SELECT *, split_part(coalesce(JobID, JobIDRaw), '.', 1) AS id, {is_step} AS is_step,
       coalesce(ElapsedRaw, Elapsed) AS elapsed_s,
       nullif(coalesce(TotalCPU, UserCPU + coalesce(SystemCPU, 0)), 0) AS used_s
FROM typed"""


def _is_step(present: set[str]) -> str:
    """A step's id has a point, unless a narrow column cut it off or a spreadsheet dropped `.0`."""
    ownerless = [f'"{name}" IS NULL' for name in ("User", "Partition") if name in present]
    blank = " AND ".join(ownerless) or "false"
    dotted = "contains(coalesce(JobID, JobIDRaw), '.')"
    # Steps have no user, so `7.0` with one is a job whose id was saved as a float.
    if ownerless:
        dotted += f" AND (({blank}) OR NOT ends_with(coalesce(JobID, JobIDRaw), '.0'))"
    cut = f"JobID LIKE '%+' AND (({blank}) OR JobName IN ('batch', 'extern'))"
    return f"coalesce(({dotted}) OR ({cut}) OR {blank if len(ownerless) == 2 else 'false'}, false)"


def _match_steps(intake: Intake) -> None:
    """Sum each job row's steps. Where an export has no job row, its largest step stands in."""
    intake.db.execute("""
        CREATE OR REPLACE TABLE step_use AS
        WITH steps AS (
            SELECT id, coalesce(Start, line) AS moment, used_s,
                   TRY_CAST(tres_value(coalesce(TRESUsageInTot, TRESUsageInAve), 'gres/gpuutil')
                            AS DOUBLE) / 100
                   * CASE WHEN TRESUsageInTot IS NULL THEN tres_gpus(AllocTRES) ELSE 1 END
                   * coalesce(elapsed_s, ("End" - Start) / 1e6) AS gpu_s
            FROM records WHERE is_step
        )
        SELECT jobs.line, sum(steps.used_s) AS steps_used_s, sum(gpu_s) AS steps_gpu_s
        FROM (FROM steps WHERE coalesce(used_s, gpu_s) IS NOT NULL) steps
        ASOF JOIN (SELECT id, line, coalesce(Start, line) AS moment FROM records
                   WHERE NOT is_step AND id IN (SELECT id FROM steps)) jobs
            ON steps.id = jobs.id AND steps.moment >= jobs.moment
        GROUP BY jobs.line;
        CREATE OR REPLACE TABLE stand_ins AS
        SELECT file, line FROM records
        WHERE is_step AND NOT ends_with(id, '+')
          AND id NOT IN (SELECT id FROM records WHERE NOT is_step AND id IS NOT NULL)
        QUALIFY row_number() OVER (PARTITION BY id ORDER BY JobName = 'extern',
                                   AllocCPUS * elapsed_s DESC, line) = 1
    """)
    intake.flag("stand_ins", "repaired", "a step with no job row, so it stands for its job", "true")


def _jobs(present: set[str]) -> str:
    timed = "Start" in present
    eligible = "Eligible" if "Eligible" in present else "Submit"
    # A request is not the allocation, so it stands in only where nothing better is logged.
    asked = "NULL" if {"CPUTimeRAW", "CPUTime"} & present else "ReqCPUS"
    asked_list = "NULL" if "AllocTRES" in present else "ReqTRES"
    return rf"""
    WITH jobs AS (
        SELECT *, coalesce(CPUTimeRAW, CPUTime) AS held_s, {state_word("State")} AS word,
               coalesce(AllocTRES, {asked_list}) AS listed,
               CASE WHEN listed LIKE '%+' THEN regexp_replace(listed, ',?[^,]*$', '')
                    ELSE listed END AS tres,
               coalesce(elapsed_s, ("End" - Start) / 1e6) AS seconds
        FROM records LEFT JOIN step_use USING (line)
        WHERE NOT is_step OR line IN (SELECT line FROM stand_ins)
        OFFSET 0
    )
    SELECT file, line, Cluster AS cluster, split_part(split_part(id, '_', 1), '+', 1) AS job,
           -- Ids that were cut short may be equal without being the same.
           CASE WHEN ends_with(id, '+') THEN substr(id, length(job) + 1) || line
                ELSE nullif(substr(id, length(job) + 1), '') END AS task,
           JobName AS name, coalesce("User", UID) AS "user", Account AS account,
           "Partition" AS queue, TRY_CAST(Priority AS BIGINT) AS priority, word AS state,
           nullif(Submit, 0) AS submit_us, nullif({eligible}, 0) AS eligible_us,
           nullif(Start, 0) AS start_us, nullif("End", 0) AS end_us,
           elapsed_s AS run_s, Suspended AS suspended_s,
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
           nullif(coalesce(AllocCPUS, sized(tres_value(tres, 'cpu'), 1024, 1),
                           held_s / nullif(seconds, 0), {asked}), 0) AS cpus,
           nullif(TRY_CAST(sized(coalesce(NNodes, tres_value(tres, 'node'),
                                 CASE WHEN seconds IS NOT NULL THEN ReqNodes END), 1024, 1)
                           AS INTEGER), 0) AS node_count,
           nullif(coalesce(sized(tres_value(tres, 'mem'), 1024, 1048576),
                           sized(rtrim(ReqMem, 'cn'), 1024, 1048576)
                           * CASE right(ReqMem, 1) WHEN 'c' THEN cpus
                                  WHEN 'n' THEN coalesce(node_count, 1) ELSE 1 END), 0)
               AS memory_bytes,
           CASE WHEN AllocGRES IS NULL THEN tres_gpus(tres)
                ELSE tres_gpus(gres_as_tres(AllocGRES)) END AS gpus,
           tres_gpu_model(tres) AS gpu_model, NodeList AS hostlist,
           CASE WHEN cpus IS NULL OR seconds IS NULL THEN held_s END AS cpu_held_s,
           coalesce(used_s, steps_used_s) AS cpu_used_s,
           CASE WHEN steps_gpu_s IS NOT NULL AND gpus * seconds > 0
                THEN least(1, steps_gpu_s / (gpus * seconds)) END AS gpu_load,
           -- Slurm prints 0, or its 32-bit "no value", for a job that has no reading.
           nullif(nullif(coalesce(ConsumedEnergyRaw, sized(ConsumedEnergy, 1000, 1),
                                  sized(tres_value(tres, 'energy'), 1000, 1)), 0), 4294967294)
               AS energy_j
    FROM jobs"""


def _note_gaps(present: set[str], intake: Intake) -> None:
    """Say what the export's columns, or its lack of requeued runs, leave unknown."""
    wanted = [text for names, text in _SUGGESTED.items() if not present & set(names)]
    if not {"Start", "End"} & present:
        wanted.insert(0, "Start and End would show idle energy and power over time")
    if wanted:
        intake.warnings.append(f"More columns would unlock more: {'; '.join(wanted)}.")
    sizes = {"AllocCPUS", "AllocTRES", "CPUTimeRAW", "CPUTime"}
    if not sizes & present and {"ReqCPUS", "ReqTRES"} & present:
        intake.assumptions.append("The log has no AllocCPUS, so jobs hold the CPUs they asked for.")
    if {"JobID", "JobIDRaw"} & present and "State" in present and not intake.options.fetched:
        lacks = """SELECT count(*) >= 20 AND count(*) = count(DISTINCT hash(job, task))
                   FROM job_rows WHERE state IS DISTINCT FROM 'RESIZING'"""
        if scalar(intake.db, lacks):
            intake.warnings.append(
                "No job has a second run. If sacct ran without --duplicates, requeued runs are "
                "missing, and losses to preemption and node failure are understated."
            )


FORMAT = Format("sacct", recognise, read)
