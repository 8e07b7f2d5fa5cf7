"""Writes a fleet as a commented cluster.toml."""

import json
from collections import defaultdict
from collections.abc import Iterator

from ClusterShell.NodeSet import NodeSet, NodeSetException

from wattback.energy import catalogue
from wattback.energy.kinds import Kind
from wattback.errors import InputError
from wattback.ledger.fleet import FROM_JOBS, Fleet
from wattback.units import GIB

_TOP = """\
# Describes a cluster to wattback: `wattback audit LOG --cluster cluster.toml`.
# Lines that start with # are guesses or defaults. The audit gives a range until you state
# each node's watts, which `ipmitool dcmi power reading` shows on an idle and on a full node.

timezone = {timezone}  # of times without a zone
# pue = 1.0  # facility energy over node energy
# assumed_cpu_load = 1.0  # of held CPUs, where the log has no CPU time
# assumed_gpu_load = 1.0
"""
_BOTTOM = """
# Any [[nodes]] entry may also have these; the defaults are shown.
# off_watts = 10
# boot_s = 300
# stop_s = 60
# meter_covers = "node"  # or "cpu": what the scheduler's energy readings include

# A site's own state words.
# [states]
# DONE = "completed"

# Jobs whose end does not mean what it says, such as those that save their work at the limit.
# [[remap]]
# queue = "long*"
# outcome = "timed_out"
# to = "completed"
"""


def cluster_toml(fleet: Fleet, timezone: str) -> str:
    groups: dict[tuple[Kind, bool], list[str]] = defaultdict(list)
    for node in [n for n in fleet.nodes if not n.kind.pool] or fleet.listed or fleet.nodes:
        groups[node.kind, node.described_by == FROM_JOBS].append(node.name)
    if not groups:
        raise InputError(
            "These files name no nodes or jobs. Give `scontrol show node`, or a job log."
        )
    entries = ("\n".join(_entry(kind, names, seen)) for (kind, seen), names in groups.items())
    return "\n".join([_TOP.format(timezone=json.dumps(timezone)), *entries]) + _BOTTOM


def _entry(kind: Kind, names: list[str], inferred: bool) -> Iterator[str]:
    yield "[[nodes]]"
    note = "  # the most that jobs held at once: check it" if inferred else ""
    if kind.pool:
        stem = "gpu" if kind.gpus else "node"
        basis = "its peak use" if kind.count else "not known"
        yield f"# The log names no nodes, so only their number counts. This is {basis}: correct it."
        yield f'names = "{stem}[1-{max(1, round(kind.count))}]"'
    else:
        yield f"names = {json.dumps(_folded(names), ensure_ascii=False)}  # {len(names):,} in all"
    yield f"cpus = {kind.cpus:g}{note}" if kind.cpus_known else f"# cpus = {kind.cpus:g}"
    yield f"{'# ' if inferred else ''}threads_per_core = {kind.threads_per_core}"
    yield (
        f"memory_gb = {kind.memory_bytes / GIB:.10g}" if kind.memory_bytes else "# memory_gb = 256"
    )
    server = catalogue.SERVERS[kind.model or ""]
    yield (
        f"# watts = [{kind.watts[0]:g}, {kind.watts[-1]:g}]  # idle to full; guessed: "
        f"{server.description}"
    )
    if kind.gpus:
        gpu = catalogue.GPUS[kind.gpu_model or ""]
        yield f"gpus = {kind.gpus:g}{note}"
        yield (
            f"# gpu_watts = [{gpu.watts[0]:g}, {gpu.watts[-1]:g}]  # each; guessed: "
            f"{gpu.description}"
        )
    yield ""


def _folded(names: list[str]) -> str:
    try:
        return str(NodeSet.fromlist(names))
    except NodeSetException:
        return ",".join(names)
