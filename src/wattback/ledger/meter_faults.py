"""Readings that the cluster cannot have drawn: a wrong unit, a dead sensor or a stuck one."""

from dataclasses import replace

import numpy as np

from wattback.core.errors import InputError
from wattback.energy.meters import JOULES, WATTS, Gauge, Meters
from wattback.ledger.fleet import Fleet

# A unit that is a thousand times off passes these multiples of the nodes' full watts, even if
# the nodes are idle or their watts are guessed. A real meter does not.
_MAX_OF_FULL, _MIN_OF_FULL = 100, 1 / 200
_SPIKE = 30  # times both the nodes' full watts and the meter's usual high reading
_STUCK_READINGS = 8  # equal ones in a row, from a meter whose other readings differ this often:
_LIVELY = 0.8
_BUSY = 0.1  # of the ledger's energy in a stretch is jobs', so its nodes were on
_COARSE_RUNS = 5  # so many short runs of zeros, and a tenth of the readings, are rounding


def cleaned(meters: Meters, fleet: Fleet) -> Meters:
    """The meters without spikes, such as the error code 65535."""
    meters = _on_nodes(meters, fleet)
    gauges, spikes = [], 0
    for gauge, most_w in zip(meters.gauges, _full_watts(meters, fleet), strict=True):
        high_w = np.quantile(gauge.watts, 0.75, method="lower")
        good = (gauge.watts <= _SPIKE * max(most_w, high_w)) | (most_w == 0)
        spikes += int(np.sum(~good))
        start_us, end_us, watts = gauge.start_us[good], gauge.end_us[good], gauge.watts[good]
        gauges.append(replace(gauge, start_us=start_us, end_us=end_us, watts=watts))
    if not spikes:
        return meters
    warning = f"Meter readings far above what the nodes can draw ({spikes:,}) are left out."
    return replace(meters, gauges=tuple(gauges), warnings=(*meters.warnings, warning))


def _on_nodes(meters: Meters, fleet: Fleet) -> Meters:
    """Devices that bear the names of the fleet's nodes, as in a dashboard's export, meter those."""
    names = {node.name for node in fleet.nodes}
    if not meters.facility or not any(device.name in names for device in meters.devices):
        return meters
    gauges = tuple(replace(device, nodes=(device.name,)) for device in meters.devices)
    return replace(meters, gauges=gauges, devices=())


def _full_watts(meters: Meters, fleet: Fleet) -> list[float]:
    """What the nodes behind each meter draw at full load."""
    kinds = {node.name: node.kind for node in fleet.nodes}
    watts = {name: k.count * (k.watts[-1] + k.gpus * k.gpu_watts[-1]) for name, k in kinds.items()}
    return [sum(watts.get(name, 0) for name in gauge.nodes or watts) for gauge in meters.gauges]


def refuse_wrong_unit(meters: Meters, fleet: Fleet) -> None:
    """Refuse a meter far above what its nodes can draw, or meters that are all far below it."""
    too_low = []
    for gauge, full_w in zip(meters.gauges, _full_watts(meters, fleet), strict=True):
        if not full_w or not gauge.watts.any():
            continue
        usual_w, high_w = np.quantile(gauge.watts[gauge.watts > 0], [0.5, 0.95])
        if usual_w > _MAX_OF_FULL * full_w:
            raise _wrong_unit(meters, usual_w, full_w)
        too_low.append((high_w < _MIN_OF_FULL * full_w, usual_w, full_w))
    if too_low and all(low for low, _, _ in too_low):
        raise _wrong_unit(meters, *too_low[0][1:])


def _wrong_unit(meters: Meters, usual_w: float, full_w: float) -> InputError:
    sizes = JOULES if meters.by_period else WATTS
    wanted = sizes[meters.unit] * full_w / usual_w
    others = [unit for unit in sizes if unit != meters.unit]
    family = [unit for unit in others if unit[-1] == meters.unit[-1]]
    likely = min(family, key=lambda unit: abs(np.log(sizes[unit] / wanted)))
    mend = f"Give --meter-unit {likely} if that is their unit"
    if meters.by_period and usual_w > full_w:
        mend += f", or --meter-unit '{meters.unit} counter' for a running total"
    if meters.facility and usual_w < full_w:
        mend += ", or name the hosts behind the meter in a column `node`"
    return InputError(
        f"{meters.file}: read as {meters.unit}, its readings come to about {usual_w:,.1f} W, from "
        f"nodes that draw {full_w:,.0f} W at most. {mend}."
    )


def suspects(gauge: Gauge, by_period: bool) -> tuple[np.ndarray, np.ndarray]:
    """The first and last rows of each stretch in which the meter reads zero, or stands still."""
    firsts = np.flatnonzero(np.diff(gauge.watts, prepend=np.nan) != 0)
    lengths = np.diff(firsts, append=len(gauge.watts))
    zero = gauge.watts[firsts] == 0
    long = lengths >= _STUCK_READINGS
    if by_period and np.sum(zero & ~long) > max(_COARSE_RUNS, len(gauge.watts) / 10):
        zero &= long
    changes = np.sum(~long)
    lively = changes >= _STUCK_READINGS and changes >= _LIVELY * lengths[~long].sum()
    found = zero | (long & lively)
    return firsts[found], (firsts + lengths - 1)[found]


def suspect_edges_us(meters: Meters) -> np.ndarray:
    edges = []
    for gauge in meters.gauges:
        firsts, lasts = suspects(gauge, meters.by_period)
        edges += [gauge.start_us[firsts], gauge.end_us[lasts]]
    return np.concatenate(edges)


def faulty(
    gauge: Gauge,
    by_period: bool,
    edges_us: np.ndarray,
    ledger_j: np.ndarray,
    job_j: np.ndarray,
) -> np.ndarray:
    """Whether each reading is in a suspect stretch during which jobs ran.

    `ledger_j` and `job_j` are the energy of the meter's nodes between each two edges, and the
    part of it that jobs used.
    """
    firsts, lasts = suspects(gauge, by_period)

    def during(joules: np.ndarray) -> np.ndarray:
        so_far = np.append(0, np.cumsum(joules))
        before, after = gauge.start_us[firsts], gauge.end_us[lasts]
        return np.asarray(np.interp(after, edges_us, so_far) - np.interp(before, edges_us, so_far))

    busy = during(job_j) > _BUSY * during(ledger_j)
    marks = np.zeros(len(gauge.watts) + 1, int)
    np.add.at(marks, firsts[busy], 1)
    np.add.at(marks, lasts[busy] + 1, -1)
    return np.asarray(np.cumsum(marks)[:-1] > 0)
