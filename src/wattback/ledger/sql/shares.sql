-- Each attempt's line, and its share of each of its nodes.

-- name: site_attempts
-- Attempts with the site's own state words applied.
SELECT attempts.*,
       {% if states %} CASE WHEN NOT ran THEN outcome
       {% for word, outcome in states.items() %}
            WHEN state = {{ word | sql }} THEN {{ outcome | sql }}
       {% endfor %}
            ELSE outcome END {% else %} outcome {% endif %} AS logged
FROM attempts

-- name: killed_by_node
-- Attempts that ended badly while one of their nodes was in a failure. Joining on the day as
-- well keeps a node that fails often from being compared with each of its attempts each time.
SELECT DISTINCT attempt
FROM (SELECT attempt, end_us, CAST(floor(end_us / 864e8) AS BIGINT) AS day, unnest(nodes) AS node
      FROM site_attempts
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

-- name: node_totals
-- The size of all an attempt's nodes together, for the attempts whose share depends on it. On nodes
-- of one kind, it is even.
SELECT attempt, sum(copies * {{ of_kind.cpus }}) AS all_cpus, sum(copies * {{ of_kind.gpus }}) AS all_gpus,
       sum(copies * {{ of_kind.gpu_slices }}) AS all_slices,
       CASE WHEN count({{ of_kind.memory_bytes }}) = count(*) THEN sum(copies * {{ of_kind.memory_bytes }}) END AS all_memory
FROM (SELECT attempt, CASE WHEN nodes IS NULL THEN coalesce(node_count, 1) ELSE 1 END AS copies,
             coalesce(exclusive OR gpu_slices > 0, false) AS sized_by_nodes, unnest(coalesce(nodes, [{{ pool_name }}])) AS node
      FROM site_attempts WHERE ran AND (exclusive OR gpu_slices > 0 {{ "OR len(nodes) > 1" if mixed_sizes }})) places
JOIN fleet USING (node) GROUP BY attempt HAVING bool_or(sized_by_nodes) OR min(kind) <> max(kind)

-- name: has_node_totals
-- Whether there is any such attempt.
SELECT count(*) > 0 AS found FROM node_totals

-- name: classified
-- The attempts that ran in the window, each with its line and the share of its run that is in the window.
{% set clipped = window.asked_since_us > -never_us or window.asked_until_us < never_us %}
-- Where other jobs have a count of GPUs, one with neither a count nor a model of card had none.
{% set gpus = "CAST(NULL AS DOUBLE)" if gpus_untracked
              else "coalesce(gpus, CASE WHEN cpus IS NOT NULL AND gpu_model IS NULL THEN 0e0 END)" if extent.gpu_jobs
              else "gpus" %}
WITH held AS (
    -- An exclusive job holds all its nodes' CPUs. Slices are cards, if their number on a node is known.
    SELECT site_attempts.* EXCLUDE (cpus, gpus, node_cpus, cpu_held_s),
           {% if needs_node_totals %}
           CASE WHEN exclusive THEN all_cpus ELSE cpus END AS cpus,
           CASE WHEN exclusive THEN NULL ELSE node_cpus END AS node_cpus,
           CASE WHEN exclusive AND run_s IS NOT NULL THEN NULL ELSE cpu_held_s END AS cpu_held_s,
           CASE WHEN gpu_slices > 0 THEN coalesce(gpus, 0e0) + all_gpus * gpu_slices / nullif(all_slices, 0)
                ELSE {{ gpus }} END AS gpus, all_cpus, all_gpus, all_memory
    FROM site_attempts LEFT JOIN node_totals USING (attempt)
           {% else %} cpus, node_cpus, cpu_held_s, {{ gpus }} AS gpus FROM site_attempts {% endif %}
), named AS (
    SELECT site_attempts.*,
           {% if failures %} CASE WHEN killed_by_node.attempt IS NULL THEN own_line ELSE {{ code.node_failure }} END
           {% else %} own_line {% endif %} AS cause
    FROM (SELECT *, CAST(list_position({{ lines.LINES | sql }}, logged) AS INTEGER) - 1 AS own_line FROM held) site_attempts
    {% if failures %} LEFT JOIN killed_by_node ON killed_by_node.attempt = site_attempts.attempt {% endif %}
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
       -- A replay's runs can end after the log's own window.
       {% if clipped or (extent.last_end_us or 0) > window.until_us %} CASE WHEN end_us > start_us
            THEN greatest(0, least(end_us, {{ window.until_us }}) - greatest(start_us, {{ window.since_us }}))
                 / CAST(end_us - start_us AS DOUBLE)
            ELSE 1e0 END {% else %} 1e0 {% endif %} AS window_share
FROM named

-- name: pieces
-- An attempt with checkpoints is charged as three, side by side: the work that they saved,
-- their overhead, and the rest. Only the rest `is_main`, and counts as an attempt.
{% if extent.checkpointed %}
WITH split AS (
    SELECT *, least(1e0, coalesce(checkpoint_s / nullif(run_s, 0), 0e0)) AS spent,
           CASE WHEN line = {{ code.completed }} THEN 0e0
                ELSE least(1e0 - least(1e0, coalesce(checkpoint_s / nullif(run_s, 0), 0e0)),
                           coalesce(saved_s / nullif(run_s, 0), 0e0)) END AS saved
    FROM classified
)
SELECT *, line AS piece_line, 1e0 - spent - saved AS piece, 1e0 AS is_main FROM split
UNION ALL SELECT *, {{ code.checkpoint }}, spent, 0e0 FROM split WHERE spent > 0
UNION ALL SELECT *, {{ code.completed }}, saved, 0e0 FROM split WHERE saved > 0
{% else %}
SELECT *, line AS piece_line, 1e0 AS piece, 1e0 AS is_main FROM classified
{% endif %}

-- name: shares
-- One row for each piece of an attempt on each of its nodes. `a` is the share of the node that it
-- holds, `u` the load that it puts on, `g` the GPUs that it holds, and `gpu_w` what they draw.
-- On a pool these are in nodes, and u is scaled so that a straight line prices it as if its
-- nodes were filled with jobs like it. A job is split over its nodes as the log says, or else in
-- proportion to their sizes. GPUs that the log cannot see go with the CPUs, and draw idle watts.
{% macro part(total, size) -%}
{% if needs_node_totals %} CASE WHEN unnamed THEN 1e0 ELSE coalesce({{ size }} / nullif({{ total }}, 0), 1e0 / node_names) END
{% else %} (1e0 / node_names) {% endif %}
{%- endmacro %}
{% set kept = "attempt, piece_line AS line, piece, is_main, start_us, end_us, node_count, cpus, gpus, gpu_load" %}
WITH per_node AS (
    SELECT {{ kept }}, coalesce(len(nodes), 1) AS node_names,
           CASE WHEN cpu_held_s IS NULL THEN memory_bytes END AS memory_bytes,
           -- A reading scales the model, so a run too short to log must still have some.
           greatest(coalesce(cpu_held_s, run_s, 0e0), CASE WHEN energy_j > 0 THEN 1e-3 ELSE 0e0 END) AS seconds,
           cpu_held_s IS NOT NULL AS by_cpu_second,
           cpu_used_s / nullif(coalesce(cpu_held_s, run_s), 0) AS cpus_used,
           CASE WHEN end_us > start_us THEN least(1e0, run_s * 1e6 / (end_us - start_us))
                ELSE 1e0 END AS running_share,
           nodes IS NULL AS unnamed, {{ "nodes, node_cpus, node_gpus," if extent.with_node_sizes }} {{ "all_cpus, all_gpus, all_memory," if needs_node_totals }}
           unnest({% if extent.with_node_sizes %} generate_series(1, coalesce(len(nodes), 1))) AS place
                  {% elif extent.named == extent.ran %} nodes) AS place
                  {% else %} coalesce(nodes, [{{ pool_name }}])) AS place {% endif %}
    FROM pieces
), placed AS (
    -- No list may go further, or a job on n nodes would be copied as n times n names.
    {% if extent.with_node_sizes %}
    SELECT * EXCLUDE (nodes, node_cpus, node_gpus, place),
           coalesce(list_extract(nodes, CAST(place AS INTEGER)), {{ pool_name }}) AS host,
           list_extract(node_cpus, CAST(place AS INTEGER)) AS logged_cpus,
           list_extract(node_gpus, CAST(place AS INTEGER)) AS logged_gpus
    {% else %} SELECT *, place AS host {% endif %} FROM per_node
), on_node AS (
    SELECT placed.*, node_id, kind,
           CASE WHEN by_cpu_second THEN 1e0
                {% if extent.with_node_sizes %} WHEN logged_cpus IS NOT NULL THEN logged_cpus {% endif %}
                ELSE cpus * {{ part("all_cpus", of_kind.cpus) }} END AS cpus_here,
           memory_bytes * {{ part("all_memory", of_kind.memory_bytes) }} AS memory_here,
           CASE WHEN unnamed THEN coalesce(node_count, 1) ELSE 1 END AS nodes_here,
           CASE WHEN {{ of_kind.gpus }} = 0 OR by_cpu_second THEN 0e0
                WHEN gpus IS NULL AND cpus IS NULL
                    THEN {{ of_kind.gpus }} * CASE WHEN unnamed THEN coalesce(node_count, 1) ELSE 1 END
                {% if extent.with_node_sizes %} WHEN logged_gpus IS NOT NULL THEN logged_gpus {% endif %}
                WHEN gpus IS NULL THEN {{ of_kind.gpus }} * cpus_here / {{ of_kind.cpus }}
                ELSE gpus * {{ part("all_gpus", of_kind.gpus) }} END AS gpus_here
    FROM placed JOIN fleet ON fleet.node = host
), shared AS (
    SELECT *, coalesce(gpus_here / nullif({{ of_kind.gpus }}, 0), 0e0) AS gpu_share,
           coalesce(cpus_here / {{ of_kind.cpus }}, nullif(gpus_here, 0) / nullif({{ of_kind.gpus }}, 0),
                    nodes_here) AS cpu_share,
           cpus_used * coalesce(cpus_here / nullif(cpus, 0), 1e0 / node_names) / {{ of_kind.cpus }} AS used
    FROM on_node
), loaded AS (
    SELECT *, greatest(cpu_share, gpu_share, coalesce(memory_here / {{ of_kind.memory_bytes }}, 0e0)) AS held,
           CASE WHEN used IS NULL THEN cpu_share * {{ config.assumed_cpu_load | sql }}
                ELSE least(used * {{ of_kind.threads_per_core }}, greatest(cpu_share, used)) END AS busy,
           coalesce(gpu_load, CASE WHEN gpus IS NULL AND cpus IS NOT NULL THEN 0e0
                                   ELSE {{ config.assumed_gpu_load | sql }} END) AS gpu_busy
    FROM shared
)
-- Shares are rounded to a multiple of 2^-40, so that their running sums are exact.
{% set grain = (2.0 ** 40) | sql %}
SELECT attempt, node_id, kind, line, is_main, start_us, end_us, seconds, nodes_here, node_count,
       greatest(1e0, floor(held * running_share * piece * {{ grain }} + 5e-1)) / {{ grain }} AS a,
       floor(CASE WHEN {{ of_kind.pool }} = 0 THEN busy
                  ELSE coalesce(held * {{ above_idle(curves, "kind", "busy / nullif(held, 0)") }}
                                / nullif({{ of_kind.range_w }}, 0), 0e0) END
             * running_share * piece * {{ grain }} + 5e-1) / {{ grain }} AS u,
       floor(gpus_here * running_share * piece * {{ grain }} + 5e-1) / {{ grain }} AS g,
       gpus_here * running_share * piece * ({{ of_kind.gpu_idle_w }} + {{ above_idle(gpu_curves, "kind", "gpu_busy") }}) AS gpu_w,
       coalesce(busy / nullif(held, 0), 0e0) AS cpu_load, CASE WHEN gpus_here > 0 THEN gpu_busy ELSE 0e0 END AS gpu_load
