"""Takes nodes out of a replay, for good or for some months of each year.

No job starts on them while they are out. The ledger has them off, but only in the time that the
log covers, so that nothing is saved on an estimate.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from wattback.core.arrays import Flags, Ints, Records
from wattback.core.errors import InputError
from wattback.core.months import months_in
from wattback.core.spells import Spells
from wattback.core.text import printable
from wattback.core.units import DAY_US, from_us
from wattback.history import spans
from wattback.history.history import Span
from wattback.history.hostlist import fold
from wattback.history.node_names import NameMatcher
from wattback.history.schema import OUTAGE_KINDS
from wattback.ledger.fleet import Node
from wattback.policy.rules import Without
from wattback.simulation import mapped, shapes
from wattback.simulation.kernel import records as k
from wattback.simulation.workload import Outages, Workload

_YEAR_US = 365 * DAY_US
_NAMES_SHOWN = 80  # characters


def taken_out(workload: Workload, rule: Without, since: int) -> Workload:
    """Return the workload in which the rule's nodes take no job, from `since` on.

    Raises `InputError`.
    """
    is_out = _named_by(workload, rule)
    times = np.array(_spans_out(workload, rule, since), float).reshape(-1, 2)
    if not len(times):
        return workload
    nodes = np.flatnonzero(is_out)
    out = Spells(nodes.repeat(len(times)), *np.tile(times, (len(nodes), 1)).T)
    kinds = np.append(workload.outages.kind, np.full(len(out), len(OUTAGE_KINDS)))
    workload = replace(
        workload,
        tasks=_without_overcommit(workload, out),
        outages=Outages(workload.outages.spells + out, kinds),
        taken_out=(workload.taken_out + out).merged() if workload.taken_out else out,
    )
    workload = _with_other_nodes(workload)
    return workload if rule.months else _drawing_nothing(workload, is_out)


def restrict(tasks: Records, workload: Workload, reschedule: bool) -> None:
    """Change the kernel's tasks, so that none runs where the nodes that are left cannot hold it.

    As logged, the kernel starts a job with no node names on any free CPUs, however few nodes they
    are on, and whatever else it needs. On a smaller cluster that would hide a wait.
    """
    if not (out := workload.taken_out):
        return
    is_unnamed = (tasks["first_logged"] < 0) & (not reschedule)
    for start, end in np.unique([out.start, out.end], axis=1).T:
        then = out[(out.start <= start) & (out.end >= end)]
        is_due = (tasks["start"] >= start) & (tasks["start"] < end) & _could_use(workload, then)
        is_too_wide = is_due & _fits_nowhere(workload, then.node)
        if np.isfinite(end):
            tasks["due"][is_too_wide & is_unnamed] = end
        else:  # it never has room, and holds no other job back
            tasks["total_cpus"][is_too_wide] = np.inf
    # A job holds as large a share of the CPUs as it does of the memory or the GPUs.
    grows = is_unnamed & _overlaps(tasks, out) & _could_use(workload, out) & (tasks["cpus"] > 0)
    grows &= tasks["size"] > 1.001 * tasks["cpu_size"]
    factor = (1 - 1e-6) * tasks["size"][grows] / tasks["cpu_size"][grows]  # less a rounding error
    tasks["cpus"][grows] *= factor
    tasks["total_cpus"][grows] *= factor


def switches_with(switches: Records, workload: Workload) -> Records:
    """Return a run's switches, with the nodes off while they are out and the log covers the time.

    Afterwards each is as the kernel left it.
    """
    if not (out := workload.taken_out):
        return switches
    covered = [(a - workload.origin_us, b - workload.origin_us) for a, b in workload.covered]
    is_inside, edges = np.zeros(len(switches), bool), []
    for span in np.unique([out.start, out.end], axis=1).T:
        nodes = out.node[(out.start == span[0]) & (out.end == span[1])]
        rows = np.flatnonzero(np.isin(switches["node"], nodes))
        own = switches[rows]
        for start, end in spans.intersection(covered, [(int(span[0]), int(min(span[1], k.NEVER)))]):
            is_inside[rows[(own["time"] >= start) & (own["time"] <= end)]] = True
            power, earlier = np.full(len(workload.nodes), k.ON), own[own["time"] <= end]
            power[earlier["node"]] = earlier["power"]  # the last one of each node counts
            pair = np.zeros((2, len(nodes)), k.SWITCH)
            pair["node"], pair["time"] = nodes, [[start], [end]]
            pair["power"][0], pair["power"][1] = k.OFF, power[nodes]
            edges += list(pair)
    joined = np.concatenate([switches[~is_inside], *edges])
    return joined[np.argsort(joined["time"], kind="stable")]


def season(workload: Workload, months: Sequence[int], span: Span) -> list[Span]:
    """Return the parts of a span that lie in these months, on the site's clock."""
    tz = workload.settings.tz
    each = (month.span(tz) for month in months_in(*span, tz))
    return spans.intersection((s for s in each if from_us(s[0], tz).month in months), [span])


