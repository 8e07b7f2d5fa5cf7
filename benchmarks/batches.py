"""Generated batches, after the paper's simulation: jobs of like VMs, each with a deadline."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

# CPUs and GB: general, compute and memory types, in several sizes.
VM_TYPES = ((2, 8), (4, 8), (4, 32), (6, 24), (8, 16), (12, 48), (16, 96))


def generated_batch(
    vms: int,
    seed: int = 0,
    spread: float = 0.8,
    types: Sequence[tuple[float, float]] = VM_TYPES,
    mix: Sequence[float] | None = None,
) -> pa.Table:
    """A batch table of `vms` VMs, in jobs of 1 to 10, whose types have the chances `mix`.

    Run times are uniform, from `1 - spread` to `1 + spread` hours. Deadlines are up to 50% later.
    """
    random = np.random.default_rng(seed)
    ends = np.unique(np.cumsum(random.integers(1, 11, vms)).clip(max=vms))
    size = np.array(types, float)[random.choice(len(types), len(ends), p=mix)]
    run_s = np.round(3600 * random.uniform(1 - spread, 1 + spread, len(ends))).clip(1)
    return pa.table(
        {
            "job": [f"generated-{n}" for n in range(len(ends))],
            "count": np.diff(ends, prepend=0),
            "cpus": size[:, 0],
            "memory_gb": size[:, 1],
            "run_s": run_s,
            "deadline_s": np.ceil(run_s * random.uniform(1, 1.5, len(ends))),
        }
    )