FROM loaded

-- name: work
-- The shares, clipped to the window. `part` is the group of nodes that is swept together.
-- While an attempt is in a power mode, one more row has what that adds to the watts of its GPUs,
-- and as `mode_w` to those of the rest. `energy.modes.Mode.share_felt` explains `felt`.
SELECT attempt, node_id, kind, line, is_main, a, u, {% if has_gpus %} g, gpu_w, {% endif %} {{ "0e0 AS mode_w," if in_modes }}
       greatest(start_us, {{ window.since_us }}) AS start_us, least(end_us, {{ window.until_us }}) AS end_us,
       node_id % {{ parts }} AS part
FROM shares WHERE start_us IS NOT NULL
{% if in_modes %}
{% set usual_gpu_w = above_idle(gpu_curves, "kind", "gpu_load") %}
UNION ALL
SELECT attempt, node_id, kind, line, 0e0, 0e0, 0e0,
       {% if has_gpus %} 0e0, g * felt * CASE WHEN {{ of_mode.unaffected_w }} IS NOT NULL THEN {{ of_mode.gpu_full_rise_w }}
           ELSE {{ of_mode.gpu_idle_rise_w }} + {{ above_idle(mode_gpu_curves, "variant", "gpu_load") }} - {{ usual_gpu_w }} END,
       {% endif %}
       a * felt * ({{ of_mode.idle_rise_w }} + {{ above_idle(mode_curves, "variant", "cpu_load") }}
                   - {{ above_idle(curves, "kind", "cpu_load") }}),
       greatest(since_us, {{ window.since_us }}), least(until_us, {{ window.until_us }}), node_id % {{ parts }}
