-- Meter readings, as factors on the model: k_cpu on the server's curve, k_gpu on the GPUs,
-- and k_spare on the part of the node that no attempt held.

-- name: meter_checks
-- Each reading beside the model and the limits of the hardware. It is `kept` if it can be believed.
WITH hardware AS (
    SELECT attempt, min({{ of_kind.meter_covers_gpus }}) AS covers_gpus, max({{ of_kind.guessed }}) AS guessed,
           max({{ of_kind.pool }}) AS pool, sum(is_main * nodes_here) AS node_total, sum(a) AS held,
           sum(is_main * nodes_here * {{ of_kind.min_metered_w }}) AS min_w,
           sum(is_main * greatest(nodes_here, a) * {{ of_kind.max_metered_w }}) AS max_w
    FROM shares GROUP BY attempt
), compared AS (
    SELECT attempt, queue, guessed, covers_gpus, coalesce(node_j, 0e0) AS node_j,
           coalesce(shared_j, 0e0) > 0 AS shared, energy_j IS NOT NULL AS has_reading,
           coalesce(base_j + load_j {% if has_gpus %} + covers_gpus * gpu_j {% endif %}, 0e0) AS model_j,
           -- On a pool, a job on part of its nodes is known to share the reading only if their size is.
           energy_j * window_share * CASE WHEN pool = 1 AND guessed = 0 AND cpu_held_s IS NULL
                                    THEN least(1e0, held / node_total) ELSE 1e0 END AS reading_j,
           energy_j / nullif(coalesce((end_us - start_us) / 1e6, run_s), 0) AS reading_w,
           min_w, max_w,
           cpu_held_s IS NULL AND run_s IS NOT NULL AND (pool = 0 OR guessed = 0 OR node_count IS NOT NULL) AS checked,
           energy_j > 0 AND energy_j < {{ wrap_j | sql }} AS positive
    FROM classified JOIN hardware USING (attempt) LEFT JOIN modelled USING (attempt)
)
SELECT attempt, queue, guessed, covers_gpus, node_j, shared, has_reading, model_j, reading_j, checked,
       coalesce(positive AND model_j > 0 AND (NOT checked OR reading_w BETWEEN min_w AND max_w), false) AS kept
FROM compared

-- name: readings
-- Where the hardware is only a guess, attempts with no usable reading follow the metered ones
-- of their queue, or of the whole log: the site's own meters know more than the catalogue.
WITH metered AS (
    SELECT *, CASE WHEN kept THEN reading_j / CASE WHEN shared THEN node_j ELSE model_j END END AS k
    FROM meter_checks
), by_queue AS (
    SELECT coalesce(queue, '') AS queue_key, count(*) AS n, sum(k * model_j) AS metered_j, sum(model_j) AS same_model_j
    FROM metered WHERE kept AND guessed = 1 GROUP BY 1
), overall AS (
    SELECT CASE WHEN sum(n) >= {{ min_readings }} THEN sum(metered_j) / sum(same_model_j) END AS overall_k FROM by_queue
), factors AS (
    SELECT metered.*,
           coalesce(k, CASE WHEN guessed = 0 THEN NULL
                            WHEN n >= {{ min_readings }} THEN metered_j / same_model_j
                            ELSE overall_k END) AS factor
    FROM metered LEFT JOIN by_queue ON queue_key = coalesce(queue, '') CROSS JOIN overall
)
SELECT attempt, kept, covers_gpus, factor AS k_cpu,
       CASE WHEN covers_gpus = 1 THEN factor ELSE 1e0 END AS k_gpu,
       CASE WHEN NOT kept THEN NULL WHEN shared THEN k ELSE 0e0 END AS k_spare
FROM factors WHERE factor IS NOT NULL

-- name: meter_counts
-- Attempts, counted by what became of their readings.
SELECT count(CASE WHEN kept THEN 1 END) AS kept,
       count(CASE WHEN kept AND shared THEN 1 END) AS shared,
       count(CASE WHEN kept AND (guessed = 1 OR NOT checked) THEN 1 END) AS unchecked,
       count(CASE WHEN has_reading AND NOT kept THEN 1 END) AS impossible,
       count(CASE WHEN NOT has_reading THEN 1 END) AS missing
FROM meter_checks
