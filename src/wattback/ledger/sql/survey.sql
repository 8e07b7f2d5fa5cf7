-- What a History holds, before anything is priced.

-- name: extent
-- Counts and times of the attempts. `ledger.extent.Extent` explains each.
SELECT count(*) AS row_count, coalesce(max(attempt), 0) AS last_attempt,
       count(CASE WHEN ran THEN 1 END) AS ran, count(start_us) AS timed,
       count(node_count) AS with_node_count, count(cpus) + count(cpu_held_s) AS with_cpus,
       CAST(coalesce(sum(CASE WHEN ran THEN coalesce(len(nodes), 1) END), 0) AS BIGINT) AS placements,
       count(CASE WHEN ran AND nodes IS NOT NULL THEN 1 END) AS named,
       count(CASE WHEN len(nodes) > 1 THEN 1 END) AS multi_node, count(coalesce(node_cpus, node_gpus)) AS with_node_sizes,
       count(CASE WHEN ran THEN gpus END) AS with_gpus, count(energy_j) AS metered,
       count(CASE WHEN ran THEN cpu_used_s END) AS with_cpu_time, count(gpu_load) AS with_gpu_load,
       count(CASE WHEN saved_s > 0 OR checkpoint_s > 0 THEN 1 END) AS checkpointed,
       count(CASE WHEN outcome = 'running' THEN 1 END) AS running, count(CASE WHEN gpus > 0 THEN 1 END) AS gpu_jobs,
       count(copies) AS waiting_arrays, count(eligible_us) AS with_waits, count(DISTINCT cluster) AS clusters,
       count(DISTINCT priority) AS priorities,
       min(start_us) AS first_start_us, max(start_us) AS last_start_us,
       max(CASE WHEN start_us IS NOT NULL THEN end_us END) AS last_end_us,
       max(end_us - start_us) AS longest_us, count(CASE WHEN exclusive THEN 1 END) AS exclusive,
       count(CASE WHEN gpu_slices > 0 THEN 1 END) AS with_gpu_slices
FROM attempts

-- name: busy_days
-- For each day, the span from its first start to the last end of what started in it.
SELECT min(start_us) AS start_us, max(end_us) AS end_us FROM attempts
WHERE start_us IS NOT NULL GROUP BY floor(start_us / 864e8) ORDER BY 1

-- name: run_lengths
-- The jobs' sizes, summed by run time in steps of 2%. The longest is left out, since one job is no pattern.
SELECT sum(size * run_us) / sum(size) AS run_us, sum(size) AS size
FROM (SELECT CAST(end_us - start_us AS DOUBLE) AS run_us, coalesce(cpus, nullif(gpus, 0), node_count, 1e0) AS size
      FROM attempts WHERE end_us > start_us
       AND attempt <> (SELECT min(attempt) FROM attempts WHERE end_us - start_us = {{ extent.longest_us }})) runs
WHERE size > 0 GROUP BY floor(5e1 * ln(run_us)) ORDER BY 1

-- name: mean_loads
-- The mean size of all that ran, in each of the `spans`.
SELECT {% for since, until in spans %}
       coalesce(sum(coalesce(cpus, nullif(gpus, 0), node_count, 1e0)
                    * greatest(0, least(end_us, {{ until }}) - greatest(start_us, {{ since }}))), 0e0)
           / {{ [until - since, 1] | max | float | sql }} AS load_{{ loop.index }}{{ "," if not loop.last }}
       {% endfor %}
FROM attempts WHERE start_us IS NOT NULL

-- name: site_outages
-- Outages, with the rules of cluster.toml applied to their kinds.
SELECT node, start_us, end_us, reason,
       CASE WHEN kind NOT IN ('failure', 'maintenance') THEN kind
       {% for rule in config.outage_rules %}
            WHEN {{ matches("reason", rule.reason) }} THEN {{ rule.kind | sql }}
       {% endfor %}
            ELSE kind END AS kind
FROM outages

-- name: outage_extent
-- Counts and times of the outages, for `ledger.extent.OutageExtent`.
SELECT count(*) AS row_count, count(CASE WHEN kind = 'failure' THEN 1 END) AS failures,
       count(CASE WHEN kind = 'off' THEN 1 END) AS switch_offs,
       min(end_us) AS first_end_us, min(start_us) AS first_us, max(coalesce(end_us, start_us)) AS last_us
FROM site_outages

-- name: known_nodes
-- The nodes that an inventory lists.
SELECT * FROM nodes

