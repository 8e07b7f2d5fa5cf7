"""Parses accounting lines, `stamp;type;id;key=value …`, into the SQL table `pbs_records`."""

import re
from collections.abc import Mapping, Sequence

from wattback.core.database import literal, scalar
from wattback.core.errors import InputError
from wattback.readers import lines
from wattback.readers.intake import Intake
from wattback.readers.pbs import pieces
from wattback.readers.source import Source

START = r"\d\d/\d\d/\d{4} \d\d:\d\d:\d\d;[A-Za-z];[^;]*;"
_MACROS = r"""
CREATE OR REPLACE MACRO pbs_value(fields, key) AS
    nullif(trim(split_part(split_part(fields, ' ' || key || '=', 2), ' ', 1), '"'), '');
CREATE OR REPLACE MACRO pbs_seconds(t) AS
    TRY_CAST(split_part(t, ':', -1) AS DOUBLE)
    + 60 * coalesce(TRY_CAST(split_part(t, ':', -2) AS DOUBLE), 0)
    + 3600 * coalesce(TRY_CAST(split_part(t, ':', -3) AS DOUBLE), 0)
    + 86400 * coalesce(TRY_CAST(split_part(t, ':', -4) AS DOUBLE), 0);
CREATE OR REPLACE MACRO pbs_bytes(t) AS
    TRY_CAST(rtrim(lower(t), 'kmgtpbw') AS DOUBLE)
    * 1024 ** instr('kmgtp', coalesce(nullif(trim(lower(t), '0123456789.bw'), ''), '?'))
    * CASE WHEN t ILIKE '%w' THEN 8 ELSE 1 END;
"""


def _value(key: str) -> str:
    return f"pbs_value(bare, '{key}')"


def _number(key: str, type_: str = "DOUBLE") -> str:
    return f"TRY_CAST({_value(key)} AS {type_})"


def _memory(key: str) -> str:
    """Return SQL for a memory's value. A job that asks only for virtual memory is held to that."""
    return f"if(is_virtual, {_value(key.replace('mem', 'vmem'))}, {_value(key)})"


def _epoch(key: str) -> str:
    return f"nullif({_number(key, 'UINTEGER')}, 0)::BIGINT"


def _text(key: str) -> str:
    """Return SQL for a key's value, which may be quoted and hold blanks."""
    quoted = literal(f""" {key}=("[^"]*"|'[^']*'|\\S*)""")
    return f"""CASE WHEN bare = fields THEN {_value(key)}
                    ELSE nullif(trim(regexp_extract(fields, {quoted}, 1), '"'''), '') END"""


# The columns that --columns can take from another key, and where each comes from otherwise.
_NAMES = {
    "user": _text("user"),
    "name": _text("jobname"),
    "queue": _value("queue"),
    "account": f"""coalesce({_text("account")}, nullif({_text("project")}, '_pbs_project_default'),
                            {_text("group")})""",
}
# Torque's ways to have whole nodes: Maui's and Moab's access policy, or a mark on the request.
_TORQUE_EXCLUSIVE = (
    r"(?i)naccesspolicy[=:]single(job|task)\b| node_exclusive=(true|1)\b"
    r"| Resource_List\.nodes=\S*#excl\b"
)

