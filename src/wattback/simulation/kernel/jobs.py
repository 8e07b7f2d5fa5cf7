"""A job's life once it has nodes: its run, its checkpoints, its end and its retry."""

import numpy as np

from wattback.core.jit import inlined, inner, int64
from wattback.predict.runtimes import learn
from wattback.simulation import daly
from wattback.simulation.kernel import records as k
from wattback.simulation.kernel.indexes import set_leaf
from wattback.simulation.kernel.nodes import release, schedule, stir
from wattback.simulation.kernel.records import Sim
from wattback.simulation.kernel.rules import rule_row
from wattback.simulation.kernel.watching import become, tell_end, tell_failure

_DAY = 86_400e6


@inlined
def block(sim: Sim, j: int) -> None:
    """Put a job among those that wait for room."""
    task = sim.tasks[j]
    become(sim, j, k.BLOCKED)
    set_leaf(sim.waiting, int64(task.rank), task.need)
    stir(sim, int64(sim.families[task.family].zone))


@inlined
def given(sim: Sim, j: int) -> None:
    """A job has its nodes, and starts once they are on."""
    task = sim.tasks[j]
    set_leaf(sim.waiting, int64(task.rank), np.inf)
    task.given, task.doom = sim.state[0].now, k.NONE
    kind = sim.kinds[sim.families[task.family].kind]
    task.busy = kind.awake - kind.idle
    if task.booting:
        become(sim, j, k.GIVEN)
    else:
        start(sim, j)


@inner
def start(sim: Sim, j: int) -> None:
    state, task = sim.state[0], sim.tasks[j]
    task.started = state.now
    become(sim, j, k.RUNNING)
    noted = sim.starts[state.starts]
    noted.job, noted.busy = j, task.busy
    noted.submit, noted.given, noted.start = task.submitted, task.given, state.now
    state.starts += 1
    # Does what interrupted it in the log do so here?
    if task.blame == k.OWN:
        task.fated = False
    elif task.final == j or task.blame >= k.LIMIT:
        task.fated = True
    elif task.blame == k.SITE:
        task.fated = not state.preempt
    elif task.blame == k.BAD_NODE:
        task.fated = _on_its_biter(sim, j)
    else:
        task.fated = task.home and state.now == task.start
    every = sim.rules[rule_row(sim, j)].checkpoint_every
    task.interval = _daly_interval(sim, j) if every < 0 else every
    lasts = _unbroken(sim, j)
    if task.fated and (task.final == j or task.end - task.start <= lasts):
        lasts = task.end - task.start
    else:
        task.fated = False
    schedule(sim, j, state.now + lasts, k.END)


@inner
def _daly_interval(sim: Sim, j: int) -> int:
    """From the nodes' failures so far, and the preemptions of jobs like it. 0 is for none."""
    state, task = sim.state[0], sim.tasks[j]
    family = sim.families[task.family]
    rate = task.width * state.failures / len(sim.nodes) / max(_DAY, state.now)
    rate += family.preempted / max(_DAY, family.ran)
    if not rate:
        return 0
    cost = float(max(1, sim.rules[rule_row(sim, j)].checkpoint_cost))
    return int(max(cost, min(float(k.NEVER), daly.best_interval(1 / rate, cost))))


@inner
def _on_its_biter(sim: Sim, j: int) -> bool:
    task = sim.tasks[j]
    for i in range(task.seat, task.seat + task.width):
        p = task.piece if sim.logged[i].bites else k.NONE
        while p >= 0:
            if sim.pieces[p].node == sim.logged[i].node:
                return True
            p = sim.pieces[p].sibling
    return False


@inlined
def _work(sim: Sim, j: int) -> int:
    task = sim.tasks[j]
    final = sim.tasks[task.final]
    return int(max(0, final.end - final.start - task.saved))


