"""The report of `wattback capacity`: how many nodes to keep on."""

from collections import defaultdict
from collections.abc import Iterator

from wattback.core.text import counted
from wattback.core.text import listed as listed
from wattback.report import palette as palette
from wattback.report.blocks import Bar as Bar
from wattback.report.blocks import Block, Code, Report, Section, Table, Text, definitions
from wattback.report.blocks import Bullets as Bullets
from wattback.report.blocks import Card as Card
from wattback.report.blocks import Cards as Cards
from wattback.report.blocks import Cell as Cell
from wattback.report.blocks import Chart as Chart
from wattback.report.blocks import Column as Column
from wattback.report.blocks import Entry as Entry
from wattback.report.blocks import Share as Share
from wattback.report.blocks import ShareBar as ShareBar
from wattback.report.blocks import rest_in_json as rest_in_json
from wattback.report.commands.capacity import charts
from wattback.report.formatting import between as between
from wattback.report.formatting import carbon as carbon
from wattback.report.formatting import duration, energy, figure, moment, percent
from wattback.report.formatting import energy_range as energy_range
from wattback.report.formatting import money as money
from wattback.report.formatting import shortened as shortened
from wattback.report.rescheduled import closeness_text, noise_text
from wattback.studies.capacity.result import Capacity, Score

_NAMES = {"timer": "An idle timer", "default": "Our controller"}

_MEANINGS = {
    "always_on": "no node is ever off",
    "timer": "the scheduler's idle timer, with a tuned time and number of nodes kept on",
    "mpc": "model-predictive control, from a forecast of demand",
    "default": "our controller, which keeps a spare node on while that is worth its cost; or the "
    "timer, if the controller saved no more on the earlier part or cannot run on this scheduler",
    "oracle": "only the nodes that running work needs are on, and boots are free and instant",
}


def report(result: Capacity) -> Report:
    """Return the report of a capacity study: the recommendation, then each policy's score."""
    return Report(result, "How many nodes to keep on", headline(result), _blocks(result))


def _blocks(result: Capacity) -> Iterator[Block]:
    yield from map(Text, _findings(result))
    if result.closeness:
        yield Text(closeness_text(result.closeness))
    policies = [
        Text(_context(result), "soft"),
        _table(result),
        *(Text(remark, "soft") for remark in _remarks(result)),
        definitions(_MEANINGS),
        Section(None, _charts(result), only="page"),
    ]
    yield Section("The policies", policies, id="capacity")
    timer = (
        "The timer" if result.policies["timer"].keeps_wait else "The timer, which broke the wait"
    )
    yield Section(f"{timer}, in slurm.conf", [Code(result.slurm_conf or ())], role="titled")
    if result.recommended == "default" and result.policy_file:
        yield Text("--policy-out FILE writes the controller for `wattback run`.")
    yield Section(None, _details(result), role="pair", only="page")


def headline(result: Capacity) -> str:
    """Return the recommended policy and its saving, with any limit that it broke when scored."""
    limit = duration(result.max_wait_s)
    if result.recommended == "always_on":
        return (
            "Leave the nodes as they are: on the earlier part, neither a timer nor our controller "
            f"paid within {limit} of added wait."
        )
    score = result.policies[result.recommended]
    share = score.saved_kwh / result.baseline_kwh if result.baseline_kwh else None
    sentences = [
        f"{_NAMES[result.recommended]} is recommended. It saves {energy(score.saved_kwh)} "
        f"({percent(share)}) for {duration(round(score.mean_wait_s, 1))} of mean added wait."
    ]
    if score.saved_kwh < 0 or (score.saved_cost or 0) < 0:
        sentences.append("It paid on the earlier part, but made a loss in the scored period.")
    if score.wait_noise and score.wait_noise.within_noise:
        sentences.append("That wait is within the queue's noise.")
    elif not score.keeps_wait:
        sentences.append(f"That breaks the limit of {limit}, which it kept on the earlier part.")
    if not score.keeps_cycles:
        sentences.append("It needed more power cycles than --max-cycles allows.")
    return " ".join(sentences)


