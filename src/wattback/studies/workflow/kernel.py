"""Runs a task graph on failing nodes, event by event, as compiled code.

The scheduler is HEFT, applied as tasks become ready: the task of highest upward rank goes to the
node on which it would finish first. See Topcuoglu, Hariri and Wu (2002), doi:10.1109/71.993206.
Unlike theirs, it plans nothing ahead, and all nodes are equally fast. A node runs one task, and one
more may queue there to be near its data.

`state` is a `records.State`. `t`, `n` and `e` index its tasks, nodes and edges, and times are
seconds from the run's start.
"""

from typing import Any

import numpy as np

from wattback.core.jit import inlined, inner, int64, jit
from wattback.core.random_numbers import splitmix64
from wattback.simulation.kernel.indexes import set_leaf
from wattback.studies.workflow import node_failures, records

NONE, COPIES = records.NONE, records.MAX_COPIES


@inlined
def _earliest(tree: Any) -> int:
    """Return the leaf that holds the least value, in a tree of minima."""
    at, leaves = 1, len(tree) // 2
    while at < leaves:
        at = 2 * at + (tree[2 * at] > tree[2 * at + 1])
    return at - leaves


@inlined
def _index_task(state: Any, t: int) -> None:
    """Record in the tree of ready tasks whether this one can start."""
    task = state.tasks[t]
    ready = task["wanted"] and not task["live"] and not task["missing"]
    set_leaf(state.ready, t, t if ready else np.inf)


@inlined
def _index_node(state: Any, n: int) -> None:
    """Record in the trees whether this node is free, and when its next event is."""
    node = state.nodes[n]
    set_leaf(state.free, n, n if node["up"] and node["task"] == NONE else np.inf)
    set_leaf(state.events, n, min(node["end_s"], node["change_s"]))


@inlined
def _log_span(
    state: Any, n: int, t: int, start_s: float, end_s: float, kept_s: float, done: bool
) -> None:
    """Add a row to the log, if it has room."""
    rules = state.rules
    if rules["logged"] < len(state.log):
        span = state.log[rules["logged"]]
        span["node"], span["task"], span["finished"] = n, t, done
        span["start_s"], span["end_s"], span["kept_s"] = start_s, end_s, kept_s
        rules["logged"] += 1


@inlined
def _fetch_s(state: Any, t: int, n: int) -> float:
    """Return the time to bring a task's inputs to a node. They travel in parallel."""
    longest = 0.0
    for e in range(state.tasks[t]["parents"], state.tasks[t + 1]["parents"]):
        edge = state.edges[e]
        if edge["transfer_s"] > longest:
            here = False
            for row in range(edge["task"] * COPIES, (edge["task"] + 1) * COPIES):
                here |= state.outputs[row]["node"] == n
            if not here:
                longest = edge["transfer_s"]
    return longest


@inlined
def _checkpoints(work_s: float, interval_s: float) -> Any:
    """Return how many checkpoints that much work writes. Its last interval needs none."""
    return max(0.0, np.ceil(work_s / interval_s - 1e-9) - 1)


@inlined
def _launch(state: Any, t: int, n: int, copy: int, now: float) -> None:
    """Start one copy of a task on a free node, from its last checkpoint."""
    task, node, rules = state.tasks[t], state.nodes[n], state.rules
    work_s = task["work_s"] - task["kept_s"]
    pauses = _checkpoints(work_s, rules["interval_s"]) + (task["kept_s"] > 0)  # one to read it back
    node["task"], node["copy"], node["kept_s"] = t, copy, task["kept_s"]
    state.outputs[t * COPIES + copy]["runner"] = n
    node["begin_s"] = now + _fetch_s(state, t, n)
    node["end_s"] = node["begin_s"] + work_s + pauses * rules["checkpoint_s"] + task["save_s"]
    state.run["events"] += 1
    _index_node(state, n)


@inlined
def _choose_node(state: Any, t: int, now: float) -> int:
    """Return the node on which a task would start first.

    Only a node that holds the task's largest input can beat the first free one.
    """
    best, largest_s, parent = int(state.free[1]), -1.0, NONE
    for e in range(state.tasks[t]["parents"], state.tasks[t + 1]["parents"]):
        if state.edges[e]["transfer_s"] > largest_s:
            largest_s, parent = state.edges[e]["transfer_s"], state.edges[e]["task"]
    for copy in range(0 if parent == NONE else COPIES):
        n = state.outputs[parent * COPIES + copy]["node"]
        if n == NONE:
            continue
        node = state.nodes[n]
        if node["task"] == NONE:
            return int(n)
        wait_s = node["end_s"] - now
        if wait_s < largest_s and node["queued"] == NONE and state.tasks[t]["copies"] == 1:
            wait_s += _fetch_s(state, t, n)
            if wait_s < largest_s:
                best, largest_s = n, wait_s
    return best


