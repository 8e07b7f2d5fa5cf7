"""The sentences and tables of the report of `wattback workflow`."""

from collections.abc import Callable

from wattback.core.text import counted
from wattback.report.blocks import Table
from wattback.report.formatting import duration, energy, figure, percent
from wattback.studies.workflow.result import Estimate, Outcome, Protection, Workflow

MODES = {
    "no_failure": "nothing fails",
    "micro_saved": "rerun the failed task; outputs are safe",
    "micro_lost": "rerun it, and the tasks whose outputs died with the node",
    "macro": "rerun the whole workflow",
}


def _mean(estimate: Estimate, formatted: Callable[[float], str]) -> str:
    if estimate.mean is not None:
        return formatted(estimate.mean)
    if estimate.low is not None:
        return f"over {formatted(estimate.low)}"
    return "–" if estimate.high is None else f"under {percent(max(estimate.high, 0.001))}"


def _with_interval(estimate: Estimate) -> str:
    if estimate.mean is None or estimate.low is None or estimate.high is None:
        return _mean(estimate, percent)
    if estimate.high - estimate.low < 1e-9:
        return percent(estimate.mean)
    return f"{percent(estimate.mean)} ({100 * estimate.low:.1f}-{100 * estimate.high:.1f})"


def _time(outcome: Outcome) -> str:
    return "unfinished" if outcome.unfinished else duration(outcome.makespan_s.mean)


def headline(result: Workflow) -> str:
    """Return the time and energy that failures add to the workflow if it has no protection."""
    ideal, lost = result.modes["no_failure"], result.modes["micro_lost"]
    if lost.kwh.mean is None or ideal.kwh.mean is None:
        return (
            f"Without protection this workflow may never finish: {lost.unfinished:,} of "
            f"{counted(lost.runs, 'run')} stopped unfinished. It needs {_time(ideal)}."
        )
    if not lost.setbacks and lost.makespan_s.mean == ideal.makespan_s.mean:
        return f"No failure touched this workflow in {counted(lost.runs, 'run')} of {_time(ideal)}."
    delay_s = (lost.makespan_s.mean or 0) - (ideal.makespan_s.mean or 0)
    return (
        f"Failures add {duration(delay_s)} to this workflow's {_time(ideal)}, and "
        f"{energy(lost.kwh.mean - ideal.kwh.mean)} to its {energy(ideal.kwh.mean)}: a usage "
        f"efficiency of {percent(lost.usage_efficiency.mean)} (micro_lost, modelled)."
    )


def facts(result: Workflow) -> str:
    """Return the workflow's size, how its nodes fail, and how many runs were simulated."""
    failures = result.failures
    means = f"up for {duration(failures.mtbf_s)} and down for {duration(failures.mttr_s)}"
    source = "generated failures"
    if period := failures.period:
        source = f"of {failures.nodes:,} logged {period.since:%Y-%m-%d} to {period.until:%Y-%m-%d}"
    how = "that never fail" if failures.mtbf_s is None else f"({source}; {means})"
    return (
        f"{counted(result.graph.tasks, 'task')} on {counted(result.nodes, 'node')} {how}; "
        f"{counted(result.runs, 'run')}."
    )


def modes(result: Workflow) -> Table:
    """Return each mode's makespan and efficiencies."""
    rows = []
    for mode, outcome in result.modes.items():
        shares = (outcome.usage_efficiency, outcome.energy_efficiency, outcome.utilisation)
        rows.append([mode, _time(outcome), *map(_with_interval, shares)])
    return Table(["mode", "makespan", "by time (95%)", "by energy (95%)", "utilisation"], rows)


def mean_runs(result: Workflow) -> Table:
    """Return the setbacks, energy, cost and carbon of each mode's mean run."""
    no_failure = result.modes["no_failure"]
    rows = [
        [
            mode,
            duration(outcome.makespan_p95_s),
            figure(outcome.setbacks),
            percent(outcome.useful_share),
            _mean(outcome.kwh, energy),
            None if no_failure.cost is None else figure(outcome.cost),
            None if no_failure.co2_kg is None else figure(outcome.co2_kg),
        ]
        for mode, outcome in result.modes.items()
    ]
    headers = [
        "mode",
        "19 in 20 end by",
        "setbacks",
        "useful task time",
        "energy",
        "cost",
        "kg CO2",
    ]
    return Table(headers, rows)


def protections(result: Workflow) -> Table:
    """Return each protection's outcome and overhead, with a star at the recommended one."""
    rows = [
        [
            each.remedy.replace("_", " ") + (" *" if each is result.recommendation else ""),
            _time(each.outcome),
            _with_interval(each.outcome.usage_efficiency),
            _mean(each.outcome.kwh, energy),
            _overhead(each),
        ]
        for each in result.protections
    ]
    return Table(["protection", "makespan", "by time (95%)", "energy", "overhead"], rows)


def _overhead(protection: Protection) -> str:
    if not protection.overhead_kwh:
        return "none"
    return f"{duration(protection.overhead_s)}, {energy(protection.overhead_kwh)}"


def closed_forms(result: Workflow) -> Table:
    """Return the efficiency that each formula gives for the critical path alone."""
    names = {
        "exponential": "Exponential failures, with repairs",
        "uniform": "The paper's assumptions, corrected",
        "as_printed": "The paper's formula as printed (wrong)",
    }
    rows = ([names[n], *map(percent, f.values())] for n, f in result.closed_forms.items())
    return Table(["formula", "micro", "macro"], list(rows))


def scoring(result: Workflow) -> str:
    """Return how the protections' scores were kept apart from their choice."""
    runs = counted(result.protections[0].outcome.runs, "run")
    if not result.scored:
        return f"Remedies for micro_lost, scored on {runs} that did not choose them."
    return (
        f"Remedies for micro_lost, chosen before {result.scored.since:%Y-%m-%d} and scored after."
    )


def recommendation(result: Workflow) -> str:
    """Return the recommended protection, with its price and its gain."""
    best = result.recommendation
    if best.remedy == "none":
        if best.outcome.unfinished:
            return "No protection was found that finishes."
        return "Recommended: no protection. None was shown to gain enough for its price."
    gain = "With it the workflow finishes"
    if best.saves_s.mean is not None and best.saves_kwh.mean is not None:
        extras = [f"{figure(abs(best.saves_cost))} in cost"] if best.saves_cost else []
        extras += [f"{figure(abs(best.saves_co2_kg))} kg CO2"] if best.saves_co2_kg else []
        gain = (
            f"After that price, a run is {duration(abs(best.saves_s.mean))} "
            f"{'shorter' if best.saves_s.mean >= 0 else 'longer'} and takes "
            f"{energy(abs(best.saves_kwh.mean))} {'less' if best.saves_kwh.mean >= 0 else 'more'}"
        ) + (f" ({', '.join(extras)})" if extras else "")
    price = "It costs nothing if nothing fails"
    if best.overhead_kwh:
        price = (
            f"If nothing fails it adds {duration(best.overhead_s)} and {energy(best.overhead_kwh)}"
        )
    if best.saved_gb:
        price += f", and stores {figure(best.saved_gb)} GB"
    return (
        f"Recommended: {best.settings}. {price}. {gain}, at an efficiency of "
        f"{percent(best.outcome.usage_efficiency.mean)}."
    )