def _findings(result: Capacity) -> Iterator[str]:
    """Yield what to know of the recommended policy: its setting, waits, boots and rival."""
    if result.recommended == "always_on":
        return
    score = result.policies[result.recommended]
    if result.recommended == "timer":
        yield f"Set it to switch a node off {_timer_setting(score)}."
    if score.wait_noise:
        yield noise_text(score.wait_noise)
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
            f"Not counted: {energy(score.doubtful_kwh)} more, which rests on idle time, idle power "
            "or packing that the log cannot confirm."
        )
    if other := result.runner_up:
        name = "our controller"
        if other.policy == "timer":
            name = f"a timer that switches a node off {_timer_setting(other.score)}"
        yield (
            f"The runner-up is {name}. It saves {energy(other.score.saved_kwh, score.saved_kwh)} "
            f"for {duration(round(other.score.mean_wait_s, 1))}."
        )


def _timer_setting(score: Score) -> str:
    settings = score.settings
    setting = f"after {duration(settings['after_s'])} idle"
    if count := settings.get("warm_pool"):
        return f"{setting}, keeping {counted(count, 'idle node')} of each kind on"
    if count := settings.get("min_on"):
        return f"{setting}, keeping {counted(count, 'node')} of each kind on, busy or not"
    return setting


def _context(result: Capacity) -> str:
    return (
        f"{result.nodes:,} nodes, scored from {moment(result.scored.since)} to "
        f"{moment(result.scored.until)}; {result.mode.replace('_', ' ')}; modelled."
    )


def _table(result: Capacity) -> Table:
    rows = [
        [
            f"{name} (bound)" if name == "oracle" else name,
            figure(score.kwh),
            f"{score.saved_kwh / result.baseline_kwh:.1%}" if result.baseline_kwh else "–",
            None if score.cost is None else figure(score.cost),
            None if score.co2_kg is None else figure(score.co2_kg),
            duration(round(score.mean_wait_s, 1)) + ("" if score.keeps_wait else " !"),
            duration(round(score.p95_wait_s)),
            figure(round(score.boots_per_node_day, 2)),
        ]
        for name, score in result.policies.items()
    ]
    return Table(["", "kWh", "saved", "cost", "kg CO2", "+wait", "95th", "boots/day"], rows)


def _remarks(result: Capacity) -> Iterator[str]:
    yield "+wait is the mean added wait, and 95th its percentile. Boots are for each node."
    if not all(score.keeps_wait for score in result.policies.values()):
        yield f"! is over the {duration(result.max_wait_s)} allowed."
    if result.mode != "demand" and not result.scheduler and result.policies["timer"].settings:
        yield "The log does not name its scheduler. --scheduler slurm gives lines for slurm.conf."


def _charts(result: Capacity) -> Iterator[Block]:
    description = "Demand in nodes, and the nodes on under the timer and the controller."
    timeline = charts.timeline(result.tables["timeline"], {n: n for n in _NAMES}, description)
    yield Section("Demand, and the nodes that are on", [timeline])
    key = Text("Large points are the tuned settings. The upright line is the wait allowed.", "soft")
    frontier = Section("Saving against wait", [charts.frontier(result), key])
    yield Section(None, [frontier, Section("Added waits", [charts.waits(result)])], role="pair")


def _details(result: Capacity) -> Iterator[Block]:
    intro = "Relative squared error: 0 is perfect, and 1 is as good as the mean."
    yield Section("Forecast errors", [_forecast_errors(result)], intro)
    classes = result.tables["by_priority"].to_pylist() if "by_priority" in result.tables else []
    if len({row["priority"] for row in classes}) > 1:
        rows = [
            [
                row["policy"],
                figure(row["priority"]),
                figure(row["jobs"]),
                duration(row["mean_wait_s"]),
            ]
            for row in classes
        ]
        table = Table(["policy", "priority from", "jobs", "added wait"], rows)
        yield Section("Added wait by priority", [table])


def _forecast_errors(result: Capacity) -> Table:
    """Return a row for each resource and horizon, and a column for each forecast."""
    found: dict[tuple[str, float], dict[str, float]] = defaultdict(dict)
    for row in result.tables["forecast_errors"].to_pylist():
        found[row["resource"], row["horizon_s"]][row["method"].replace("_", " ")] = row["rse"]
    methods = list(dict.fromkeys(method for errors in found.values() for method in errors))
    body = [
        [resource, duration(ahead_s), *(figure(errors.get(method)) for method in methods)]
        for (resource, ahead_s), errors in found.items()
    ]
    return Table(["resource", "ahead", *methods], body)
