"""Parses the records of lsb.acct(5) into the SQL table `lsf_records`.

Fields have no names, and lists of hosts lie between them. Each release adds fields at the end.
"""

from collections.abc import Sequence

from wattback.readers import lines
from wattback.readers.intake import Intake
from wattback.readers.lsf import splitting
from wattback.readers.source import Source

START = r'"(JOB_FINISH|JOB_RESIZE|EVENT_ADRSV_FINISH)"\s+"[\d.]+"\s'
_EXCLUSIVE = 0x40  # SUB_EXCLUSIVE in lsbatch.h

_MACROS = f"""
CREATE OR REPLACE MACRO lsf_text(t) AS nullif(replace(t[2:-2], '""', '"'), '');
CREATE OR REPLACE MACRO lsf_int(t) AS TRY_CAST(t AS INTEGER)::BIGINT;
CREATE OR REPLACE MACRO lsf_count(t) AS TRY_CAST(t AS UINTEGER)::BIGINT;
CREATE OR REPLACE MACRO lsf_time(t) AS
    CASE WHEN TRY_CAST(t AS BIGINT) BETWEEN 0 AND {lines.LAST_S} THEN TRY_CAST(t AS BIGINT) END;
CREATE OR REPLACE MACRO lsf_amount(t) AS nullif(greatest(TRY_CAST(t AS DOUBLE), 0), 0);
CREATE OR REPLACE MACRO lsf_are_hosts(hosts) AS regexp_full_match(
    hosts, '("(\\d{{1,6}}\\*)?[^"*\\s]+"\\t?)+');
"""

# From LSF 9.1: runLimit, options3, avgMem, effectiveResReq, srcCluster, srcJobId, dstCluster,
# dstJobId, forwardTime, flow_id, acJobWaitTime, totalProvisionTime, outdir, runTime and subcwd.
# The lists before them differ among releases, so they are found by their types: `n` is a number,
# and `s` a string. The manual has options3 before runLimit, but real files do not.
_LATER_FIELDS = r"\t".join({"n": r"-?\d+", "s": r'"[^\t]*'}[kind] for kind in "nnnssnsnnsnnsns")
# A JOB_RESIZE has the time of the last resize, and then the hosts that the job has held since.
_HELD_BEFORE = r'^(?:[^\t]*\t){9}(?:\d+\t)+((?:"[^\t]*\t)+)'

# Each `at_` is a field's place in `f`, or in `later`. OpenLava has no timeEvent before the index.
_PARSED = rf"""
WITH split AS (
    SELECT *, string_split(record, chr(9)) AS f
    FROM (SELECT *, CASE WHEN contains(text, repeat(chr(9), 2))
                         THEN regexp_replace(text, '\t+', chr(9), 'g') ELSE text END AS record
          FROM block OFFSET 0) OFFSET 0
), placed AS (
    SELECT *, trim(f[1], '"') AS type, 24 + lsf_count(f[23]) AS at_hosts,
           string_split(regexp_extract(record, '\t{_LATER_FIELDS}.*')[2:], chr(9)) AS later
    FROM split OFFSET 0
), counted AS (
    SELECT *, at_hosts + 1 + lsf_count(f[at_hosts]) AS at_status,
           23 + 2 * lsf_count(later[16]) AS at_slots
    FROM placed OFFSET 0
), located AS (
    SELECT *, starts_with(f[at_status + 28], '"') AS is_lsf,
           at_status + 28 + is_lsf::INTEGER AS at_index,
           at_slots + 1 + lsf_count(later[at_slots]) AS at_pending,
           at_pending + 2 + 3 * lsf_count(later[at_pending + 1]) AS at_requeue,
           type = 'JOB_RESIZE' AS resizes, lsf_time(f[3]) AS end_s, lsf_count(f[4]) AS job
    FROM counted OFFSET 0
), hosted AS (
    SELECT * REPLACE (replace(text[:120], chr(9), ' ') AS text),
           CASE WHEN resizes THEN rtrim(regexp_extract(record, '{_HELD_BEFORE}', 1), chr(9))
                ELSE array_to_string(f[at_hosts + 1:at_status - 1], chr(9)) END AS task_hosts,
           array_to_string(later[at_slots + 1:at_pending - 1], chr(9)) AS slot_hosts,
           lsf_time(if(resizes, f[6], f[11])) AS start_s, lsf_time(f[8]) AS submit_s,
           lsf_int(if(resizes, f[5], f[at_index])) AS array_index,
           lsf_int(f[at_status]) AS status, TRY_CAST(trim(f[2], '"') AS DOUBLE) AS release
    FROM located OFFSET 0
), parsed AS (
    SELECT *, coalesce(regexp_matches(text, '^"[A-Z][A-Z_0-9]+" "[\d.]+" \d') AND CASE type
               WHEN 'JOB_FINISH' THEN end_s > 0 AND job + start_s + submit_s + status NOTNULL
                   AND array_index NOTNULL AND len(f) >= at_index + 2
                   AND starts_with(f[12], '"') AND starts_with(f[at_status + 3], '"')
                   AND starts_with(f[at_status + 24], '"')
                   AND (at_status = at_hosts + 1 OR lsf_are_hosts(task_hosts))
                   AND (NOT unfinished OR NOT is_lsf OR release < 6 OR len(later) > 15
                        OR (release < 9 AND len(f) > at_index + 9))
               WHEN 'JOB_RESIZE' THEN end_s > 0 AND start_s > 0 AND job + array_index NOTNULL
                   AND lsf_time(f[10]) NOTNULL AND lsf_are_hosts(task_hosts)
               ELSE true END, false) AS is_valid
    FROM hosted OFFSET 0
)"""

