"""Chooses a busy machine for a VM that has just arrived. -1 means that it gets an empty one."""

import math

from wattback.core.arrays import Floats, Ints, Record, Records
from wattback.core.jit import inlined, inner
from wattback.policy import placement
from wattback.policy.lifetime import lifetime_cost
from wattback.studies.placement import records
from wattback.studies.placement.records import Cloud

# For known lifetimes. They were chosen by trial, as were those of policy.placement.
_KNOWN_STRANDED_WEIGHT = 3
_KNOWN_ROOM_WEIGHT = 0.3  # it offsets part of what `lifetime_cost` charges for room left


@inner
def fits(vm: Record, host: Record) -> bool:
    """Return whether a machine, or an empty one of a kind, has room for a VM."""
    size, room = vm.size, host.room
    return bool((size[0] <= room[0]) & (size[1] <= room[1]) & (size[2] <= room[2]))


@inner
def _allowed(vm: Record, host: Record) -> bool:
    """Return whether a machine has room, is of the VM's kind, and has no other part of its job."""
    return bool(
        fits(vm, host)
        and (vm.only_kind < 0 or vm.only_kind == host.kind)
        and (vm.wide_job < 0 or vm.wide_job != host.wide_job)
    )


@inner
def by_room(vm: Record, hosts: Records, with_room: Ints, state: Record) -> int:
    """Return the lowest machine with room for first fit, or else the one left with least room."""
    best, least = -1, math.inf
    for place in range(state.with_room):
        m = with_room[place]
        host = hosts[m]
        if _allowed(vm, host):
            cost = m * 1e-12
            if state.rule != records.FIRST_FIT:
                for d in range(3):
                    cost += (host.room[d] - vm.size[d]) * host.per_unit[d]
            if cost < least:
                best, least = m, cost
    return best


@inlined
def _candidate(cloud: Cloud, state: Record, turn: int) -> int:
    """Return the machine with room to look at in this turn, from the one that was chosen last."""
    place = min(state.cursor, state.with_room) + turn
    return int(cloud.with_room[place if place < state.with_room else place - state.with_room])


@inner
def by_lifetime(cloud: Cloud, vm: Record) -> int:
    """Return the machine that the rule of policy.placement chooses."""
    state, compared = cloud.state[0], 0
    placement.predict(vm, cloud.model, state.now_s)
    placement.begin_choice(state)
    for turn in range(state.with_room):
        m = _candidate(cloud, state, turn)
        host = cloud.hosts[m]
        if not _allowed(vm, host):
            continue
        if host.stale_s <= state.now_s:
            forecast(host, cloud.vms, cloud.model, state.now_s)
        placement.compare(state, vm, host, cloud.kinds[host.kind], m)
        compared += 1
        if compared == placement.MAX_COMPARED:
            state.spare *= state.with_room / (turn + 1)  # the rest count as being like these
            break
    busy = state.busy if vm.only_kind < 0 else cloud.kinds[vm.only_kind].busy
    best, prefers_empty = placement.best_node(state, vm, cloud.model, busy)
    return -1 if prefers_empty else best


@inner
def by_known_lifetime(cloud: Cloud, vm: Record) -> int:
    """Return the machine whose true end best matches the VM's. With no risk, it needs no pools."""
    state = cloud.state[0]
    vm.left_s = vm.end_s - vm.start_s
    placement.begin_choice(state)
    best, least, compared = -1, math.inf, 0
    for turn in range(state.with_room):
        m = _candidate(cloud, state, turn)
        host = cloud.hosts[m]
        if not _allowed(vm, host):
            continue
        share, _, after, stranded = placement.shares(state, vm, host)
        cost = _KNOWN_STRANDED_WEIGHT * stranded - _KNOWN_ROOM_WEIGHT * after
        if cost < least:
            host_left_s = max(host.empty_s - state.now_s, 0.0)
            cost += lifetime_cost(vm.left_s, host_left_s, 1 - after - share, share)
        if cost < least:
            best, least = m, cost
        compared += 1
        if compared == placement.MAX_COMPARED:
            break
    if best >= 0 and vm.left_s > placement.far_beyond_s(state, cloud.hosts[best].empty_s):
        return -1
    return best


@inner
def note_end(vms: Records, i: int, state: Record) -> None:
    """Mark a VM as ended, and compare its run with those of its ended neighbours in the log."""
    vm = vms[i]
    vm.ended = True
    for j in (i - 1, i + 1):
        if 0 <= j < len(vms) and vms[j].ended:
            other = vms[j]
            placement.compiled_count_pair(
                state, vm.group == other.group, vm.end_s - vm.start_s, other.end_s - other.start_s
            )


@inner
def forecast(host: Record, vms: Records, model: Floats, now_s: float) -> None:
    """Predict again when a machine will be empty, from the newest VM of each of its groups."""
    placement.clear_forecast(host, now_s)
    i, group = host.first, -1
    while i >= 0:
        if vms[i].group != group:
            group = vms[i].group
            placement.add_running_group(host, vms[i], model, now_s)
        i = vms[i].next
