"""All of it, on a generated cluster."""

import hashlib
from dataclasses import replace
from pathlib import Path

from wattback.commands import options
from wattback.commands.audit import audit
from wattback.commands.options import File
from wattback.core import checks
from wattback.ledger.result import Audit
from wattback.report import files
from wattback.report.folder import OutputFolder
from wattback.studies.demo import cluster as demo_cluster

# Of the cluster.toml that release 0.1 generated, which is the same for every seed.
_FIRST_CLUSTER_SHA256 = "3ffd37f93c59e84e46a47e4b8c9ba490ba6a46138b49da7091fe5ddc171b8d2e"


def demo(folder: File | None = None, *, seed: int = 1) -> Audit:
    """Generate a month of a cluster as Slurm would log it, in `folder` if given, and audit it."""
    checks.check_counts(seed=seed)
    with options.scratch() as scratch_folder:
        jobs, events, cluster = generate(Path(folder or scratch_folder), seed)
        result = audit(jobs, outages=events, cluster=cluster, **demo_cluster.RATES)
    return replace(result, generated=True)


def generate(path: Path, seed: int) -> tuple[Path, Path, Path]:
    """Return the demo's log, events and cluster.toml, written over nothing but earlier ones."""
    folder = OutputFolder(path, _looks_generated)
    for name in demo_cluster.FILES:
        files.refuse_foreign(path / name, folder.is_ours, "file of the demo")
    written = demo_cluster.write(path, seed)
    folder.record(written)
    return written


def _looks_generated(file: Path) -> bool:
    """Return whether a file is the demo's. Each row of its logs names the cluster `generated`."""
    content = file.read_bytes()
    if file.suffix == ".toml":
        return hashlib.sha256(content).hexdigest() == _FIRST_CLUSTER_SHA256
    rows = content.splitlines()[1:]
    return bool(rows) and all(b"generated" in row.split(b"|")[:2] for row in rows)
