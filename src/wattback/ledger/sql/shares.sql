-- Each attempt's line, and its share of each of its nodes.

-- name: stated
-- Attempts with the site's own state words applied.
SELECT attempts.*,
       {% if states %} CASE WHEN NOT ran THEN outcome
       {% for word, outcome in states.items() %}
            WHEN state = {{ word | sql }} THEN {{ outcome | sql }}
       {% endfor %}
            ELSE outcome END {% else %} outcome {% endif %} AS logged
FROM attempts

-- name: struck
-- Attempts that ended badly while one of their nodes was in a failure. Joining on the day as
-- well keeps a node that fails often from being compared with each of its attempts each time.
SELECT DISTINCT attempt
FROM (SELECT attempt, end_us, CAST(floor(end_us / 864e8) AS BIGINT) AS day, unnest(nodes) AS node
      FROM stated
      WHERE logged IN ('failed', 'cancelled', 'preempted') AND ran {{ "" if failures else "AND false" }}) ended
JOIN (SELECT node, start_us, end_us,
             unnest(generate_series(CAST(floor(start_us / 864e8) AS BIGINT),
                                    CAST(floor(end_us / 864e8) AS BIGINT))) AS day
      FROM (SELECT node, greatest(start_us, {{ extent.first_start_us or 0 }}) AS start_us,
                   least(coalesce(end_us, {{ extent.last_end_us or 0 }}), {{ extent.last_end_us or 0 }}) AS end_us
            FROM site_outages WHERE kind = 'failure')
      WHERE end_us >= start_us) failures
    ON ended.node = failures.node AND ended.day = failures.day
WHERE ended.end_us BETWEEN failures.start_us AND failures.end_us

-- name: classified
-- The attempts that ran in the window, each with its line and the part of it that is inside.
{% set clipped = window.asked_since_us > -never_us or window.asked_until_us < never_us %}
WITH named AS (
    SELECT stated.*,
           {% if failures %} CASE WHEN struck.attempt IS NULL THEN own_line ELSE {{ code.node_failure }} END
           {% else %} own_line {% endif %} AS cause
    FROM (SELECT *, CAST(list_position({{ lines.LINES | sql }}, logged) AS INTEGER) - 1 AS own_line FROM stated) stated
    {% if failures %} LEFT JOIN struck ON struck.attempt = stated.attempt {% endif %}
    WHERE ran {% if clipped %} AND CASE
        WHEN start_us IS NULL THEN coalesce(submit_us BETWEEN {{ window.asked_since_us }} AND {{ window.asked_until_us }} - 1, true)
        WHEN start_us = end_us THEN start_us BETWEEN {{ window.since_us }} AND least({{ window.until_us }}, {{ window.asked_until_us }} - 1)
        ELSE start_us < {{ window.until_us }} AND end_us > {{ window.since_us }} END {% endif %}
)
SELECT *,
       {% if config.remap %} CASE {% for rule in config.remap %}
            WHEN {{ "cause = " ~ code[rule.outcome] if rule.outcome else "true" }} AND {{ matches("queue", rule.queue) }}
                 AND {{ matches('"user"', rule.user) }} AND {{ matches("name", rule.name) }}
                THEN {{ code[rule.to] }}
            {% endfor %} ELSE cause END {% else %} cause {% endif %} AS line,
       {% if clipped %} CASE WHEN end_us > start_us
            THEN (least(end_us, {{ window.until_us }}) - greatest(start_us, {{ window.since_us }}))
                 / CAST(end_us - start_us AS DOUBLE)
            ELSE 1e0 END {% else %} 1e0 {% endif %} AS inside
FROM named

