"""A capacity study in the terminal and as a page."""

from collections import defaultdict
from collections.abc import Iterator

from rich.console import Group, RenderableType

from wattback.core.text import counted
from wattback.report.terminal import Grid, say, verbatim
from wattback.report.words import duration, energy, figure, moment, percent
from wattback.studies.capacity.result import Capacity, Score

NAMES = {"timer": "An idle timer", "default": "Our controller"}

MEANINGS = {
    "always_on": "no node is ever off",
    "timer": "the scheduler's idle timer, with a tuned time and number of nodes kept on",
    "mpc": "model-predictive control, from a forecast of demand",
    "default": "our controller, which keeps a spare node on while that is worth its cost; or the "
    "timer, if the controller saved no more on the earlier part or cannot run on this scheduler",
    "oracle": "only the nodes that running work needs are on, and boots are free and instant",
}


def headline(result: Capacity) -> str:
    limit = duration(result.max_wait_s)
    if result.recommended == "always_on":
        return (
            "Leave the nodes as they are: on the earlier part, neither a timer nor our controller "
            f"paid within {limit} of added wait."
        )
    score = result.policies[result.recommended]
    share = score.saved_kwh / result.baseline_kwh if result.baseline_kwh else None
    sentences = [
        f"{NAMES[result.recommended]} is recommended. It saves {energy(score.saved_kwh)} "
        f"({percent(share)}) for {duration(round(score.mean_wait_s, 1))} of mean added wait."
    ]
    if score.saved_kwh < 0 or (score.saved_cost or 0) < 0:
        sentences.append("It paid on the earlier part, but made a loss in the scored period.")
    if not score.keeps_wait:
        sentences.append(f"That breaks the limit of {limit}, which it kept on the earlier part.")
    if not score.keeps_cycles:
        sentences.append("It needed more power cycles than --max-cycles allows.")
    return " ".join(sentences)


def findings(result: Capacity) -> Iterator[str]:
    """Yield what to know of the recommended policy: its setting, waits, boots and rival."""
    if result.recommended == "always_on":
        return
    score = result.policies[result.recommended]
    if result.recommended == "timer":
        yield f"Set it to switch a node off {_timer_words(score)}."
    if score.wait.max_s > 0:
        wait = score.wait
        queue = ""
        if wait.worst_queue:
            queue = f" Queue {wait.worst_queue} waits most: {duration(wait.worst_queue_s)} more."
        yield (
            f"It delays {percent(wait.delayed_share)} of the work by over a minute, and 1% by "
            f"{duration(round(wait.p99_s))} or more. Weighed by size, the mean added wait is "
            f"{duration(round(wait.by_size_s, 1))}.{queue}"
        )
    if score.saved_kwh_per_boot is not None:
        yield f"It saves {energy(score.saved_kwh_per_boot)} for each boot."
    if score.doubtful_kwh > 0:
        yield (
            f"Not counted: {energy(score.doubtful_kwh)} more, which rests on idle time or on "
            "packing that the log cannot confirm."
        )
    if other := result.runner_up:
        name = "our controller"
        if other.policy == "timer":
            name = f"a timer that switches a node off {_timer_words(other.score)}"
        yield (
            f"The runner-up is {name}. It saves {energy(other.score.saved_kwh, score.saved_kwh)} "
            f"for {duration(round(other.score.mean_wait_s, 1))}."
        )


def _timer_words(score: Score) -> str:
    settings = score.settings
    words = f"after {duration(settings['after_s'])} idle"
    if count := settings.get("warm_pool"):
        return f"{words}, keeping {counted(count, 'idle node')} of each kind on"
    if count := settings.get("min_on"):
        return f"{words}, keeping {counted(count, 'node')} of each kind on, busy or not"
    return words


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
                f"{name} (bound)" if name == "oracle" else name,
                figure(score.kwh),
                f"{score.saved_kwh / result.baseline_kwh:.1%}" if result.baseline_kwh else "–",
                *(figure(getattr(score, n)) for n in money),
                duration(round(score.mean_wait_s, 1)) + ("" if score.keeps_wait else " !"),
                duration(round(score.p95_wait_s)),
                figure(round(score.boots_per_node_day, 2)),
            ]
        )
    return table


def remarks(result: Capacity) -> Iterator[str]:
    yield "+wait is the mean added wait, and 95th its percentile. Boots are for each node."
    if not all(score.keeps_wait for score in result.policies.values()):
        yield f"! is over the {duration(result.max_wait_s)} allowed."
    if result.mode != "demand" and not result.scheduler and result.policies["timer"].settings:
        yield "The log does not name its scheduler. --scheduler slurm gives lines for slurm.conf."


def timer_title(result: Capacity) -> str:
    if result.policies["timer"].keeps_wait:
        return "The timer, in slurm.conf"
    return "The timer, which broke the wait, in slurm.conf"


def summary(result: Capacity) -> RenderableType:
    parts: list[RenderableType] = [
        say(("Generated data. " if result.generated else "") + headline(result), "bold"),
        *map(say, findings(result)),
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
        findings=list(findings(result)),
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
