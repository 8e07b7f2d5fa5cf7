"""The sentences of the report of `wattback nodes`."""

import shlex
from typing import Any

import pyarrow.compute as pc

from wattback.core.text import counted
from wattback.core.units import HOUR_S
from wattback.reliability.result import Nodes
from wattback.report.formatting import duration, energy, moment, percent


def hours(value: float | None) -> str:
    """Return a number of hours as a duration, in the unit that suits it."""
    return duration(None if value is None else value * HOUR_S)


def suspects(result: Nodes) -> list[dict[str, Any]]:
    """Return the rows of the nodes on which jobs fail unduly, the clearest case first."""
    nodes = result.tables["nodes"]
    return list(nodes.filter(nodes["suspect"]).sort_by("p_value").to_pylist())


def headline(result: Nodes) -> str:
    """Return the finding: which nodes make jobs fail, and which is the likeliest to fail itself."""
    parts = []
    if found := suspects(result):
        names = found[0]["node"] if len(found) == 1 else counted(len(found), "node")
        lost = energy(sum(row["lost_kwh"] for row in found))
        parts.append(f"Jobs fail on {names} far more than elsewhere, with {lost} lost there.")
    elif result.jobs_checked:
        parts.append("No node stands out for failing jobs.")
    nodes, horizon = result.tables["nodes"], hours(result.horizon_h)
    first = nodes[:1].to_pylist()[0]
    if result.prediction == "not_enough_failures":
        failures = counted(result.outages.failures, "node failure")
        parts.append(f"The logs hold {failures}, which is too few to predict from.")
    elif first["failure_probability"] is None:
        parts.append("No node was still in the fleet at the end.")
    elif result.prediction == "no_signal":
        parts.append(
            f"This history does not predict which node will fail, so none is ranked: each has a "
            f"{percent(first['failure_probability'])} chance within {horizon}."
        )
    else:
        risks = nodes["failure_probability"].drop_null()
        among = f" for the {len(risks):,} still in the fleet" if len(risks) < len(nodes) else ""
        beside = f"against {percent(pc.mean(risks).as_py())} on average{among}"
        if len(risks) == 1:
            beside = "but no other was in the fleet at the end"
        parts.append(
            f"Node {first['node']} is the likeliest to fail within {horizon}: "
            f"{percent(first['failure_probability'])}, {beside}."
        )
    return " ".join(parts)


def fleet(result: Nodes) -> str:
    """Return the period, and the whole fleet's failures, availability and repair time."""
    figures = result.fleet
    text = (
        f"{moment(result.period.since)} to {moment(result.period.until)}: "
        f"{counted(figures['nodes'], 'node')}, {counted(result.outages.failures, 'failure')}"
    )
    if result.incidents:
        text += f", with {counted(result.incidents, 'incident')} of many at once"
    measures = (
        ("availability", figures["availability"], availability),
        ("MTBF", figures["mtbf_h"], hours),
        ("repair", figures["mttr_h"], hours),
    )
    known = [f"{name} {shown(value)}" for name, value, shown in measures if value is not None]
    return f"{text}; {', '.join(known)}." if known else f"{text}."


def availability(share: float | None) -> str:
    """Return a percentage with two decimals, since most availabilities are close to 100%."""
    return "–" if share is None else f"{share:.2%}"


def evidence(row: dict[str, Any]) -> str:
    """Return how many runs failed on a node, beside how many were to be expected."""
    failed = f"{row['failed_runs']:,} of {counted(row['runs'], 'run')} failed"
    if row["failing_users"]:
        failed += f", from {counted(row['failing_users'], 'user')}"
    return f"{failed}; like jobs elsewhere would give {row['expected_failed_runs']:,.0f}"


def exclude_line(result: Nodes) -> str:
    """Return the command that keeps a job off the suspects."""
    return f"sbatch --exclude={shlex.quote(result.exclude)}"


def safest(result: Nodes, count: int) -> list[str]:
    """Return the nodes of least selection risk that are no suspects, or none if all are alike."""
    nodes = result.tables["nodes"]
    fit = nodes.filter(pc.and_(pc.is_valid(nodes["selection_risk_h"]), pc.invert(nodes["suspect"])))
    differ = len(pc.unique(fit["selection_risk_h"])) > 1
    return list(fit.sort_by("selection_risk_h")["node"][:count].to_pylist()) if differ else []
