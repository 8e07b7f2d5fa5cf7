"""Readings that the cluster cannot have drawn: a wrong unit, a dead sensor or a stuck one."""

from dataclasses import replace

import numpy as np

from wattback.core.errors import InputError
from wattback.energy.meters import JOULES, WATTS, Gauge, Meters
from wattback.ledger.fleet import Fleet
from wattback.ledger.settings import Settings

# These thresholds are our judgement.
# A unit that is a thousand times off passes these multiples of the nodes' full watts, even if
# the nodes are idle or their watts are guessed. A real meter does not.
_MAX_OF_FULL, _MIN_OF_FULL = 100, 1 / 200
# A spike is this many times both the nodes' full watts and the meter's upper quartile.
_SPIKE_FACTOR = 30
# A meter is stuck if it repeats a reading this many times, though this share of its others differ.
_STUCK_READINGS, _VARYING_SHARE = 8, 0.8
# If jobs used this share of the ledger's energy in a stretch, the meter's nodes were on.
_BUSY_SHARE = 0.1
# More short runs of zeros than this, and than a tenth of the readings, come from rounding.
_ROUNDED_RUNS = 5


def cleaned(meters: Meters, fleet: Fleet, settings: Settings) -> Meters:
    """Return the meters without spikes, such as the error code 65535, and warn of any."""
    meters = _on_nodes(meters, fleet)
    gauges, spikes = [], 0
    for gauge, full_w in zip(meters.gauges, _full_watts(meters, fleet, settings), strict=True):
        high_w = np.quantile(gauge.watts, 0.75, method="lower")
        good = (gauge.watts <= _SPIKE_FACTOR * max(full_w, high_w)) | (full_w == 0)
        spikes += int(np.sum(~good))
        start_us, end_us, watts = gauge.start_us[good], gauge.end_us[good], gauge.watts[good]
        gauges.append(replace(gauge, start_us=start_us, end_us=end_us, watts=watts))
    if not spikes:
        return meters
    warning = f"Meter readings far above what the nodes can draw ({spikes:,}) are left out."
    return replace(meters, gauges=tuple(gauges), warnings=(*meters.warnings, warning))


def _on_nodes(meters: Meters, fleet: Fleet) -> Meters:
    """Return one meter for each device, if the devices are named after the fleet's nodes."""
    names = {node.name for node in fleet.nodes}
    if not meters.facility or not any(device.name in names for device in meters.devices):
        return meters
    gauges = tuple(replace(device, nodes=(device.name,)) for device in meters.devices)
    return replace(meters, gauges=gauges, devices=())


def _full_watts(meters: Meters, fleet: Fleet, settings: Settings) -> list[float]:
    """Return what the nodes behind each meter draw at full load, with any fixed load."""
    kinds = {node.name: node.kind for node in fleet.nodes}
    watts = {name: k.count * (k.watts[-1] + k.gpus * k.gpu_watts[-1]) for name, k in kinds.items()}
    if meters.facility:
        return [sum(watts.values()) + settings.config.fixed_watts for _ in meters.gauges]
    return [sum(watts.get(name, 0) for name in gauge.nodes) for gauge in meters.gauges]


def refuse_wrong_unit(meters: Meters, fleet: Fleet, settings: Settings) -> None:
    """Refuse a meter far above what its nodes can draw, or meters that are all far below it."""
    too_low = []
    for gauge, full_w in zip(meters.gauges, _full_watts(meters, fleet, settings), strict=True):
        if not full_w or not gauge.watts.any():
            continue
        usual_w, high_w = np.quantile(gauge.watts[gauge.watts > 0], [0.5, 0.95])
        if usual_w > _MAX_OF_FULL * full_w:
            raise _wrong_unit(meters, usual_w, full_w)
        too_low.append((high_w < _MIN_OF_FULL * full_w, usual_w, full_w))
    if too_low and all(low for low, _, _ in too_low):
        raise _wrong_unit(meters, *too_low[0][1:])


def _wrong_unit(meters: Meters, usual_w: float, full_w: float) -> InputError:
    """Return the error that suggests the unit in which the readings would be plausible."""
    sizes = JOULES if meters.by_period else WATTS
    wanted = sizes[meters.unit] * full_w / usual_w
    others = [unit for unit in sizes if unit != meters.unit]
    family = [unit for unit in others if unit[-1] == meters.unit[-1]]
    likely = min(family, key=lambda unit: abs(np.log(sizes[unit] / wanted)))
    remedy = f"Give --meter-unit {likely} if that is their unit"
    if meters.by_period and usual_w > full_w:
        remedy += f", or --meter-unit '{meters.unit} counter' for a running total"
    if meters.facility and usual_w < full_w:
        remedy += ", or name the hosts behind the meter in a column `node`"
    return InputError(
        f"{meters.file}: read as {meters.unit}, its readings come to about {usual_w:,.1f} W, from "
        f"nodes that draw {full_w:,.0f} W at most. {remedy}."
    )


def _flat_stretches(gauge: Gauge, by_period: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the first and last rows of each stretch in which the meter is zero or stuck."""
    firsts = np.flatnonzero(np.diff(gauge.watts, prepend=np.nan) != 0)
    lengths = np.diff(firsts, append=len(gauge.watts))
    zero = gauge.watts[firsts] == 0
    long = lengths >= _STUCK_READINGS
    if by_period and np.sum(zero & ~long) > max(_ROUNDED_RUNS, len(gauge.watts) / 10):
        zero &= long
    changes = np.sum(~long)
    varies = changes >= _STUCK_READINGS and changes >= _VARYING_SHARE * lengths[~long].sum()
    found = zero | (long & varies)
    return firsts[found], (firsts + lengths - 1)[found]


def flat_edges_us(meters: Meters) -> np.ndarray:
    """Return the times at which any meter begins or ceases to be zero or stuck."""
    edges = []
    for gauge in meters.gauges:
        firsts, lasts = _flat_stretches(gauge, meters.by_period)
        edges += [gauge.start_us[firsts], gauge.end_us[lasts]]
    return np.concatenate(edges)


def faulty(
    gauge: Gauge,
    by_period: bool,
    edges_us: np.ndarray,
    ledger_j: np.ndarray,
    job_j: np.ndarray,
) -> np.ndarray:
    """Return whether each reading is in a stretch that is zero or stuck while jobs ran.

    `ledger_j` and `job_j` are the energy of the meter's nodes between each two edges, and the part
    of it that jobs used.
    """
    firsts, lasts = _flat_stretches(gauge, by_period)

    def during(joules: np.ndarray) -> np.ndarray:
        so_far = np.append(0, np.cumsum(joules))
        before, after = gauge.start_us[firsts], gauge.end_us[lasts]
        return np.asarray(np.interp(after, edges_us, so_far) - np.interp(before, edges_us, so_far))

    busy = during(job_j) > _BUSY_SHARE * during(ledger_j)
    marks = np.zeros(len(gauge.watts) + 1, int)
    np.add.at(marks, firsts[busy], 1)
    np.add.at(marks, lasts[busy] + 1, -1)
    return np.asarray(np.cumsum(marks)[:-1] > 0)
