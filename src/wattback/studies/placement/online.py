"""Places VMs one by one as they arrive, and perhaps moves them. None waits.

Only the rule KNOWN reads a VM's end before it comes.
"""

import math

import numpy as np

from wattback.core.arrays import Ints, Record, Records
from wattback.core.jit import inner, jit
from wattback.energy.config import Config
from wattback.policy import placement
from wattback.predict.runtimes import learn, new_model
from wattback.studies.placement import records
from wattback.studies.placement.choice import (
    by_known_lifetime,
    by_lifetime,
    by_room,
    fits,
    forecast,
    note_end,
)
from wattback.studies.placement.fit import ZERO
from wattback.studies.placement.model import Machines, Stays
from wattback.studies.placement.records import Cloud

MIGRATE_EVERY_S = 600.0
_MAX_HELD_TO_MOVE = 0.5  # the share of a machine above which it is not emptied
_FAILURES_A_ROUND = 4  # machines that cannot be emptied, after which a round gives up


def simulate(
    vms: Records, machines: Machines, config: Config, rule: int, move_s: float | None = None
) -> tuple[Stays, int]:
    """Return where `vms`, which are in order of start, stay under a rule, and the count of moves.

    With `move_s`, light machines are emptied, and each move keeps its source up that long.
    """
    order = machines.preferred()
    curves_w = [placement.curve_w(machines.kinds[k], config.assumed_cpu_load) for k in order]
    unit, types = placement.node_types(machines.capacity[order], np.array(curves_w))
    kinds = np.zeros(len(order), records.KIND)
    kinds[list(types.dtype.names or ())] = types
    kinds["machines"] = machines.count[order]
    vms = vms.copy()
    vms["size"] /= unit
    vms["only_kind"] = np.append(np.argsort(order), -1)[vms["only_kind"]]
    state = np.zeros(1, records.STATE)
    state["rule"], state["min_size"], state["move_s"] = rule, vms["size"].min(0), move_s or 0
    # Pages of these that are never touched take no memory.
    hosts, with_room = np.zeros(len(vms), records.HOST), np.zeros(len(vms), np.int64)
    moves = np.zeros(0 if move_s is None else len(vms), records.MOVE)
    cloud = Cloud(vms, hosts, kinds, with_room, new_model(), moves, state)
    _run(cloud, np.argsort(vms["end_s"], kind="stable"))
    moves = moves[: state["moves"][0]]
    return _stays(cloud, moves, order), len(moves)


def _stays(cloud: Cloud, moves: Records, kinds: Ints) -> Stays:
    """Return each VM's stays in turn, and a stay with no VM for a machine that sends VMs away."""
    vms = cloud.vms
    row = np.concatenate([np.arange(len(vms)), moves["vm"]])
    order = np.argsort(row, kind="stable")
    row = row[order]
    machine = np.concatenate([vms["first_machine"], moves["target"]])[order]
    start_s = np.concatenate([vms["start_s"], moves["time_s"]])[order]
    end_s = np.where(np.diff(row, append=-1) == 0, np.roll(start_s, -1), vms["end_s"][row])
    sent, count = np.unique(moves[["source", "time_s"]], return_counts=True)
    return Stays(
        row=np.append(row, np.full(len(sent), -1)),
        machine=np.append(machine, sent["source"]),
        start_s=np.append(start_s, sent["time_s"]),
        end_s=np.append(end_s, sent["time_s"] + count * cloud.state["move_s"][0]),
        kind=kinds[cloud.hosts["kind"][: cloud.state["hosts"][0]]],
    )


@jit
def _run(cloud: Cloud, by_end: Ints) -> None:
    """Go through the ends, arrivals and rounds of migration in order of time."""
    vms, state = cloud.vms, cloud.state[0]
    arrived = ended = ZERO
    round_s = math.inf
    while ended < len(vms):
        start_s = vms[arrived].start_s if arrived < len(vms) else math.inf
        vm = vms[by_end[ended]]
        state.now_s = min(start_s, vm.end_s, round_s)
        if vm.end_s == state.now_s:
            _leave(cloud, vm)
            note_end(vms, by_end[ended], state)
            ended += 1
            if state.rule == records.PREDICTED and vm.trains_model:
                learn(cloud.model, vm.user, vm.name, vm.limit_s, vm.end_s - vm.start_s)
            if len(cloud.moves):
                round_s = min(round_s, state.now_s + MIGRATE_EVERY_S)
        elif start_s == state.now_s:
            vm = vms[arrived]
            if state.rule == records.PREDICTED:
                m = by_lifetime(cloud, vm)
            elif state.rule == records.KNOWN:
                m = by_known_lifetime(cloud, vm)
            else:
                m = by_room(vm, cloud.hosts, cloud.with_room, state)
            vm.first_machine = m if m >= 0 else _wake(vm, cloud.hosts, cloud.kinds, state)
            _join(cloud, arrived, vm.first_machine)
            if cloud.hosts[vm.first_machine].place >= 0:
                state.cursor = cloud.hosts[vm.first_machine].place
            arrived += 1
        else:
            _consolidate(cloud)
            round_s = math.inf


