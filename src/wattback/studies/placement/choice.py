"""Chooses a busy machine for a VM that has just arrived, or none.

A few long VMs are enough to keep every machine awake, so the default keeps two pools. A machine is
anchored if something on it should outlast the horizon. Risky VMs go there, where they cost
nothing. A large group of likely short VMs goes to the other pool, even if that wakes a machine,
but only while room on anchored machines is scarce. So the machines that a peak wakes are those
that can sleep after it. Within a pool, a VM avoids the steep part of a power curve.

The constants were chosen on the first 60% of the Azure 2017 and SWIM traces.
"""

import math

from wattback.core.arrays import Floats, Ints, Record, Records
from wattback.core.jit import inner
from wattback.policy.lifetime import lifetime_cost
from wattback.predict.runtimes import outlasts, remaining_s
from wattback.studies.placement import records
from wattback.studies.placement.records import Cloud

HORIZON_S = 7 * 3600.0
_ANCHORED = 0.57  # the chance of emptying within the horizon, under which a machine is anchored
_SAFE = 0.22  # the risk, for a machine's worth of VMs, under which a group may have its own
_UNSEEN_RISK = 0.015  # added to each, since jobs that never end never teach
_RESERVE = 0.03  # of the busy machines: anchored room at which _SAFE has fallen by e
_FAR = 6  # times what a machine has left
_FRESH_S = 300.0
_FOR_POWER = 0.07  # more saves more energy, and keeps machines up longer
_MAX_COMPARED = 128  # from the one chosen last, so that a choice costs the same on any fleet


@inner
def fits(vm: Record, host: Record) -> bool:
    size, room = vm.size, host.room
    return bool((size[0] <= room[0]) & (size[1] <= room[1]) & (size[2] <= room[2]))


@inner
def _allowed(vm: Record, host: Record) -> bool:
    return bool(
        fits(vm, host)
        and (vm.only < 0 or vm.only == host.kind)
        and (vm.wide < 0 or vm.wide != host.wide)
    )


@inner
def by_room(vm: Record, hosts: Records, roomy: Ints, state: Record) -> int:
    """First fit takes the lowest number; otherwise, the least room left over all resources."""
    best, least = -1, math.inf
    for place in range(state.roomy):
        m = roomy[place]
        host = hosts[m]
        if _allowed(vm, host):
            cost = m * 1e-12
            if state.rule != records.FIRST_FIT:
                for d in range(3):
                    cost += (host.room[d] - vm.size[d]) * host.per_unit[d]
            if cost < least:
                best, least = m, cost
    return best


@inner
def by_lifetime(cloud: Cloud, vm: Record) -> int:
    state = cloud.state[0]
    known = state.rule == records.KNOWN
    _note_scarcity(state)
    grouped = not known and _groups_end_together(state)
    anchored = passing = -1
    least_anchored = least_passing = math.inf
    spare, compared = 1.0, 0  # one machine more, so that a small fleet wakes none for this
    first = min(state.cursor, state.roomy)
    for place in range(first, first + state.roomy):
        m = cloud.roomy[place if place < state.roomy else place - state.roomy]
        host = cloud.hosts[m]
        if not _allowed(vm, host):
            continue
        if not known and host.due_s <= state.now_s:
            foresee(host, cloud.vms, cloud.model, state.now_s)
        is_anchored = known or host.empties < _ANCHORED
        share, usable, after, stranded = _shares(vm, host, state)
        spare += usable * is_anchored
        if known:
            weight, cost = 1.0, 3 * stranded - 0.3 * after
        else:
            weight, cost = 0.06, 0.6 * stranded / share + 0.14 * after
            cost += (0.5 if is_anchored else 0.27) * host.empties
            cost -= 0.4 * (grouped and host.group == vm.group)
            # Spreading short VMs over anchored machines takes the room that a peak needs.
            heed = _FOR_POWER * (vm.stays if is_anchored else 1.0)
            cost += heed * _added_power(vm, host, cloud.kinds[host.kind], state.now_s)
        least = least_anchored if is_anchored else least_passing
        if cost < least:
            node_left_s = max(host.gone_s - state.now_s, 0.0)
            cost += weight * lifetime_cost(vm.left_s, node_left_s, 1 - after - share, share)
        if cost < least and is_anchored:
            anchored, least_anchored = m, cost
        elif cost < least:
            passing, least_passing = m, cost
        compared += 1
        if compared == _MAX_COMPARED:
            spare *= state.roomy / (place - first + 1)
            break
    busy = state.busy if vm.only < 0 else cloud.kinds[vm.only].busy
    risk = (vm.stays + _UNSEEN_RISK) / vm.together**1.3
    safe = grouped and risk < _SAFE * math.exp(-spare / (_RESERVE * busy + 1e-9))
    if not safe and anchored >= 0 and passing >= 0:  # free too, if it surely ends in time
        latest_s = remaining_s(cloud.model, vm.user, vm.name, vm.limit_s, 0.0, 0.95)
        safe = state.now_s + latest_s <= cloud.hosts[passing].gone_s + _FRESH_S
    best = passing if safe or anchored < 0 else anchored
    if best < 0:
        return best
    # A VM that will surely outlast that machine by far costs little more on one of its own.
    far_s = _FAR * (max(cloud.hosts[best].gone_s - state.now_s, 0.0) + _FRESH_S)
    surely_s = vm.left_s
    if surely_s > far_s and not known:
        surely_s = remaining_s(cloud.model, vm.user, vm.name, vm.limit_s, 0.0, 0.1)
    return -1 if surely_s > far_s else best


