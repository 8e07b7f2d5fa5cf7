"""All of it, on a generated cluster."""

from dataclasses import replace
from pathlib import Path

from wattback import options
from wattback.commands.audit import audit
from wattback.generate import demo_cluster
from wattback.ledger.result import Audit
from wattback.options import File


def demo(folder: File | None = None, *, seed: int = 1) -> Audit:
    """Generate a month of a cluster as Slurm would log it, in `folder` if given, and audit it."""
    options.check_counts(seed=seed)
    with options.scratch() as spare:
        jobs, events, cluster = demo_cluster.write(Path(folder or spare), seed)
        result = audit(jobs, outages=events, cluster=cluster, **demo_cluster.RATES)
    return replace(result, generated=True)
