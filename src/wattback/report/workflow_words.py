"""A workflow's findings in words, the same in the terminal and on the page."""

from collections.abc import Callable

from wattback.core.text import counted
from wattback.report.words import duration, energy, figure, percent
from wattback.studies.workflow.result import Estimate, Outcome, Protection, Workflow

MODES = {
    "no_failure": "nothing fails",
    "micro_saved": "rerun the failed task; outputs are safe",
    "micro_lost": "rerun it, and the tasks whose outputs died with the node",
    "macro": "rerun the whole workflow",
}


def _mean(estimate: Estimate, spell: Callable[[float], str]) -> str:
    if estimate.mean is not None:
        return spell(estimate.mean)
    if estimate.low is not None:
        return f"over {spell(estimate.low)}"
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
    calm, lost = result.modes["no_failure"], result.modes["micro_lost"]
    if lost.kwh.mean is None or calm.kwh.mean is None:
        return (
            f"Without protection this workflow may never finish: {lost.unfinished:,} of "
            f"{counted(lost.runs, 'run')} stopped unfinished. It needs {_time(calm)}."
        )
    if not lost.setbacks and lost.makespan_s.mean == calm.makespan_s.mean:
        return f"No failure touched this workflow in {counted(lost.runs, 'run')} of {_time(calm)}."
    delay_s = (lost.makespan_s.mean or 0) - (calm.makespan_s.mean or 0)
    return (
        f"Failures add {duration(delay_s)} to this workflow's {_time(calm)}, and "
        f"{energy(lost.kwh.mean - calm.kwh.mean)} to its {energy(calm.kwh.mean)}: a usage "
        f"efficiency of {percent(lost.usage_efficiency.mean)} (micro_lost, modelled)."
    )


def facts(result: Workflow) -> str:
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


def mode_rows(result: Workflow) -> list[list[str]]:
    return [
        ["mode", "makespan", "by time (95%)", "by energy (95%)", "utilisation"],
        *(
            [
                mode,
                _time(o),
                *map(_with_interval, (o.usage_efficiency, o.energy_efficiency, o.utilisation)),
            ]
            for mode, o in result.modes.items()
        ),
    ]


def energy_rows(result: Workflow) -> list[list[str]]:
    rows = [["mode", "19 in 20 end by", "setbacks", "useful task time", "energy", "cost", "kg CO2"]]
    for mode, o in result.modes.items():
        rows.append(
            [
                *(mode, duration(o.makespan_p95_s), figure(o.setbacks), percent(o.useful_share)),
                *(_mean(o.kwh, energy), figure(o.cost), figure(o.co2_kg)),
            ]
        )
    used = [i for i in range(len(rows[0])) if rows[1][i] != "–"]
    return [[row[i] for i in used] for row in rows]


def protection_rows(result: Workflow) -> list[list[str]]:
    return [
        ["protection", "makespan", "by time (95%)", "energy", "overhead"],
        *(
            [
                p.remedy.replace("_", " ") + " *" * (p is result.recommendation),
                *(_time(p.outcome), _with_interval(p.outcome.usage_efficiency)),
                *(_mean(p.outcome.kwh, energy), _overhead(p)),
            ]
            for p in result.protections
        ),
    ]


def _overhead(p: Protection) -> str:
    return f"{duration(p.overhead_s)}, {energy(p.overhead_kwh)}" if p.overhead_kwh else "none"


def form_rows(result: Workflow) -> list[list[str]]:
    names = {
        "exponential": "Exponential failures, with repairs",
        "uniform": "The paper's assumptions, corrected",
        "as_printed": "The paper's formula as printed (wrong)",
    }
    rows = ([names[n], *map(percent, f.values())] for n, f in result.closed_forms.items())
    return [["formula", "micro", "macro"], *rows]


def scoring(result: Workflow) -> str:
    runs = counted(result.protections[0].outcome.runs, "run")
    if not result.scored:
        return f"Remedies for micro_lost, scored on {runs} that did not choose them."
    return (
        f"Remedies for micro_lost, chosen before {result.scored.since:%Y-%m-%d} and scored after."
    )


def recommendation(result: Workflow) -> str:
    pick = result.recommendation
    if pick.remedy == "none":
        if pick.outcome.unfinished:
            return "No protection was found that finishes."
        return "Recommended: no protection. None was shown to gain enough for its price."
    gain = "With it the workflow finishes"
    if pick.saves_s.mean is not None and pick.saves_kwh.mean is not None:
        extras = [f"{figure(abs(pick.saves_cost))} in cost"] if pick.saves_cost else []
        extras += [f"{figure(abs(pick.saves_co2_kg))} kg CO2"] if pick.saves_co2_kg else []
        gain = (
            f"After that price, a run is {duration(abs(pick.saves_s.mean))} "
            f"{'shorter' if pick.saves_s.mean >= 0 else 'longer'} and takes "
            f"{energy(abs(pick.saves_kwh.mean))} {'less' if pick.saves_kwh.mean >= 0 else 'more'}"
        ) + (f" ({', '.join(extras)})" if extras else "")
    price = "It costs nothing if nothing fails"
    if pick.overhead_kwh:
        price = (
            f"If nothing fails it adds {duration(pick.overhead_s)} and {energy(pick.overhead_kwh)}"
        )
    if pick.saved_gb:
        price += f", and stores {figure(pick.saved_gb)} GB"
    return (
        f"Recommended: {pick.settings}. {price}. {gain}, at an efficiency of "
        f"{percent(pick.outcome.usage_efficiency.mean)}."
    )
