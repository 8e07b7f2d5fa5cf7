"""Finds the nodes on which jobs fail far more than the same users' jobs do elsewhere.

The method is our own. Runs are first weighted, so that nothing counts more than once. A wide job is
shared among its nodes. Runs that one crash ended share one failure. A user's streak of failures on
a node counts as at most 3·sqrt(1 + days). Each node is then tested without the user whose jobs
failed most in excess there or, where the log has no users, without the worst day.

A fault that all nodes share, as in a file system, sends most jobs to the node that the scheduler
tries first. It differs from a bad node in that the other nodes' few jobs fail as well, so such
hours are left out. A node that only one user's jobs ran on is never a suspect.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wattback.core.arrays import Floats, Ints
from wattback.history.spans import NEVER_US
from wattback.ledger.queries import Queries, codes

# These thresholds are judgements, with no published source.
FALSE_DISCOVERY_RATE = 0.05
_MIN_RATIO = 1.5  # of a suspect's failures to those expected
_STREAK = 3  # the failures that a short streak of one user's counts as, at most
_PRIOR_RUNS = 2  # at the queue's rate, added to each user's runs elsewhere
_MAX_RESIDUAL = 6  # squared standard errors: larger residuals are cut to this
# A shared fault hits at least this many nodes, this share of those tried, and this many runs.
_FAULT_NODES, _FAULT_SHARE, _FAULT_RUNS = 4, 0.75, 10

_CRASHED = codes("failed", "node_failure")
# The outcomes that say something about a node.
_INFORMATIVE = codes("completed", "timed_out", "out_of_memory", "failed", "node_failure")

# The hours in and around each slot of three hours, or of a day, in which most of the jobs that
# started failed on nearly every node, for more than two users. A wide job counts for one of its
# nodes. A job that ran through the whole slot counts as a healthy node, because on a full cluster
# only the bad nodes start any jobs.
_SHARED_FAULTS = f"""
WITH runs AS NOT MATERIALIZED (
    SELECT start_us // 10800000000 AS slot, nodes[1] AS node, "user", line IN {_CRASHED} AS crashed
    FROM classified WHERE line IN {_INFORMATIVE} AND len(nodes) > 0 AND start_us NOTNULL
), cells AS MATERIALIZED (
    SELECT slot, node, count(*) AS runs, count(*) FILTER (crashed) AS crashed FROM runs GROUP BY ALL
), failing AS (
    SELECT hours, slot, count(*) FILTER (2 * crashed > runs) AS hit, count(*) AS tried
    FROM (SELECT 3 AS hours, * FROM cells
          UNION ALL SELECT 24, slot // 8, node, sum(runs), sum(crashed) FROM cells GROUP BY 2, 3)
    GROUP BY hours, slot
    HAVING hit >= greatest({_FAULT_NODES}, {_FAULT_SHARE} * tried) AND sum(crashed) >= {_FAULT_RUNS}
), faults AS (
    SELECT hours, slot, hit, tried
    FROM failing JOIN (SELECT hours, slot * 3 // hours AS slot, "user"
                       FROM runs, (VALUES (3), (24)) AS lengths(hours) WHERE crashed)
        USING (hours, slot)
    GROUP BY ALL HAVING count(DISTINCT "user") NOT IN (1, 2)
), outlived AS (
    SELECT hours, slot, count(DISTINCT nodes[1]) AS healthy
    FROM faults JOIN classified
        ON start_us < slot * hours * 3600000000 AND end_us >= (slot + 1) * hours * 3600000000
    WHERE line IN {_INFORMATIVE} AND line NOT IN {_CRASHED} GROUP BY ALL
)
SELECT DISTINCT unnest(range((slot - 1) * hours, (slot + 2) * hours)) AS hour
FROM faults LEFT JOIN outlived USING (hours, slot)
WHERE hit >= {_FAULT_SHARE} * (tried + coalesce(healthy, 0))"""
_IN_FAULT = "coalesce(start_us // 3600000000 IN (FROM shared_faults), false)"
_SPARED = f"""
SELECT count(*) AS runs FROM classified
WHERE line IN {_INFORMATIVE} AND len(nodes) > 0 AND {_IN_FAULT}"""
# Cancelled, preempted and unfinished runs say nothing of a node; nor do an incident's victims.
_RUNS = f"""
SELECT attempt, node_id, "user", coalesce("user", 'day ' || floor(end_us / 864e8), '') AS who,
       coalesce(queue, '') AS queue, start_us, end_us, crashed, 1 / width AS part,
       coalesce(start_us, {NEVER_US}) AS turn
FROM (SELECT attempt, "user", queue, start_us, end_us, line IN {_CRASHED} AS crashed,
             len(nodes) AS width, unnest(nodes) AS node
      FROM classified
      WHERE line IN {_INFORMATIVE} AND NOT {_IN_FAULT}
        AND NOT (line IN {_CRASHED} AND coalesce(end_us // 60000000, -1) IN (FROM incidents)))
JOIN watched USING (node)"""
# A streak is one user's crashes on a node, each within a day of the last and with no other run of
# theirs between. Most runs did not crash, and those need not be sorted.
_CRASHES = f"""
WITH crashes AS MATERIALIZED (
    SELECT *, lag(turn) OVER w AS last_turn, lag(attempt) OVER w AS last_attempt,
           last_attempt NOTNULL AND coalesce(start_us - lag(end_us) OVER w, 0) < 864e8 AS follows
    FROM node_runs WHERE crashed WINDOW w AS (PARTITION BY node_id, "user" ORDER BY turn, attempt)
), broken AS (
    SELECT DISTINCT c.node_id, c.attempt, true AS is_broken
    FROM node_runs r JOIN crashes c
        ON r.node_id = c.node_id AND r."user" IS NOT DISTINCT FROM c."user"
       AND r.turn BETWEEN c.last_turn AND c.turn
    WHERE c.follows AND NOT r.crashed AND (r.turn > c.last_turn OR r.attempt > c.last_attempt)
      AND (r.turn < c.turn OR r.attempt < c.attempt)
), marked AS (
    SELECT *, count(*) OVER (PARTITION BY node_id, coalesce(end_us, attempt)) AS at_once,
           sum(CASE WHEN follows AND is_broken ISNULL THEN 0 ELSE 1 END)
               OVER (PARTITION BY node_id, "user" ORDER BY turn, attempt) AS streak
    FROM crashes LEFT JOIN broken USING (node_id, attempt)
)
SELECT attempt, node_id, who, queue, crashed, part < 1 AS wide,
       part / greatest(at_once, length / {_STREAK} / sqrt(1 + days)) AS weight
FROM (SELECT *, count(*) OVER w AS length,
             coalesce(max(end_us) OVER w - min(end_us) OVER w, 0) / 864e8 AS days
      FROM marked WINDOW w AS (PARTITION BY node_id, "user", streak))"""
_TRIALS = """
SELECT attempt, node_id, who, queue, crashed, part < 1 AS wide, part AS weight
FROM node_runs WHERE NOT crashed UNION ALL FROM weighted_crashes"""
_CELLS = """
SELECT node_id, who, queue, sum(weight) AS runs, sum(weight * crashed::INTEGER) AS failed,
       count(*) AS raw_runs, count(*) FILTER (crashed) AS raw_failed
FROM {trials} GROUP BY node_id, who, queue"""
# A wide job is no evidence against a node if it also ran on one that is at least as suspect.
_UNEXPLAINED = """(
    SELECT * FROM trials LEFT JOIN accused USING (node_id)
    QUALIFY NOT (wide AND p NOTNULL AND count(p) OVER (PARTITION BY attempt ORDER BY p) > 1))"""


class Evidence(NamedTuple):
    """What jobs show about each node. `spared_runs` counts those left out for a shared fault."""

    runs: Floats
    failed: Floats
    expected: Floats  # failed runs, at the rates of the same users on other nodes
    users: Floats  # whose runs failed there
    p_value: Floats
    suspect: np.ndarray
    spared_runs: int = 0


def find(queries: Queries, names: tuple[str, ...], incident_times: Floats) -> Evidence:
    """Return the evidence on each named node, with the suspects marked.

    Runs that crashed around `incident_times` [epoch s] are left out.
    """
    engine, count = queries.engine, len(names)
    engine.load(
        "watched", pa.table({"node": pa.array(names, pa.string()), "node_id": range(count)})
    )
    # Slurm may take some minutes to notice that a node is down.
    minutes = np.unique(incident_times[:, None] // 60 + np.arange(-5, 6)).astype(np.int64)
    engine.load("incidents", pa.table({"minute": minutes}))
    engine.store("shared_faults", _SHARED_FAULTS)
    engine.view("node_runs", _RUNS)
    engine.store("weighted_crashes", _CRASHES)
    engine.view("trials", _TRIALS)
    evidence = _binomial_tests(engine.fetch(_CELLS.format(trials="trials")), count)
    threshold = _benjamini_hochberg(evidence.p_value[evidence.runs > 0])
    suspect = evidence.suspect & (evidence.p_value <= threshold)
    if suspect.sum() > 1:
        accused = {"node_id": np.flatnonzero(suspect), "p": evidence.p_value[suspect]}
        engine.load("accused", pa.table(accused))
        again = _binomial_tests(engine.fetch(_CELLS.format(trials=_UNEXPLAINED)), count)
        suspect &= again.suspect & (again.p_value <= threshold)
    return evidence._replace(suspect=suspect, spared_runs=engine.fetch(_SPARED)["runs"][0].as_py())


def _in_order(cells: pa.Table) -> list[np.ndarray]:
    """Return the cells' columns in order, with numbers for the user, the queue and the two."""

    def ranks(column: pa.ChunkedArray) -> Ints:
        names = column.unique().sort()
        return np.asarray(pc.index_in(column, names).to_numpy(), np.int64)

    node, who, queue = cells["node_id"].to_numpy(), ranks(cells["who"]), ranks(cells["queue"])
    stratum = ranks(pa.chunked_array([who * (queue.max(initial=0) + 1) + queue]))
    order = np.argsort(node * (stratum.max(initial=0) + 1) + stratum)
    amounts = (column.to_numpy() for column in cells.columns[3:])
    return [column[order] for column in (node, who, queue, stratum, *amounts)]


def _binomial_tests(cells: pa.Table, count: int) -> Evidence:
    """Return a one-sided binomial test of each node. Here `suspect` only means a high ratio.

    A cell is one user's runs in one queue on one node. Its expected rate is that user's in that
    queue on the other nodes, shrunk toward the queue's. Its n runs count as fewer independent ones:

        effective n = n / (1 + (n - 1)·correlation + n / runs elsewhere)

    The p-value is P(X ≥ k) for X binomial, from the node's effective runs and failures k.
    """
    from scipy.special import betainc

    node, who, queue, stratum, runs, failed, raw_runs, raw_failed = _in_order(cells)

    def elsewhere(group: Ints, amounts: Floats) -> Floats:
        return np.asarray(np.bincount(group, amounts)[group] - amounts).clip(0)

    def by_node(amounts: np.ndarray) -> Floats:
        return np.bincount(node, amounts, count).astype(float)

    usual = (np.bincount(queue, failed) + 0.5)[queue] / (np.bincount(queue, runs) + 1)[queue]
    others = elsewhere(stratum, runs) + _PRIOR_RUNS
    rate = (elsewhere(stratum, failed) + _PRIOR_RUNS * usual) / others
    # Runs tell less where one user's are alike, and where that user's rate is itself unsure.
    effective_share = 1 / (
        1 + (runs - 1).clip(0) * _correlation(runs, failed, rate) + runs / others
    )
    _, first, pair = np.unique(
        node * (who.max(initial=0) + 1) + who, return_index=True, return_inverse=True
    )
    excess = np.bincount(pair, effective_share * (failed - runs * rate))
    order = np.lexsort((-excess, node[first]))
    worst = order[np.unique(node[first][order], return_index=True)[1]]
    effective_share = np.where(np.isin(pair, worst), 0, effective_share)
    n, k, mean = (by_node(effective_share * amounts) for amounts in (runs, failed, runs * rate))
    p_value = np.ones(count)
    high = k > mean
    p_value[high] = betainc(k[high], n[high] - k[high] + 1, mean[high] / n[high])
    raw_others = elsewhere(stratum, raw_runs) + _PRIOR_RUNS
    raw_rate = (elsewhere(stratum, raw_failed) + _PRIOR_RUNS * usual) / raw_others
    users = np.bincount(node[first], np.bincount(pair, raw_failed) > 0, count).astype(float)
    shown = by_node(raw_runs), by_node(raw_failed), by_node(raw_runs * raw_rate), users
    return Evidence(*shown, p_value, high & (k >= _MIN_RATIO * mean))


def _correlation(runs: Floats, failed: Floats, rate: Floats) -> float:
    """Return the correlation among one user's runs on one node, with outliers trimmed.

    It is the least at which the squared residuals, over their variance, average 1 or less.
    """
    many = runs >= 2
    residual = ((failed - runs * rate) ** 2 / (runs * rate * (1 - rate)))[many]
    for correlation in (0.0, *np.geomspace(0.002, 1, 30)):
        if (residual / (1 + (runs[many] - 1) * correlation)).clip(
            max=_MAX_RESIDUAL
        ).sum() <= many.sum():
            return float(correlation)
    return 1.0


def _benjamini_hochberg(p_values: Floats) -> float:
    """Return the p-value up to which a node is a suspect, at `FALSE_DISCOVERY_RATE`.

    For m tests and the rate q, it is the largest q·i/m that the i-th smallest p-value does not
    pass: Benjamini and Hochberg (1995), doi:10.1111/j.2517-6161.1995.tb02031.x. The rate holds for
    tests that are independent or positively related.
    """
    thresholds = FALSE_DISCOVERY_RATE * np.arange(1, len(p_values) + 1) / max(1, len(p_values))
    return float(thresholds[np.sort(p_values) <= thresholds].max(initial=0))
