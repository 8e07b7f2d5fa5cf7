"""What a Grid Engine job asked for: SQL that reads the hard `-l` list in its category."""

_GPUS = "n?gpus?|num_gpus?|gpu_cards?|nvidia_gpus?|nvgpu|cuda"
# What reserves memory, the likeliest first. A limit stands for it where nothing else does.
_RESIDENT = ("m_mem_free", "mem_free", "mem_req", "h_rss", "mem", "memory")
_VIRTUAL = ("h_vmem", "virtual_free", "h_data", "s_vmem")

# K, M, G and T are powers of 1024, and k, m, g and t of 1000. Univa logs a colon as the byte 255.
MACROS = r"""
CREATE OR REPLACE MACRO sge_bytes(t) AS nullif(
    TRY_CAST(regexp_extract(t, '^[\d.]+') AS DOUBLE)
    * CASE WHEN t = upper(t) THEN 1024 ELSE 1000 END
      ** instr('kmgt', coalesce(nullif(lower(regexp_extract(t, '[kmgtKMGT]')), ''), '?')), 0);
CREATE OR REPLACE MACRO sge_seconds(t) AS nullif(list_sum(list_transform(
    list_reverse(regexp_split_to_array(regexp_extract(t, '^[\d.:?]+'), '[:?]')),
    lambda part, place: TRY_CAST(part AS DOUBLE) * 60 ** (place - 1))), 0);
"""


def _value(names: str) -> str:
    return f"regexp_extract(hard, '[ ,](?:{names})=([^ ,]*)', 1)"


def _first_size(names: tuple[str, ...]) -> str:
    return f"coalesce({', '.join(f'sge_bytes({name})' for name in names)})"


_NAMES = (*_RESIDENT, *_VIRTUAL, "h_rt", "s_rt", "h_cpu", "s_cpu")
# Sizes and CPU time are for each slot.
TABLE = rf"""
CREATE OR REPLACE TABLE sge_requests AS
SELECT category, coalesce(sge_seconds(h_rt), sge_seconds(s_rt)) AS limit_s,
       least(sge_seconds(h_rt), sge_seconds(s_rt)) AS first_limit_s,
       least(sge_seconds(h_cpu), sge_seconds(s_cpu)) AS cpu_limit_s,
       {_first_size(_RESIDENT)} AS asked_resident_bytes,
       {_first_size(_VIRTUAL)} AS asked_virtual_bytes,
       least(sge_bytes(h_vmem), sge_bytes(s_vmem)) AS virtual_limit_bytes,
       CASE WHEN gpu = 'true' THEN 1
            ELSE nullif(TRY_CAST(regexp_extract(gpu, '^[\d.]+') AS DOUBLE), 0) END AS asked_gpus,
       excl IN ('true', '1') AS exclusive
FROM (SELECT category, {", ".join(f"{_value(name)} AS {name}" for name in _NAMES)},
             lower({_value(f"(?i:{_GPUS})")}) AS gpu, lower({_value("excl|exclusive")}) AS excl
      FROM (SELECT DISTINCT category, split_part(' ' || category, ' -soft ', 1) AS hard
            FROM sge_records WHERE contains(category, '=')) OFFSET 0)"""
