"""The catalogue's error, and the share of truths that its 80% ranges hold.

    python benchmarks/truth_catalogue.py [DATA]

Each vendor's SPECpower results are scored by a catalogue that was built without them, ranges
included. Each data set of GPU applications is left out likewise.
"""

import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from wattback.energy.catalogue.estimates import estimate
from wattback.energy.catalogue.gpus import busy_share
from wattback.energy.catalogue.processors import recognise

ROOT = Path(__file__).resolve().parents[1]
build = SimpleNamespace(**runpy.run_path(str(ROOT / "scripts/build_catalogue.py")))
BASES = {"cores": "core count", "generation": "CPU generation", "chip": "CPU model"}


def summary(scores):
    """Return the figures for rows of the truth, the estimate, and its low and high factors."""
    truth, estimated, low, high = np.transpose(scores)
    errors = estimated / truth - 1
    held = np.mean((low * estimated <= truth) & (truth <= high * estimated))
    return (
        f"median error {np.median(abs(errors)):.1%}, bias {np.median(errors):+.1%}; "
        f"the range holds {held:.0%} of {len(truth)}"
    )


def specpower_rows(data):
    """Yield the rows of the current results of one or two chips."""
    results, base = build.read_results(data), build.unfitted(data)
    current = [one for one in results if one.year >= build.CURRENT_SINCE]
    scores = {(end, basis): [] for end in ("full load", "idle") for basis in BASES}
    for vendor in sorted({one.vendor for one in current}):
        fit = build.fit_servers([one for one in results if one.vendor != vendor], base)
        for result in (one for one in current if one.vendor == vendor):
            for basis in BASES:
                found = estimate(result.cores, build.known_by(result, basis), fit)
                idle_w, full_w = result.watts
                scores["full load", basis].append((full_w, found.watts[-1], *found.uncertainty))
                scores["idle", basis].append((idle_w, found.watts[0], *found.idle_uncertainty))
    for (end, basis), found in scores.items():
        yield f"SPECpower since {build.CURRENT_SINCE}, {end}, by {BASES[basis]}", summary(found)


def gpu_row(data):
    """Return the row of busy applications, whose watts are shares of their card's limit."""
    sweeps, scores = build.read_sweeps(data), []
    for left_out in sweeps:
        fit = build.fit_gpus([one for one in sweeps if one is not left_out])
        estimated = busy_share(left_out.card, fit)
        scores += [(share, estimated, *fit.error) for share in left_out.shares]
    return "Applications on a busy GPU", summary(scores)


def cluster_rows(data):
    """Yield a row for the busy nodes of each metered cluster whose processors are known."""
    [(kestrel_w,)] = build.query(
        """SELECT weighted_avg(avg_power_per_node, nodes * runtime) FROM read_parquet(?)
           WHERE avg_power_per_node > 0""",
        data / "jobs/nrel-kestrel-power/ground_truth.parquet",
    )
    # SOURCE.md calls the readings of these two applications wrong.
    [(archer2_w,)] = build.query(
        """SELECT median(watts_per_node) FROM read_csv(?)
           WHERE ghz = 2.25 AND app NOT IN ('CASTEP/DNA', 'FHI-aims/Ti_MOF')""",
        data / "modes/archer2-cpu-frequency/steps.csv",
    )
    clusters = (("Kestrel", kestrel_w, 104, "Sapphire Rapids"), ("ARCHER2", archer2_w, 128, "Rome"))
    for name, metered_w, cores, generation in clusters:
        for known, processor in (("core count", None), ("CPU generation", recognise(generation))):
            found = estimate(cores, processor)
            full_w, (low, high) = found.watts[-1], found.uncertainty
            yield (
                f"{name}'s busy nodes ({metered_w:.0f} W), by {known}",
                f"{full_w:.0f} W, range {low * full_w:.0f} to {high * full_w:.0f}",
            )


def rows(data: Path):
    """Yield what was measured against, and the figure."""
    yield from specpower_rows(data)
    yield gpu_row(data)
    yield from cluster_rows(data)


if __name__ == "__main__":
    for row in rows(Path(sys.argv[1]) if len(sys.argv) > 1 else ROOT.parent / "shared/data"):
        print(": ".join(row))