# A job holds its slots, which are more than its tasks if each asked for several cores. One record
# stands for all the elements of an array that were killed while they waited, as ranges.
_COLUMNS = rf"""{lines.LINE_COLUMNS}, type, resizes, hash(record) AS digest, job, array_index,
       lsf_text(if(resizes, f[8], f[12])) AS "user", nullif(start_s, 0) AS start_s, end_s,
       CASE WHEN lsf_are_hosts(slot_hosts) THEN slot_hosts ELSE task_hosts END AS slot_hosts,
       task_hosts,
       lsf_time(CASE WHEN resizes THEN f[10] WHEN is_lsf THEN f[at_index + 21] END) AS resized_s,
       status, nullif(submit_s, 0) AS submit_s, lsf_time(f[9]) AS begin_s,
       lsf_count(f[7]) AS asked_slots, lsf_text(f[13]) AS queue, f[15] <> '""' AS depends,
       TRY_CAST(f[6] AS BIGINT) & {_EXCLUSIVE} > 0 AS exclusive,
       lsf_text(f[at_status + 2]) AS name, lsf_text(f[at_status + 24]) AS account,
       coalesce(lsf_text(later[4]), lsf_text(f[14])) AS request,
       nullif(coalesce(lsf_amount(f[at_status + 4]), 0)
              + coalesce(lsf_amount(f[at_status + 5]), 0), 0) AS cpu_used_s,
       1024 * lsf_amount(f[at_index + 1]) AS peak_memory_bytes,
       CASE WHEN is_lsf THEN lsf_int(f[at_index + 9]) END AS exit_info,
       lsf_amount(later[1]) AS limit_s, lsf_amount(later[14]) AS running_s,
       lsf_text(later[7]) AS sent_to, lsf_amount(later[at_slots - 5]) AS energy_j,
       lsf_count(later[at_pending]) AS ineligible_s, lsf_time(later[at_requeue]) AS requeued_s,
       CASE WHEN array_index < 0 THEN list_transform(
           later[at_pending + 2:at_requeue - 1], lambda t: lsf_count(t)) END AS ranges"""


def load(sources: Sequence[Source], intake: Intake) -> None:
    """Keep the records that end or resize a job of this cluster, each once."""
    db = intake.db
    db.execute(_MACROS)
    query = f"{_PARSED} SELECT {_COLUMNS} FROM parsed"
    form = "a whole LSF accounting record"
    lines.load(sources, intake, "lsf_records", query, form, blocks=splitting.blocks)
    others = "FROM lsf_records WHERE type NOT IN ('JOB_FINISH', 'JOB_RESIZE')"
    ((count, types),) = db.execute(
        f"SELECT count(*), list_sort(list(DISTINCT type))[:4] {others}"
    ).fetchall()
    if count:
        db.execute(f"DELETE {others}")
        intake.assumptions.append(
            f"LSF records that do not end or resize a job are not priced ({count:,}, such as "
            f"{', '.join(types)}). Reserved hosts that ran nothing count as idle."
        )
    intake.drop(
        "lsf_records",
        "duplicate",
        "the same record is on another line",
        "rowid NOT IN (SELECT min(rowid) FROM lsf_records GROUP BY job, digest)",
    )
    intake.drop(
        "lsf_records",
        "unpaired",
        "it was forwarded to another cluster, whose own log has its run",
        "sent_to NOTNULL AND contains(task_hosts, '@')",
        "job",
    )
