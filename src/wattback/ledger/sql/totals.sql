-- The priced attempts, summed up.

-- name: looping
-- Tasks that crashed again and again under one id.
SELECT chain FROM classified
WHERE line IN {{ codes("failed", "out_of_memory", "node_failure") }} AND NOT coalesce(continued, false)
GROUP BY chain HAVING count(*) >= {{ loop_failures }}

-- name: priced
-- Each piece of the attempts from `first` to `last`, with its energy after meter readings are applied.
{% set k_cpu = "coalesce(k_cpu, 1e0)" if metered else "1e0" %}
{% set k_gpu = "coalesce(k_gpu, 1e0)" if metered else "1e0" %}
WITH charged AS (
    SELECT pieces.*, coalesce(modelled.kind, 0) AS kind,
           {% for clock in clocks %}
           piece * coalesce({{ k_cpu }} * (base_{{ clock }} + load_{{ clock }})
                            {% if has_gpus %} + {{ k_gpu }} * gpu_{{ clock }} {% endif %}, 0e0) AS {{ clock }},
           {% endfor %}
           piece * {{ k_cpu }} * coalesce(base_j, 0e0) AS base_j, piece * {{ k_cpu }} * coalesce(load_j, 0e0) AS load_j,
           {% if has_gpus %} piece * {{ k_gpu }} * coalesce(gpu_j, 0e0) {% else %} 0e0 {% endif %} AS gpu_j,
           {% if metered %}
           CASE WHEN kept THEN 1e0 ELSE 0e0 END AS cpu_metered, CASE WHEN kept THEN covers_gpus ELSE 0e0 END AS gpu_metered,
           -- Whether the model is scaled to a reading: the attempt's own, or those of earlier ones.
           CASE WHEN kept IS NULL THEN 0e0 ELSE 1e0 END AS cpu_scaled, coalesce(covers_gpus, 0e0) AS gpu_scaled
           {% else %} 0e0 AS cpu_metered, 0e0 AS gpu_metered, 0e0 AS cpu_scaled, 0e0 AS gpu_scaled {% endif %}
    FROM (SELECT * FROM pieces WHERE attempt BETWEEN {{ first }} AND {{ last }}) pieces
    LEFT JOIN (SELECT * FROM modelled WHERE attempt BETWEEN {{ first }} AND {{ last }}) modelled
        ON modelled.attempt = pieces.attempt
    {% if metered %} LEFT JOIN (SELECT * FROM readings WHERE attempt BETWEEN {{ first }} AND {{ last }}) readings
        ON readings.attempt = pieces.attempt {% endif %}
)
SELECT *, gpus IS NULL AND cpus IS NOT NULL AND gpu_load IS NULL AS unseen, cpu_metered * (base_j + load_j) + gpu_metered * gpu_j AS measured_j,
       CASE WHEN coalesce(continued, false) THEN 0e0 ELSE is_main END AS counted,
       piece * window_share * coalesce(cpu_held_s, run_s * coalesce(
           cpus, CASE WHEN coalesce(gpus, 0) = 0 THEN node_count * {{ of_kind.known_cpus }} END)) AS cpu_s,
       piece * window_share * run_s * coalesce(gpus, CASE WHEN cpus IS NULL THEN node_count * {{ of_kind.gpus }}
                                                    WHEN {{ "true" if gpus_untracked and not has_gpus else "false" }} THEN 0e0 END) AS gpu_s,
       1e0 - least(1e0, cpu_used_s * {{ of_kind.threads_per_core }} / nullif(coalesce(cpu_held_s, run_s * cpus), 0)) AS unused_share
FROM charged