@inner
def _unbroken(sim: Sim, j: int) -> int:
    """How long the rest of its work takes, with its checkpoints."""
    task, rule = sim.tasks[j], sim.rules[rule_row(sim, j)]
    cost = rule.checkpoint_cost
    work = _work(sim, j)
    lasts = work + (cost if task.saved else 0)
    if task.interval and work:
        taken_earlier = max(0, task.earlier - 1) // task.interval
        lasts += ((task.earlier + work - 1) // task.interval - taken_earlier) * cost
    nears_limit = task.earlier + cost <= task.limit < task.earlier + lasts + cost
    if rule.checkpoint_before_limit and cost < task.limit and nears_limit:
        lasts += cost
    return int(lasts)


@inner
def _banked(sim: Sim, j: int, elapsed: int) -> tuple[int, int]:
    """Of a run that was interrupted: the work that checkpoints saved, and the time they took."""
    task, rule = sim.tasks[j], sim.rules[rule_row(sim, j)]
    cost = rule.checkpoint_cost
    spent = min(elapsed, cost) if task.saved else 0
    last = rule.checkpoint_before_limit and task.fated and task.blame == k.LIMIT
    last = last and elapsed > spent + cost
    spent += cost if last else 0
    saved = 0
    if task.interval:
        taken, rest = divmod(elapsed - spent, task.interval + cost)
        saved = taken * task.interval
        spent += taken * cost + max(0, rest - task.interval)
    return (elapsed - spent if last else saved), spent


@inner
def doom(sim: Sim, j: int, outcome: int) -> None:
    """End a job at this instant, as an event of its own."""
    sim.tasks[j].doom = outcome
    schedule(sim, j, sim.state[0].now, k.END)


@inner
def end(sim: Sim, j: int) -> None:
    state, task = sim.state[0], sim.tasks[j]
    if task.state == k.GIVEN:  # it lost a node before it began
        release(sim, j)
        block(sim, j)
        return
    killed, elapsed = task.doom >= 0, state.now - task.started
    task.fated = task.fated and not killed
    final = sim.tasks[task.final]
    outcome = int64(task.doom if killed else task.outcome if task.fated else final.outcome)
    if killed or task.fated:
        saved, spent = _banked(sim, j, elapsed)
    else:
        saved, spent = 0, elapsed - _work(sim, j)
    # A kill is the one that the log has, or else one more, after which the job runs again.
    again = killed and (task.final == j or task.blame >= k.LIMIT)
    resumes = again or (task.final != j and (killed or task.fated))
    logged = j if killed or task.fated else int64(task.final)
    retry = j if again else int64(sim.tasks[logged].after)
    useful = final.outcome == k.COMPLETED if resumes else retry < 0
    _record(sim, j, outcome, saved if useful else 0, spent)
    # Each part of a resized run bears the outcome of the whole, which is yet to come.
    goes_on = retry >= 0 and not again and sim.tasks[retry].continued
    if state.watched:
        tell_end(sim, j, not goes_on and (outcome == k.FAILED or outcome == k.NODE_FAILURE))
        # Its one node is seen to fail, whether or not a later retry lets the node take the blame.
        if task.fated and task.blame == k.CHANCE and task.seat >= 0 and task.width == 1:
            tell_failure(sim, int64(sim.pieces[task.piece].node))
    sim.families[task.family].preempted += outcome == k.PREEMPTED and not goes_on
    sim.families[task.family].ran += elapsed
    state.failures += task.fated and task.blame == k.CHANCE
    if len(sim.model) > 1:
        limit_s = task.limit / 1e6 if task.limit < k.NEVER else np.inf
        learn(sim.model, int64(task.user), int64(task.name), limit_s, elapsed / 1e6)
    release(sim, j)
    become(sim, j, k.DONE)
    needless = j
    while needless != logged:
        needless = int64(sim.tasks[needless].after)
        sim.tasks[needless].state = k.NEEDLESS
    if retry < 0:
        return

    lost = outcome == k.FAILED or outcome == k.OUT_OF_MEMORY or outcome == k.NODE_FAILURE
    failures = task.failures + 1 if lost else task.failures if outcome == k.PREEMPTED else 0
    restarts = task.restarts + 1 if again or sim.tasks[retry].same_id else 0
    if goes_on:
        lost, failures, restarts = False, int64(task.failures), int64(task.restarts)
    rule = sim.rules[rule_row(sim, j)]
    if failures > rule.max_retries or restarts > rule.max_restarts:
        retry = _cut(sim, retry, failures > rule.max_retries)
        if retry < 0:
            return
        again, resumes, restarts = False, False, 0
    following = sim.tasks[retry]
    following.saved = task.saved + saved if resumes else 0
    following.failures, following.restarts, following.state = failures, restarts, k.UNSEEN
    following.tolerated = following.tolerated and not again
    shift = state.now - sim.tasks[logged].end
    following.submitted = state.now if again else following.submit + shift
    due = following.submitted if again or state.reschedule else following.start + shift
    if lost and rule.backoff:
        due = max(due, state.now + int(min(_DAY, rule.backoff * 2.0 ** (failures - 1))))
    following.due = due
    schedule(sim, retry, max(state.now, following.submitted), k.SUBMIT)


@inlined
def _cut(sim: Sim, retry: int, under_any_id: bool) -> int:
    """Drop a retry and those after it. Return the first resubmission that is left, or NONE."""
    while True:
        sim.tasks[retry].state = k.CUT
        retry = int64(sim.tasks[retry].after)
        if retry < 0 or not (under_any_id or sim.tasks[retry].same_id):
            return retry


@inlined
def _record(sim: Sim, j: int, outcome: int, saved: int, spent: int) -> None:
    state, task = sim.state[0], sim.tasks[j]
    run = sim.runs[state.runs]
    state.runs += 1
    run.job, run.outcome, run.saved, run.spent = j, outcome, saved, spent
    run.submit, run.given, run.start, run.end = task.submitted, task.given, task.started, state.now
    nameless = task.seat < 0 and not state.reschedule
    run.as_logged = (task.home or nameless) and run.start == task.start and run.end == task.end
    run.first = state.placed
    p = k.NONE if nameless else int64(task.piece)
    while p >= 0:
        placed = sim.placed[state.placed]
        placed.node, placed.cpus = sim.pieces[p].node, sim.pieces[p].cpus
        state.placed += 1
        p = int64(sim.pieces[p].sibling)
    run.width = state.placed - run.first
