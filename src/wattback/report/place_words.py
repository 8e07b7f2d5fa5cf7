"""A placement in words, the same in the terminal and on the page."""

from collections.abc import Callable, Iterator

from wattback.core.text import counted
from wattback.report.words import duration, energy, figure, percent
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
    if name.endswith("_balanced"):
        return f"{name.removesuffix('_balanced')}, then more VMs for jobs that outlast the rest"
    return MEANINGS.get(name) or _DEFAULT[result.mode]


def headline(result: Placement) -> str:
    """Each saving is against whichever policy that ignores run times does best by that measure."""
    policies, ours = result.policies, result.policies["default"]
    if result.mode == "vectors":
        least = f"at least {result.bound.bins:,} are needed" if ours.gap else "no fewer can do"
        return f"{counted(result.vms, 'item')} fit into {counted(ours.machines, 'bin')}: {least}."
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
    ours = result.policies["default"]
    if result.mode == "vectors":
        return f"First fit takes {counted(result.policies['first_fit'].machines, 'bin')}."
    machines = counted(ours.machines, "machine")
    if result.period:
        span = duration((result.period.until - result.period.since).total_seconds())
        return f"{counted(result.vms, 'placement')} over {span}, on up to {machines}."
    added = f", and {ours.added_vms:,} added," if ours.added_vms else ""
    return f"{counted(result.vms, 'VM')}{added} on {machines}."


def policy_rows(result: Placement, wide: bool = False) -> list[list[str]]:
    """A header, the policies and the bound. Columns that no policy fills are left out."""
    columns: dict[str, Callable[[Outcome], str | None]] = {
        "bins" if result.mode == "vectors" else "hours": lambda o: figure(o.machine_hours),
        "gap": lambda o: percent(o.gap) if o.gap >= 0 else f"-{percent(-o.gap)}",
        "kWh": lambda o: _shown(o.kwh, figure),
        "boots": lambda o: _shown(o.boots, "{:,}".format),
        "boot kWh": lambda o: _shown(o.boot_kwh if wide or result.period else None, figure),
        "moves": lambda o: _shown(o.migrations or None, "{:,}".format),
        "unused": lambda o: _shown(o.spatial_inefficiency, percent),
        "imbalance": lambda o: _shown(o.temporal_imbalance_h, lambda h: duration(h * 3600)),
    }
    if wide:
        columns |= {
            "cost": lambda o: _shown(o.cost, figure),
            "kg CO2": lambda o: _shown(o.co2_kg, figure),
            "bin": lambda o: _shown(o.bin_s, duration) or _shown(o.bin_vms, "{:,.0f} VMs".format),
            "VMs added": lambda o: _shown(o.added_vms or None, "{:,}".format),
            "late jobs": lambda o: _shown(o.late_jobs or None, "{:,}".format),
        }
    used = {h: cell for h, cell in columns.items() if any(map(cell, result.policies.values()))}
    rows = [
        [name, *(cell(o) or "" for cell in used.values())] for name, o in result.policies.items()
    ]
    bound = [
        "bound",
        figure(result.bound.machine_hours),
        "",
        _shown(result.bound.kwh, figure) or "",
    ]
    return [["policy", *used], *rows, (bound + [""] * len(used))[: len(used) + 1]]


def _shown(value: float | None, spell: Callable[[float], str]) -> str | None:
    return None if value is None else spell(value)


def remarks(result: Placement) -> Iterator[str]:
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
        parts = [
            _shown(ours.cost, lambda n: f"cost {figure(n)}"),
            _shown(ours.co2_kg, lambda n: f"{figure(n)} kg CO2"),
        ]
        yield f"The default's {energy(ours.kwh or 0)}: {', '.join(filter(None, parts))}."
