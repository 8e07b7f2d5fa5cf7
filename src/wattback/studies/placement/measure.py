"""What a placement costs: machines' uptime, boots and energy, in all and over time."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from wattback.core.arrays import Floats, Ints
from wattback.core.errors import InputError
from wattback.core.units import HOUR_S, KWH_J, SECOND_US
from wattback.energy import tariff
from wattback.energy.config import Config
from wattback.energy.curves import watts_at
from wattback.energy.kinds import Kind
from wattback.energy.steps import Steps
from wattback.ledger.settings import Settings
from wattback.studies.placement.model import Machines, Stays
from wattback.studies.placement.result import Outcome

STEPS = 200
FULLNESS = {"full": 0.9, "part_full": 0.5, "nearly_empty": 0.0}  # each from this share held
ASSUMPTION = (
    "Energy is modelled from each machine's power curve, at the assumed load, while it holds work. "
    "An empty machine sleeps at once and draws nothing. Each boot and stop is counted."
)


@dataclass(frozen=True, eq=False)
class Measured:
    """A placement's outcome without its gap, and its machines over time."""

    outcome: Outcome
    timeline: Floats  # the mean number of machines up in each step, by FULLNESS
    most_of_kind: Ints  # the largest number of each kind that are up at once


def measure(
    stays: Stays, size: Floats, machines: Machines, settings: Settings, edges_s: Floats
) -> Measured:
    """Return a placement's uptime, boots, energy, cost and carbon.

        energy [J] = Σ watts_of·seconds up + boots·boot_w·(boot_s + stop_s)

    An empty machine sleeps at once and draws nothing, and boots delay no work. `size` has a row for
    each of the stays' rows. The timeline's steps lie between `edges_s`.
    """
    machine, time_s = np.tile(stays.machine, 2), np.concatenate([stays.start_s, stays.end_s])
    order = np.lexsort((time_s, machine))
    machine, time_s = machine[order], time_s[order]
    sign = np.where(order < len(stays.row), 1, -1)
    # Spells in which a machine is up and nothing on it changes.
    spell = np.flatnonzero((np.cumsum(sign)[:-1] > 0) & (np.diff(time_s) > 0))
    start_s, end_s, machine = time_s[spell], time_s[spell + 1], machine[spell]
    row, kind = np.tile(stays.row, 2)[order], stays.kind[machine]
    held = np.column_stack([np.cumsum(np.append(s, 0)[row] * sign)[spell] for s in size.T])
    watts = np.zeros(len(spell))
    for k in np.unique(kind):
        watts[kind == k] = watts_of(machines.kinds[k], held[kind == k], settings.config)
    boots = np.append(True, (np.diff(machine) != 0) | (start_s[1:] > end_s[:-1]))
    fullest = (held / np.maximum(machines.capacity, 1e-3)[kind]).max(1).clip(0)
    over = [fullest >= share for share in FULLNESS.values()]
    timeline = np.diff(
        [_integral(start_s, end_s, weight, edges_s) for weight in over], axis=0, prepend=0
    )
    rises, falls, kinds = start_s[boots], end_s[np.roll(boots, -1)], kind[boots]
    boot_j = np.array([k.boot_w * k.boot_s for k in machines.kinds])[kinds]
    stop_j = np.array([k.boot_w * k.stop_s for k in machines.kinds])[kinds]
    # Boots delay nothing here, so each is priced in the first second up, and a stop in the last.
    instant_s = np.minimum(1.0, falls - rises)
    from_s = np.concatenate([start_s, rises, falls - instant_s])
    to_s = np.concatenate([end_s, rises + instant_s, falls])
    watts = np.concatenate([watts, boot_j / instant_s, stop_j / instant_s])
    cost, co2_g = (
        _priced(from_s, to_s, watts * settings.pue, rate)
        for rate in (settings.rates.price, settings.rates.carbon_g)
    )
    outcome = Outcome(
        machine_hours=float((end_s - start_s).sum() / HOUR_S),
        gap=0.0,
        machines=_peak_count(rises, falls),
        boots=len(rises),
        kwh=float(watts @ (to_s - from_s) / KWH_J),
        boot_kwh=float((boot_j + stop_j).sum() / KWH_J),
        cost=cost,
        co2_kg=co2_g and co2_g / 1000,
    )
    peaks = [_peak_count(rises[kinds == k], falls[kinds == k]) for k in range(len(machines.kinds))]
    return Measured(outcome, timeline.clip(0) / np.diff(edges_s), np.array(peaks))