@inner
def _wake(vm: Record, hosts: Records, kinds: Records, state: Record) -> int:
    """Return the first sleeping machine of the first kind that suits, made ready for a VM.

    It is beyond the inventory only if every kind that suits is used up.
    """
    k = vm.only_kind
    for other in range(len(kinds) if k < 0 else 0):
        free = kinds[other].busy < kinds[other].machines
        if fits(vm, kinds[other]) and (k < 0 or free):
            k = other
            if free:
                break
    kind = kinds[k]
    m: int = kind.lowest
    while m < state.hosts and (hosts[m].vms or hosts[m].kind != k):
        m += 1
    kind.lowest, state.hosts = m + 1, max(state.hosts, m + 1)
    host = hosts[m]
    host.kind = k
    placement.clear_forecast(host, state.now_s)
    host.first = host.place = host.group = host.wide_job = -1
    for d in range(3):
        host.room[d], host.per_unit[d] = kind.room[d], kind.per_unit[d]
    return m


@inner
def _join(cloud: Cloud, i: int, m: int) -> None:
    """Put the VM `i` on the machine `m`."""
    vm, host, state = cloud.vms[i], cloud.hosts[m], cloud.state[0]
    vm.machine, vm.previous, vm.next = m, -1, host.first
    if host.first >= 0:
        cloud.vms[host.first].previous = i
    host.first, host.wide_job = i, vm.wide_job
    placement.add_new_job(host, vm, state.now_s)
    _count_vm(vm, cloud.hosts, cloud.kinds, cloud.with_room, state, ZERO + 1)


@inner
def _leave(cloud: Cloud, vm: Record) -> None:
    """Take a VM off its machine, whose forecast is then stale."""
    host = cloud.hosts[vm.machine]
    if vm.previous >= 0:
        cloud.vms[vm.previous].next = vm.next
    else:
        host.first = vm.next
    if vm.next >= 0:
        cloud.vms[vm.next].previous = vm.previous
    host.stale_s = -math.inf
    _count_vm(vm, cloud.hosts, cloud.kinds, cloud.with_room, cloud.state[0], ZERO - 1)


@inner
def _count_vm(
    vm: Record, hosts: Records, kinds: Records, with_room: Ints, state: Record, sign: int
) -> None:
    """Add or remove a VM's size, and keep the counts and the list of machines with room."""
    host = hosts[vm.machine]
    kind = kinds[host.kind]
    woken = int(host.vms + sign > 0) - int(host.vms > 0)
    host.vms += sign
    kind.busy += woken
    state.busy += woken
    if woken < 0:
        kind.lowest = min(kind.lowest, vm.machine)
    has_room = host.vms > 0
    for d in range(3):
        host.room[d] -= sign * vm.size[d]
        state.demand[d] += sign * vm.size[d]
        has_room &= host.room[d] >= state.min_size[d]
    if has_room and host.place < 0:
        with_room[state.with_room], host.place = vm.machine, state.with_room
        state.with_room += 1
    elif not has_room and host.place >= 0:
        state.with_room -= 1
        last = with_room[state.with_room]
        with_room[host.place], hosts[last].place = last, host.place
        host.place = -1


@inner
def _consolidate(cloud: Cloud) -> None:
    """Empty the lightest machines that should otherwise stay up for twice what that takes."""
    state, failures = cloud.state[0], 0
    while failures < _FAILURES_A_ROUND:
        lightest, least = -1, _MAX_HELD_TO_MOVE
        for place in range(state.with_room):
            host, held = cloud.hosts[cloud.with_room[place]], 0.0
            for d in range(3):
                held = max(held, (cloud.kinds[host.kind].room[d] - host.room[d]) * host.per_unit[d])
            if held <= least and host.tried_s != state.now_s:
                lightest, least = cloud.with_room[place], held
        if lightest < 0:
            return
        host = cloud.hosts[lightest]
        host.tried_s = state.now_s
        forecast(host, cloud.vms, cloud.model, state.now_s)
        if host.empty_s - state.now_s > 2 * host.vms * state.move_s:
            failures += not _try_to_empty(cloud, host)


@inner
def _try_to_empty(cloud: Cloud, host: Record) -> bool:
    """Move all of a machine's VMs to busy ones, or none, and return which. Wide jobs never move."""
    state = cloud.state[0]
    before = state.moves
    while host.vms and state.moves < len(cloud.moves) and cloud.vms[host.first].wide_job < 0:
        move, vm, room = cloud.moves[state.moves], cloud.vms[host.first], host.room[0]
        move.vm, move.source, move.time_s = host.first, vm.machine, state.now_s
        host.room[0] = -1.0  # so that it is not its own target
        move.target = by_room(vm, cloud.hosts, cloud.with_room, state)
        host.room[0] = room
        if move.target < 0:
            break
        state.moves += 1
        _leave(cloud, vm)
        _join(cloud, move.vm, move.target)
    if host.vms == 0:
        return True
    while state.moves > before:
        state.moves -= 1
        move = cloud.moves[state.moves]
        _leave(cloud, cloud.vms[move.vm])
        _join(cloud, move.vm, move.source)
    return False
