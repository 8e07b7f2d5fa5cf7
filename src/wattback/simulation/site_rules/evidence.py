"""What the earlier part of a log shows of each job's wait: what else ran, and what was free.

Times here are whole seconds from the workload's origin.
"""

from dataclasses import dataclass

import numpy as np

from wattback.core.arrays import Flags, Floats, Ints, Records
from wattback.core.units import SECOND_US
from wattback.history.history import Span
from wattback.history.schema import OUTAGE_KINDS
from wattback.simulation import mapped
from wattback.simulation.layout import POWER_KINDS
from wattback.simulation.site_rules.record import Resource
from wattback.simulation.workload import Workload

PROMPT_S = 300  # a shorter wait may be only the scheduler's own delay
_AMPLE_SHARE = 0.05  # of a job's nodes: with less than this to spare, it may just not have fitted
_GROUP_STEP = 1 << 36  # more seconds than any log has, so that groups lie apart on one axis


class Levels:
    """The summed amounts of the spans that are open at any time, for each of some groups."""

    def __init__(self, group: Ints, start_s: Ints, end_s: Ints, amount: Floats) -> None:
        keys = np.concatenate([_keys(group, start_s), _keys(group, end_s)])
        order = np.argsort(keys, kind="stable")
        self._keys = keys[order]
        self._levels = np.append(0, np.concatenate([amount, -amount])[order].cumsum()).round(3)

    def at(self, group: Ints, time_s: Ints) -> Floats:
        """Return each of these groups' level, after all that happens in this second."""
        return np.asarray(self._levels[np.searchsorted(self._keys, _keys(group, time_s), "right")])


def _keys(group: Ints, time_s: Ints) -> Ints:
    return np.asarray(group.astype(np.int64) * _GROUP_STEP + time_s)


@dataclass(frozen=True, eq=False)
class Evidence:
    """The jobs that started before the end of a span, with nothing that happened after it."""

    tasks: Records
    submitter: Ints
    zone: Ints
    eligible_s: Ints
    start_s: Ints
    end_s: Ints  # cut at the span's end
    inside: Flags  # it started in the span's covered time, when the log shows all that ran
    waited: Flags  # and it had waited for longer than PROMPT_S
    out_of_service: Levels  # the nodes of each zone
    cpus_out_of_service: Levels
    nodes_in_use: tuple[Levels, Levels]  # by zone, and by family
    node_counts: tuple[Ints, Ints]  # of each zone, and that each family may use

    def amounts(self, resource: Resource) -> Floats:
        """Return how much of a resource each job takes."""
        if resource is Resource.JOBS:
            return np.ones(len(self.tasks))
        field = {Resource.CPUS: "total_cpus", Resource.GPUS: "total_gpus"}.get(resource)
        field = field or ("total_memory" if resource is Resource.MEMORY else "size")
        return np.asarray(self.tasks[field], float)

    def had_room(self, time_s: Ints) -> Flags:
        """Return whether each job's nodes had ample room for it at its own one of these times."""
        family, (in_zone, in_family) = self.tasks["family"], self.nodes_in_use
        zone_nodes, family_nodes = self.node_counts[0][self.zone], self.node_counts[1][family]
        taken = in_zone.at(self.zone, time_s) + self.out_of_service.at(self.zone, time_s)
        free = np.minimum(zone_nodes - taken, family_nodes - in_family.at(family, time_s))
        return np.asarray(free >= self.tasks["size"] + _AMPLE_SHARE * family_nodes)

    def last_end_s(self, group: Ints) -> Ints:
        """Return when a job of its own group last ended, as each job started; below 0 if never."""
        ends = np.append(-_GROUP_STEP * 2, np.sort(_keys(group, self.end_s)))
        last = ends[np.searchsorted(ends, _keys(group, self.start_s), "right") - 1]
        return np.asarray(np.maximum(-1, last - _keys(group, 0 * self.start_s)))

    def followed(self, last_end_s: Ints) -> Flags:
        """Return which jobs were waiting at such an end, and started promptly after it."""
        prompt = self.start_s - last_end_s <= PROMPT_S
        return np.asarray(self.waited & prompt & (last_end_s > self.eligible_s))


def gather(workload: Workload, span: Span) -> Evidence:
    """Return what was known of the workload's jobs at the end of a span."""
    until = span[1] - workload.origin_us
    ran = ~workload.column("never_started") & ~workload.unfit & (workload.column("start") < until)
    tasks, nodes = mapped.chosen(workload.tasks, ran), workload.nodes
    start_s, end_s = tasks["start"] // SECOND_US, tasks["end"].clip(max=until) // SECOND_US
    eligible_s = (tasks["submit"] + tasks["hold"]) // SECOND_US
    edges = np.ravel(workload.window.part(span).covered) - workload.origin_us
    inside = (np.searchsorted(edges, tasks["start"], "right") % 2 == 1) & ~tasks["continued"]
    zone = workload.families["zone"][tasks["family"]].astype(np.int64)

    # A node that was switched off could have been started for a job.
    switched = [OUTAGE_KINDS.index(kind) for kind in POWER_KINDS]
    outages = workload.outages.spells[~np.isin(workload.outages.kind, switched)].merged()
    out_s = [
        (edge.clip(0, until) // SECOND_US).astype(np.int64) for edge in (outages.start, outages.end)
    ]
    out = nodes[outages.node]
    return Evidence(
        tasks=tasks,
        submitter=workload.submitters.of_task[ran],
        zone=zone,
        eligible_s=eligible_s,
        start_s=start_s,
        end_s=end_s,
        inside=inside,
        waited=inside & (start_s - eligible_s > PROMPT_S),
        out_of_service=Levels(out["zone"], out_s[0], out_s[1], np.ones(len(out))),
        cpus_out_of_service=Levels(out["zone"], out_s[0], out_s[1], out["cpus"]),
        nodes_in_use=(
            Levels(zone, start_s, end_s, tasks["size"]),
            Levels(tasks["family"], start_s, end_s, tasks["size"]),
        ),
        node_counts=(np.bincount(nodes["zone"]), workload.eligible @ np.bincount(nodes["group"])),
    )
