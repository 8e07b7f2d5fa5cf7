"""Where failures come from: a law, or a trace whose nodes and windows are sampled."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from wattback.core.arrays import Floats, Ints, Records
from wattback.core.spells import Spells
from wattback.reliability import risk
from wattback.reliability.features import track
from wattback.reliability.record import OutageRecord
from wattback.studies.workflow import records

_MAX_CELLS = 1_000_000  # runs by nodes, handled at once
_REFITS = 5
_PRIOR_LEVEL = -3.0  # any value serves, since only the order of the nodes' risks is used


@dataclass(frozen=True)
class FailureLaw:
    """Weibull times up with the mean `mtbf_s`, and exponential repairs with the mean `mttr_s`.

        P(time up > t) = exp(-(t / scale_s) ** shape)

    Shape 1 is exponential, and below 1 failures come in bursts. Nodes fail independently, so a law
    has no incident that takes down a whole rack.
    """

    mtbf_s: float
    mttr_s: float
    shape: float = 1.0

    @property
    def scale_s(self) -> float:
        """Return the Weibull scale, which is MTBF / Γ(1 + 1/shape)."""
        return self.mtbf_s / math.gamma(1 + 1 / self.shape)


@dataclass(frozen=True)
class Draws:
    """The failures of some runs, with a row for each run and a column for each node.

    Under a `law`, `phases_s` is the time to a node's first failure. Under a trace, the node replays
    the trace's node in `nodes`, from `phases_s` into that one's life, and over again if the run
    outlasts it.
    """

    seeds: NDArray[np.uint64]
    phases_s: Floats
    law: FailureLaw = FailureLaw(math.inf, 0)
    nodes: NDArray[np.int32] = field(default_factory=lambda: np.zeros((0, 0), np.int32))
    starts: Floats = field(default_factory=lambda: np.zeros(0))  # in the trace [epoch s]
    sources: Records = field(default_factory=lambda: np.zeros(0, records.SOURCE))
    spells: Records = field(default_factory=lambda: np.zeros(0, records.SPELL))

    def __len__(self) -> int:
        return len(self.seeds)

    def __getitem__(self, rows: slice) -> "Draws":
        parts = ("seeds", "phases_s", "nodes", "starts")
        return replace(self, **{name: getattr(self, name)[rows] for name in parts})


def no_failures(nodes: int) -> Draws:
    """Return the draws of one run in which nothing fails."""
    return Draws(np.zeros(1, np.uint64), np.full((1, nodes), np.inf))


def from_law(law: FailureLaw, nodes: int, runs: int, rng: np.random.Generator) -> Draws:
    """Return the draws of that many runs, on nodes that are up and of any age.

    The time to a first failure is a renewal process's residual life. For a Weibull law of shape k,
    that is scale·G^(1/k), with G drawn from a gamma distribution of shape 1/k.
    """
    first_s = rng.gamma(1 / law.shape, size=(runs, nodes))
    first_s **= 1 / law.shape
    first_s *= law.scale_s
    return Draws(rng.integers(1 << 63, size=runs, dtype=np.uint64), first_s, law)


def only(record: OutageRecord, keep: NDArray[np.bool_]) -> OutageRecord:
    """Return the record of the nodes to `keep`, without its planned outages."""
    spells = record.failures[keep[record.failures.node]]
    return replace(
        record,
        names=tuple(name for name, kept in zip(record.names, keep, strict=True) if kept),
        kind=record.kind[keep],
        joined=record.joined[keep],
        left=record.left[keep],
        failures=replace(spells, node=(keep.cumsum() - 1)[spells.node]),
        planned=spells[:0],
    )


def within(record: OutageRecord, since: float, until: float) -> OutageRecord:
    """Return a part of the record, with each node's failures cut to its life in that part."""
    joined, left = record.joined.clip(since, until), record.left.clip(since, until)
    spells = record.failures
    opens, closes = joined[spells.node], left[spells.node]
    inside = (spells.start < closes) & ((spells.end > opens) | (spells.start >= opens))
    cut = Spells(spells.node, spells.start.clip(opens, closes), spells.end.clip(opens, closes))
    failures = cut[inside & (opens < closes)]
    return replace(record, joined=joined, left=left, failures=failures, since=since, until=until)


