"""The sentences of the report of `wattback place`."""

from collections.abc import Iterator

from wattback.core.text import counted
from wattback.report.formatting import duration, energy, figure, percent
from wattback.studies.placement.result import Outcome, Placement

MEANINGS = {
    "logged": "the nodes that the log names",
    "first_fit": "each VM on the first machine with room",
    "best_fit": "each VM on the machine that it leaves fullest",
    "recipe": "the fullest recipes first, whatever the run times",
    "duration_first_fit": "bins of equal spans of run time, each by first fit",
    "duration_recipe": "bins of equal spans of run time, each by recipes",
    "cardinality_first_fit": "bins of equally many VMs, each by first fit",
    "cardinality_recipe": "bins of equally many VMs, each by recipes",
    "least_watts": "the default's search, with each kind of machine costing its watts",
    "unbalanced": "the default, with no VM added",
    "known_lifetimes": "what could be had if each job's end were known when it came",
    "migration": "the default, and light machines are emptied by moving their VMs",
}
_DEFAULT = {
    "batch": "the best of these and of generated recipes, improved by local search",
    "arrivals": "by predicted lifetimes, with likely short work kept apart",
    "vectors": "the best of several starts, improved by local search",
}
_SIMPLE = {
    "first_fit": "first fit",
    "best_fit": "best fit",
    "recipe": "recipes alone",
    "logged": "the log",
}


def meaning(result: Placement, name: str) -> str:
    """Return what the policy of this name does, in a clause."""
    if name.endswith("_balanced"):
        return f"{name.removesuffix('_balanced')}, then more VMs for jobs that outlast the rest"
    return MEANINGS.get(name) or _DEFAULT[result.mode]


def headline(result: Placement) -> str:
    """Return how the default compares with the bound and with the simple policies.

    Each saving is against whichever policy that ignores run times does best by that measure.
    """
    policies, ours = result.policies, result.policies["default"]
    if result.mode == "vectors":
        verdict = f"at least {result.bound.bins:,} are needed" if ours.gap else "no fewer can do"
        return f"{counted(result.vms, 'item')} fit into {counted(ours.machines, 'bin')}: {verdict}."
    savings = []
    for key, what in (("machine_hours", "uptime"), ("kwh", "modelled energy")):
        best, name = min((getattr(policies[n], key), n) for n in _SIMPLE if n in policies)
        change = _change(getattr(ours, key), best, what)
        savings.append(f"{change} {'as' if 'same' in change else 'than'} {_SIMPLE[name]}")
    above = f"{percent(ours.gap)} above the bound" if ours.gap > 0 else "which is the bound"
    return (
        f"The default takes {figure(ours.machine_hours)} machine hours, {above}. That is "
        f"{', and '.join(savings)}."
    )


def _changes(ours: Outcome, theirs: Outcome) -> str:
    uptime = _change(ours.machine_hours, theirs.machine_hours, "uptime")
    return f"{uptime} and {_change(ours.kwh, theirs.kwh, 'energy')}"


def _change(ours: float | None, theirs: float | None, what: str) -> str:
    share = (ours or 0) / theirs - 1 if theirs else 0
    if abs(share) < 1e-9:
        return f"the same {what}"
    return f"{percent(abs(share))} {'less' if share < 0 else 'more'} {what}"


def facts(result: Placement) -> str:
    """Return how much work was placed, and on how many machines."""
    ours = result.policies["default"]
    if result.mode == "vectors":
        return f"First fit takes {counted(result.policies['first_fit'].machines, 'bin')}."
    machines = counted(ours.machines, "machine")
    if result.period:
        span = duration((result.period.until - result.period.since).total_seconds())
        return f"{counted(result.vms, 'placement')} over {span}, on up to {machines}."
    added = f", and {ours.added_vms:,} added," if ours.added_vms else ""
    return f"{counted(result.vms, 'VM')}{added} on {machines}."


def remarks(result: Placement) -> Iterator[str]:
    """Yield what else the policies' results show, such as what balancing or migration gives."""
    policies, bound, ours = result.policies, result.bound, result.policies["default"]
    if bound.recipe_hours and bound.recipe_hours > 1.005 * bound.free_migration_hours:
        yield (
            "These sizes cannot fill the machines: as the batch is given, no plan takes under "
            f"{figure(bound.recipe_hours)} machine hours."
        )
    if before := policies.get("unbalanced"):
        yield f"Balancing gives {_changes(ours, before)}."
    name = min(policies, key=lambda name: policies[name].kwh or 0)
    if result.mode == "batch" and (policies[name].kwh or 0) < 0.995 * (ours.kwh or 0):
        yield (
            f"By these power curves, --plan {name} takes "
            f"{_change(policies[name].kwh, ours.kwh, 'energy')} than the default."
        )
    if (moving := policies.get("migration")) and moving.migrations:
        yield (
            f"If jobs can move, {counted(moving.migrations, 'move')} would give "
            f"{_changes(moving, ours)}."
        )
    if ours.cost is not None or ours.co2_kg is not None:
        parts = [] if ours.cost is None else [f"cost {figure(ours.cost)}"]
        if ours.co2_kg is not None:
            parts.append(f"{figure(ours.co2_kg)} kg CO2")
        yield f"The default's {energy(ours.kwh or 0)}: {', '.join(parts)}."
