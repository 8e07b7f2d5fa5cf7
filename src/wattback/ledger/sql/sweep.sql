-- The ledger's rule, as one pass over each node's change points.
--
-- Between two change points every rate is constant. The sweep keeps the running integral of
-- each rate, so an attempt's energy is its weight times the rise of an integral between its
-- start and its end. `terms` pairs each integral with its weight. Each clock is a measure of
-- time: seconds give joules, and seconds weighted by a tariff give cost.

-- name: sweep
-- One row for each change on a node, with the running integrals at that instant.
-- `attempt` is -1 at the edge of a time bucket, -2 where the node changes state, and -3 where
-- the count of nodes kept on changes, or the idle watts of its power mode.
-- The integrals are of these rates, in watts for a unit of weight:
--   base    idle watts / max(1, A), for the share held
--   load    (curve(min(1, U)) - curve(0)) / U, for the load put on
--   gpu     1, or less if more GPUs are held than there are, for the watts of the GPUs held
--   mode    1 / max(1, A), for the watts that a power mode adds
--   spare   the watts that no attempt holds / A, for the share held
--   node    all that a meter on the node sees
--   shared  1 while the node has more than one attempt
-- A and U are the sums of the shares and of the loads on the node.
{% set order = "position, attempt, line, sign" %}
{% set running = over("node_id", order) %}
{% set weights = ["a", "u"] + (["g", "gpu_w"] if has_gpus else []) + (["mode_w"] if in_modes else []) + (["is_main"] if metered else []) %}
{% set idle_w = of_kind.idle_w %}{% set gpu_idle_w = of_kind.gpu_idle_w %}
{% if modes_change_idle %}
{% set variant = "greatest(0e0, all_variant - 1e0)" %}
{% set idle_w = "(" ~ idle_w ~ " + sign(all_variant) * " ~ of_mode.idle_rise_w | replace("variant", variant) ~ ")" %}
{% set gpu_idle_w = "(" ~ gpu_idle_w ~ " + sign(all_variant) * " ~ of_mode.gpu_idle_rise_w | replace("variant", variant) ~ ")" %}
{% endif %}
{% set nothing %}{% for weight in weights %}0e0, {% endfor %}{% endset %}
{% set min_free = "CASE WHEN " ~ of_kind.count ~ " = 0 THEN -" ~ of_kind.size ~ " ELSE 0e0 END" if pools_borrow_nodes else "0e0" %}
WITH changes AS (
    {% for time, sign in [("start_us", 1), ("end_us", -1)] %}
    SELECT node_id, kind, {{ time }} AS t, {{ time }} AS position, attempt, line, {{ sign }} AS sign,
           {% for weight in weights %} {{ sign }} * {{ weight }} AS {{ weight }}, {% endfor %}
           0e0 AS step {{ ", 0e0 AS kept" if keeps_nodes_on }} {{ ", 0e0 AS variant" if modes_change_idle }}
    FROM work WHERE part = {{ part }} AND end_us > start_us
    UNION ALL
    {% endfor %}
    -- One running sum carries both the time bucket, in eights, and the node's state.
    SELECT node_id, kind, t, position, -1, -1, 0, {{ nothing }} 8e0 * step {{ ", 0e0" if keeps_nodes_on }} {{ ", 0e0" if modes_change_idle }}
    FROM fleet CROSS JOIN {{ ticks }} WHERE node_id % {{ parts }} = {{ part }}
    UNION ALL
    SELECT node_id, kind, t, t, -2, -1, 0, {{ nothing }} 1e0 * step {{ ", 0e0" if keeps_nodes_on }} {{ ", 0e0" if modes_change_idle }}
    FROM state_changes JOIN fleet USING (node_id)
    {% if keeps_nodes_on %} UNION ALL
    SELECT node_id, kind, t, t, -3, -1, 0, {{ nothing }} 0e0, kept {{ ", 0e0" if modes_change_idle }}
    FROM nodes_kept_on JOIN fleet USING (node_id) WHERE node_id % {{ parts }} = {{ part }} {% endif %}
    {% for time, sign in [("start_us", 1), ("end_us", -1)] if modes_change_idle %} UNION ALL
    SELECT node_id, kind, t, t, -3, -1, 0, {{ nothing }} 0e0 {{ ", 0e0" if keeps_nodes_on }}, {{ sign }} * (variant + 1e0)
    FROM (SELECT mode, least(greatest({{ time }}, {{ window.since_us }}), {{ window.until_us }}) AS t
          FROM modes WHERE attempt IS NULL) spells
    JOIN kind_modes USING (mode) JOIN fleet USING (kind) WHERE node_id % {{ parts }} = {{ part }} {% endfor %}
), clocked AS (
    SELECT changes.* {% for clock in clocks[1:] %},
           {{ clock }}_before + {{ clock }}_rate * (t - slot_us) / 1e6 AS {{ clock }}_clock {% endfor %}
    FROM changes {% if clocks[1:] %}
    JOIN slots ON slot = CAST(floor((t - {{ slots.first_us }}) / {{ slots.step_us | float | sql }}) AS BIGINT) {% endif %}
), levels AS (
    SELECT *, sum(step) {{ running }} AS bucket_and_state,
           {% if keeps_nodes_on %} sum(kept) {{ running }} AS all_kept, {% endif %}
           {% if modes_change_idle %} sum(variant) {{ running }} AS all_variant, {% endif %}
           {% for weight in weights if not weight.endswith("_w") or metered or by_quarter %} sum({{ weight }}) {{ running }} AS all_{{ weight }}, {% endfor %}
           {% for clock in clocks[1:] %}
           lead({{ clock }}_clock) {{ over("node_id", order, false) }} - {{ clock }}_clock AS next_{{ clock }},
           {% endfor %}
           (lead(t) {{ over("node_id", order, false) }} - t) / 1e6 AS next_j
    FROM {{ ordered("clocked", "node_id", "position") }}
), segments AS (
    SELECT *, CAST(floor(bucket_and_state / 8e0) AS INTEGER) AS bucket, bucket_and_state - 8e0 * floor(bucket_and_state / 8e0) AS state,
           {% for clock in clocks %} CASE WHEN bucket_and_state >= 8 THEN next_{{ clock }} ELSE 0e0 END AS d_{{ clock }}, {% endfor %}
           {{ of_kind.idle_w }} / greatest(1e0, all_a / {{ of_kind.size }}) AS base_rate,
           -- No CASE for an empty node: inside one, the curve's repeated parts are each worked out.
           {{ above_idle(swept_curves, "kind", "all_u / " ~ of_kind.size) }} * {{ of_kind.size }} / greatest(all_u, 1e-30) AS load_rate,
           {% if has_gpus %}
           1e0 / greatest(1e0, coalesce(all_g / nullif({{ of_kind.gpus }} * {{ of_kind.size }}, 0), 1e0)) AS gpu_rate,
           {{ gpu_idle_w }} * greatest({{ of_kind.gpus }} * {{ min_free }}, {{ of_kind.gpus }} * {{ of_kind.count }} - all_g) AS free_gpu_w,
           {% else %} 0e0 AS free_gpu_w, {% endif %}
           {% if in_modes %} 1e0 / greatest(1e0, all_a / {{ of_kind.size }}) AS mode_rate, {% endif %}
           {{ idle_w }} * greatest({{ min_free }}, {{ of_kind.count }} - all_a) AS free_w
    FROM levels
), rates AS (
    SELECT *,
           CASE WHEN all_a > 0 AND {{ of_kind.pool }} = 0 THEN {{ code.stranded }}
                {% for kind, state in lines.STATES.items() %}
                WHEN state = {{ state }} THEN {{ code[lines.LINE_OF_OUTAGE[kind]] }}
                {% endfor %}
                ELSE {{ code.idle }} END AS rest_line,
           CASE WHEN all_a > 0 OR state = 0 THEN free_w + free_gpu_w
                WHEN state = {{ lines.ABSENT }} THEN 0e0
                WHEN state = {{ lines.STATES.off }} THEN {{ of_kind.off_w }}
                WHEN state IN ({{ lines.STATES.starting }}, {{ lines.STATES.stopping }}) THEN {{ of_kind.boot_w }}
                ELSE free_w + free_gpu_w END AS rest_w
           {% if keeps_nodes_on %},
           -- The part of a pool's unused watts that is on nodes which a job keeps on.
           greatest(0e0, least(free_w + free_gpu_w, CASE WHEN all_kept > all_a THEN free_w + free_gpu_w
               - ({{ of_kind.count }} - all_kept) * ({{ idle_w }} + {{ of_kind.gpus }} * {{ gpu_idle_w }}) ELSE 0e0 END)) AS kept_w
           {% endif %}
           {% if metered %},
           -- What a meter on this node sees: all of it, and the part that is no attempt's.
           free_w + all_a * base_rate + all_u * load_rate {{ "+ all_mode_w * mode_rate" if in_modes }}
               {% if has_gpus %} + {{ of_kind.meter_covers_gpus }} * (free_gpu_w + all_gpu_w * gpu_rate) {% endif %} AS node_rate,
           CASE WHEN all_a > 0 AND {{ of_kind.pool }} = 0
                THEN (free_w + {{ of_kind.meter_covers_gpus }} * free_gpu_w) / all_a ELSE 0e0 END AS spare_rate,
           CASE WHEN all_is_main > 1 AND {{ of_kind.pool }} = 0 THEN 1e0 ELSE 0e0 END AS shared_rate
           {% endif %}
    FROM segments
)
SELECT node_id, kind, t, attempt, line, bucket, rest_line,
       {{ "rest_w - kept_w AS rest_w, kept_w" if keeps_nodes_on else "rest_w" }}, all_a > 1.000001e0 * {{ of_kind.size }} AS overfull
       {% for weight in weights if weight != "g" %}, {{ weight }} {% endfor %}
       {% if by_quarter %},
       rest_w {% for term, weight in terms.items() if term not in ("spare", "node", "shared") %} + all_{{ weight }} * {{ term }}_rate {% endfor %} AS node_w
       {% for term in terms if metered and term not in ("node", "shared") %}, {{ term }}_rate {% endfor %}
       {% endif %}
       {% for clock in clocks %}, d_{{ clock }}
           {% for term in terms if clock == "j" or term not in ("node", "shared") %},
           sum({{ term }}_rate * d_{{ clock }}) {{ running }} - {{ term }}_rate * d_{{ clock }} AS {{ term }}_{{ clock }}
           {% endfor %}
       {% endfor %}
