"""Nodes, their outages, and the gaps in what Prometheus saw."""

from collections.abc import Sequence
from dataclasses import asdict

from wattback.core.database import literal
from wattback.core.errors import InputError
from wattback.core.units import SECOND_US
from wattback.history.history import Span
from wattback.readers.intake import Intake
from wattback.readers.kubernetes import cpus, gpus
from wattback.readers.kubernetes.objects import BARRING_VALUES, JOINING_S, POWER_TAINT
from wattback.readers.prometheus.period import SampledPeriod


def covered(
    intake: Intake, period: SampledPeriod, asked: Span, partial: Sequence[Span]
) -> SampledPeriod:
    """Return the period from the first scrape to the last, and record its gaps in `gaps` too."""
    db = intake.db
    [(first_s, last_s)] = db.execute("SELECT min(t)::BIGINT, max(t)::BIGINT FROM beats").fetchall()
    if first_s is None:
        raise InputError("Prometheus has no kube_node_info in the period. Ask for a longer one.")
    db.execute(f"""CREATE TABLE gaps AS
        SELECT lag(t) OVER (ORDER BY t)::BIGINT AS since, t::BIGINT AS until
        FROM (SELECT t FROM beats) QUALIFY until - since > {period.slack_s}""")
    for start, end in set(partial):
        db.execute(f"INSERT INTO gaps VALUES ({start}, {end})")
    since_us, until_us = (
        edge if abs(edge - seen_s * SECOND_US) <= period.slack_s * SECOND_US else seen_s * SECOND_US
        for edge, seen_s in zip(asked, (first_s, last_s), strict=True)
    )
    gaps = db.execute("SELECT since * 1000000, until * 1000000 FROM gaps ORDER BY 1").fetchall()
    intake.watched(since_us, until_us, gaps)
    db.execute(f"CREATE MACRO last_beat() AS {last_s}")
    _find_middles(intake, period.step_s)
    return SampledPeriod(since_us // SECOND_US, until_us // SECOND_US, period.step_s)


def _find_middles(intake: Intake, step_s: int) -> None:
    """Create `middles`: for each step, the likeliest end of something that it was last to show.

    A value that `changed` still held at the step's last scrape; a series that `vanished`, at its
    first. The step's own time would be late or early by the same seconds for every end.
    """
    intake.db.execute(f"""
        CREATE TABLE middles AS
        SELECT t, scrapes.value + {step_s} / 2 AS changed_s,
               changed_s - {step_s} * (1 - 1 / beats.value) AS vanished_s
        FROM beats JOIN scrapes USING (t)""")


def _find_cards(intake: Intake) -> None:
    """Make the table `cards` of each node's GPUs. DCGM counts them where it names the node."""
    labels = ", ".join(f"'{name}': label_{name}" for name in gpus.LABELS)
    found = intake.db.execute(f"""
        SELECT node, capacity, labels, counted
        FROM (SELECT node, map(list(resource), list(value)) AS capacity
              FROM (SELECT node, resource, arg_max(value, t) AS value FROM capacities GROUP BY ALL)
              WHERE isfinite(value) AND value > 0 GROUP BY node)
        LEFT JOIN (SELECT node, arg_max({{{labels}}}, t) AS labels FROM node_labels GROUP BY node)
            USING (node)
        LEFT JOIN (SELECT host AS node, arg_max(value, t) AS counted FROM card_counts GROUP BY host)
            USING (node)
    """).fetchall()
    intake.db.execute("""CREATE TABLE cards (
        node VARCHAR, offered BOOLEAN, count DOUBLE, slices DOUBLE, model VARCHAR,
        memory_mib DOUBLE)""")
    rows, unconfirmed = [], False
    for node, capacity, node_labels, counted in found:
        cards = gpus.cards_of(capacity, node_labels or {}, counted)
        rows.append({"node": node, "offered": any(map(gpus.units, capacity)), **asdict(cards)})
        unconfirmed |= bool(cards.count) and not counted and not any((node_labels or {}).values())
    intake.add_records("cards", rows)
    if unconfirmed:
        intake.warnings.append(
            "Prometheus has no GPU labels for some nodes, so each GPU that they offer counts as a "
            "card of unknown model, even if it is a slice of one. kube-state-metrics exports node "
            "labels only if its --metric-labels-allowlist names them."
        )


def _find_processors(intake: Intake) -> None:
    """Make the table `processors`, of what each node's labels say of its CPUs."""
    labels = ", ".join(f"'{name}': label_{name}" for name in cpus.LABELS)
    found = intake.db.execute(
        f"SELECT node, arg_max({{{labels}}}, t) FROM node_labels GROUP BY node"
    ).fetchall()
    intake.db.execute(
        "CREATE TABLE processors (node VARCHAR, cpu_model VARCHAR, threads_per_core INTEGER)"
    )
    intake.add_records("processors", ({"node": node, **cpus.facts_of(own)} for node, own in found))


def add(intake: Intake, file: str, period: SampledPeriod) -> None:
    """Add the nodes and their outages. The table `runs` must have been begun."""
    _find_cards(intake)
    _find_processors(intake)
    intake.db.execute("INSERT INTO card_memory SELECT node, memory_mib FROM cards")
    step, slack = period.step_s, period.slack_s
    intake.db.execute(f"""
        CREATE TABLE lives AS
        SELECT node, left_s, CASE WHEN first_s > {period.since_s + slack} THEN
                   CASE WHEN born_s BETWEEN {period.since_s} AND first_s THEN born_s
                        ELSE first_s - {step} END END AS joined_s
        FROM (SELECT node, CASE WHEN max(t) < last_beat() - {slack} THEN max(t) END AS left_s
              FROM departures GROUP BY node)
        LEFT JOIN (SELECT node, min(t) AS first_s FROM arrivals GROUP BY node) USING (node)
        LEFT JOIN (SELECT node, min(value) AS born_s FROM births GROUP BY node) USING (node)
    """)
    intake.add(
        "node_rows",
        f"""SELECT {literal(file)} AS file, node, cpus, memory_bytes, count AS gpus,
                   slices AS gpu_slices, model AS gpu_model, kind, joined_s * 1e6 AS joined_us,
                   left_s * 1e6 AS left_us, cpu_model, threads_per_core
            FROM lives LEFT JOIN cards USING (node) LEFT JOIN processors USING (node)
            LEFT JOIN (SELECT node, arg_max(value, t) FILTER (resource = 'cpu') AS cpus,
                              arg_max(value, t) FILTER (resource = 'memory') AS memory_bytes
                       FROM capacities GROUP BY node) USING (node)
            LEFT JOIN (SELECT node,
                              nullif(max(label_node_kubernetes_io_instance_type), '') AS kind
                       FROM node_labels GROUP BY node) USING (node)
            WHERE node <> ''""",
    )
    # The order is that of `objects.outage_of`. A spell at the period's edge reaches it.
    intake.add(
        "outage_rows",
        f"""WITH states AS (
                SELECT node, t, arg_min(kind, rank) AS kind, arg_min(reason, rank) AS reason FROM (
                    SELECT node, t, 1 AS rank, mark AS kind, 'wattback' AS reason
                    FROM taints WHERE key = '{POWER_TAINT}' AND (
                        mark IN {BARRING_VALUES} OR (node, t) IN (
                            SELECT (node, t) FROM cordons UNION ALL SELECT (node, t) FROM unready))
                    UNION ALL
                    SELECT node, t, 2, 'maintenance', 'cordoned'
                    FROM (SELECT node, t FROM cordons UNION ALL
                          SELECT node, t FROM taints WHERE key <> '{POWER_TAINT}')
                    UNION ALL SELECT node, t, 3, 'failure', 'NotReady' FROM unready)
                GROUP BY node, t
            ), spells AS (
                SELECT node, kind, reason, min(t) - {step} AS before_s, max(t) AS last_s
                FROM (SELECT *, sum(new) OVER (PARTITION BY node ORDER BY t) AS spell
                      FROM (SELECT *, (lag(kind) OVER w IS DISTINCT FROM kind
                                       OR t - lag(t) OVER w > {2 * step})::INTEGER AS new
                            FROM states WINDOW w AS (PARTITION BY node ORDER BY t)))
                GROUP BY node, spell, kind, reason
            ), timed AS (
                SELECT node, kind, reason, coalesce(a.changed_s, before_s) AS start_s,
                       greatest(start_s, coalesce(b.changed_s, last_s)) AS end_s
                FROM spells LEFT JOIN middles a ON a.t = before_s
                LEFT JOIN middles b ON b.t = last_s AND last_s < last_beat()
            ), absences AS (
                SELECT d.node, 'off' AS kind, 'deleted' AS reason, d.t AS start_s,
                       a.t - {step} AS end_s
                FROM arrivals a ASOF JOIN departures d ON d.node = a.node AND d.t < a.t
                WHERE a.t - d.t > {slack}
                  AND NOT EXISTS (FROM gaps WHERE since - {slack} <= d.t AND until + {slack} >= a.t)
            )
            SELECT {literal(file)} AS file, node, reason, start_s * 1e6 AS start_us,
                   end_s * 1e6 AS end_us,
                   CASE WHEN kind = 'failure' AND start_s < joined_s + {JOINING_S} THEN 'starting'
                        ELSE kind END AS kind
            FROM (FROM timed UNION ALL FROM absences) JOIN lives USING (node)""",
    )