# `bare` is the fields without the quoted values that hold blanks, which could pass for fields.
_PARSED = rf"""
WITH split AS (
    SELECT *, substr(text, 21, 1) AS type, split_part(text, ';', 3) AS id,
           epoch(try_strptime(left(text, 19), '%m/%d/%Y %H:%M:%S'))::BIGINT AS stamp_s,
           ' ' || substr(text, 24 + length(id)) AS fields,
           CASE WHEN contains(text, '="') OR contains(text, '=''')
                THEN regexp_replace(fields, '=("[^" ]* [^"]*"|''[^'' ]* [^'']*'')( |$)', '= ', 'g')
                ELSE fields END AS bare,
           regexp_matches(text, '[ ;]Resource_List\.p?vmem=[1-9]')
           AND NOT regexp_matches(text, '[ ;]Resource_List\.p?mem=[1-9]') AS is_virtual
    FROM block OFFSET 0
), parsed AS (
    SELECT *, {_epoch("start")} AS start_s, {_epoch("end")} AS end_s,
           {_number("Exit_status", "INTEGER")} AS status,
           pbs_seconds({_value("resources_used.walltime")}) AS wall_s,
           coalesce({_value("exec_vnode")}, {_value("exec_host")}) AS placement,
           {_memory("Resource_List.mem")} AS job_memory,
           {_memory("Resource_List.pmem")} AS cpu_memory,
           {_memory("resources_used.mem")} AS peak_memory,
           coalesce(stamp_s NOTNULL AND regexp_matches(text, '^{START}') AND CASE type
               WHEN 'S' THEN contains(id, '[]') OR (start_s NOTNULL
                             AND (NOT unfinished OR contains(bare, ' Resource_List.')))
               WHEN 'E' THEN end_s NOTNULL AND (status NOTNULL OR NOT unfinished)
                             AND (start_s NOTNULL OR coalesce({_value("start")}, '0') = '0')
               ELSE true END, false) AS is_valid
    FROM split OFFSET 0
)"""
_COLUMNS = rf"""{lines.LINE_COLUMNS},
       type, id, stamp_s, hash(text) AS digest, start_s, end_s, status, wall_s,
       placement, {_epoch("ctime")} AS created_s, {_epoch("qtime")} AS queued_s,
       {_epoch("etime")} AS eligible_s, {_number("run_count", "INTEGER")} AS run_count,
       regexp_matches(bare, ' (exec_vnode|run_count|Resource_List\.select)=') AS is_pro,
       nullif(pbs_seconds({_value("Resource_List.walltime")}), 0) AS limit_s,
       coalesce({_number("total_execution_slots")}, {_number("Resource_List.ncpus")}) AS slots,
       coalesce({_number("Resource_List.ngpus")}, len(string_split({_value("exec_gpus")}, '+')))
           AS stated_gpus, {_value("exec_gpus")} AS gpu_hosts,
       {_number("resource_assigned.ncpus")} AS assigned_cpus,
       CASE WHEN regexp_matches({_value("Resource_List.place")}, '(^|:)exclhost(:|$)')
                 OR regexp_matches(bare, {literal(_TORQUE_EXCLUSIVE)}) THEN 'host'
            WHEN regexp_matches({_value("Resource_List.place")}, '(^|:)excl(:|$)') THEN 'vnode'
       END AS sharing,
       nullif({_value("Resource_List.nodes")}, '1') AS asked_nodes,
       pbs_bytes(job_memory) AS job_bytes, pbs_bytes(cpu_memory) AS cpu_bytes,
       nullif(pbs_seconds({_value("resources_used.cput")}), 0) AS cpu_used_s,
       nullif(pbs_bytes(peak_memory), 0) AS peak_memory_bytes,
       coalesce(nullif({_number("resources_used.energy_used")}, 0),
                nullif({_number("resources_used.energy")}, 0) * 3.6e6) AS energy_j"""


def _check_renames(source: Source, renames: Mapping[str, str]) -> dict[str, str]:
    """Return the key that --columns names for each of our columns, or refuse the option."""
    for ours, theirs in renames.items():
        if ours.lower() not in _NAMES or not re.fullmatch(r"[\w.-]+", theirs):
            raise InputError(
                f"{source.name}: --columns {ours}={theirs} does not apply to a PBS log. Only "
                f"{', '.join(_NAMES)} can be taken from another key, as in account=group."
            )
    return {ours.lower(): theirs for ours, theirs in renames.items()}


def load(sources: Sequence[Source], intake: Intake) -> None:
    """Keep the records that queue, start, change or end a job, each once."""
    renames = _check_renames(sources[0], intake.options.renames)
    names = _NAMES | {ours: _text(theirs) for ours, theirs in renames.items()}
    named = ", ".join(f'{value} AS "{name}"' for name, value in names.items())
    intake.db.execute(_MACROS)
    query = f"{_PARSED} SELECT {_COLUMNS}, {named} FROM parsed"
    lines.load(sources, intake, "pbs_records", query, "a whole PBS accounting record")
    for ours, theirs in renames.items():
        if not scalar(intake.db, f'SELECT count("{ours}") FROM pbs_records'):
            raise InputError(
                f"{sources[0].name}: --columns {ours}={theirs}, but no record has {theirs}=. "
                "Spell the key as the log does."
            )
    others = f"type NOT IN {('Q', 'S', 'E', 'R', 'D', 'A', *pieces.TYPES)}"
    if count := scalar(intake.db, f"DELETE FROM pbs_records WHERE {others}"):
        intake.assumptions.append(
            f"PBS records that do not queue, start, change or end a job are not priced ({count:,})."
        )
    intake.drop(
        "pbs_records",
        "duplicate",
        "the same record is on another line",
        "rowid NOT IN (SELECT min(rowid) FROM pbs_records GROUP BY id, digest)",
    )
    intake.drop(
        "pbs_records",
        "duplicate",
        "it sums up an array, whose tasks have records of their own",
        """contains(id, '[]') AND split_part(id, '[', 1) IN (
               SELECT split_part(id, '[', 1) FROM pbs_records
               WHERE regexp_matches(id, '\\[\\d'))""",
    )
    intake.drop(
        "pbs_records",
        "unpaired",
        "it sums up an array, whose tasks are not in these files",
        "id IN (SELECT id FROM pbs_records WHERE contains(id, '[]') AND type IN ('S', 'E'))",
    )
