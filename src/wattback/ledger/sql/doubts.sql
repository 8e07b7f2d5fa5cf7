-- What makes idle time doubtful.

-- name: queue_spans
-- For each queue, the spans in which it had a job running or, if `waits`, a job that later ran was
-- waiting. Those that begin in the same five minutes are first made one, which hides no long pause.
{% set since, until = ("eligible_us", "start_us") if waits else ("start_us", "end_us") %}
WITH folded AS (
    SELECT queue, min({{ since }}) AS start_us, max({{ until }}) AS end_us FROM attempts
    WHERE {{ until }} - {{ since }} >= {{ wait_us if waits else 0 }} GROUP BY queue, floor({{ since }} / 3e8)
), marked AS (
    SELECT *, CASE WHEN start_us <= max(end_us) OVER (PARTITION BY queue ORDER BY start_us, end_us
                                    ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) THEN 0 ELSE 1 END AS is_new
    FROM folded
)
SELECT queue, min(start_us) AS start_us, max(end_us) AS end_us
FROM (SELECT *, sum(is_new) OVER (PARTITION BY queue ORDER BY start_us, end_us) AS spell FROM marked) numbered
GROUP BY queue, spell

-- name: queue_nodes
-- The nodes on which each queue has run jobs.
SELECT DISTINCT queue, node FROM (SELECT queue, unnest(nodes) AS node FROM attempts) places

-- name: unnamed_time
-- The node-microseconds of the runs that name no node, on nodes of `node_cpus` CPUs.
SELECT coalesce(sum(greatest(coalesce(node_count, 1), coalesce(cpus / {{ node_cpus | sql }}, 0e0)) * (end_us - start_us)), 0e0) AS node_us
FROM attempts WHERE nodes IS NULL AND start_us IS NOT NULL
