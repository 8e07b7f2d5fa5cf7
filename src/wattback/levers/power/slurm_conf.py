"""The lines of slurm.conf that make Slurm's own power saving the timer that was replayed."""

import math
import re
from collections.abc import Iterator, Sequence

import numpy as np
from ClusterShell.NodeSet import NodeSet, NodeSetException

from wattback.levers.power.timer import IdleTimer
from wattback.levers.schedulers import SLURM, Scheduler
from wattback.policy.view import Site

_ANY_SLURM = Scheduler(SLURM)
_PLACEHOLDER = "NODES"
# Slurm's defaults, in nodes a minute.
_RATES = {"SuspendRate": 60, "ResumeRate": 300}
_STATES_LEFT_ON = ("DOWN", "DRAIN", "FAIL", "MAINTENANCE", "RESERVED")
# The releases in which the count of SuspendExcNodes has each meaning.
_RELEASES = {"warm_pool": "Slurm up to 23.11.3", "min_on": "Slurm 24.05 and later"}
_NAME = re.compile(r"\w[\w.-]*", re.ASCII)
_COMMA_OUTSIDE_BRACKETS = re.compile(r",(?![^\[]*\])")


def hosts(names: Sequence[str]) -> str:
    """Return a host list that every release reads, or `NODES` if a name is unsafe in a file."""
    return ",".join(_ranges(names))


def lines(
    timer: IdleTimer,
    site: Site,
    named: bool = True,
    other: IdleTimer | None = None,
    scheduler: Scheduler = _ANY_SLURM,
) -> tuple[str, ...]:
    """Return the lines for the scheduler's release, or for each release if that is not known.

    `named` says whether the site's node names are real. `other` is the best timer for the releases
    that count the nodes to keep the other way.
    """
    count = _kept_count(timer)
    found = [
        *_timer(timer, site, named, scheduler),
        *_timeouts(site, scheduler),
        *_rates(scheduler),
        *_states_left_on(timer, scheduler),
        *_reminders(scheduler),
    ]
    if count and scheduler.kept_counts != (count,):
        found.insert(0, f"# For {_RELEASES[count]}:")
        found += _for_other_releases(count, other, site, named, scheduler)
    return tuple(found)


def _kept_count(timer: IdleTimer) -> str | None:
    if timer.min_on:
        return "min_on"
    return "warm_pool" if timer.warm_pool else None


def _for_other_releases(
    count: str, other: IdleTimer | None, site: Site, named: bool, scheduler: Scheduler
) -> Iterator[str]:
    (releases,) = (text for name, text in _RELEASES.items() if name != count)
    if other:
        yield f"# For {releases}, in place of SuspendTime and SuspendExcNodes above:"
        settings = (line for line in _timer(other, site, named, scheduler) if line[0] != "#")
        yield from (f"#   {line}" for line in settings)
    else:
        yield f"# For {releases}, no timer was found that keeps to this wait."
    yield "# Slurm 23.11.4 to 23.11.11 cannot keep a number of nodes on."
    yield "# For your release's own plan, name it, as in --scheduler slurm-23.11."


def _timer(timer: IdleTimer, site: Site, named: bool, scheduler: Scheduler) -> Iterator[str]:
    yield f"SuspendTime={max(1, round(timer.after_s))}"
    kept = timer.min_on or timer.warm_pool
    if not kept:
        return
    items = []
    for kind in np.unique(site.kind):
        names = np.array(site.names)[site.kind == kind].tolist()
        # From 23.02 a comma ends a counted set, even inside brackets. A space never does.
        nodes = " ".join(_ranges(names)) if named else _PLACEHOLDER
        items.append(f"{nodes}:{min(kept, len(names))}")
    if any(item.startswith(f"{_PLACEHOLDER}:") for item in items):
        yield f"# Replace each {_PLACEHOLDER} with one kind's nodes, in a range with no comma."
    if scheduler.settings is None:
        yield "# If you have a SuspendExcNodes, add it at the end, with no comma in brackets."
    elif own := scheduler.settings.get("SuspendExcNodes"):
        yield "# This ends with your own exclusions, as they were when --slurm read them."
        # They come last because 22.05 joins names without a count to the next counted set.
        items.append(_beside_counts(own))
    value = ",".join(items)
    yield f'SuspendExcNodes="{value}"' if " " in value else f"SuspendExcNodes={value}"