FROM rates

-- name: charges
-- Each attempt's modelled energy, on the nodes of this part. What a power mode adds counts as load.
SELECT attempt, max(kind) AS kind
       {% for clock in clocks %} {% for term, weight in terms.items() if clock == "j" or term not in ("node", "shared") %},
       -sum({{ weight }} * {{ term }}_{{ clock }} {{ "+ mode_w * mode_" ~ clock if in_modes and term == "load" }}) AS {{ term }}_{{ clock }}
       {% endfor %} {% endfor %}
FROM sweep WHERE attempt >= 0 GROUP BY attempt {{ "ORDER BY attempt" if parts > 1 }}

-- name: untimed
-- An attempt with no times has no neighbours either: it is priced alone on each of its nodes.
SELECT attempt, node_id, kind, line, is_main, seconds * a AS held_s, seconds * a * {{ of_kind.idle_w }} AS base_j, seconds * gpu_w AS gpu_j,
       seconds * CASE WHEN {{ of_kind.pool }} = 1 THEN u * {{ of_kind.range_w }}
                      ELSE a * {{ above_idle(curves, "kind", "u / a") }} END AS load_j
FROM shares WHERE start_us IS NULL

-- name: untimed_charges
-- The energy of the attempts with no times. They pay the mean price and carbon intensity.
SELECT attempt, max(kind) AS kind
       {% for clock in clocks %} {% for term in terms if clock == "j" or term not in ("node", "shared") %},
       {{ mean_rates[clock] | sql }} * sum({{ term ~ "_j" if term in ("base", "load", "gpu") else "0e0" }}) AS {{ term }}_{{ clock }}
       {% endfor %} {% endfor %}