-- name: outage_nodes
-- The nodes that an outage names.
SELECT DISTINCT node FROM outages

-- name: seen_nodes
-- The nodes that ran an attempt, with their first start and last end.
SELECT node, max(gpu_model) AS gpu_model, max(gpus) > 0 AS has_gpus,
       min(start_us) AS first_us, max(end_us) AS last_us
FROM (SELECT unnest(nodes) AS node, gpu_model, gpus, start_us, end_us FROM attempts WHERE ran) GROUP BY node

-- name: peaks
-- The most CPUs and GPUs that each node in `unsized` held at once. A suspended job is not added
-- to others, which may have had its CPUs meanwhile. Nor is the last minute of a run, or its last
-- tenth if that is less: a job's end is often logged after its successor's start.
{% set resources = ["cpus", "gpus"] if extent.gpu_jobs else ["cpus"] %}
WITH held AS (
    SELECT node_id, start_us, coalesce(cpus, 0) AS cpus, coalesce(gpus, 0) AS gpus,
           end_us - least(60000000, CAST(floor((end_us - start_us) / 1e1) AS BIGINT)) AS end_us,
           coalesce(end_us > start_us AND run_s >= (end_us - start_us) / 1e6 - 1, false) AS unbroken
    FROM (SELECT start_us, end_us, run_s,
                 {% if extent.with_node_sizes %}
                 list_extract(nodes, CAST(place AS INTEGER)) AS node,
                 coalesce(list_extract(node_gpus, CAST(place AS INTEGER)), gpus / len(nodes)) AS gpus,
                 coalesce(list_extract(node_cpus, CAST(place AS INTEGER)), cpus / len(nodes)) AS cpus
                 FROM (SELECT *, unnest(generate_series(1, len(nodes))) AS place FROM attempts)
                 {% else %} unnest(nodes) AS node, gpus / len(nodes) AS gpus, cpus / len(nodes) AS cpus FROM attempts {% endif %}
          WHERE ran AND nodes IS NOT NULL)
    JOIN unsized USING (node)
), changes AS (
    -- An end sorts before a start of the same instant.
    SELECT node_id, 2 * start_us + 1 AS t, cpus, gpus FROM held WHERE unbroken
    UNION ALL SELECT node_id, 2 * end_us, -cpus, -gpus FROM held WHERE unbroken
)
SELECT node_id, max(cpus) AS cpus, {{ "max(gpus)" if extent.gpu_jobs else "0e0" }} AS gpus
FROM (SELECT node_id {% for name in resources %}, sum({{ name }}) {{ over("node_id", "t") }} AS {{ name }} {% endfor %}
      FROM {{ ordered("changes", "node_id", "t") }}
      UNION ALL SELECT node_id, {{ resources | join(", ") }} FROM held WHERE NOT unbroken)
GROUP BY node_id

-- name: unnamed_sizes
-- The largest nodes that attempts without node names imply, with and without GPUs.
SELECT coalesce(gpus > 0, false) AS has_gpus, max(cpus / node_count) AS cpus,
       max(gpus / node_count) AS gpus, max(gpu_model) AS gpu_model
FROM attempts WHERE ran AND nodes IS NULL GROUP BY 1

-- name: pool_peaks
-- The most nodes that each pool had in use at once. An end sorts before a start of the same instant.
WITH changes AS (
    SELECT node_id, 2 * start_us + 1 AS t, a, nodes_here FROM shares WHERE end_us > start_us
    UNION ALL SELECT node_id, 2 * end_us, -a, 0 FROM shares WHERE end_us > start_us
)
SELECT node_id, greatest(max(held), max(nodes_here)) AS held
FROM (SELECT node_id, nodes_here, sum(a) {{ over("node_id", "t") }} AS held
      FROM {{ ordered("changes", "node_id", "t") }})
GROUP BY node_id

-- name: problem_counts
-- The rows that the readers repaired or set aside, counted by reason.
SELECT action, reason, count(*) AS row_count FROM (SELECT DISTINCT file, line, action, reason FROM problems)
GROUP BY action, reason ORDER BY row_count DESC, reason

-- name: problem_totals
-- A row that was repaired in two ways, or repaired and then rejected, counts once.
SELECT action, count(*) AS row_count
FROM (SELECT coalesce(max(CASE WHEN action = 'rejected' THEN action END), min(action)) AS action
      FROM problems GROUP BY file, line)
GROUP BY action

-- name: problem_list
-- Each such row, with its file and line.
SELECT * FROM problems ORDER BY file, line, reason
