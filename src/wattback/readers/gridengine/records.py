"""Parses the records of accounting(5) into the SQL table `sge_records`.

A record is fields between colons, or in Open Cluster Scheduler a line of JSON. An upgraded cell
has both in one file, and times in seconds, milliseconds (Univa) or microseconds (JSON).
"""

import json
from collections.abc import Mapping, Sequence

from wattback.core.database import literal
from wattback.core.errors import InputError
from wattback.readers import lines
from wattback.readers.intake import Intake
from wattback.readers.source import Source

_NUMBER = r"-?\d+(?:\.\d+)?"
# From job_number to ru_wallclock.
_JOB_FIELDS = rf"\d+:[^:]*(?::{_NUMBER}){{7}}"
START = rf'(?:[^:]*:){{5}}{_JOB_FIELDS}:|\{{\s*"job_number"\s*:.*"qname"'

# The place of each field that we read. Univa adds those after 45.
_PLACES = {
    **{"qname": 1, "hostname": 2, "group": 3, "owner": 4, "job_name": 5, "job_number": 6},
    **{"account": 7, "submission_time": 9, "start_time": 10, "end_time": 11, "failed": 12},
    **{"exit_status": 13, "ru_wallclock": 14, "project": 32, "department": 33, "granted_pe": 34},
    **{"slots": 35, "task_number": 36, "cpu": 37, "category": 40, "pe_taskid": 42, "maxvmem": 43},
    **{"deleted_by": 47, "maxrss": 48},
}
_FIELDS_AT_LEAST = 43  # before release 6.2
# JSON has these under `usage`, in a group whose name changed after release 9.0.5.
_USAGE = ("ru_wallclock", "cpu", "maxvmem", "maxrss")
_USAGE_GROUPS = ("rusage", "eusage", "usage")
_JSON_SHAPE = dict.fromkeys(_PLACES, "VARCHAR") | {
    "usage": dict.fromkeys(_USAGE_GROUPS, dict.fromkeys(_USAGE, "VARCHAR"))
}
# For a record with colons in its job's name or category: the fields round those two.
_WITH_COLONS = (
    rf"^((?:[^:]*:){{3}}[^:]*):(.*?):({_JOB_FIELDS}(?::[^:]*){{25}}):(.*?)"
    rf":((?:\d+\.\d+:[^:]*|\d+:NONE):{_NUMBER}(?::.*)?)$"
)
_ACCOUNTS = ("account", "project", "department", "group")

_MACROS = f"""
CREATE OR REPLACE MACRO sge_text(t) AS nullif(nullif(t, 'NONE'), '');
CREATE OR REPLACE MACRO sge_count(t) AS TRY_CAST(t AS UINTEGER)::BIGINT;
CREATE OR REPLACE MACRO sge_amount(t) AS nullif(TRY_CAST(t AS DOUBLE), 0);
CREATE OR REPLACE MACRO sge_us(n) AS CASE
    WHEN n BETWEEN 0 AND {lines.LAST_S} THEN n * 1e6
    WHEN n BETWEEN 1e11 AND {lines.LAST_S}e3 THEN n * 1e3
    WHEN n BETWEEN 1e14 AND {lines.LAST_S}e6 THEN n END::BIGINT;
CREATE OR REPLACE MACRO sge_fields(p) AS flatten([
    string_split(p.head, ':'), [p.name], string_split(p.middle, ':'), [p.category],
    string_split(p.tail, ':')]);
"""


def _from_json(name: str) -> str:
    groups = _USAGE_GROUPS if name in _USAGE else ()
    paths = [f'record."{name}"', *(f"record.usage.{group}.{name}" for group in groups)]
    return f"coalesce({', '.join(paths)})"


