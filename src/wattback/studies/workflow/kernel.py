"""Runs a task graph on failing nodes, event by event.

The scheduler is HEFT, applied as tasks become ready: the one of highest upward rank goes to the
node on which it would finish first. A node runs one task, and one more may queue for its data.
"""

from typing import Any

import numpy as np

from wattback.core.jit import inlined, inner, int64, jit
from wattback.core.random_numbers import splitmix64
from wattback.simulation.kernel.indexes import set_leaf
from wattback.studies.workflow import faults, records

NONE, COPIES = records.NONE, records.MAX_COPIES


@inlined
def _least(tree: Any) -> int:
    at, leaves = 1, len(tree) // 2
    while at < leaves:
        at = 2 * at + (tree[2 * at] > tree[2 * at + 1])
    return at - leaves


@inlined
def _post_task(s: Any, t: int) -> None:
    task = s.tasks[t]
    ready = task["wanted"] and not task["live"] and not task["missing"]
    set_leaf(s.ready, t, t if ready else np.inf)


@inlined
def _post_node(s: Any, n: int) -> None:
    node = s.nodes[n]
    set_leaf(s.free, n, n if node["up"] and node["task"] == NONE else np.inf)
    set_leaf(s.events, n, min(node["end_s"], node["change_s"]))


@inlined
def _note(s: Any, n: int, t: int, start_s: float, end_s: float, kept_s: float, done: bool) -> None:
    rules = s.rules
    if rules["logged"] < len(s.log):
        span = s.log[rules["logged"]]
        span["node"], span["task"], span["finished"] = n, t, done
        span["start_s"], span["end_s"], span["kept_s"] = start_s, end_s, kept_s
        rules["logged"] += 1


@inlined
def _fetch_s(s: Any, t: int, n: int) -> float:
    """Inputs that are not on the node travel side by side."""
    longest = 0.0
    for e in range(s.tasks[t]["parents"], s.tasks[t + 1]["parents"]):
        edge = s.edges[e]
        if edge["transfer_s"] > longest:
            here = False
            for row in range(edge["task"] * COPIES, (edge["task"] + 1) * COPIES):
                here |= s.outputs[row]["node"] == n
            if not here:
                longest = edge["transfer_s"]
    return longest


@inlined
def _checkpoints(work_s: float, interval_s: float) -> Any:
    return max(0.0, np.ceil(work_s / interval_s - 1e-9) - 1)


@inlined
def _launch(s: Any, t: int, n: int, copy: int, now: float) -> None:
    task, node, rules = s.tasks[t], s.nodes[n], s.rules
    work_s = task["work_s"] - task["kept_s"]
    pauses = _checkpoints(work_s, rules["interval_s"]) + (task["kept_s"] > 0)  # one to read it back
    node["task"], node["copy"], node["kept_s"] = t, copy, task["kept_s"]
    s.outputs[t * COPIES + copy]["runner"] = n
    node["begin_s"] = now + _fetch_s(s, t, n)
    node["end_s"] = node["begin_s"] + work_s + pauses * rules["checkpoint_s"] + task["save_s"]
    s.run["events"] += 1
    _post_node(s, n)


@inlined
def _choose(s: Any, t: int, now: float) -> int:
    """Only a node that holds the largest input can beat the first free one."""
    best, largest_s, parent = int(s.free[1]), -1.0, NONE
    for e in range(s.tasks[t]["parents"], s.tasks[t + 1]["parents"]):
        if s.edges[e]["transfer_s"] > largest_s:
            largest_s, parent = s.edges[e]["transfer_s"], s.edges[e]["task"]
    for copy in range(0 if parent == NONE else COPIES):
        n = s.outputs[parent * COPIES + copy]["node"]
        if n == NONE:
            continue
        node = s.nodes[n]
        if node["task"] == NONE:
            return int(n)
        wait_s = node["end_s"] - now
        if wait_s < largest_s and node["queued"] == NONE and s.tasks[t]["copies"] == 1:
            wait_s += _fetch_s(s, t, n)
            if wait_s < largest_s:
                best, largest_s = n, wait_s
    return best