-- name: jobs
-- Sums by owner and line, in which only the jobs that lost energy are still told apart.
-- Slurm's priorities are nearly all different, so where there are many, one digit is kept.
{% set lost = "piece_line IN " ~ codes("lost", "perhaps_lost") %}
{% set sums = {
    "attempts": (true, "counted"),
    "measured_j": (metered, "measured_j"),
    "estimated_j": (metered, "(cpu_scaled - cpu_metered) * (base_j + load_j) + (gpu_scaled - gpu_metered) * gpu_j"),
    "cpu_s": (true, "cpu_s"),
    "gpu_s": (extent.with_gpus or not extent.with_cpus or has_gpus, "gpu_s"),
    "gpu_job_j": (extent.with_gpus or not extent.with_cpus, "CASE WHEN gpu_s > 0 THEN j ELSE 0e0 END"),
    "gpu_job_cpu_s": (extent.with_gpus or not extent.with_cpus, "CASE WHEN gpu_s > 0 THEN cpu_s END"),
    "server_model_j": (true, "(1 - cpu_scaled) * (base_j + load_j)"),
    "idle_model_j": (true, "(1 - cpu_scaled) * base_j"),
    "assumed_load_j": (true, "CASE WHEN cpu_used_s IS NULL THEN (1 - cpu_scaled) * load_j ELSE 0e0 END"),
    "gpu_model_j": (has_gpus, "(1 - gpu_scaled) * gpu_j"),
    "unseen_gpu_s": (has_gpus, "CASE WHEN unseen THEN gpu_j / nullif(" ~ of_kind.gpu_idle_w ~ ", 0) END"),
    "unseen_gpu_j": (has_gpus, "CASE WHEN unseen THEN (1 - gpu_scaled) * coalesce(gpu_j * " ~ of_kind.gpu_range_w ~ " / nullif(" ~ of_kind.gpu_idle_w ~ ", 0), 0e0) ELSE 0e0 END"),
    "assumed_gpu_j": (has_gpus, "CASE WHEN gpu_load IS NULL AND NOT unseen THEN (1 - gpu_scaled) * gpu_j ELSE 0e0 END"),
    "measured_cpu_s": (extent.with_cpu_time, "CASE WHEN cpu_used_s IS NOT NULL THEN cpu_s END"),
    "unused_cpu_s": (extent.with_cpu_time, "CASE WHEN cpu_used_s IS NOT NULL THEN unused_share * cpu_s END"),
    "unused_cpu_j": (extent.with_cpu_time, "CASE WHEN cpu_used_s IS NOT NULL THEN unused_share * base_j END"),
    "measured_gpu_s": (extent.with_gpu_load, "CASE WHEN gpu_load IS NOT NULL THEN gpu_s END"),
    "unused_gpu_s": (extent.with_gpu_load, "(1 - gpu_load) * gpu_s"),
    "unused_gpu_j": (extent.with_gpu_load, "(1 - gpu_load) * gpu_s * " ~ of_kind.gpu_idle_w),
} %}
SELECT CASE WHEN {{ lost }} THEN cluster END AS cluster, CASE WHEN {{ lost }} THEN job END AS job,
       CASE WHEN {{ lost }} THEN name END AS name, "user", account, queue,
       {% if extent.priorities > 20 %}
       CAST(CASE WHEN priority < 10 THEN priority
                 ELSE floor(priority / power(1e1, floor(log10(priority)))) * power(1e1, floor(log10(priority))) END AS BIGINT)
       {% else %} priority {% endif %} AS priority,
       kind, piece_line AS line, state, logged, coalesce(began_earlier, false) AS began_earlier,
       looping.chain IS NOT NULL AND is_main = 1 AND line IN {{ codes("failed", "out_of_memory", "node_failure") }} AS in_loop,
       {% for clock in clocks %} sum({{ clock }}) AS {{ clock }}, {% endfor %}
       {% for name, (known, amount) in sums.items() %}
       {% if known %} sum({{ amount }}) {% elif name.endswith("_j") %} 0e0 {% else %} CAST(NULL AS DOUBLE) {% endif %} AS {{ name }},
       {% endfor %}
       min(submit_us) AS submit_us, min(start_us) AS start_us, max(end_us) AS end_us
FROM priced LEFT JOIN looping ON looping.chain = priced.chain
GROUP BY 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13

-- name: each_attempt
-- The table `attempts` of an audit.
SELECT job || coalesce(task, '') AS job, name, "user", account, queue, state, piece_line AS line,
       start_us, end_us, cpu_s / 36e2 AS cpu_hours, gpu_s / 36e2 AS gpu_hours,
       j / 36e5 AS kwh, measured_j / 36e5 AS measured_kwh
FROM priced ORDER BY start_us, attempt

-- name: attempt_sums
-- The energy of each of the first `count` attempts, on each clock.
SELECT attempt {% for clock in clocks %}, sum({{ clock }}) AS {{ clock }} {% endfor %}
FROM priced WHERE attempt < {{ count }} GROUP BY attempt