@inlined
def _dispatch(state: Any, now: float) -> None:
    """Give ready tasks to nodes. Replicas get only the nodes that no ready task wants."""
    replicated = 0
    while state.ready[1] < np.inf and state.free[1] < np.inf:
        t = int(state.ready[1])
        n = _choose_node(state, t, now)
        state.tasks[t]["live"] = 1
        set_leaf(state.ready, t, np.inf)
        if state.nodes[n]["task"] != NONE:
            state.nodes[n]["queued"], state.outputs[t * COPIES]["runner"] = t, n
            continue
        _launch(state, t, n, int64(0), now)
        if state.tasks[t]["copies"] > 1:
            state.tasks[replicated]["stack"] = t
            replicated += 1
    for copy in range(1, COPIES):
        for i in range(replicated):
            t = state.tasks[i]["stack"]
            if copy < state.tasks[t]["copies"] and state.free[1] < np.inf:
                state.tasks[t]["live"] += 1
                _launch(state, t, int(state.free[1]), copy, now)


@inlined
def _release(state: Any, n: int, now: float) -> None:
    """Take a node's task off it, finished or not, and keep what its checkpoints saved."""
    node, rules = state.nodes[n], state.rules
    task, done = state.tasks[node["task"]], node["end_s"] <= now
    if now > node["begin_s"] or done:
        kept_s, step_s = node["begin_s"], rules["interval_s"] + rules["checkpoint_s"]
        if not done and step_s < np.inf:
            resumed_s = node["begin_s"] + (node["kept_s"] > 0) * rules["checkpoint_s"]
            max_written = _checkpoints(task["work_s"] - node["kept_s"], rules["interval_s"])
            written = min(max_written, np.floor((now - resumed_s) / step_s))
            if written > 0:
                task["kept_s"] = max(task["kept_s"], node["kept_s"] + written * rules["interval_s"])
                kept_s = resumed_s + written * step_s
        state.run["busy_s"] += now - node["begin_s"]
        _log_span(state, n, node["task"], node["begin_s"], now, kept_s, done)
    task["live"] -= 1
    node["task"], node["end_s"] = NONE, np.inf
    _index_node(state, n)


@inlined
def _finish(state: Any, n: int, now: float) -> None:
    """End a node's task, store its output there, and start the task queued behind it."""
    node, rules = state.nodes[n], state.rules
    t, task = node["task"], state.tasks[node["task"]]
    _release(state, n, now)
    if not task["held"]:
        task["wanted"], task["kept_s"], task["held"] = 0, 0.0, task["safe"]
        for e in range(task["children"], state.tasks[t + 1]["children"]):
            child = state.edges[e]["task"]
            state.tasks[child]["missing"] -= 1
            if not state.tasks[child]["missing"]:
                _index_task(state, child)
        if task["final"]:
            state.run["left"] -= 1
            state.tasks[rules["finished"]]["finals"] = t
            rules["finished"] += 1
    if not task["final"]:
        row = t * COPIES + node["copy"]
        state.outputs[row]["node"], state.outputs[row]["next"] = n, node["outputs"]
        node["outputs"] = row
        task["held"] += 1
    if node["queued"] != NONE:
        _launch(state, node["queued"], n, int64(0), now)
        node["queued"] = NONE


@inner
def _request(state: Any, t: int) -> None:
    """Mark as wanted the ancestors whose lost outputs a waiting task needs."""
    state.tasks[0]["stack"], depth = t, 1
    while depth:
        depth -= 1
        t = state.tasks[depth]["stack"]
        _index_task(state, t)
        if state.tasks[t]["wanted"] and not state.tasks[t]["live"] and state.tasks[t]["missing"]:
            for e in range(state.tasks[t]["parents"], state.tasks[t + 1]["parents"]):
                parent = state.tasks[state.edges[e]["task"]]
                if not parent["held"] and not parent["wanted"]:
                    parent["wanted"] = 1
                    state.tasks[depth]["stack"] = state.edges[e]["task"]
                    depth += 1


@inlined
def _unqueue(state: Any, n: int) -> None:
    """Return a node's queued task, if it has one, to the waiting tasks."""
    t = state.nodes[n]["queued"]
    if t != NONE:
        state.nodes[n]["queued"], state.tasks[t]["live"] = NONE, 0
        _request(state, t)


@inlined
def _kill(state: Any, n: int, now: float) -> bool:
    """Stop a node's task so that it runs again, and return whether there was one."""
    t = state.nodes[n]["task"]
    if t == NONE:
        return False
    _release(state, n, now)
    _request(state, t)
    _unqueue(state, n)
    return True