# The file `reporting` has such records too, after a time and a type, but some cover part of a run.
_PARSED = rf"""
WITH split AS (
    SELECT *, string_split(text, ':') AS plain FROM block WHERE NOT starts_with(text, '{{') OFFSET 0
), mended AS (
    SELECT *, CASE WHEN len(plain) > {_FIELDS_AT_LEAST} AND (
                       TRY_CAST(plain[9] AS DOUBLE) + TRY_CAST(plain[12] AS UTINYINT)
                       + TRY_CAST(plain[41] AS DOUBLE) IS NULL
                       OR NOT (contains(plain[41], '.') OR plain[42] = 'NONE'))
                       AND regexp_matches(text, '{_WITH_COLONS}')
                   THEN sge_fields(regexp_extract(
                       text, '{_WITH_COLONS}', ['head', 'name', 'middle', 'category', 'tail']))
                   ELSE plain END AS f
    FROM split OFFSET 0
), named AS (
    SELECT file, line, text, unfinished,
           len(f) >= {_FIELDS_AT_LEAST} AND f[2] <> 'acct' AND TRY_CAST(f[43] AS DOUBLE) NOTNULL
               AND NOT (unfinished AND len(f) BETWEEN 46 AND 48) AS is_whole,
           {", ".join(f'f[{place}] AS "{name}"' for name, place in _PLACES.items())}
    FROM mended
    UNION ALL
    SELECT file, line, text, unfinished, NOT contains(text, '"type":"acct"'),
           {", ".join(map(_from_json, _PLACES))}
    FROM (SELECT *, from_json(CASE WHEN json_valid(text) THEN text END,
                              {literal(json.dumps(_JSON_SHAPE))}) AS record
          FROM block WHERE starts_with(text, '{{') OFFSET 0)
), parsed AS (
    SELECT * REPLACE (TRY_CAST(failed AS UTINYINT) AS failed, sge_count(slots) AS slots,
                      TRY_CAST(exit_status AS BIGINT) AS exit_status),
           sge_count(job_number) AS job, sge_us(TRY_CAST(submission_time AS DOUBLE)) AS submit_us,
           sge_us(TRY_CAST(start_time AS DOUBLE)) AS start_us,
           sge_us(TRY_CAST(end_time AS DOUBLE)) AS end_us
    FROM named OFFSET 0
), checked AS (
    SELECT *, coalesce(is_whole, false) AND exit_status NOTNULL
              AND job + submit_us + start_us + end_us + failed + slots NOTNULL AS is_valid
    FROM parsed
)"""

# Some releases log a job that is no array as task -1, or as that number without its sign.
_COLUMNS = f"""{lines.LINE_COLUMNS}, hash(text) AS digest, job,
       greatest(TRY_CAST(task_number AS INTEGER), 0) AS task, owner AS "user", job_name AS name,
       nullif(sge_text(qname), 'UNKNOWN') AS queue, nullif(sge_text(hostname), 'UNKNOWN') AS host,
       nullif(submit_us, 0) AS submit_us, nullif(start_us, 0) AS start_us,
       nullif(end_us, 0) AS end_us, failed, exit_status, sge_text(deleted_by) NOTNULL AS deleted,
       sge_text(granted_pe) AS pe, slots, sge_text(pe_taskid) NOTNULL AS is_pe_task, category,
       sge_amount(ru_wallclock) AS wall_s, sge_amount(cpu) AS cpu_used_s,
       sge_amount(maxvmem) AS virtual_bytes, sge_amount(maxrss) AS resident_bytes"""


def _account(source: Source, renames: Mapping[str, str]) -> str:
    """Return SQL for who pays, from the field that --columns names if it does."""
    for ours, theirs in renames.items():
        if ours.lower() != "account" or theirs.lower() not in _ACCOUNTS:
            raise InputError(
                f"{source.name}: --columns {ours}={theirs} does not apply to a Grid Engine log. "
                f"Only account can be taken from another field: one of {', '.join(_ACCOUNTS)}."
            )
        return f'sge_text("{theirs.lower()}")'
    return """coalesce(nullif(sge_text(account), 'sge'), sge_text(project), sge_text("group"))"""


def load(sources: Sequence[Source], intake: Intake) -> None:
    """Keep each record once."""
    intake.db.execute(_MACROS)
    account = _account(sources[0], intake.options.renames) if sources else "NULL::VARCHAR"
    query = f"{_PARSED} SELECT {_COLUMNS}, {account} AS account FROM checked"
    lines.load(sources, intake, "sge_records", query, "a whole Grid Engine accounting record")
    intake.drop(
        "sge_records",
        "duplicate",
        "the same record is on another line",
        "rowid NOT IN (SELECT min(rowid) FROM sge_records GROUP BY job, digest)",
    )
