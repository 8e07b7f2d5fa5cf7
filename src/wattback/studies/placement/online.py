"""Places VMs one by one as they arrive, and perhaps moves them. None waits.

Only the rule KNOWN reads a VM's end before it comes.
"""

import math

import numpy as np

from wattback.core.arrays import Floats, Ints, Record, Records
from wattback.core.jit import inner, jit
from wattback.energy.config import Config
from wattback.predict.runtimes import learn, new_model
from wattback.studies.placement import records
from wattback.studies.placement.choice import by_lifetime, by_room, fits, foresee, note_end, predict
from wattback.studies.placement.fit import ZERO
from wattback.studies.placement.measure import watts_of
from wattback.studies.placement.model import SLACK, Machines, Stays
from wattback.studies.placement.records import Cloud

MIGRATE_EVERY_S = 600.0
_MAX_HELD_TO_MOVE = 0.5
_FAILURES_A_ROUND = 4


def simulate(
    vms: Records, machines: Machines, config: Config, rule: int, move_s: float | None = None
) -> tuple[Stays, int]:
    """Where `vms`, in order of start, stay under a rule, and how many moves that took.

    With `move_s`, light machines are emptied, and each move keeps its source up that long.
    """
    order = machines.preferred()
    capacity = machines.capacity[order]
    limited = np.isfinite(capacity) & (capacity > 0)
    unit = np.where(limited.any(0), np.where(limited, capacity, 0).max(0), 1e100)
    kinds = np.zeros(len(order), records.KIND)
    kinds["room"] = (capacity / unit).clip(max=1e9) + SLACK
    kinds["machines"] = machines.count[order]
    kinds["per_unit"] = np.where(limited, unit / np.where(limited, capacity, 1), 0)
    watts = _curves(machines, config)[order]
    rise_w = np.maximum(np.ptp(watts, axis=1), watts[:, 0] / 3)  # a flat curve has no slope
    kinds["power"] = watts / (rise_w * kinds["per_unit"][:, 0]).max(initial=1e-9)
    vms = vms.copy()
    vms["size"] /= unit
    vms["only"] = np.append(np.argsort(order), -1)[vms["only"]]
    state = np.zeros(1, records.STATE)
    state["rule"], state["least"], state["move_s"] = rule, vms["size"].min(0), move_s or 0
    # Pages of these that are never touched take no memory.
    hosts, roomy = np.zeros(len(vms), records.HOST), np.zeros(len(vms), np.int64)
    moves = np.zeros(0 if move_s is None else len(vms), records.MOVE)
    cloud = Cloud(vms, hosts, kinds, roomy, new_model(), moves, state)
    _run(cloud, np.argsort(vms["end_s"], kind="stable"))
    moves = moves[: state["moves"][0]]
    return _stays(cloud, moves, order), len(moves)


def _curves(machines: Machines, config: Config) -> Floats:
    """Each kind's watts at even steps of its own CPUs, so that overfilling it never looks free."""
    steps = np.linspace(0, 1, records.CURVE_STEPS + 1)[:, None]
    return np.array([watts_of(kind, steps * [kind.cpus, 0, 0], config) for kind in machines.kinds])


def _stays(cloud: Cloud, moves: Records, kinds: Ints) -> Stays:
    """A VM's stays follow one another. A machine that sends VMs away has a stay with no VM."""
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
            if state.rule == records.PREDICTED and vm.teaches:
                learn(cloud.model, vm.user, vm.name, vm.limit_s, vm.end_s - vm.start_s)
            if len(cloud.moves):
                round_s = min(round_s, state.now_s + MIGRATE_EVERY_S)
        elif start_s == state.now_s:
            vm = vms[arrived]
            if state.rule == records.KNOWN:
                vm.left_s = vm.end_s - vm.start_s
            elif state.rule == records.PREDICTED:
                predict(vm, cloud.model, state.now_s)
            if state.rule < records.PREDICTED:
                m = by_room(vm, cloud.hosts, cloud.roomy, state)
            else:
                m = by_lifetime(cloud, vm)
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
    """The first sleeping machine of the first kind that suits, which may be one not yet used.

    It is beyond the inventory only if every kind that suits is used up.
    """
    k = vm.only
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
    host.kind, host.gone_s, host.empties, host.due_s = k, state.now_s, 1.0, math.inf
    host.first = host.place = host.group = host.wide = -1
    for d in range(3):
        host.room[d], host.per_unit[d] = kind.room[d], kind.per_unit[d]
    return m


@inner
def _join(cloud: Cloud, i: int, m: int) -> None:
    vm, host, state = cloud.vms[i], cloud.hosts[m], cloud.state[0]
    vm.machine, vm.previous, vm.next = m, -1, host.first
    if host.first >= 0:
        cloud.vms[host.first].previous = i
    if host.group != vm.group:
        host.empties *= 1 - vm.stays
    host.first, host.group, host.wide = i, vm.group, vm.wide
    host.gone_s, host.due_s = max(host.gone_s, state.now_s + vm.left_s), min(host.due_s, vm.due_s)
    _account(vm, cloud.hosts, cloud.kinds, cloud.roomy, state, ZERO + 1)


@inner
def _leave(cloud: Cloud, vm: Record) -> None:
    host = cloud.hosts[vm.machine]
    if vm.previous >= 0:
        cloud.vms[vm.previous].next = vm.next
    else:
        host.first = vm.next
    if vm.next >= 0:
        cloud.vms[vm.next].previous = vm.previous
    host.due_s = -math.inf
    _account(vm, cloud.hosts, cloud.kinds, cloud.roomy, cloud.state[0], ZERO - 1)


@inner
def _account(
    vm: Record, hosts: Records, kinds: Records, roomy: Ints, state: Record, sign: int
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
        has_room &= host.room[d] >= state.least[d]
    if has_room and host.place < 0:
        roomy[state.roomy], host.place = vm.machine, state.roomy
        state.roomy += 1
    elif not has_room and host.place >= 0:
        state.roomy -= 1
        last = roomy[state.roomy]
        roomy[host.place], hosts[last].place = last, host.place
        host.place = -1


@inner
def _consolidate(cloud: Cloud) -> None:
    """Empty the lightest machines that should otherwise stay up for twice what that takes."""
    state, failures = cloud.state[0], 0
    while failures < _FAILURES_A_ROUND:
        lightest, least = -1, _MAX_HELD_TO_MOVE
        for place in range(state.roomy):
            host, held = cloud.hosts[cloud.roomy[place]], 0.0
            for d in range(3):
                held = max(held, (cloud.kinds[host.kind].room[d] - host.room[d]) * host.per_unit[d])
            if held <= least and host.tried_s != state.now_s:
                lightest, least = cloud.roomy[place], held
        if lightest < 0:
            return
        host = cloud.hosts[lightest]
        host.tried_s = state.now_s
        foresee(host, cloud.vms, cloud.model, state.now_s)
        if host.gone_s - state.now_s > 2 * host.vms * state.move_s:
            failures += not _emptied(cloud, host)


@inner
def _emptied(cloud: Cloud, host: Record) -> bool:
    """Move all of a machine's VMs to busy machines, or none. Parts of wide jobs stay."""
    state = cloud.state[0]
    before = state.moves
    while host.vms and state.moves < len(cloud.moves) and cloud.vms[host.first].wide < 0:
        move, vm, room = cloud.moves[state.moves], cloud.vms[host.first], host.room[0]
        move.vm, move.source, move.time_s = host.first, vm.machine, state.now_s
        host.room[0] = -1.0  # so that it is not its own target
        move.target = by_room(vm, cloud.hosts, cloud.roomy, state)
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
