"""Writes a fleet as a commented cluster.toml."""

import json
import textwrap
from collections import defaultdict
from collections.abc import Iterator

from wattback.core.errors import InputError
from wattback.core.text import printable
from wattback.core.units import GIB
from wattback.energy import catalogue
from wattback.energy.kinds import Kind
from wattback.history.hostlist import fold
from wattback.ledger.calibrate import Calibration, Curve, nodes_to_list
from wattback.ledger.fleet import FROM_JOBS, Fleet

_TOP = """\
# Describes a cluster to wattback: `wattback audit LOG --cluster cluster.toml`.
# Lines that start with # are guesses or defaults. The audit gives a range until you state
# each node's watts, which `ipmitool dcmi power reading` shows on an idle and on a full node.

timezone = {timezone}  # of times without a zone
# pue = 1.0  # facility energy over node energy
# assumed_cpu_load = 1.0  # of held CPUs, where the log has no CPU time
# assumed_gpu_load = 1.0
"""
_ONLY_SEEN = """
# These are only the nodes that ran a job. Add the others, or idle energy is too low.
"""
_SOURCES = {
    "jobs": "Watts are fitted to the readings of jobs that had their nodes to themselves. If those "
    "cover only the CPUs and memory, the watts are too low for whole nodes.",
    "nodes": "Watts are fitted to the meters of nodes or racks, with all else that is behind them.",
    "facility": "Watts are fitted to the facility's meter, so they include cooling and all else "
    "behind it. If you set `pue`, divide them by it.",
}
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


def cluster_toml(fleet: Fleet, timezone: str, fit: Calibration | None = None) -> str:
    """Return the file's text: an entry for each kind of node, with guesses commented out."""
    groups: dict[tuple[Kind, bool], list[str]] = defaultdict(list)
    for node in nodes_to_list(fleet):
        groups[node.kind, node.described_by == FROM_JOBS].append(node.name)
    if not groups:
        raise InputError(
            "These files name no nodes or jobs. Give `scontrol show node`, or a job log."
        )
    entries = (
        "\n".join(_entry(kind, names, seen, fit, _curve(fit, kind) if fit else None))
        for (kind, seen), names in groups.items()
    )
    top = _TOP.format(timezone=json.dumps(timezone)) + (_about(fit) if fit else "")
    if any(seen and not kind.pool for kind, seen in groups):
        top += _ONLY_SEEN
    return "\n".join([top, *entries]) + _BOTTOM


def _about(fit: Calibration) -> str:
    notes = [_SOURCES[fit.source], *fit.warnings]
    if fit.shared:
        notes.append("The readings cannot tell the kinds of node apart, so all share one curve.")
    lines = textwrap.wrap(" ".join(" ".join(notes).split()), 98)
    return "\n" + "".join(f"# {printable(line)}\n" for line in lines)


def _curve(fit: Calibration, kind: Kind) -> Curve | None:
    """Return a kind's fitted curve. Where jobs name no nodes, it is the curve of its pool."""
    pools = {other.gpus: curve for other, curve in fit.curves.items() if other.pool}
    named = any(not other.pool for other in fit.curves)
    return fit.curves.get(kind) or (None if named else pools.get(kind.gpus))


def _watts(kind: Kind, fit: Calibration | None, curve: Curve | None) -> Iterator[str]:
    idle, full = kind.watts[0], kind.watts[-1]
    guess = kind.guess
    if not curve or not (curve.idle_w or curve.full_w):
        if fit:
            cause = "the readings do not single out its watts" if curve else "no usable reading"
            yield f"# Not fitted: {cause}."
        yield f"# watts = [{idle:g}, {full:g}]  # idle to full; guessed: {guess}"
        return
    yield (
        f"# Fitted to {curve.readings:,} readings. The fit's error on them is {curve.error:.1%} "
        "(root mean square over mean)."
    )
    if fit and kind not in fit.curves:
        yield "# The jobs name no nodes, so this is the mean of all kinds with as many GPUs."
    note = "idle to full, both fitted"
    if not curve.idle_w or not curve.full_w:
        known, other = ("full", "Idle") if curve.full_w else ("idle", "Full load")
        yield f"# {other} is NOT fitted: the readings do not show it. Measure it, and then"
        yield f"# remove watts_guessed. The guess is: {guess}."
        yield "watts_guessed = true"
        note = f"idle to full; only {known} is fitted"
    idle = curve.idle_w or min(idle, curve.full_w or idle)
    full = max(idle, curve.full_w or full)
    yield f"watts = [{round(idle, 1):g}, {round(full, 1):g}]  # {note}"


def _entry(
    kind: Kind, names: list[str], inferred: bool, fit: Calibration | None, curve: Curve | None
) -> Iterator[str]:
    yield "[[nodes]]"
    note = "  # the most that jobs held at once: check it" if inferred else ""
    if kind.pool:
        stem = "gpu" if kind.gpus else "node"
        basis = "its peak use" if kind.count else "not known"
        yield f"# The log names no nodes, so only their number counts. This is {basis}: correct it."
        yield f'names = "{stem}[1-{max(1, round(kind.count))}]"'
    else:
        yield f"names = {json.dumps(fold(names), ensure_ascii=False)}  # {len(names):,} in all"
    yield f"cpus = {kind.cpus:g}{note}" if kind.cpus_known else f"# cpus = {kind.cpus:g}"
    yield f"{'# ' if inferred else ''}threads_per_core = {kind.threads_per_core}"
    yield (
        f"memory_gb = {kind.memory_bytes / GIB:.10g}" if kind.memory_bytes else "# memory_gb = 256"
    )
    if kind.cpu_model:
        yield f"cpu_model = {json.dumps(kind.cpu_model, ensure_ascii=False)}"
    yield from _watts(kind, fit, curve)
    if kind.gpus:
        gpu = catalogue.GPUS[kind.gpu_model or ""]
        yield f"gpus = {kind.gpus:g}{note}"
        idle, full = gpu.watts[0], gpu.watts[-1]
        if curve and curve.gpu_w:
            yield f"gpu_watts = [{idle:g}, {round(curve.gpu_w, 1):g}]  # each; only full is fitted"
        else:
            yield f"# gpu_watts = [{idle:g}, {full:g}]  # each; guessed: {gpu.description}"
    yield ""