@inlined
def _dispatch(s: Any, now: float) -> None:
    """Replicas get only the nodes that no ready task wants."""
    replicated = 0
    while s.ready[1] < np.inf and s.free[1] < np.inf:
        t = int(s.ready[1])
        n = _choose(s, t, now)
        s.tasks[t]["live"] = 1
        set_leaf(s.ready, t, np.inf)
        if s.nodes[n]["task"] != NONE:
            s.nodes[n]["queued"], s.outputs[t * COPIES]["runner"] = t, n
            continue
        _launch(s, t, n, int64(0), now)
        if s.tasks[t]["copies"] > 1:
            s.tasks[replicated]["stack"] = t
            replicated += 1
    for copy in range(1, COPIES):
        for i in range(replicated):
            t = s.tasks[i]["stack"]
            if copy < s.tasks[t]["copies"] and s.free[1] < np.inf:
                s.tasks[t]["live"] += 1
                _launch(s, t, int(s.free[1]), copy, now)


@inlined
def _release(s: Any, n: int, now: float) -> None:
    """Take a node's task off it, finished or not."""
    node, rules = s.nodes[n], s.rules
    task, done = s.tasks[node["task"]], node["end_s"] <= now
    if now > node["begin_s"] or done:
        kept_s, step_s = node["begin_s"], rules["interval_s"] + rules["checkpoint_s"]
        if not done and step_s < np.inf:
            resumed_s = node["begin_s"] + (node["kept_s"] > 0) * rules["checkpoint_s"]
            most = _checkpoints(task["work_s"] - node["kept_s"], rules["interval_s"])
            written = min(most, np.floor((now - resumed_s) / step_s))
            if written > 0:
                task["kept_s"] = max(task["kept_s"], node["kept_s"] + written * rules["interval_s"])
                kept_s = resumed_s + written * step_s
        s.run["busy_s"] += now - node["begin_s"]
        _note(s, n, node["task"], node["begin_s"], now, kept_s, done)
    task["live"] -= 1
    node["task"], node["end_s"] = NONE, np.inf
    _post_node(s, n)


@inlined
def _finish(s: Any, n: int, now: float) -> None:
    node, rules = s.nodes[n], s.rules
    t, task = node["task"], s.tasks[node["task"]]
    _release(s, n, now)
    if not task["held"]:
        task["wanted"], task["kept_s"], task["held"] = 0, 0.0, task["safe"]
        for e in range(task["children"], s.tasks[t + 1]["children"]):
            child = s.edges[e]["task"]
            s.tasks[child]["missing"] -= 1
            if not s.tasks[child]["missing"]:
                _post_task(s, child)
        if task["final"]:
            s.run["left"] -= 1
            s.tasks[rules["finished"]]["finals"] = t
            rules["finished"] += 1
    if not task["final"]:
        row = t * COPIES + node["copy"]
        s.outputs[row]["node"], s.outputs[row]["next"] = n, node["outputs"]
        node["outputs"] = row
        task["held"] += 1
    if node["queued"] != NONE:
        _launch(s, node["queued"], n, int64(0), now)
        node["queued"] = NONE


@inner
def _demand(s: Any, t: int) -> None:
    """A wanted task that is not running needs its inputs, and so on back."""
    s.tasks[0]["stack"], depth = t, 1
    while depth:
        depth -= 1
        t = s.tasks[depth]["stack"]
        _post_task(s, t)
        if s.tasks[t]["wanted"] and not s.tasks[t]["live"] and s.tasks[t]["missing"]:
            for e in range(s.tasks[t]["parents"], s.tasks[t + 1]["parents"]):
                parent = s.tasks[s.edges[e]["task"]]
                if not parent["held"] and not parent["wanted"]:
                    parent["wanted"] = 1
                    s.tasks[depth]["stack"] = s.edges[e]["task"]
                    depth += 1


@inlined
def _unqueue(s: Any, n: int) -> None:
    t = s.nodes[n]["queued"]
    if t != NONE:
        s.nodes[n]["queued"], s.tasks[t]["live"] = NONE, 0
        _demand(s, t)


@inlined
def _kill(s: Any, n: int, now: float) -> bool:
    t = s.nodes[n]["task"]
    if t == NONE:
        return False
    _release(s, n, now)
    _demand(s, t)
    _unqueue(s, n)
    return True


@inner
def _starve(s: Any, t: int, now: float) -> bool:
    """Stop a task's copies that are queued, or still fetching their inputs. Whether any was."""
    stopped = False
    for row in range(t * COPIES, (t + 1) * COPIES):
        n = s.outputs[row]["runner"]
        if s.nodes[n]["queued"] == t:
            _unqueue(s, n)
            stopped = True
        if s.nodes[n]["task"] == t and s.nodes[n]["begin_s"] > now:
            stopped = _kill(s, n, now)
    return stopped


