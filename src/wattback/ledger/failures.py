"""How long jobs ran before they ended, and how long nodes stayed up and down."""

from dataclasses import asdict
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from wattback.core.arrays import Flags, Floats
from wattback.core.units import HOUR_US, SECOND_US
from wattback.ledger.distributions import fit_all
from wattback.ledger.lines import CODE, LINES
from wattback.ledger.pricing import Priced
from wattback.ledger.result import Outages

_RUN_TIMES = pa.schema(
    [("line", pa.string()), ("attempts", pa.int64())]
    + [(name, pa.float64()) for name in ("mean_s", "p10_s", "median_s", "p90_s")]
)
_FITS = pa.schema(
    [("quantity", pa.string()), ("observed", pa.int64()), ("censored", pa.int64())]
    + [("distribution", pa.string()), ("best", pa.bool_())]
    + [(name, pa.float64()) for name in ("shape", "scale_s", "aic")]
)


class Sample(NamedTuple):
    """Durations to fit a distribution to."""

    seconds: Floats
    ended: Flags  # false if the duration is censored
    weights: Floats  # how many durations each stands for


def analyse(priced: Priced) -> tuple[Outages, dict[str, pa.Table]]:
    """Return the outages' summary, and the tables `run_times` and `fits`."""
    histogram = priced.queries.fetch("run_times")
    line, seconds, counts = (histogram[name].to_numpy() for name in histogram.column_names)

    def runs(*names: str) -> Sample:
        rows = np.isin(line, [CODE[name] for name in names])
        return Sample(seconds[rows], np.ones(rows.sum(), bool), counts[rows].astype(float))

    run_times = [{"line": name, **_describe(runs(name))} for name in LINES if CODE[name] in line]
    outages, between, repair = _node_failures(priced)
    samples = {
        "run time before a job fails": runs("failed", "out_of_memory"),
        "time between a node's failures": between,
        "repair time": repair,
    }
    fits = [
        {"quantity": quantity, "best": rank == 0, **asdict(fit)}
        | {"observed": int(sample.weights[sample.ended & (sample.seconds > 0)].sum())}
        | {"censored": int(sample.weights[~sample.ended & (sample.seconds > 0)].sum())}
        for quantity, sample in samples.items()
        for rank, fit in enumerate(fit_all(*sample))
    ]
    return outages, {
        "run_times": pa.Table.from_pylist(run_times, _RUN_TIMES),
        "fits": pa.Table.from_pylist(fits, _FITS),
    }


def _describe(sample: Sample) -> dict[str, float]:
    seconds, weights = sample.seconds, sample.weights
    p10, median, p90 = np.quantile(seconds, [0.1, 0.5, 0.9], weights=weights, method="inverted_cdf")
    mean = np.average(seconds, weights=weights)
    return {
        "attempts": int(weights.sum()),
        "mean_s": mean,
        "p10_s": p10,
        "median_s": median,
        "p90_s": p90,
    }


def _node_failures(priced: Priced) -> tuple[Outages, Sample, Sample]:
    """Return the outages' summary, the times between a node's failures, and the repair times.

        MTBF [h] = (node time in the cluster - node time failed) / failures that began
        MTTR [h] = mean length of the failures that ended

    The period spans the outage records and the window together, within the times asked for. The
    time after a node's last repair, and a repair not yet done, are censored.
    """
    window, extent = priced.window, priced.outage_extent
    edges = list(extent.span_us or ())
    if window.timed:
        edges += [window.since_us, window.until_us]
    first_us = max(min(edges, default=0), window.asked_since_us)
    last_us = min(max(edges, default=0), window.asked_until_us)

    spells = priced.queries.fetch("failure_spells")
    node = spells["node"].combine_chunks().dictionary_encode().indices.to_numpy()
    logged_start, logged_end = spells["start_us"].to_numpy(), spells["end_us"].to_numpy()
    start, end = logged_start.clip(first_us), logged_end.clip(max=last_us)
    fails_again = np.append(node[1:] == node[:-1], False)[: len(node)]
    up_us = np.where(fails_again, np.roll(start, -1), last_us) - end
    repaired = logged_end <= last_us
    ones = np.ones(len(node))

    fleet = priced.fleet
    counts = priced.queries.row("outage_counts")
    nodes = [n for n in fleet.nodes if not n.kind.pool] or fleet.listed
    life_us = sum(
        max(0, min(n.left_us or last_us, last_us) - max(n.joined_us or first_us, first_us))
        for n in nodes
    )
    began = int((logged_start >= first_us).sum())
    knows_fleet = began and nodes and not fleet.unlisted_outages
    down_us = (end - start).astype(float)
    outages = Outages(
        **counts,
        mtbf_h=float(life_us - down_us.sum()) / began / HOUR_US if knows_fleet else None,
        mttr_h=float((logged_end - logged_start)[repaired].mean() / HOUR_US)
        if repaired.any()
        else None,
    )
    return (
        outages,
        Sample(up_us / SECOND_US, fails_again, ones),
        Sample((end - logged_start) / SECOND_US, repaired, ones),
    )