FROM untimed GROUP BY attempt

-- name: modelled
-- The modelled energy of each attempt, over all parts.
{% if extent.multi_node and parts > 1 %}
SELECT attempt, max(kind) AS kind
       {% for clock in clocks %} {% for term in terms if clock == "j" or term not in ("node", "shared") %},
       sum({{ term }}_{{ clock }}) AS {{ term }}_{{ clock }}
       {% endfor %} {% endfor %}
FROM charges GROUP BY attempt
{% else %}
SELECT * FROM charges
{% endif %}

-- name: swept_cells
-- Energy by node, time bucket and line. A line's energy up to a bucket's edge is what its
-- open attempts weigh times the integrals there, less what all earlier changes have `spent`.
-- Unless `by_cell`, a row is the sum over all buckets or over all nodes, and that key is null.
{% set flows = terms.items() | rejectattr(0, "in", ["node", "shared"]) | list %}
{% set scale = {"base": "k_cpu", "load": "k_cpu", "mode": "k_cpu", "gpu": "k_gpu"} %}
WITH scaled AS (
    SELECT node_id, bucket, line, {{ flows | map("last") | unique | join(", ") }} {{ ", k_cpu, k_gpu, k_spare" if metered }}
           {% for clock in clocks %} {% for term, _ in flows %}, {{ term }}_{{ clock }} {% endfor %} {% endfor %}
    FROM sweep {% if metered %} LEFT JOIN readings USING (attempt) {% endif %} WHERE attempt >= 0
), moves AS (
    SELECT node_id, bucket, line, sign(a) AS opens
           {% for term, weight in flows %},
           {% if term == "spare" %} 0e0 {% elif metered %} {{ weight }} * coalesce({{ scale[term] }}, 1e0)
           {% else %} {{ weight }} {% endif %} AS w_{{ term }}
           {% for clock in clocks %}, {{ term }}_{{ clock }} {% endfor %}
           {% endfor %}
    FROM scaled
    {% if metered %} {% for line, factor in [("stranded", "(k_spare - 1e0)"), ("stranded_measured", "k_spare")] %}
    UNION ALL
    SELECT node_id, bucket, {{ code[line] }}, sign(a)
           {% for term, weight in flows %}, {{ "a * " ~ factor if term == "spare" else "0e0" }}
           {% for clock in clocks %}, {{ term }}_{{ clock }} {% endfor %}
           {% endfor %}
    FROM scaled WHERE {{ factor }} <> 0
    {% endfor %} {% endif %}
), deltas AS (
    SELECT node_id, bucket, line, sum(opens) AS opens {% for term, _ in flows %}, sum(w_{{ term }}) AS w_{{ term }} {% endfor %}
           {% for clock in clocks %},
           sum(0e0 {% for term, _ in flows %} + w_{{ term }} * {{ term }}_{{ clock }} {% endfor %}) AS spent_{{ clock }}
           {% endfor %}
    FROM moves GROUP BY node_id, bucket, line
), opened AS (
    SELECT *, sum(opens) {{ over("node_id, line", "bucket") }} AS still_open,
           lead(bucket) {{ over("node_id, line", "bucket", false) }} AS next_bucket
           {% for term, _ in flows %}, sum(w_{{ term }}) {{ over("node_id, line", "bucket") }} AS open_{{ term }} {% endfor %}
    FROM {{ ordered("deltas", "node_id, line", "bucket") }}
), grid AS (
    -- Only the buckets in which a line changes on a node, or is open there.
    SELECT node_id, line, bucket AS first_bucket,
           unnest(generate_series(bucket, CASE WHEN still_open > 0 THEN next_bucket - 1 ELSE bucket END)) AS bucket
           {% for term, _ in flows %}, w_{{ term }}, open_{{ term }} {% endfor %}
           {% for clock in clocks %}, spent_{{ clock }} {% endfor %}
    FROM opened
), edges AS (
    SELECT node_id, bucket, t
           {% for clock in clocks %} {% for term, _ in flows %}, {{ term }}_{{ clock }} {% endfor %} {% endfor %}
    FROM sweep WHERE attempt = -1
), spans AS (
    SELECT node_id, bucket {% for clock in clocks %} {% for term, _ in flows %}, {{ term }}_{{ clock }},
           lead({{ term }}_{{ clock }}) {{ over("node_id", "t", false) }} - {{ term }}_{{ clock }} AS {{ term }}_{{ clock }}_rise
           {% endfor %} {% endfor %}
    FROM {{ ordered("edges", "node_id", "t") }}
), energies AS (
    SELECT node_id, CAST(bucket AS INTEGER) AS bucket, line, 0e0 AS overfull_s
           {% for clock in clocks %},
           CASE WHEN bucket = first_bucket
                THEN -spent_{{ clock }} {% for term, _ in flows %} + w_{{ term }} * {{ term }}_{{ clock }} {% endfor %} ELSE 0e0 END
           {% for term, _ in flows %} + open_{{ term }} * {{ term }}_{{ clock }}_rise {% endfor %} AS {{ clock }}
           {% endfor %}
    FROM grid JOIN spans USING (node_id, bucket)
    UNION ALL
    SELECT node_id, bucket, rest_line, CASE WHEN overfull THEN d_j ELSE 0e0 END
           {% for clock in clocks %}, rest_w * d_{{ clock }} {% endfor %}
    FROM sweep WHERE d_j > 0
    {% if keeps_nodes_on %} UNION ALL
    SELECT node_id, bucket, {{ code.stranded }}, 0e0 {% for clock in clocks %}, kept_w * d_{{ clock }} {% endfor %}
    FROM sweep WHERE d_j > 0 AND kept_w > 0 {% endif %}
), with_coverage AS (
    SELECT node_id, bucket, overfull_s, {{ clocks | join(", ") }},
           {% if window.uncovered %}
           CASE WHEN covered OR line NOT IN {{ codes("unused") }} THEN line ELSE {{ code.uncovered }} END AS line
    FROM energies JOIN buckets USING (bucket) WHERE covered OR line <> {{ code.stranded_measured }}
           {% else %} line FROM energies {% endif %}
)
SELECT node_id, bucket, line, sum(overfull_s) AS overfull_s {% for clock in clocks %}, sum({{ clock }}) AS {{ clock }} {% endfor %}
FROM with_coverage GROUP BY {{ "node_id, bucket, line" if by_cell else "GROUPING SETS ((node_id, line), (bucket, line))" }}

