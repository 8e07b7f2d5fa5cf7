"""Generated job logs with bad nodes planted among things that only look like them."""

import numpy as np
import pyarrow as pa

_START_S, _MONTH_S = 1_788_220_800, 30 * 86_400


def job_log(
    seed: int, bad: list[int], nodes: int = 100, jobs: int = 10_000, users: int = 30
) -> pa.Table:
    """A plain table of jobs on nodes `n0`, `n1`, …, of which the `bad` fail 40% of their runs.

    Users fail at their own rates, and each keeps mostly to some nodes. One job in twenty takes
    four nodes. Three users have a crash loop on one node each.
    """
    rng = np.random.default_rng(seed)
    user = (users * rng.random(jobs) ** 1.5).astype(int)
    near = (user * nodes // users + rng.integers(nodes // 3, size=jobs)) % nodes
    node = np.where(rng.random(jobs) < 0.6, near, rng.integers(nodes, size=jobs))
    width = np.where(rng.random(jobs) < 0.05, 4, 1)
    node = np.minimum(node, nodes - width)
    hit = ((node[:, None] <= bad) & (bad < (node + width)[:, None])).any(axis=1)
    failed = (rng.random(jobs) < rng.beta(1.2, 9, users)[user]) | (hit & (rng.random(jobs) < 0.4))
    start, run = rng.integers(_MONTH_S, size=jobs), rng.integers(60, 7_200, jobs)

    def with_loops(usual: np.ndarray, looping: np.ndarray) -> np.ndarray:
        return np.append(usual, np.broadcast_to(looping, (3, 150)))

    user = with_loops(user, rng.integers(users, size=(3, 1)))
    node = with_loops(node, rng.integers(nodes, size=(3, 1)))
    start = with_loops(start, rng.integers(_MONTH_S, size=(3, 1)) + 90 * np.arange(150))
    run, width, failed = (
        with_loops(*pair)
        for pair in ((run, np.array(30)), (width, np.array(1)), (failed, np.array(True)))
    )
    return pa.table(
        {
            "job": np.arange(len(user)),
            "user": [f"u{n}" for n in user],
            "start": _START_S + start,
            "end": _START_S + start + run,
            "nodes": [f"n[{n}-{n + w - 1}]" for n, w in zip(node, width, strict=True)],
            "cpus": width,
            "state": np.where(failed, "failed", "completed"),
        }
    )
