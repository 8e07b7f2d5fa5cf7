"""Works out the CPUs and GPUs that a run held on each of its hosts, as SQL."""

KEY = "placement, gpu_hosts, asked_nodes"

# exec_host is `a/0-3,8+b/0` or `a/0*4+b/0`; exec_vnode is `(a[0]:ncpus=4+a[1]:ncpus=4)+(b:…)`.
# Torque's exec_gpus is `a-gpu/0+a-gpu/1`. Without it, there is only the request, in which
# `2:ppn=4:gpus=1+big:gpus=2` gives the first two hosts one GPU each, and the third two.
MACROS = r"""
CREATE OR REPLACE MACRO pbs_slot_count(chunk) AS list_sum(list_transform(
    string_split(split_part(chunk, '/', 2), ','),
    lambda r: 1 + TRY_CAST(split_part(r, '-', -1) AS DOUBLE)
              - TRY_CAST(split_part(r, '-', 1) AS DOUBLE)));
CREATE OR REPLACE MACRO pbs_asked_gpus(request) AS
    CASE WHEN contains(request, 'gpus=') THEN list_transform(
        string_split(request, '+'),
        lambda part: {
            'hosts': coalesce(TRY_CAST(split_part(part, ':', 1) AS UINTEGER), 1),
            'gpus': coalesce(TRY_CAST(regexp_extract(part, ':gpus=(\d+)', 1) AS DOUBLE), 0)}) END;
"""

PLACES = rf"""
CREATE OR REPLACE TABLE pbs_places AS
WITH chunks AS (
    SELECT *, trim(unnest(string_split(placement, '+')), '()') AS chunk,
           generate_subscripts(string_split(placement, '+'), 1) AS position
    FROM (SELECT DISTINCT place, {KEY} FROM pbs_held)
), hosts AS (
    SELECT place, {KEY}, regexp_extract(chunk, '^[^:/\[]*') AS node, min(position) AS position,
           sum(CASE WHEN starts_with(placement, '(')
                    THEN coalesce(TRY_CAST(regexp_extract(chunk, ':ncpus=(\d+)', 1) AS DOUBLE), 0)
                    WHEN contains(chunk, '*') THEN TRY_CAST(split_part(chunk, '*', 2) AS DOUBLE)
                    ELSE pbs_slot_count(chunk) END) AS cpus,
           sum(TRY_CAST(regexp_extract(chunk, ':ngpus=(\d+)', 1) AS DOUBLE)) AS vnode_gpus
    FROM chunks WHERE node <> '' GROUP BY ALL
), requests AS (
    SELECT *, pbs_asked_gpus(asked_nodes) AS asked, count(*) OVER own AS host_count,
           row_number() OVER (own ORDER BY position) AS number
    FROM hosts WINDOW own AS (PARTITION BY place)
), equipped AS (
    SELECT place, node, cpus, CASE
        WHEN gpu_hosts NOTNULL THEN list_sum(list_transform(
            string_split(gpu_hosts, '+'),
            lambda card: if(starts_with(card, node || '-gpu/'), pbs_slot_count(card), 0)))
        WHEN list_sum(list_transform(asked, lambda part: part.hosts)) = host_count
        THEN flatten(list_transform(asked, lambda part: list_resize(
            [part.gpus], least(part.hosts, host_count), part.gpus)))[number]
        ELSE vnode_gpus END AS gpus
    FROM requests
)
SELECT place, list(node ORDER BY node) AS nodes, nullif(sum(cpus), 0) AS placed_cpus,
       CASE WHEN count(*) > 1 AND count(cpus) = count(*) AND sum(cpus) > 0
            THEN list(cpus ORDER BY node) END AS placed_node_cpus,
       nullif(sum(gpus), 0) AS placed_gpus,
       CASE WHEN count(*) > 1 AND sum(gpus) > 0
            THEN list(coalesce(gpus, 0) ORDER BY node) END AS node_gpus
FROM equipped GROUP BY place"""

ASKED_GPUS = """list_sum(list_transform(pbs_asked_gpus(asked_nodes),
                                        lambda part: part.hosts * part.gpus))"""