@inner
def _added_power(vm: Record, host: Record, kind: Record, now_s: float) -> float:
    """For each unit of the VM's CPUs: the rise on the curve, and idle power while it alone keeps
    the machine up. A GPU in use draws much the same anywhere."""
    before = 1 - host.room[0] * host.per_unit[0]
    rise = _power(kind, before + vm.size[0] * host.per_unit[0]) - _power(kind, before)
    alone = max(0.0, 1 - max(host.gone_s - now_s, 0.0) / vm.left_s)
    size = max(vm.size[0], vm.size[1] / 4, vm.size[2] / 4, 1e-9)  # a VM may have hardly any CPU
    return float((rise + alone * kind.power[0]) / size)


@inner
def _power(kind: Record, held: float) -> float:
    at = held * records.CURVE_STEPS
    step = min(max(int(at), 0), records.CURVE_STEPS - 1)
    return float(kind.power[step] + (at - step) * (kind.power[step + 1] - kind.power[step]))


@inner
def _shares(vm: Record, host: Record, state: Record) -> tuple[float, float, float, float]:
    """As shares of the machine: the VM, the usable room, the room after it, and what it strands.

    Room is stranded where there is less of CPU or memory to go with it.
    """
    least = least_after = 1.0
    for d in range(2):
        if host.per_unit[d]:
            least = min(least, host.room[d] * host.per_unit[d])
            least_after = min(least_after, (host.room[d] - vm.size[d]) * host.per_unit[d])
    share, usable, after, stranded = 1e-9, 0.0, 0.0, 0.0
    for d in range(3):
        own, room = vm.size[d] * host.per_unit[d], host.room[d] * host.per_unit[d]
        share = max(share, own)
        usable += state.scarcity[d] * min(room, 2 * least)
        after += state.scarcity[d] * (room - own)
        stranded += state.scarcity[d] * (max(room - own, least_after) - least_after)
        stranded -= state.scarcity[d] * (max(room, least) - least)
    return share, usable, after, stranded


@inner
def _note_scarcity(state: Record) -> None:
    """Weights that sum to 1, nearly all on the resources in most demand now."""
    total = 1e-100
    for d in range(3):
        state.scarcity[d] = state.demand[d] ** 8
        total += state.scarcity[d]
    for d in range(3):
        state.scarcity[d] /= total


@inner
def note_end(vms: Records, i: int, state: Record) -> None:
    """Compare a VM's run with those of its neighbours in the log that have ended."""
    vm = vms[i]
    vm.ended = 1
    for j in (i - 1, i + 1):
        if 0 <= j < len(vms) and vms[j].ended:
            ratio = (vm.end_s - vm.start_s) / (vms[j].end_s - vms[j].start_s)
            within = int(vm.group == vms[j].group)
            state.pairs[within] += 1
            state.alike[within] += 0.5 < ratio < 2


@inner
def _groups_end_together(state: Record) -> bool:
    """If they do not, a large group is many risks and not one, and no pool is kept for it."""
    across, within = state.alike[0] / (state.pairs[0] + 1), state.alike[1] / (state.pairs[1] + 1)
    return bool(within - across > 0.2 * (1 - across))


@inner
def predict(vm: Record, model: Floats, now_s: float) -> None:
    """A prediction stands for half the VM's age or time left, so each is made only a few times."""
    age_s = now_s - vm.start_s
    vm.left_s = remaining_s(model, vm.user, vm.name, vm.limit_s, age_s, 0.5)
    vm.stays = outlasts(model, vm.user, vm.name, vm.limit_s, age_s, HORIZON_S)
    vm.due_s = now_s + max(_FRESH_S, min(age_s, vm.left_s) / 2)


@inner
def foresee(host: Record, vms: Records, model: Floats, now_s: float) -> None:
    """VMs of one group tend to end together, so each group counts once."""
    host.gone_s, host.empties, host.due_s = now_s, 1.0, math.inf
    i, group = host.first, -1
    while i >= 0:
        vm = vms[i]
        if vm.group != group:
            group = vm.group
            if vm.due_s <= now_s:
                predict(vm, model, now_s)
            host.gone_s = max(host.gone_s, now_s + vm.left_s)
            host.empties *= 1 - vm.stays
            host.due_s = min(host.due_s, vm.due_s)
        i = vm.next