def watts_of(kind: Kind, held: Floats, config: Config) -> Floats:
    """Return the power [W] of a machine that holds each row of CPUs, memory and GPUs.

    This is the ledger's rule: the power curve at the CPUs' assumed load, plus each GPU's idle or
    assumed power. The paper takes power to be the same at any load.
    """
    load = held[:, 0] / kind.cpus * config.assumed_cpu_load
    gpu_w = watts_at(kind.gpu_watts, config.assumed_gpu_load) - kind.gpu_watts[0]
    return watts_at(kind.watts, load) + kind.gpus * kind.gpu_watts[0] + held[:, 2] * gpu_w


def proportional_kwh(size: Floats, run_s: Floats, machines: Machines, config: Config) -> float:
    """Return a lower bound on energy, with each CPU and GPU in use at any machine's best rate."""
    shares = np.linspace(0, 1, 10_001)[1:]
    cpu_w = min(
        (watts_at(k.watts, shares * config.assumed_cpu_load) / (shares * k.cpus)).min()
        for k in machines.kinds
    )
    gpu_w = [watts_at(k.gpu_watts, config.assumed_gpu_load) for k in machines.kinds if k.gpus]
    return float(run_s @ size @ [cpu_w, 0, min(gpu_w, default=0)] / KWH_J)


def with_gaps(outcomes: Mapping[str, Outcome], bound_hours: float) -> dict[str, Outcome]:
    """Return the outcomes, each with its machine hours' share above the bound."""
    return {
        name: replace(outcome, gap=round(outcome.machine_hours / bound_hours - 1, 12) + 0.0)
        for name, outcome in outcomes.items()
    }


def timeline_table(
    measured: Mapping[str, Measured], times_s: Floats, needed: Floats, edges_s: Floats
) -> pa.Table:
    """Return the machines up, with a row for each policy and step.

    Free migration needs `needed` machines between each two of `times_s`.
    """
    ideal = _integral(times_s[:-1], times_s[1:], needed, edges_s) / np.diff(edges_s)
    steps = {"start_s": edges_s[:-1], "end_s": edges_s[1:], "free_migration": ideal}
    return pa.concat_tables(
        pa.table(
            {"policy": [name] * len(ideal), **steps, **dict(zip(FULLNESS, m.timeline, strict=True))}
        )
        for name, m in measured.items()
    )


def check_plan(plan: str, names: Mapping[str, object]) -> str:
    """Return the name given as `--plan`, or raise `InputError` if no policy has it."""
    if plan not in names:
        raise InputError(
            f"--plan {plan} is no policy for this input. Choose from {', '.join(names)}."
        )
    return plan


def _peak_count(start_s: Floats, end_s: Floats) -> int:
    """Return the largest number of the intervals that overlap at one moment."""
    ended = np.searchsorted(np.sort(end_s), np.sort(start_s), "right")
    return int((np.arange(len(start_s)) + 1 - ended).max(initial=0))


def _integral(start_s: Floats, end_s: Floats, rate: np.ndarray, edges_s: Floats) -> Floats:
    """Return the sum of the intervals' rates, integrated between each two edges."""
    total = np.zeros(len(edges_s))
    for time_s, sign in ((start_s, 1), (end_s, -1)):
        step = np.searchsorted(edges_s, time_s)
        rates, moments = (
            np.cumsum(np.bincount(step, weights, len(edges_s) + 1))[:-1]
            for weights in (rate, rate * (time_s - edges_s[0]))
        )
        total += sign * (rates * (edges_s - edges_s[0]) - moments)
    return np.diff(total)


def _priced(
    start_s: Floats, end_s: Floats, watts: Floats, rate: float | Steps | None
) -> float | None:
    """Return the cost or carbon of those watts over those intervals, at a rate for each kWh."""
    if not isinstance(rate, Steps):
        return None if rate is None else float(rate * watts @ (end_s - start_s) / KWH_J)
    span_us = (round(start_s.min() * SECOND_US), round(end_s.max() * SECOND_US))
    steps = tariff.filled(rate, *span_us)
    return float(
        _integral(start_s, end_s, watts, steps.edges_us / SECOND_US) @ steps.values / KWH_J
    )