def exposure(record: OutageRecord) -> tuple[Ints, Floats, Floats]:
    """Return each node's failures, seconds up and seconds down, in a record cut by `within`."""
    spells = record.failures
    down_s = np.bincount(spells.node, spells.end - spells.start, len(record)).astype(float)
    up_s = (record.left - record.joined - down_s).clip(0)
    return np.bincount(spells.node, minlength=len(record)), up_s, down_s


def pooled(record: OutageRecord) -> FailureLaw:
    """Return the exponential law that has the record's mean times up and down."""
    failures, up_s, down_s = (float(column.sum()) for column in exposure(record))
    return (
        FailureLaw(max(up_s / failures, 1e-3), down_s / failures)
        if failures
        else FailureLaw(math.inf, 0)
    )


def _in_service(record: OutageRecord) -> tuple[Floats, Ints]:
    """Return the times at which the fleet changes, and its size between each two."""
    edges = np.unique([record.joined, record.left])
    joined, left = (
        np.searchsorted(np.sort(times), edges[:-1], "right")
        for times in (record.joined, record.left)
    )
    return edges, joined - left


def max_in_service(record: OutageRecord) -> int:
    """Return the largest number of nodes that the fleet had at one time."""
    return int(_in_service(record)[1].max(initial=0))


def from_trace(
    record: OutageRecord,
    nodes: int,
    runs: int,
    rng: np.random.Generator,
    risks: Callable[[Floats], Iterator[Floats]] | None = None,
) -> Draws:
    """Return the draws of runs that start at random times of a trace.

    Each run gets nodes that are in service and, if possible, up. They are drawn at random or, given
    `risks`, the safest first. If the trace has too few, the rest replay the same nodes from other
    times. The starts depend on `rng` alone.
    """
    edges, sizes = _in_service(record)
    own = min(nodes, int(sizes.max()))
    weights = np.diff(edges) * (sizes >= own)
    interval = rng.choice(len(weights), runs, p=weights / weights.sum())
    drawn = edges[interval] + rng.random(runs) * np.diff(edges)[interval]
    order = np.argsort(drawn)
    forecasts = risks(drawn[order]) if risks else None
    chosen = np.zeros((runs, nodes), np.int32)
    for rows in np.array_split(order, min(runs, 1 + runs * len(record) // _MAX_CELLS)):
        times = drawn[rows]
        keys = rng.random((len(rows), len(record)))
        if forecasts:
            keys = np.array([next(forecasts) for _ in rows]) + 1e-9 * keys
        absent = (times[:, None] < record.joined) | (times[:, None] >= record.left)
        # Keys are about 0 to 1 so far, so nodes that are down sort later, and absent ones last.
        keys += 2 * record.down_at(times) + 4 * absent
        chosen[rows] = keys.argsort(axis=1)[:, np.arange(nodes) % own]
    life_s = record.left - record.joined
    phases_s = drawn[:, None] - record.joined[chosen]
    phases_s[:, own:] = rng.random((runs, nodes - own)) * life_s[chosen[:, own:]]

    failures = record.failures
    first = np.searchsorted(failures.node, np.arange(len(record) + 1))
    sources, spells = np.zeros(len(record), records.SOURCE), np.zeros(len(failures), records.SPELL)
    sources["life_s"], sources["first"], sources["stop"] = life_s, first[:-1], first[1:]
    joined = record.joined[failures.node]
    spells["start_s"], spells["end_s"] = failures.start - joined, failures.end - joined
    seeds = np.zeros(runs, np.uint64)
    return Draws(seeds, phases_s, pooled(record), chosen, drawn, sources, spells)


def forecaster(record: OutageRecord, horizon_s: float) -> Callable[[Floats], Iterator[Floats]]:
    """Return a function that yields every node's risk at each of some sorted times.

    Each risk uses only what was known then. The model is fitted anew after each fifth of the
    record, and has its prior weights in the first.
    """
    span_s = record.until - record.since
    horizon_s = float(np.clip(horizon_s, span_s / 400, span_s / 8))
    past = risk.training_data(record, horizon_s)
    fitted = record.since + np.arange(_REFITS) / _REFITS * span_s
    models = [risk.RiskModel(risk.PRIOR_WEIGHTS, _PRIOR_LEVEL, horizon_s)]
    for time in fitted[1:]:
        models.append(risk.fit(past, time, models[-1]) or models[-1])

    def risks(times: Floats) -> Iterator[Floats]:
        for time, watch in zip(times, track(record, times), strict=True):
            model = models[np.searchsorted(fitted, time, "right") - 1]
            yield model.now(watch, (record.joined <= time) & (time < record.left))

    return risks
