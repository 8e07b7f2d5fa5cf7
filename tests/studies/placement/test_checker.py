"""Checks plans with plain Python, sharing no code with the planner. Other tests import it."""

import math
from collections import Counter, defaultdict
from itertools import pairwise

import pytest

SIZES = ("cpus", "memory_gb", "gpus")


def uptime_hours(stays, capacity):
    """Of stays (machine, start, end, size). Fails if any machine is ever overfull."""
    events = defaultdict(list)
    for machine, start, end, size in stays:
        events[machine] += [(start, 1, size), (end, -1, size)]
    total = 0
    for machine, own in events.items():
        held, present, last = [0, 0, 0], 0, None
        for time, sign, size in sorted(own):
            total += time - last if present else 0
            held = [a + sign * b for a, b in zip(held, size, strict=True)]
            present, last = present + sign, time
            assert all(a <= b + 1e-6 for a, b in zip(held, capacity(machine), strict=True)), "over"
    return total / 3600


def checked_batch(plan, jobs, capacity, serial_share=None):
    """The plan's machine hours. Fails if it loses a VM, cuts one short or misses a deadline."""
    asked, placed = {job["job"]: job for job in jobs}, Counter()
    for row in plan:
        placed[row["job"]] += row["count"]
    for name, job in asked.items():
        most = job["count"] * (1 if serial_share is None else 2)
        assert job["count"] <= placed[name] <= most, "lost"
    stays = []
    for row in plan:
        job, serial = asked[row["job"]], serial_share or 0
        run_s = job["run_s"] * (serial + (1 - serial) * job["count"] / placed[row["job"]])
        assert row["start_s"] >= 0 and math.isclose(row["end_s"] - row["start_s"], run_s), "short"
        assert row["end_s"] <= (job.get("deadline_s") or math.inf) + 1e-6, "late"
        size = tuple(row["count"] * (job.get(name) or 0) for name in SIZES)
        stays.append((row["machine"], row["start_s"], row["end_s"], size))
    return uptime_hours(stays, capacity)


def free_migration_hours(spans, capacity):
    """Of spans (start, end, size), on machines of one capacity."""
    times, total = sorted({time for span in spans for time in span[:2]}), 0
    for now, then in pairwise(times):
        live = [size for start, end, size in spans if start <= now < end]
        need = max(sum(size[d] for size in live) / each for d, each in enumerate(capacity) if each)
        total += math.ceil(need - 1e-9) * (then - now)
    return total / 3600


JOBS = [{"job": "a", "count": 2, "cpus": 3, "run_s": 3600, "deadline_s": 4000}]


def stay(machine, count=1, start_s=0, end_s=3600):
    return {"job": "a", "machine": machine, "count": count, "start_s": start_s, "end_s": end_s}


def test_the_checker_passes_a_sound_plan():
    assert checked_batch([stay("x"), stay("y")], JOBS, lambda _: (4, 0, 0)) == 2


@pytest.mark.parametrize(
    ("plan", "fault"),
    [
        ([stay("x", 2)], "over"),
        ([stay("x")], "lost"),
        ([stay("x"), stay("y", end_s=1800)], "short"),
        ([stay("x"), stay("x", 1, 3600, 7200)], "late"),
    ],
)
def test_the_checker_catches_each_fault(plan, fault):
    with pytest.raises(AssertionError, match=f"^{fault}"):
        checked_batch(plan, JOBS, lambda _: (4, 0, 0))