@inner
def _stop_waiting_copies(state: Any, t: int, now: float) -> bool:
    """Stop a task's copies that are queued or fetching inputs, and return whether any was."""
    stopped = False
    for row in range(t * COPIES, (t + 1) * COPIES):
        n = state.outputs[row]["runner"]
        if state.nodes[n]["queued"] == t:
            _unqueue(state, n)
            stopped = True
        if state.nodes[n]["task"] == t and state.nodes[n]["begin_s"] > now:
            stopped = _kill(state, n, now)
    return stopped


@inlined
def _lose_outputs(state: Any, n: int, now: float) -> bool:
    """Lose a node's disk, and return whether a task needed the last copy of an output on it."""
    setback = False
    while state.nodes[n]["outputs"] != NONE:
        row = state.nodes[n]["outputs"]
        state.nodes[n]["outputs"], state.outputs[row]["node"] = state.outputs[row]["next"], NONE
        t = row // COPIES
        task = state.tasks[t]
        task["held"] -= 1
        if task["held"]:
            continue
        children = range(task["children"], state.tasks[t + 1]["children"])
        for e in children:
            child = state.tasks[state.edges[e]["task"]]
            child["missing"] += 1
            if child["wanted"] and not child["live"]:
                task["wanted"], setback = 1, True
                set_leaf(state.ready, state.edges[e]["task"], np.inf)
        for e in children:
            if state.tasks[state.edges[e]["task"]]["live"]:
                setback |= _stop_waiting_copies(state, state.edges[e]["task"], now)
        if task["wanted"]:
            _request(state, t)
    return setback


@inner
def _fail(state: Any, n: int, now: float) -> None:
    """Apply a node's failure. In the mode `macro`, any loss of work restarts the whole graph."""
    run, rules = state.run, state.rules
    run["events"] += 1
    run["failures"] += 1
    _log_span(state, n, int64(NONE), now, state.nodes[n]["change_s"], now, np.bool_(False))  # type: ignore[arg-type]
    setback = _kill(state, n, now)
    setback |= _lose_outputs(state, n, now)
    run["setbacks"] += setback
    if setback and rules["macro"]:
        for m in range(len(state.nodes)):
            _kill(state, m, now)
            _lose_outputs(state, m, now)
        while rules["finished"]:
            rules["finished"] -= 1
            t = state.tasks[rules["finished"]]["finals"]
            state.tasks[t]["wanted"], state.tasks[t]["held"] = 1, 0
            run["left"] += 1
            _request(state, t)


@inner
def _reset(state: Any) -> None:
    """Set the state to the start of a run."""
    run = state.run
    run["busy_s"] = run["events"] = run["failures"] = run["setbacks"] = 0.0
    run["left"] = state.rules["finished"] = state.rules["logged"] = 0
    for t in range(len(state.tasks) - 1):
        task = state.tasks[t]
        task["wanted"], task["live"], task["held"], task["kept_s"] = 1, 0, 0, 0.0
        task["missing"] = state.tasks[t + 1]["parents"] - task["parents"]
        run["left"] += task["final"]
        _index_task(state, t)
    for row in range(len(state.outputs)):
        state.outputs[row]["node"] = NONE
    for n in range(len(state.nodes)):
        node = state.nodes[n]
        node["task"] = node["queued"] = node["outputs"] = NONE
        node["up"], node["end_s"] = 1, np.inf
        _index_node(state, n)


@jit
def simulate(
    state: Any,
    trace: Any,
    spells: Any,
    seeds: Any,
    sources: Any,
    phases_s: Any,
    runs: Any,
    events: float,
) -> int:
    """Fill `runs` in turn, each from its row of the draws, and return how many were filled.

    It returns early after an unfinished run, or once it has played that many `events`. A run that
    would end before its first failure is skipped, and left as the caller filled it.
    """
    for r in range(len(runs)):
        first_s = np.inf
        for n in range(len(state.nodes)):
            node = state.nodes[n]
            node["random"] = splitmix64(seeds[r] + np.uint64(n))
            node["source"] = sources[r, n] if len(trace) else NONE
            node_failures.begin_run(node, trace, spells, phases_s[r, n])
            first_s = min(first_s, node["change_s"])
        if first_s > state.rules["failure_free_s"]:
            continue
        _reset(state)
        run, now = state.run, 0.0
        while run["left"] and run["events"] < state.rules["max_events"]:
            if state.events[1] > now:  # all that happens at one instant comes before any choice
                _dispatch(state, now)
                now = state.events[1]
            n = _earliest(state.events)
            node = state.nodes[n]
            if node["end_s"] <= now:
                _finish(state, n, now)
                continue
            node_failures.change_state(node, trace, spells, state.rules)
            if not node["up"]:
                _fail(state, n, now)
            _index_node(state, n)
        run["makespan_s"] = now
        for n in range(len(state.nodes)):
            if state.nodes[n]["task"] != NONE:
                _release(state, n, now)
        runs[r] = run
        events -= run["events"]
        if run["left"] or events < 0:
            return r + 1
    return len(runs)
