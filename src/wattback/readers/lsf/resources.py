"""What an LSF job held: SQL for its slots on each host, and for what its `rusage[…]` reserved."""

# A host is listed once for each slot, or once as `16*host`. Many jobs have the same list.
PLACES = r"""
CREATE OR REPLACE TABLE lsf_places AS
WITH entries AS (
    SELECT place, trim(unnest(string_split(hosts, chr(9))), '"') AS entry
    FROM (SELECT DISTINCT hash(hosts) AS place, hosts
          FROM (SELECT unnest([slot_hosts, task_hosts]) AS hosts FROM lsf_runs
                WHERE start_s NOTNULL) WHERE hosts <> '')
), hosts AS (
    SELECT place, split_part(entry, '*', -1) AS node,
           sum(if(contains(entry, '*'), split_part(entry, '*', 1)::DOUBLE, 1)) AS n
    FROM entries GROUP BY ALL
), lists AS (
    SELECT place, list_sort(list({'node': node, 'n': n})) AS hosts, sum(n) AS total
    FROM hosts GROUP BY place
)
SELECT place, total, list_transform(hosts, lambda host: host.node) AS nodes,
       list_transform(hosts, lambda host: host.n) AS counts
FROM lists WHERE total > 0"""

_GPUS = "ngpus_physical|ngpus_excl_p|ngpus_excl_t|ngpus_shared|n?gpus?"


def _reserved(names: str) -> str:
    """Return SQL for the first amount above 0 that `request` reserves of one of these resources."""
    amount = r"(0*[1-9]\d*\.?\d*|0?\.\d*[1-9]\d*) *([kmgt]?)b? *(?:/ *(task|slot|host|job))?"
    pattern = rf"rusage *\[(?:[^\]]*?[,: |])??(?:{names}) *= *{amount}"
    return f"regexp_extract(lower(request), '{pattern}', ['amount', 'unit', 'per'])"


# An amount is for each host unless it says otherwise, and memory is in MB unless it has a unit.
REQUESTS = f"""
CREATE OR REPLACE TABLE lsf_requests AS
SELECT request, TRY_CAST(gpu.amount AS DOUBLE) AS gpus_each, gpu.per AS gpus_per,
       TRY_CAST(mem.amount AS DOUBLE) * 1024 ** instr('kmgt', coalesce(nullif(mem.unit, ''), 'm'))
           AS bytes_each, mem.per AS bytes_per, mem.unit = '' AS lacks_unit
FROM (SELECT request, {_reserved(_GPUS)} AS gpu, {_reserved("mem")} AS mem
      FROM (SELECT DISTINCT request FROM lsf_runs WHERE contains(request, 'rusage')))"""


def total(amount: str) -> str:
    """Return SQL for a job's whole `gpus` or `bytes`, given its `tasks` and its `nodes`."""
    return f"""{amount}_each * CASE WHEN {amount}_per IN ('task', 'slot') THEN tasks
                                    WHEN {amount}_per = 'job' THEN 1
                                    ELSE coalesce(len(nodes), 1) END"""