-- name: pieces
-- An attempt with checkpoints is charged as three, side by side: the work that they saved,
-- their overhead, and the rest. Only the rest counts as an attempt.
{% if extent.checkpointed %}
WITH split AS (
    SELECT *, least(1e0, coalesce(checkpoint_s / nullif(run_s, 0), 0e0)) AS spent,
           CASE WHEN line = {{ code.completed }} THEN 0e0
                ELSE least(1e0 - least(1e0, coalesce(checkpoint_s / nullif(run_s, 0), 0e0)),
                           coalesce(saved_s / nullif(run_s, 0), 0e0)) END AS saved
    FROM classified
)
SELECT *, line AS piece_line, 1e0 - spent - saved AS piece, 1e0 AS main FROM split
UNION ALL SELECT *, {{ code.checkpoint }}, spent, 0e0 FROM split WHERE spent > 0
UNION ALL SELECT *, {{ code.completed }}, saved, 0e0 FROM split WHERE saved > 0
{% else %}
SELECT *, line AS piece_line, 1e0 AS piece, 1e0 AS main FROM classified
{% endif %}

-- name: shares
-- a: the share held. u: the load put on. g: GPUs held. gpu_w: what they draw.
-- On a pool these are in nodes, and u is scaled so that a straight line prices it as if its
-- nodes were filled with jobs like it.
{% set kept = "attempt, piece_line AS line, piece, main, start_us, end_us, node_count, cpus, gpus, gpu_load" %}
WITH placed AS (
    SELECT {{ kept }}, coalesce(len(nodes), 1) AS spread,
           CASE WHEN cpu_held_s IS NULL THEN memory_bytes END AS memory_bytes,
           -- A reading scales the model, so a run too short to log must still have some.
           greatest(coalesce(cpu_held_s, run_s, 0e0), CASE WHEN energy_j > 0 THEN 1e-3 ELSE 0e0 END) AS seconds,
           cpu_held_s IS NOT NULL AS by_cpu_second,
           cpu_used_s / nullif(coalesce(cpu_held_s, run_s), 0) AS cpus_used,
           CASE WHEN end_us > start_us THEN least(1e0, run_s * 1e6 / (end_us - start_us))
                ELSE 1e0 END AS awake,
           nodes, node_cpus,
           unnest({% if extent.uneven %} generate_series(1, coalesce(len(nodes), 1))) AS place
                  {% elif extent.named == extent.ran %} nodes) AS place
                  {% else %} coalesce(nodes, [{{ pool_name }}])) AS place {% endif %}
    FROM pieces
), sized AS (
    SELECT placed.*, node_id, kind,
           CASE WHEN by_cpu_second THEN 1e0
                {% if extent.uneven %} WHEN node_cpus IS NOT NULL THEN list_extract(node_cpus, CAST(place AS INTEGER)) {% endif %}
                ELSE cpus / spread END AS cpus_here,
           CASE WHEN nodes IS NULL THEN coalesce(node_count, 1) ELSE 1 END AS nodes_here,
           CASE WHEN {{ each.gpus }} = 0 OR by_cpu_second THEN 0e0
                WHEN gpus IS NULL AND cpus IS NULL
                    THEN {{ each.gpus }} * CASE WHEN nodes IS NULL THEN coalesce(node_count, 1) ELSE 1 END
                ELSE coalesce(gpus / spread, 0e0) END AS gpus_here
    FROM placed JOIN fleet ON fleet.node =
        {% if extent.uneven %} coalesce(list_extract(nodes, CAST(place AS INTEGER)), {{ pool_name }})
        {% else %} place {% endif %}
), shared AS (
    SELECT *, coalesce(gpus_here / nullif({{ each.gpus }}, 0), 0e0) AS gpu_share,
           coalesce(cpus_here / {{ each.cpus }}, nullif(gpus_here, 0) / nullif({{ each.gpus }}, 0),
                    nodes_here) AS cpu_share,
           cpus_used * coalesce(cpus_here / nullif(cpus, 0), 1e0 / spread) / {{ each.cpus }} AS used
    FROM sized
), loaded AS (
    SELECT *, greatest(cpu_share, gpu_share, coalesce(memory_bytes / spread / {{ each.memory_bytes }}, 0e0)) AS held,
           CASE WHEN used IS NULL THEN cpu_share * {{ config.assumed_cpu_load | sql }}
                ELSE least(used * {{ each.threads_per_core }}, greatest(cpu_share, used)) END AS busy
    FROM shared
)
-- Shares are rounded to a multiple of 2^-40, so that their running sums are exact.
{% set grain = (2.0 ** 40) | sql %}
SELECT attempt, node_id, kind, line, main, start_us, end_us, seconds, nodes_here,
       greatest(1e0, floor(held * awake * piece * {{ grain }} + 5e-1)) / {{ grain }} AS a,
       floor(CASE WHEN {{ each.pool }} = 0 THEN busy
                  ELSE coalesce(held * {{ above_idle(curves, "kind", "busy / nullif(held, 0)") }}
                                / nullif({{ each.range_w }}, 0), 0e0) END
             * awake * piece * {{ grain }} + 5e-1) / {{ grain }} AS u,
       floor(gpus_here * awake * piece * {{ grain }} + 5e-1) / {{ grain }} AS g,
       gpus_here * awake * piece * ({{ each.gpu_idle_w }}
           + {{ above_idle(gpu_curves, "kind", "coalesce(gpu_load, " ~ (config.assumed_gpu_load | sql) ~ ")") }}) AS gpu_w
