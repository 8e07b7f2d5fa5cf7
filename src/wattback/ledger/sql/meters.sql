-- The ledger's side of a comparison with meters, and of a fit to them.

-- name: metered_cells
-- `metered_nodes` says which meter each node is behind, and which curve it is fitted with.
SELECT gauge, curve, bucket, sum(j) AS j FROM cells JOIN metered_nodes USING (node_id)
WHERE line <> {{ code.stranded_measured }} GROUP BY gauge, curve, bucket

-- name: own_readings
-- Attempts that had whole nodes of one kind to themselves, by block of time and in groups of like load.
-- Those with no times are cut into ten blocks by their rows.
-- The GPUs' curve must be 0 to 1 W, so that gpu_w is their load.
WITH held AS (
    SELECT attempt, min(kind) AS kind, max(kind) AS last_kind, max({{ of_kind.pool }}) AS pool,
           sum(is_main * nodes_here) AS node_total, sum(a) AS a, sum(u) AS u, sum(gpu_w) AS gpu_load,
           sum(is_main * nodes_here * seconds) AS node_s
    FROM shares GROUP BY attempt
), own AS (
    SELECT kind, block, node_s, reading_w / nullif(node_total, 0) AS watts,
           least(1e0, u / nullif(node_total, 0)) AS cpu_load, gpu_load / nullif(node_total, 0) AS gpu_load
    FROM held
    JOIN (SELECT attempt, energy_j / nullif(coalesce((end_us - start_us) / 1e6, run_s), 0) AS reading_w,
                 CASE WHEN start_us IS NULL THEN floor(attempt * 1e1 / {{ extent.last_attempt + 1 }})
                      ELSE floor((least(end_us, {{ window.until_us }}) - 1 - {{ window.since_us }}) / {{ block_us | sql }}) END AS block
          FROM classified WHERE energy_j > 0 AND cpu_held_s IS NULL) AS readings_w USING (attempt)
    JOIN (SELECT attempt FROM meter_checks WHERE NOT shared) AS alone USING (attempt)
    WHERE kind = last_kind AND node_s > 0 AND (pool = 0 OR abs(a - node_total) < 1e-2 * node_total)
)
SELECT kind, block, count(*) AS readings, sum(node_s) AS node_s, sum(node_s * cpu_load) AS load_s,
       sum(node_s * gpu_load) AS gpu_s, sum(node_s * watts) AS j, sum(node_s * watts * watts) AS square
FROM own WHERE watts BETWEEN {{ min_w | sql }} AND {{ max_w | sql }}
GROUP BY kind, block, floor(cpu_load * 1e2), floor(gpu_load * 1e2)