def yearly_weight(workload: Workload, rules: Sequence[Without], span: Span) -> float:
    """Return a season's share of a year, over its share of the span's covered time.

    A log of 18 months may hold two summers, and its mean would then flatter a year.
    """
    months = [month for rule in rules for month in rule.months]
    covered = spans.intersection(workload.covered, [span])
    seen_us = spans.length_us(spans.intersection(season(workload, months, span), covered))
    if not seen_us:
        return 1.0
    in_a_year_us = spans.length_us(season(workload, months, (span[0], span[0] + _YEAR_US)))
    return in_a_year_us / _YEAR_US * spans.length_us(covered) / seen_us


def _named_by(workload: Workload, rule: Without) -> Flags:
    """Return which nodes a rule means, by their long or short names. Raises `InputError`."""
    known = workload.site.names
    matcher = NameMatcher(known)
    names = {spelling for name in rule.nodes for spelling in matcher.of(name)}
    if unknown := names - set(known):
        lacking, own = (_in_short(sorted(each)) for each in (unknown, known))
        raise InputError(
            f"--without: the cluster has no node {lacking}. Its nodes are {own}. List any others "
            "in cluster.toml."
        )
    if len(names) == len(known) and not rule.months:
        raise InputError("--without names every node. Leave at least one.")
    return np.array([name in names for name in known])


def _in_short(names: list[str]) -> str:
    text = printable(fold(names))
    return text if len(text) <= _NAMES_SHOWN else f"{printable(names[0])} and others"


def _spans_out(workload: Workload, rule: Without, since: int) -> list[tuple[float, float]]:
    """Return when the nodes are out, from the first covered time.

    They stay out through the log's gaps and past its end, or waiting jobs would run on them there.
    """
    origin_us, until_us = workload.origin_us, workload.window.until_us
    if not (covered := spans.intersection(workload.covered, [(origin_us + since, until_us)])):
        return []
    if not rule.months:
        return [(covered[0][0] - origin_us, np.inf)]
    seasons = season(workload, rule.months, (covered[0][0], until_us + _YEAR_US))
    return [(start - origin_us, end - origin_us) for start, end in seasons if start < until_us]


def _overlaps(tasks: Records, out: Spells) -> Flags:
    """Return which tasks waited or ran, in the log, while some nodes are out."""
    found = np.zeros(len(tasks), bool)
    for start, end in np.unique([out.start, out.end], axis=1).T:
        found |= (tasks["end"] >= start) & (tasks["submit"] < end)
    return found


def _could_use(workload: Workload, out: Spells) -> Flags:
    """Return which tasks could have used one of the nodes that are out."""
    groups = np.unique(workload.nodes["group"][out.node])
    by_family = np.asarray(workload.eligible[:, groups].any(axis=1))
    return np.asarray(by_family[workload.tasks["family"]])