FROM (SELECT *, CASE WHEN {{ of_mode.unaffected_w }} IS NULL
                     THEN CASE WHEN gpu_load > 0 OR {{ of_mode.gpus_only }} = 0 THEN 1e0 ELSE 0e0 END
                     WHEN {{ of_mode.gpu_full_w }} <= {{ of_mode.unaffected_w }} THEN 0e0
                     ELSE least(1e0, greatest(0e0, ({{ of_kind.gpu_idle_w }} + {{ usual_gpu_w }} - {{ of_mode.unaffected_w }})
                                                   / ({{ of_mode.gpu_full_w }} - {{ of_mode.unaffected_w }}))) END AS felt
      FROM shares JOIN (SELECT attempt, mode, start_us AS since_us, end_us AS until_us FROM modes) spells USING (attempt)
      JOIN kind_modes USING (kind, mode)) in_mode
{% endif %}

-- name: mode_names
-- The power modes in which the History ran.
SELECT DISTINCT mode FROM modes

-- name: draws
-- What each attempt holds and draws on each kind of node, and the readings that could be believed.
SELECT attempt, kind, sum(a) AS held, sum(a * least(1e0, cpu_load)) / sum(a) AS cpu_load, sum(g) AS gpus,
       coalesce(sum(g * gpu_load) / nullif(sum(g), 0), 0e0) AS gpu_load,
       sum(is_main * nodes_here * {{ of_kind.min_metered_w }}) AS min_w,
       sum(is_main * greatest(nodes_here, a) * {{ of_kind.max_metered_w }}) AS max_w
