"""The nodes that slurm.conf keeps out of power saving.

This follows src/slurmctld/power_save.c. Where a setting can be read in two ways, the reading that
protects more nodes is taken.
"""

import re
from collections.abc import Iterator, Mapping, Sequence

from wattback.live.adapter import Finding, Node, Service
from wattback.live.slurm.nodes import SlurmNode
from wattback.live.slurm.setup import release_of, seconds, timers_s
from wattback.live.snapshot import expand
from wattback.policy.view import Power

_COUNT_FOR_EACH_ITEM = (23, 2)  # the first release that cuts SuspendExcNodes at every comma
_ITEM = re.compile(r"(?:\[[^\]]*\]|[^,])+")  # up to a comma that is outside brackets
_LIST_BY_NAME = "List the nodes by name."


def excluded(
    config: Mapping[str, str], partitions: Sequence[Mapping[str, str]], nodes: Sequence[SlurmNode]
) -> tuple[set[str], list[Finding]]:
    """Return the excluded nodes, and what is wrong with the settings.

    A finding that is `blocking` is about a setting that could mean any node.
    """
    names, findings = _by_name(config, partitions, {one.node.name: one.node for one in nodes})
    parts = set(filter(None, config.get("SuspendExcParts", "").split(",")))
    if unknown := parts - {partition.get("PartitionName") for partition in partitions}:
        text = f"SuspendExcParts names {min(unknown)}, which is no partition."
        findings.append(Finding(text, "Correct it in slurm.conf.", blocking=True))
    states = tuple(filter(None, config.get("SuspendExcStates", "").upper().split(",")))
    timers = {part.get("PartitionName"): part.get("SuspendTime", "GLOBAL") for part in partitions}
    # With power saving off, no node has a timer. Shadow mode then shows what turning it on gives.
    timed = bool(timers_s(config, partitions, nodes))
    for one in nodes:
        own_parts = one.node.pool.split(",")
        own_timers = [timers.get(name, "GLOBAL") for name in own_parts]
        if (
            not parts.isdisjoint(own_parts)
            or any(_is_named(flag, states) for flag in one.flags)
            or "INFINITE" in own_timers
            or (
                timed and _has_no_timer(one.suspend_time, own_timers, config.get("SuspendTime", ""))
            )
        ):
            names.add(one.node.name)
    return names, findings


def _is_named(flag: str, states: tuple[str, ...]) -> bool:
    """Return whether a flag is among the states. As in Slurm, `PLAN` also means PLANNED."""
    return any(flag.startswith(state) or state.startswith(flag) for state in states)


def _has_no_timer(of_node: str, of_partitions: Sequence[str], of_cluster: str) -> bool:
    """Return whether the node's SuspendTime is INFINITE, or anything else that is no number."""
    timers = [timer for timer in (of_node, *of_partitions) if timer not in {"", "GLOBAL"}]
    return any(seconds(timer) is None for timer in timers or [of_cluster])


def _by_name(
    config: Mapping[str, str], partitions: Sequence[Mapping[str, str]], known: Mapping[str, Node]
) -> tuple[set[str], list[Finding]]:
    """Return the nodes that SuspendExcNodes excludes, and what is wrong with it."""
    setting = config.get("SuspendExcNodes", "")
    each_alone = release_of(config) >= _COUNT_FOR_EACH_ITEM
    node_sets = {name for part in partitions for name in part.get("NodeSets", "").split(",")}
    names: set[str] = set()
    findings = []
    for hosts, count in _host_lists(setting, each_alone):
        listed = expand(",".join(hosts.split()))  # Slurm takes a space between ranges too
        # A NodeSet has a name of its own, and Slurm does not show which nodes it stands for.
        maybe_sets = node_sets | set(re.split("[ ,]", hosts))
        if not listed or any(name not in known and name in maybe_sets for name in listed):
            text = f"SuspendExcNodes has a name that is no node, in {hosts[:60]}."
            findings.append(Finding(text, _LIST_BY_NAME, blocking=True))
        elif each_alone and ":" in setting and "," in hosts:
            text = f"Slurm misreads {hosts[:60]} in SuspendExcNodes, so all of those stay on."
            findings.append(Finding(text, "Beside a count, put no comma inside brackets."))
        elif count.isdecimal() and int(count):
            free = [n for n in listed if n in known and known[n].service == Service.FREE]
            listed = sorted(free, key=lambda name: known[name].power != Power.ON)[: int(count)]
        elif count:
            text = f"{count[:20]} is no count in SuspendExcNodes, so all of {hosts[:60]} stay on."
            findings.append(Finding(text, "Write a whole number above 0 after the colon."))
        names.update(listed)
    return names, findings


def _host_lists(setting: str, each_alone: bool) -> Iterator[tuple[str, str]]:
    """Yield each host list with its count, if any. In 22.05 a count covers all since the last."""
    gathered: list[str] = []
    for item in _ITEM.findall(setting):
        hosts, _, count = item.partition(":")
        gathered.append(hosts)
        if count or each_alone:
            yield ",".join(gathered), count
            gathered = []
    if gathered:
        yield ",".join(gathered), ""