def _fits_nowhere(workload: Workload, out: Ints) -> Flags:
    """Return which tasks fitted the whole cluster, and have too few nodes without these."""
    tasks, left = workload.tasks, np.delete(workload.nodes, out)
    parts = {name: tasks[name] for name in ("cpus", "memory", "gpus")}
    too_few = shapes.fitting_nodes(tasks, parts, left, workload.eligible) < tasks["width"]
    is_even = tasks["first_part"] < 0  # the kernel finds out about the others
    return np.asarray(too_few & is_even & ~workload.unfit & ~tasks["never_started"])


def _without_overcommit(workload: Workload, out: Spells) -> Records:
    """Return the tasks, of which none may overfill a node that is out, or a pool that shrank."""
    tasks = mapped.copy(workload.tasks)
    is_named = tasks["first_logged"] >= 0
    owner = np.repeat(np.arange(len(tasks)), tasks["width"] * is_named)
    was_there = np.bincount(owner, np.isin(workload.logged["node"], out.node), len(tasks)) > 0
    starts_while_out = _overlaps(tasks, out) & (tasks["start"] >= out.start.min())
    loses_room = np.where(is_named, was_there, _could_use(workload, out))
    tasks["may_overcommit"] &= ~(starts_while_out & loses_room)
    return tasks


def _with_other_nodes(workload: Workload) -> Workload:
    """Return the workload, with other nodes open to the jobs whose own are all out.

    Those are the nodes that are no slower, and that have GPUs if their own had. Jobs keep their
    logged run times there.
    """
    assert workload.taken_out
    nodes, eligible, members = workload.nodes.copy(), workload.eligible, workload.members
    group: Ints = nodes["group"]
    speed, has_gpus = np.zeros(eligible.shape[1]), np.zeros(eligible.shape[1], bool)
    speed[group], has_gpus[group] = [node.kind.speed for node in members], nodes["gpus"] > 0
    stays = np.array([(n.left_us or spans.NEVER_US) >= workload.window.until_us for n in members])
    stays[workload.taken_out.node] = False
    is_left = np.bincount(group[stays], minlength=eligible.shape[1]) > 0
    had_some = eligible[:, np.unique(group[workload.taken_out.node])].any(axis=1)
    has_none = np.asarray(had_some & ~(eligible & is_left).any(axis=1))
    if not has_none.any():
        return workload
    suits = speed >= (eligible * speed).max(axis=1, keepdims=True)
    suits &= has_gpus == (eligible & has_gpus).any(axis=1, keepdims=True)
    # Only the jobs of the time when nodes are out have the wider choice, as families of their own.
    tasks, first_new = mapped.copy(workload.tasks), len(eligible)
    moves = has_none[tasks["family"]] & _overlaps(tasks, workload.taken_out)
    tasks["family"][moves] = first_new + (has_none.cumsum() - 1)[tasks["family"][moves]]
    families = np.concatenate([workload.families, workload.families[has_none]])
    eligible = np.vstack([eligible, (eligible | (suits & is_left))[has_none]])
    shapes.assign_zones(families, nodes, eligible)
    rules = workload.site_rules
    if rules.unused_cpus:  # these are by zone, and zones may have joined
        new_zone = np.zeros(len(rules.unused_cpus), np.int64)
        new_zone[workload.nodes["zone"]] = nodes["zone"]
        rules = replace(rules, unused_cpus=tuple(np.bincount(new_zone, rules.unused_cpus).tolist()))
    return replace(
        workload, tasks=tasks, nodes=nodes, families=families, eligible=eligible, site_rules=rules
    )


def _drawing_nothing(workload: Workload, is_out: Flags) -> Workload:
    """Return the workload in which these nodes draw nothing when they are off."""
    names = {name for name, out in zip(workload.site.names, is_out, strict=True) if out}

    def gone(nodes: tuple[Node, ...]) -> tuple[Node, ...]:
        return tuple(
            replace(node, kind=replace(node.kind, off_w=0.0)) if node.name in names else node
            for node in nodes
        )

    fleet = replace(workload.fleet, nodes=gone(workload.fleet.nodes))
    return replace(workload, fleet=fleet, members=gone(workload.members))