@inlined
def _wipe(s: Any, n: int, now: float) -> bool:
    """Lose a node's disk. Whether a task still needed the last copy of something on it."""
    harm = False
    while s.nodes[n]["outputs"] != NONE:
        row = s.nodes[n]["outputs"]
        s.nodes[n]["outputs"], s.outputs[row]["node"] = s.outputs[row]["next"], NONE
        t = row // COPIES
        task = s.tasks[t]
        task["held"] -= 1
        if task["held"]:
            continue
        children = range(task["children"], s.tasks[t + 1]["children"])
        for e in children:
            child = s.tasks[s.edges[e]["task"]]
            child["missing"] += 1
            if child["wanted"] and not child["live"]:
                task["wanted"], harm = 1, True
                set_leaf(s.ready, s.edges[e]["task"], np.inf)
        for e in children:
            if s.tasks[s.edges[e]["task"]]["live"]:
                harm |= _starve(s, s.edges[e]["task"], now)
        if task["wanted"]:
            _demand(s, t)
    return harm


@inner
def _fail(s: Any, n: int, now: float) -> None:
    run, rules = s.run, s.rules
    run["events"] += 1
    run["failures"] += 1
    _note(s, n, int64(NONE), now, s.nodes[n]["change_s"], now, np.bool_(False))  # type: ignore[arg-type]
    setback = _kill(s, n, now)
    setback |= _wipe(s, n, now)
    run["setbacks"] += setback
    if setback and rules["macro"]:
        for m in range(len(s.nodes)):
            _kill(s, m, now)
            _wipe(s, m, now)
        while rules["finished"]:
            rules["finished"] -= 1
            t = s.tasks[rules["finished"]]["finals"]
            s.tasks[t]["wanted"], s.tasks[t]["held"] = 1, 0
            run["left"] += 1
            _demand(s, t)


@inner
def _reset(s: Any) -> None:
    run = s.run
    run["busy_s"] = run["events"] = run["failures"] = run["setbacks"] = 0.0
    run["left"] = s.rules["finished"] = s.rules["logged"] = 0
    for t in range(len(s.tasks) - 1):
        task = s.tasks[t]
        task["wanted"], task["live"], task["held"], task["kept_s"] = 1, 0, 0, 0.0
        task["missing"] = s.tasks[t + 1]["parents"] - task["parents"]
        run["left"] += task["final"]
        _post_task(s, t)
    for row in range(len(s.outputs)):
        s.outputs[row]["node"] = NONE
    for n in range(len(s.nodes)):
        node = s.nodes[n]
        node["task"] = node["queued"] = node["outputs"] = NONE
        node["up"], node["end_s"] = 1, np.inf
        _post_node(s, n)


@jit
def simulate(
    s: Any,
    trace: Any,
    spells: Any,
    seeds: Any,
    sources: Any,
    phases_s: Any,
    runs: Any,
    events: float,
) -> int:
    """Fill `runs` in turn, each from its row of the draws, and return how many.

    It comes back early after an unfinished run, or once it has played that many `events`. A calm
    run is skipped, and left as the caller filled it.
    """
    for r in range(len(runs)):
        first_s = np.inf
        for n in range(len(s.nodes)):
            node = s.nodes[n]
            node["random"] = splitmix64(seeds[r] + np.uint64(n))
            node["source"] = sources[r, n] if len(trace) else NONE
            faults.enter(node, trace, spells, phases_s[r, n])
            first_s = min(first_s, node["change_s"])
        if first_s > s.rules["calm_s"]:
            continue
        _reset(s)
        run, now = s.run, 0.0
        while run["left"] and run["events"] < s.rules["most_events"]:
            if s.events[1] > now:  # all that happens at one instant comes before any choice
                _dispatch(s, now)
                now = s.events[1]
            n = _least(s.events)
            node = s.nodes[n]
            if node["end_s"] <= now:
                _finish(s, n, now)
                continue
            faults.turn(node, trace, spells, s.rules)
            if not node["up"]:
                _fail(s, n, now)
            _post_node(s, n)
        run["makespan_s"] = now
        for n in range(len(s.nodes)):
            if s.nodes[n]["task"] != NONE:
                _release(s, n, now)
        runs[r] = run
        events -= run["events"]
        if run["left"] or events < 0:
            return r + 1
    return len(runs)