def _beside_counts(excluded: str) -> str:
    """Return a site's SuspendExcNodes, written so that it means the same once counts are added."""
    if ":" in excluded:
        return excluded
    items = []
    for item in _COMMA_OUTSIDE_BRACKETS.split(excluded):
        try:
            items.append(hosts(list(NodeSet(item))) if "," in item else item)
        except NodeSetException:
            items.append(item)
    return ",".join(items)


def _ranges(names: Sequence[str]) -> list[str]:
    """Return ranges that hold these names, with no comma and no text after the last bracket."""
    if not all(map(_NAME.fullmatch, names)):
        return [_PLACEHOLDER]
    try:
        runs = list(NodeSet.fromlist(names).contiguous())
    except NodeSetException:
        return list(names)
    found = []
    for run in runs:
        # Before 23.11, Slurm refuses `r[1-2]n1` and `n[1-2]-ib`, but reads `r[1-2]n[1]`.
        text = re.sub(r"(\].*?)(\d+)$", r"\1[\2]", str(run))
        found += [text] if text.endswith("]") else list(run)
    return found


def _own_number(scheduler: Scheduler, name: str) -> int | None:
    """Return the site's value of a setting, if the site has set up power saving."""
    settings = scheduler.settings or {}
    number = re.match(r"\d+", settings.get(name, ""))
    return int(number[0]) if number and "SuspendProgram" in settings else None


def _timeouts(site: Site, scheduler: Scheduler) -> Iterator[str]:
    needed_s = {
        "SuspendTimeout": max(1, math.ceil(site.stop_s.max())),
        "ResumeTimeout": max(60, math.ceil(2 * site.boot_s.max())),
    }
    for name, seconds in needed_s.items():
        own_s = _own_number(scheduler, name) or 0
        if own_s > seconds:
            yield f"# Your own {name} is kept. By cluster.toml, {seconds} would do."
        yield f"{name}={max(seconds, own_s)}"


def _rates(scheduler: Scheduler) -> Iterator[str]:
    for name, replayed in _RATES.items():
        own = _own_number(scheduler, name)
        if own not in (None, replayed):
            yield f"# Your own {name} is kept. The replay assumed {replayed} nodes a minute."
        yield f"{name}={replayed if own is None else own}"


def _states_left_on(timer: IdleTimer, scheduler: Scheduler) -> Iterator[str]:
    own = (scheduler.settings or {}).get("SuspendExcStates", "").upper().split(",")
    line = "SuspendExcStates=" + ",".join(dict.fromkeys(filter(None, (*own, *_STATES_LEFT_ON))))
    is_for_24_05 = scheduler.release is None and timer.min_on
    if scheduler.is_at_least(23, 2) or is_for_24_05:
        if scheduler.settings is None:
            yield "# If you have a SuspendExcStates, add its states to this one."
        yield line
        if not is_for_24_05:
            return
    elif scheduler.release is None:
        yield "# From Slurm 23.02, also set this, with any states that you list there now:"
        yield f"#   {line}"
    yield "# Before 23.02, Slurm has no SuspendExcStates, and also switches off drained, down and"
    yield "# reserved nodes. Add a node to the end of SuspendExcNodes before you work on it."


def _reminders(scheduler: Scheduler) -> Iterator[str]:
    settings = scheduler.settings or {}
    if scheduler.settings is None:
        yield "# If you have longer timeouts or other rates, keep yours."
    if not {"SuspendProgram", "ResumeProgram"} <= settings.keys():
        yield "# Also set SuspendProgram and ResumeProgram, to your scripts that switch nodes."
    if settings.get("ReturnToService") != "2":
        yield "# Unless ReturnToService=2, a node that boots late stays DOWN until you resume it."
    yield "# A partition's own SuspendTime overrides this one. Restart slurmctld to apply these."
