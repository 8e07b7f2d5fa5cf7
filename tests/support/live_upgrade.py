"""Two hours of a small cluster, in the middle of which wattback is upgraded.

Run as a script, this records with the first release (commit 62b2faa, checked out in $OLD) its state
at the upgrade, and the journal that it would have gone on to write:

    PYTHONPATH=$OLD/src:$OLD/tests python -P tests/support/live_upgrade.py
"""

import gzip
import json
import pickle
import tarfile
import tempfile
from pathlib import Path

from wattback.live.adapter import Service

FIXTURES = Path(__file__).parents[1] / "fixtures"
ARCHIVE = FIXTURES / "live-format-1.tar.xz"
CASES = (("timer", "apply"), ("timer", "shadow"), ("controller", "apply"))
CLUSTER_NAME, NODES, EVERY_S = "upgraded-cluster", 10, 120
BEFORE, AFTER = range(20), range(20, 62)  # the cycles

_TIMER = 'format = 1\n[[policies]]\nkind = "idle_timer"\nafter_s = 1500\n'
_OTHERS = """
[[policies]]
kind = "quarantine"
evidence = 4
for_s = 3600
most_share = 0.5

[[policies]]
kind = "node_order"
"""
# The cycles in which the jobs on a node crash. At the upgrade, n0 is in quarantine, n1 waits for
# room there, and n2 has half of the evidence.
_CRASHES = {"n0": range(6), "n1": range(7, 15), "n2": range(17, 25), "n3": ()}


def policy_text(power):
    """Return a policy file with the timer or the controller, a quarantine and a node order."""
    if power == "timer":
        return _TIMER + _OTHERS
    saved = (FIXTURES / "capacity-policy-format-1.toml.gz").read_bytes()
    return gzip.decompress(saved).decode() + _OTHERS


def run(cluster, state, policies, mode, cycles):
    """Run these cycles, each in a new loop as from cron, and return the entries that they wrote."""
    written = len(_journal(state / mode))
    for cycle in cycles:
        _move_on(cluster, cycle, mode)
        with cluster.loop(state, *policies, apply=mode == "apply") as loop:
            cluster.run(loop, every_s=EVERY_S)
    return _journal(state / mode)[written:]


def _journal(folder):
    files = sorted(folder.glob("*.jsonl"))
    return [json.loads(line) for file in files for line in file.read_text().splitlines()]


def _move_on(cluster, cycle, mode):
    """Four busy nodes each end a job in each cycle. n3 fails twice, and n9 is needed once."""
    now_s = cluster.now_s
    cluster.set(*_CRASHES, held=0.5)
    cluster.set("n3", service=Service.DOWN if cycle in (2, 16) else Service.FREE)
    if mode == "shadow":
        cluster.set("n9", held=1.0 if cycle in (18, 19, 20) else 0.0)
    cluster.jobs = cluster.jobs[-5:-1]  # a scheduler goes on listing ended jobs for a while
    for number, (node, crashes) in enumerate(_CRASHES.items()):
        job = {"job": 10 * cycle + number, "user": f"u{(cycle + number) % 5}", "cpus": 2}
        times = {"given_s": now_s - 80_000, "start_s": now_s - 80_000, "end_s": now_s}
        where = {"like": node, "nodes": node, "crashed": cycle in crashes}
        cluster.jobs.append(job | times | where | {"submit_s": now_s - 80_010})
    times = {"submit_s": now_s - 100, "given_s": now_s - 50, "start_s": now_s - 10}
    cluster.jobs.append({"job": 10 * cycle + 9, "user": "u0", "cpus": 4, "like": "n3"} | times)


def _record():
    from fake_cluster import FakeCluster
    from wattback.advice.policy_file import load

    with tempfile.TemporaryDirectory() as name, tarfile.open(ARCHIVE, "w:xz") as archive:
        for power, mode in CASES:
            state, file = Path(name, f"{power}-{mode}"), Path(name, "policy.toml")
            file.write_text(policy_text(power))
            cluster, policies = FakeCluster(NODES), load(file).policies
            cluster.name = CLUSTER_NAME
            run(cluster, state, policies, mode, BEFORE)
            archive.add(state / mode, f"{state.name}/{mode}")
            expected = {"entries": run(cluster, state, policies, mode, AFTER)}
            if power == "controller":
                notes = pickle.loads(gzip.decompress((state / mode / "notes").read_bytes()))
                learnt = notes.advisers[0].policy._notes
                # Its first four columns were working space.
                expected |= {"credit": learnt.credit, "raw": learnt.reader._notes[0, 4:].tolist()}
            (state / "expected.json").write_text(json.dumps(expected))
            archive.add(state / "expected.json", f"{state.name}/expected.json")


if __name__ == "__main__":
    _record()