-- name: cells
-- Among named nodes, attempts with no node name ran on some that look unused. Their pool has
-- no room of its own, so its unused energy is negative, and is taken from those in proportion.
{% if pools_borrow_nodes %}
{% set spare = "line IN " ~ codes("idle", "stranded", "uncovered") %}
WITH sums AS (
    SELECT bucket, -sum(least(j, 0e0)) AS owed, sum(greatest(j, 0e0)) AS free
           {% for clock in clocks %}, -sum(CASE WHEN j < 0 THEN {{ clock }} ELSE 0e0 END) AS owed_{{ clock }} {% endfor %}
    FROM swept_cells WHERE {{ spare }} GROUP BY bucket
)
SELECT node_id, bucket, line, overfull_s {% for clock in clocks %},
       CASE WHEN NOT {{ spare }} THEN {{ clock }} WHEN j <= 0 OR owed >= free THEN 0e0
            ELSE {{ clock }} - owed_{{ clock }} * j / free END AS {{ clock }}
       {% endfor %}
FROM swept_cells LEFT JOIN sums USING (bucket)
{% else %}
SELECT * FROM swept_cells
{% endif %}

-- name: idle_steps
-- How the watts of idle nodes change, to the second. They are fetched, so where the engine takes
-- all nodes at once, those of one second are summed first.
WITH idle AS (
    SELECT t, d_j, rest_w FROM sweep JOIN buckets USING (bucket)
    WHERE rest_line = {{ code.idle }} AND d_j > 0 AND rest_w > 0 AND covered
)
SELECT CAST(second AS DOUBLE) AS second, {{ "watts" if keeps_order else "sum(watts) AS watts" }}
FROM (SELECT floor(t / 1e6 + 5e-1) AS second, rest_w AS watts FROM idle
      UNION ALL SELECT floor(t / 1e6 + d_j + 5e-1), -rest_w FROM idle)
{{ "GROUP BY second" if not keeps_order }}

