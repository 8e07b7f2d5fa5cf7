-- What tells a dead sensor from a node that is off.

-- name: metered_jobs
-- The energy behind each meter in each bucket, and the part of it that jobs used.
SELECT gauge, bucket, sum(j) AS j,
       sum(CASE WHEN line IN {{ codes(*lines.JOB_LINES) }} THEN j ELSE 0e0 END) AS job_j
FROM cells JOIN metered_nodes USING (node_id)
WHERE line <> {{ code.stranded_measured }} GROUP BY gauge, bucket
