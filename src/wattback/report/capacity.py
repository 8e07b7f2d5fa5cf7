"""A capacity study in the terminal and as a page."""

from collections import defaultdict
from collections.abc import Iterator

from rich.console import Group, RenderableType

from wattback.provisioning.result import Capacity
from wattback.report.terminal import Grid, say, verbatim
from wattback.report.words import duration, energy, figure, moment, percent

NAMES = {"timer": "Slurm's idle timer", "default": "Our controller"}

MEANINGS = {
    "always_on": "no node is ever off",
    "timer": "Slurm's idle timer, with the best time and the best number of nodes kept on",
    "mpc": "model-predictive control, from a forecast of demand",
    "default": "our controller, which keeps a spare node on while that is worth its cost",
    "oracle": "only the nodes that running work needs are on, and boots are free and instant",
}


def headline(result: Capacity) -> str:
    limit, name = duration(result.max_wait_s), result.recommended
    if name == "always_on":
        return (
            "Leave the nodes as they are: neither a timer nor our controller saved energy within "
            f"{limit} of added wait."
        )
    score, timer = result.policies[name], result.policies["timer"]
    text = (
        f"{NAMES[name]} {'wins here: it ' * (name == 'timer')}saves {energy(score.saved_kwh)} "
        f"({percent(score.saved_kwh / result.baseline_kwh)}) for {duration(score.mean_wait_s)} of "
        "mean added wait."
    )
    if name == "timer":
        return text
    kept = f"{' for' if timer.keeps_wait else ', but adds'} {duration(timer.mean_wait_s)}"
    return f"{text} The best idle timer saves {energy(timer.saved_kwh, score.saved_kwh)}{kept}."


def context(result: Capacity) -> str:
    return (
        f"{result.nodes:,} nodes, scored from {moment(result.scored.since)} to "
        f"{moment(result.scored.until)}; {result.mode.replace('_', ' ')}; modelled."
    )


def rows(result: Capacity) -> list[list[str]]:
    first = result.policies["always_on"]
    money = [n for n in ("cost", "co2_kg") if getattr(first, n) is not None]
    table = [
        [
            "",
            "kWh",
            "saved",
            *(n.replace("co2_kg", "kg CO2") for n in money),
            "+wait",
            "95th",
            "boots/day",
        ]
    ]
    for name, score in result.policies.items():
        table.append(
            [
                name + " (bound)" * (name == "oracle"),
                figure(score.kwh),
                f"{score.saved_kwh / result.baseline_kwh:.1%}" if result.baseline_kwh else "–",
                *(figure(getattr(score, n)) for n in money),
                duration(round(score.mean_wait_s, 1)) + " !" * (not score.keeps_wait),
                duration(round(score.p95_wait_s)),
                figure(round(score.boots_per_node_day, 2)),
            ]
        )
    return table


def remarks(result: Capacity) -> Iterator[str]:
    over = any(not score.keeps_wait for score in result.policies.values())
    yield (
        "+wait is the mean added wait, and 95th its percentile. Boots are for each node."
        + f" ! is over the {duration(result.max_wait_s)} allowed." * over
    )


def timer_title(result: Capacity) -> str:
    broke = not result.policies["timer"].keeps_wait
    return f"The best timer{', which broke the wait' * broke}, in slurm.conf"


def summary(result: Capacity) -> RenderableType:
    parts: list[RenderableType] = [
        say("Generated data. " * result.generated + headline(result), "bold"),
        say(context(result), "dim"),
        Grid(rows(result)),
        *(say(remark, "dim") for remark in remarks(result)),
    ]
    if result.slurm_conf:
        parts += [
            say(f"{timer_title(result)}:"),
            verbatim(result.slurm_conf),
        ]
    if result.recommended == "default" and result.policy_file:
        parts.append(say("--policy-out FILE writes the controller for `wattback run`."))
    return Group(*parts)


def _errors(result: Capacity) -> list[list[str]]:
    """A row for each resource and horizon, and a column for each forecast."""
    found: dict[tuple[str, float], dict[str, float]] = defaultdict(dict)
    for row in result.tables["forecast_errors"].to_pylist():
        found[row["resource"], row["horizon_s"]][row["method"].replace("_", " ")] = row["rse"]
    methods = list(dict.fromkeys(method for errors in found.values() for method in errors))
    body = [
        [resource, duration(ahead_s), *(figure(errors.get(method)) for method in methods)]
        for (resource, ahead_s), errors in found.items()
    ]
    return [["resource", "ahead", *methods], *body] if body else []


def _priorities(result: Capacity) -> list[list[str]]:
    classes = result.tables["by_priority"].to_pylist() if "by_priority" in result.tables else []
    if len({row["priority"] for row in classes}) < 2:
        return []
    return [["policy", "priority from", "jobs", "added wait"]] + [
        [row["policy"], figure(row["priority"]), figure(row["jobs"]), duration(row["mean_wait_s"])]
        for row in classes
    ]


def page(result: Capacity) -> str:
    from wattback.report import capacity_charts as charts
    from wattback.report.page import template

    return template("capacity.html").render(
        title="How many nodes to keep on",
        result=result,
        headline=headline(result),
        context=context(result),
        rows=rows(result),
        remarks=list(remarks(result)),
        meanings=MEANINGS,
        timer_title=timer_title(result),
        timeline=charts.timeline(result.tables["timeline"], {name: name for name in NAMES}),
        waits=charts.waits(result),
        frontier=charts.frontier(result),
        errors=_errors(result),
        priorities=_priorities(result),
    )