-- name: power_steps
-- How the nodes' watts change in each quarter-hour, and the joules that those changes add to it.
{% set factors = {"base": "k_cpu", "load": "k_cpu", "mode": "k_cpu", "gpu": "k_gpu", "spare": "k_spare"} %}
{% set scaled = terms | select("in", factors) | list %}
WITH segments AS {{ 'MATERIALIZED' if metered and keeps_order }} (
    {% if metered %}
    -- A reading adds to the model's watts, or takes from them, for as long as its attempt runs.
    SELECT t, d_j, node_w {% for term in scaled %} + {{ term }}_rate * sum({{ term }}_more) {{ over("node_id", "t, d_j") }} {% endfor %} AS node_w
    FROM (SELECT node_id, t, d_j, node_w {% for term in scaled %}, {{ term }}_rate,
                 {{ terms[term] }} * coalesce({{ factors[term] }} - 1e0, 0e0) AS {{ term }}_more {% endfor %}
          FROM sweep LEFT JOIN readings USING (attempt) {{ "ORDER BY node_id, t, d_j" if keeps_order }}) metered
    {% else %} SELECT t, d_j, node_w FROM sweep {% endif %}
), steps AS (
    SELECT t / 1e6 AS second, node_w AS watts FROM segments WHERE d_j > 0
    UNION ALL SELECT t / 1e6 + d_j, -node_w FROM segments WHERE d_j > 0
)
SELECT floor(second / 9e2) AS quarter, sum(watts) AS watts, sum(watts * (9e2 * floor(second / 9e2) + 9e2 - second)) AS j
FROM steps GROUP BY floor(second / 9e2)

-- name: all_power_steps
-- Those of all parts.
SELECT quarter, watts, j FROM power_steps

-- name: node_attempts
-- How many attempts of each line ran on each node, and their shares of it times their seconds.
SELECT node_id, line, CAST(sum(is_main) AS BIGINT) AS attempts, sum(held_s) AS held_s
FROM (SELECT node_id, line, is_main, a * greatest(0, end_us - start_us) / 1e6 AS held_s FROM work
      {% if untimed %} UNION ALL SELECT node_id, line, is_main, held_s FROM untimed {% endif %})
GROUP BY node_id, line