FROM loaded

-- name: work
SELECT attempt, node_id, kind, line, main, a, u, {% if has_gpus %} g, gpu_w, {% endif %}
       greatest(start_us, {{ window.since_us }}) AS start_us, least(end_us, {{ window.until_us }}) AS end_us,
       node_id % {{ parts }} AS part
FROM shares WHERE start_us IS NOT NULL

-- name: absences
-- The spans of the window in which a node is out of service, or not in the cluster.
WITH spans AS (
    SELECT node_id, start_us, coalesce(end_us, {{ window.until_us }}) AS end_us,
           CASE site_outages.kind {% for kind, state in lines.STATES.items() %} WHEN '{{ kind }}' THEN {{ state }} {% endfor %} END AS state
    FROM site_outages JOIN fleet USING (node)
    UNION ALL SELECT node_id, {{ window.since_us }}, joined_us, {{ lines.ABSENT }} FROM fleet WHERE joined_us IS NOT NULL
    UNION ALL SELECT node_id, left_us, {{ window.until_us }}, {{ lines.ABSENT }} FROM fleet WHERE left_us IS NOT NULL
)
SELECT node_id, greatest(start_us, {{ window.since_us }}) AS start_us, least(end_us, {{ window.until_us }}) AS end_us,
       state, node_id % {{ parts }} AS part
FROM spans WHERE least(end_us, {{ window.until_us }}) > greatest(start_us, {{ window.since_us }})

-- name: state_changes
-- A part's overlapping absences resolved to one state at a time, as steps that sum to that state.
{% set states = [lines.ABSENT] + lines.STATES.values() | list %}
WITH ends AS (
    SELECT node_id, start_us AS t, state, 1 AS step FROM absences WHERE part = {{ part }}
    UNION ALL SELECT node_id, end_us, state, -1 FROM absences WHERE part = {{ part }}
), instants AS (
    SELECT node_id, t {% for state in states %}, sum(CASE WHEN state = {{ state }} THEN 1e0 * step ELSE 0e0 END) AS begun_{{ state }} {% endfor %}
    FROM ends GROUP BY node_id, t
), resolved AS (
    SELECT node_id, t,
           CASE {% for state in states %} WHEN sum(begun_{{ state }}) {{ over("node_id", "t") }} > 0 THEN {{ state }} {% endfor %} ELSE 0 END AS state
    FROM {{ ordered("instants", "node_id", "t") }}
)
SELECT node_id, t, state - lag(state, 1, 0) {{ over("node_id", "t", false) }} AS step FROM resolved