-- name: owner_sums
-- The sums of `jobs` without the jobs, but for the costliest one of each group.
SELECT "user", account, queue, priority, kind, line, state, logged, began_earlier
       {% for amount in clocks + amounts %}, sum({{ amount }}) AS {{ amount }} {% endfor %},
       -- Of jobs that lost the same to a joule, as time-outs do, the same one is named each time.
       floor(max(j) + 5e-1) AS top_j, max_by(job, (floor(j + 5e-1), job)) AS top_job
FROM jobs GROUP BY 1, 2, 3, 4, 5, 6, 7, 8, 9

-- name: sums_by_keys
-- Every amount, summed by the columns that `keys` lists.
SELECT {{ keys }} {% for amount in clocks + amounts %}, sum({{ amount }}) AS {{ amount }} {% endfor %}
FROM owner_sums GROUP BY {{ keys }}

-- name: head_counts
-- How many users, accounts and queues ran jobs in the window.
SELECT count(DISTINCT "user") AS users, count(DISTINCT account) AS accounts, count(DISTINCT queue) AS queues
FROM owner_sums

-- name: node_lines
-- Energy by node and line, with that of the attempts that have no times.
WITH amounts AS (
    SELECT node_id, line, overfull_s, {{ clocks | join(", ") }} FROM cells
    {% if untimed %}
    UNION ALL
    SELECT node_id, line, 0e0 {% for clock in clocks %}, {{ mean_rates[clock] | sql }} *
           {% if metered %} (coalesce(k_cpu, 1e0) * (base_j + load_j) + coalesce(k_gpu, 1e0) * gpu_j)
           {% else %} (base_j + load_j + gpu_j) {% endif %} {% endfor %}
    FROM untimed {% if metered %} LEFT JOIN readings USING (attempt) {% endif %}
    {% endif %}
)
SELECT node_id, kind, line, sum(overfull_s) AS overfull_s {% for clock in clocks %}, sum({{ clock }}) AS {{ clock }} {% endfor %}
FROM amounts JOIN fleet USING (node_id) GROUP BY node_id, kind, line

-- name: kind_lines
-- Energy by kind of node and line.
SELECT kind, line, sum(overfull_s) AS overfull_s {% for clock in clocks %}, sum({{ clock }}) AS {{ clock }} {% endfor %}
FROM node_lines GROUP BY kind, line

-- name: bucket_lines
-- Energy by time bucket and line.
SELECT bucket, line {% for clock in clocks %}, sum({{ clock }}) AS {{ clock }} {% endfor %}
FROM cells WHERE bucket IS NOT NULL AND line <> {{ code.stranded_measured }} GROUP BY bucket, line ORDER BY bucket, line

-- name: never_started
-- The tasks that were waiting in the period asked for, and never ran.
SELECT CAST(coalesce(sum(coalesce(copies, 1)), 0) AS BIGINT) AS tasks FROM attempts
{% if extent.waiting_arrays %}
-- A waiting array from an earlier export is out of date once its first task has a row.
LEFT JOIN (SELECT DISTINCT job || task AS seen FROM attempts WHERE task IS NOT NULL) tasks
    ON outcome = 'pending' AND copies IS NOT NULL AND seen = job || '_' || regexp_extract(task, '([0-9]+)', 1)
{% endif %}
WHERE NOT ran {{ "AND seen IS NULL" if extent.waiting_arrays }} AND coalesce(submit_us < {{ window.asked_until_us }}, true) AND coalesce(end_us >= {{ window.asked_since_us }}, true)

-- name: wait_spans
-- The seconds from which and until which jobs were free to start, and had not. Waits that cross one
-- turn of the minute overlap, so they are folded into one.
SELECT min(first_s) AS first_s, max(last_s) AS last_s
FROM (SELECT floor(eligible_us / 1e6 + 5e-1) AS first_s, 6e1 * floor(first_s / 6e1) + 6e1 AS turn_s,
             floor(coalesce(start_us, end_us, {{ window.until_us }}) / 1e6 + 5e-1) AS last_s
      FROM attempts WHERE eligible_us IS NOT NULL AND (start_us IS NOT NULL OR NOT ran))
WHERE last_s > first_s GROUP BY CASE WHEN last_s >= turn_s THEN turn_s - 5e-1 ELSE first_s END