FROM shares WHERE start_us IS NOT NULL GROUP BY attempt, kind ORDER BY attempt, kind

-- name: nodes_kept_on
-- A job keeps at least its node count on, so a pool has on at least that of its widest job.
-- These steps sum to that count. Runs that cross one turn of the minute overlap, so they are
-- folded into one before the sort.
WITH runs AS (
    SELECT node_id, nodes_here, min(start_us) AS start_us, max(end_us) AS end_us
    FROM (SELECT node_id, nodes_here, greatest(start_us, {{ window.since_us }}) AS start_us,
                 least(end_us, {{ window.until_us }}) AS end_us, floor(start_us / 6e7) + 1 AS turn
          FROM shares WHERE node_count IS NOT NULL AND a < nodes_here - 1e-6 AND start_us IS NOT NULL) partial
    WHERE end_us > start_us GROUP BY node_id, nodes_here, CASE WHEN end_us >= 6e7 * turn THEN -turn ELSE start_us END
), spells AS (
    SELECT node_id, nodes_here, min(start_us) AS start_us, max(end_us) AS end_us
    FROM (SELECT *, sum(is_new) OVER (PARTITION BY node_id, nodes_here ORDER BY start_us, end_us) AS spell
          FROM (SELECT *, CASE WHEN start_us <= max(end_us) OVER (PARTITION BY node_id, nodes_here ORDER BY start_us, end_us
                                        ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) THEN 0 ELSE 1 END AS is_new
                FROM runs) marked) numbered
    GROUP BY node_id, nodes_here, spell
), instants AS (
    SELECT node_id, t, row_number() OVER (PARTITION BY node_id ORDER BY t) AS place
    FROM (SELECT node_id, start_us AS t FROM spells UNION SELECT node_id, end_us FROM spells) ends
), widest AS (
    SELECT node_id, place, max(nodes_here) AS kept
    FROM (SELECT spells.node_id, nodes_here, unnest(generate_series(opens.place, closes.place - 1)) AS place
          FROM spells JOIN instants opens ON opens.node_id = spells.node_id AND opens.t = start_us
          JOIN instants closes ON closes.node_id = spells.node_id AND closes.t = end_us) covered
    GROUP BY node_id, place
)
SELECT node_id, t, 1e0 * (coalesce(kept, 0) - coalesce(lag(kept) OVER (PARTITION BY node_id ORDER BY t), 0)) AS kept
FROM instants LEFT JOIN widest USING (node_id, place)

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
