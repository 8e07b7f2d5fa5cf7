"""What each run used and drew: cAdvisor's CPU time, DCGM's GPU watts and Kepler's node watts."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from wattback.core.database import literal, run_on, scalar
from wattback.readers.intake import Intake
from wattback.readers.prometheus.period import SampledPeriod
from wattback.readers.prometheus.queries import POWER_STEPS

_UNTIL = "coalesce(end_s, seen_s)"


class Hardware(NamedTuple):
    """What the ledger will take the nodes for, so that readings can be put in its terms."""

    gpu_watts: Callable[[str, str], Sequence[float]]  # the curve on a node, of a card's name
    cpu_meters: bool  # whether the site has said that its meters cover the processors alone


def add(intake: Intake, file: str, period: SampledPeriod, hardware: Hardware) -> None:
    """Fill in each run's CPU use, GPU load and node watts in the table `runs`."""
    _spread(intake, "cpu_use", "cpus_used", period)
    _add_gpus(intake, file, period, hardware)
    _add_nodes(intake, period)
    db = intake.db
    if scalar(db, "SELECT count(gpu_load) FROM runs"):
        intake.assumptions.append(
            "A GPU's load is the point on its power curve at which it draws DCGM's mean watts."
        )
    if scalar(db, "SELECT count(node_w) FROM runs"):
        part = "processors' power" if hardware.cpu_meters else "platform power"
        intake.assumptions.append(f"A run's reading is Kepler's {part} for its node meanwhile.")
    elif scalar(db, "SELECT count(*) FROM cpu_meters") and not hardware.cpu_meters:
        intake.warnings.append(
            "Kepler measures only these nodes' processors and memory, so its readings are not "
            'used. To count those alone, set meter_covers = "cpu" for all nodes in cluster.toml.'
        )


def _spread(intake: Intake, table: str, column: str, period: SampledPeriod) -> None:
    """Give each run the mean of its container's values, over the spans that it ran in."""
    overlap = f"least(t, {_UNTIL} + {period.step_s}) - greatest(since, start_s)"
    intake.db.execute(f"""
        UPDATE runs SET {column} = mean FROM (
            SELECT runs.rowid AS id, weighted_avg(value, {overlap}) AS mean
            FROM runs JOIN {table} USING (namespace, pod, container)
            WHERE {overlap} > 0 AND value >= 0 AND start_s NOTNULL GROUP BY id)
        WHERE runs.rowid = id
    """)


def _add_gpus(intake: Intake, file: str, period: SampledPeriod, hardware: Hardware) -> None:
    """Give each run the load at which its card's power curve draws DCGM's mean watts."""
    # Unless it honours labels, Prometheus gives a target's own the prefix `exported_`.
    user = ", ".join(
        f"CASE WHEN exported_pod = '' THEN {label} ELSE exported_{label} END AS {label}"
        for label in ("namespace", "pod", "container")
    )
    drawn: pa.Table = intake.db.sql(f"""
        SELECT *, dense_rank() OVER (ORDER BY node, modelName) AS card
        FROM (SELECT {user}, modelName, since, t, value FROM gpu_watts)
        JOIN (SELECT DISTINCT namespace, pod, container, node FROM runs
              WHERE node NOTNULL AND (gpu_units IS DISTINCT FROM 0 OR gpu_cards > 0))
            USING (namespace, pod, container)
        ORDER BY card
    """).to_arrow_table()
    loads = drawn["value"].to_numpy().copy()
    firsts = np.flatnonzero(np.diff(drawn["card"].to_numpy(), prepend=0))
    for first, own in zip(firsts, np.split(loads, firsts[1:]), strict=False):
        curve = hardware.gpu_watts(drawn["node"][first].as_py(), drawn["modelName"][first].as_py())
        own[:] = np.interp(own, curve, np.linspace(0, 1, len(curve))) if max(curve) else -1
    table = drawn.drop_columns("value").append_column("value", pa.array(loads))
    run_on(intake.db, table, "CREATE TABLE gpu_loads AS FROM block")
    _spread(intake, "gpu_loads", "gpu_load", period)
    intake.add(
        "node_rows",
        f"""SELECT DISTINCT {literal(file)} AS file, node, modelName AS gpu_model FROM gpu_loads
            WHERE modelName <> ''""",
    )


def _add_nodes(intake: Intake, period: SampledPeriod) -> None:
    """Give each run its node's mean watts, if those are known for half its time in the period."""
    step = POWER_STEPS * period.step_s

    def up_to(side: str, moment: str) -> tuple[str, str]:
        more = f"least({step}, {moment} - {side}.since)"
        return f"coalesce({side}.j + {side}.w * {more}, 0)", f"coalesce({side}.s + {more}, 0)"

    (first_j, first_s), (last_j, last_s) = up_to("a", "from_s"), up_to("b", "to_s")
    intake.db.execute(f"""
        CREATE TABLE meters AS
        SELECT node, t - {step} AS since, w, {step} * (sum(w) OVER own - w) AS j,
               {step} * (count(*) OVER own - 1) AS s
        FROM (SELECT coalesce(nullif(node_name, ''), nullif(exported_instance, ''), instance)
                     AS node, t, max(value) AS w FROM node_watts GROUP BY ALL)
        WINDOW own AS (PARTITION BY node ORDER BY t);
        UPDATE runs SET node_w = mean FROM (
            SELECT id, ({last_j} - {first_j}) / ({last_s} - {first_s}) AS mean
            FROM (SELECT rowid AS id, node, greatest(start_s, {period.since_s}) AS from_s,
                         least({_UNTIL}, {period.until_s}) AS to_s
                  FROM runs WHERE start_s NOTNULL) run
            ASOF LEFT JOIN meters a ON a.node = run.node AND a.since <= from_s
            ASOF JOIN meters b ON b.node = run.node AND b.since <= to_s
            WHERE to_s > from_s AND {last_s} - {first_s} >= (to_s - from_s) / 2)
        WHERE runs.rowid = id
    """)
