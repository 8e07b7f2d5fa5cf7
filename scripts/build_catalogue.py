"""Fit the catalogue to published measurements, and write `energy/catalogue/fitted.json`.

    python scripts/build_catalogue.py [DATA]

DATA is the folder that holds `power`, `modes`, `metered` and `jobs`; by default `../shared/data`.
"""

import json
import re
import sys
from collections import Counter
from dataclasses import asdict, replace
from pathlib import Path
from statistics import mean
from typing import NamedTuple

import duckdb
import numpy as np

from wattback.energy.catalogue import estimates
from wattback.energy.catalogue.fitted import ChipModel, Ends, Fitted, GpuFit, ServerFit
from wattback.energy.catalogue.gpus import GPUS, busy_share
from wattback.energy.catalogue.processors import Processor, generations, recognise
from wattback.energy.catalogue.servers import CURRENT_SINCE

ROOT = Path(__file__).resolve().parents[1]
TARGET = ROOT / "src/wattback/energy/catalogue/fitted.json"

# These three gave the least error on the results before CURRENT_SINCE, with each vendor left out.
GENERATION_PENALTY = 0.1  # how hard a generation's term is pulled to 0, in results
CHIP_PENALTY = 1.0
CORES_WIDTH = 0.05  # results count less beyond this difference in the logarithm of cores
# These are our judgement. Most cluster nodes have two sockets, while the few current results of 24
# to 48 cores have one. So a two-socket server weighs as much as this many results at each size.
TWO_SOCKET_WEIGHT = 2.0
TWO_SOCKET_WIDTH = 0.2  # as CORES_WIDTH, and wider since few chips have some core counts
OLDEST_IN_SERVICE = "Skylake"
FEWEST_CORES = 8  # smaller nodes are priced as this size, below which few servers are tested
BUSY_SHARE = 0.25  # a GPU that draws more than this share of its limit is busy
OUTLIER = 0.1  # a result further than this from the fit, in the logarithm of watts, weighs less
REWEIGHTINGS = 8
FOLDS = 5
# One company under several names, by their first word.
SAME_VENDOR = {
    **{"super": "supermicro", "fsas": "fujitsu", "xfusion": "huawei", "new": "h3c"},
    **{"ieit": "inspur", "kaytus": "inspur"},
}


class Result(NamedTuple):
    """One SPECpower result."""

    vendor: str
    year: int
    cores: int
    processor: Processor | None
    watts: Ends


class Sweep(NamedTuple):
    """What each busy application of one data set drew on one card, as a share of its limit."""

    card: str
    shares: list[float]


def query(sql, *paths):
    """Return the rows of a query, in which each `?` is the path of a file."""
    with duckdb.connect(config={"threads": 1}) as db:
        return db.execute(sql, [str(path) for path in paths]).fetchall()


def rounded(values, digits=3):
    """Return the values as a tuple of plain floats."""
    return tuple(round(float(value), digits) for value in values)


def factors(ratios):
    """Return the 10th and 90th percentiles of ratios of the truth to an estimate."""
    return rounded(np.quantile(ratios, [0.1, 0.9]))


def read_results(data):
    """Return the results of one or two chips. Larger ones may be of several nodes."""
    rows = query(
        """SELECT "Hardware Vendor", "Published", "# Cores", "CPU Description",
                  "avg. watts @ active idle", "avg. watts @ 100%"
           FROM read_csv(?) WHERE "Chips" <= 2 AND "avg. watts @ active idle" > 0""",
        data / "power/specpower-2026/SPECpower-2026-03-09.csv.gz",
    )
    results = []
    for company, published, cores, cpu, *watts in rows:
        word = re.match(r"\w+", company.lower())[0]
        vendor = SAME_VENDOR.get(word, word)
        results.append(Result(vendor, int(published[-4:]), cores, recognise(cpu), Ends(*watts)))
    return results


def fit_chips(results):
    """Return the models of idle and of full watts, by ridge regression on their logarithms."""
    results = [one for one in results if one.processor and one.processor.chip]
    processors = [one.processor for one in results]
    penalties = {one.generation.name: GENERATION_PENALTY for one in processors}
    penalties |= {one.name: CHIP_PENALTY for one in processors}
    column = {name: place for place, name in enumerate(sorted(penalties), 3)}
    design = np.zeros((len(results), 3 + len(column)))
    for row, result, processor in zip(design, results, processors, strict=True):
        sockets = estimates.sockets_for(result.cores, processor.chip, most_sockets=2)
        row[:3] = 1, np.log(processor.chip.tdp_w), np.log(sockets)
        row[[column[processor.generation.name], column[processor.name]]] = 1
    penalty = np.diag([0, 0, 0, *(penalties[name] for name in column)])
    models = []
    for log_watts in np.log([result.watts for result in results]).T:
        terms = rounded(robust_ridge(design, log_watts, penalty))
        models.append(ChipModel(*terms[:3], dict(zip(column, terms[3:], strict=True))))
    return models


def robust_ridge(design, target, penalty):
    """Return the coefficients under Huber's loss, by reweighted least squares."""
    weights = np.ones(len(target))
    for _ in range(REWEIGHTINGS):
        weighted = design.T * weights
        solution = np.linalg.solve(weighted @ design + penalty, weighted @ target)
        weights = OUTLIER / np.maximum(OUTLIER, abs(target - design @ solution))
    return solution


def median_near(count, cores, watts, width, weights=1.0, also=None):
    """Return the weighted medians of idle and of full watts, among servers of about `count` cores.

    The watts `also`, if given, are those of one more server, which has TWO_SOCKET_WEIGHT.
    """
    weights = weights / (1 + (np.log(cores / count) / width) ** 2) ** 2
    if also is not None:
        watts, weights = np.vstack([watts, also]), np.append(weights, TWO_SOCKET_WEIGHT)
    return np.quantile(watts, 0.5, axis=0, weights=weights, method="inverted_cdf")


def two_socket_servers(fit):
    """Return the cores and the watts of a two-socket server of each chip still in service."""
    names = [generation.name for generation in generations()]
    chips = [
        (generation, chip)
        for generation in generations()[names.index(OLDEST_IN_SERVICE) :]
        for chip in generation.chips.values()
        if Processor(generation, chip).most_sockets >= 2
    ]
    watts = [estimates.by_chip(generation, chip, 2, fit) for generation, chip in chips]
    return np.array([2 * chip.cores for _, chip in chips]), np.array(watts)


def fit_cores(results, fit):
    """Return the table by cores, from the current results and the two-socket servers."""
    results = [one for one in results if one.year >= CURRENT_SINCE]
    cores = np.array([one.cores for one in results])
    watts = np.array([one.watts for one in results])
    # Many results of one vendor and size weigh only the square root of their number.
    alike = Counter((one.vendor, one.cores) for one in results)
    weights = np.array([alike[one.vendor, one.cores] ** -0.5 for one in results])
    server_cores, server_watts = two_socket_servers(fit)
    table = []
    for count in np.union1d(cores, server_cores):
        if count >= FEWEST_CORES:
            two_sockets = median_near(count, server_cores, server_watts, TWO_SOCKET_WIDTH)
            current = median_near(count, cores, watts, CORES_WIDTH, weights, two_sockets)
            table.append((int(count), *rounded([*current, two_sockets[1]], 1)))
    return table


def fit_watts(results, base):
    """Return `base` with the watts of these results."""
    idle, full = fit_chips(results)
    fit = replace(base, idle=idle, full=full)
    return replace(fit, by_cores=fit_cores(results, fit))


def known_by(result, basis):
    """Return what is known of a result's processor, if only the `basis` was given."""
    if basis == "cores" or not result.processor:
        return None
    return result.processor if basis == "chip" else Processor(result.processor.generation)


def fit_servers(results, base):
    """Return `base` with the watts of these results, and their errors on vendors left out."""
    current = [one for one in results if one.year >= CURRENT_SINCE]
    vendors = [vendor for vendor, _ in Counter(one.vendor for one in current).most_common()]
    ratios = {basis: [] for basis in base.errors}
    for fold in range(FOLDS):
        left_out = set(vendors[fold::FOLDS])
        fit = fit_watts([one for one in results if one.vendor not in left_out], base)
        for result in current:
            if result.vendor in left_out:
                for basis, found in ratios.items():
                    watts = estimates.estimate(result.cores, known_by(result, basis), fit).watts
                    found.append(np.divide(result.watts, (watts[0], watts[-1])))
    errors = {basis: tuple(map(factors, np.transpose(found))) for basis, found in ratios.items()}
    return replace(fit_watts(results, base), errors=errors)


def curve_shape(data):
    """Return the median share of the rise from idle to full, at each tenth of load."""
    points = ", ".join(["ActiveIdle", *(f'"{load}_AvgPower"' for load in range(10, 101, 10))])
    watts = np.array(
        query(
            f"SELECT {points} FROM read_csv(?, delim = '|')",
            data / "power/specpower/spec_data.csv.gz",
        )
    )
    return rounded(np.median((watts - watts[:, :1]) / (watts[:, -1:] - watts[:, :1]), axis=0))


def acme(data, series):
    """Return the watts of one of Acme's distributions, at even steps of probability."""
    rows = query(
        f"SELECT watts FROM read_csv(?) WHERE series = '{series}'",
        data / "metered/acme-power-distributions/cdf.csv.gz",
    )
    return np.ravel(rows)


def metered_idle_shares(data):
    """Return the lowest over the highest draw of each metered cluster's CPU nodes.

    Those are the 1st and 99th percentiles of Acme's nodes and of Kestrel's jobs. SURF has one meter
    for all its nodes, so its two ends are those of the regression in its SOURCE.md.
    """
    [kestrel] = query(
        """SELECT quantile_cont(avg_power_per_node, 0.01), quantile_cont(avg_power_per_node, 0.99)
           FROM read_parquet(?) WHERE avg_power_per_node > 0""",
        data / "jobs/nrel-kestrel-power/ground_truth.parquet",
    )
    surf_idle_w = 7888 / 277
    ends = {
        "Acme": np.quantile(acme(data, "cpu_node"), [0.01, 0.99]),
        "Kestrel": kestrel,
        "SURF": (surf_idle_w, surf_idle_w + 37.0 + 127.3),
    }
    return {name: low / high for name, (low, high) in ends.items()}


def unfitted(data):
    """Return what a fit of servers has in common, whichever SPECpower results it is given."""
    nothing = ChipModel(0, 0, 0, {})
    errors = dict.fromkeys(("chip", "generation", "cores"), ((1, 1), (1, 1)))
    _, high_idle_share = factors(list(metered_idle_shares(data).values()))
    return ServerFit(nothing, nothing, (), errors, curve_shape(data), high_idle_share)


def read_sweeps(data):
    """Return the draw of busy applications at their card's default limit and clock."""
    modes = data / "modes"

    def sweep(card, limit_w, path, rows, application="app", watts="gpu_w"):
        means = query(
            f"SELECT avg({watts}) FROM read_csv(?) WHERE {rows} GROUP BY {application} ORDER BY 1",
            modes / path,
        )
        return Sweep(card, [w / limit_w for (w,) in means if w / limit_w > BUSY_SHARE])

    sweeps = [
        sweep("h100", 700, "h100-power-caps/runs.csv.gz", "cap_w_per_gpu = 700"),
        sweep(
            "a100-pcie", 250, "a100-cpu-gpu-caps/runs.csv.gz", "gpu_cap_w = 250 AND cpu_cap_w = 200"
        ),
    ]
    clocks = "v100-a100-gpu-clock/runs.csv.gz"
    for card, name, limit_w, mhz in (("a100", "A100", 500, 1410), ("v100-pcie", "V100", 250, 1380)):
        rows = f"gpu = '{name}' AND sm_app_clock = {mhz}"
        sweeps.append(sweep(card, limit_w, clocks, rows, "application", "power_usage"))
    for card, limit_w in (("v100-pcie", 250), ("a40", 300), ("p100", 250), ("rtx6000", 260)):
        path = f"zeus-gpu-power-limit/summary_power_{card.removesuffix('-pcie')}.csv.gz"
        rows = f"power_limit = {limit_w}"
        sweeps.append(sweep(card, limit_w, path, rows, "dataset", "average_power"))
    # Acme tells no applications apart, so each of its two clusters counts as one.
    clusters = [acme(data, name) / GPUS["a100"].limit_w for name in ("seren_gpu", "kalos_gpu")]
    return [*sweeps, Sweep("a100", [float(one[one > BUSY_SHARE].mean()) for one in clusters])]


def fit_shares(sweeps):
    """Return the busy shares. The mean of all data sets counts as one more for each card."""
    overall = mean(mean(one.shares) for one in sweeps)
    by_card = {
        card: round(mean([overall, *(mean(one.shares) for one in sweeps if one.card == card)]), 3)
        for card in sorted({one.card for one in sweeps})
    }
    return GpuFit(round(overall, 3), by_card, (1, 1))


def fit_gpus(sweeps):
    """Return the busy shares, with their error on the applications of a data set left out."""
    ratios = []
    for left_out in sweeps:
        fit = fit_shares([one for one in sweeps if one is not left_out])
        ratios += [share / busy_share(left_out.card, fit) for share in left_out.shares]
    return replace(fit_shares(sweeps), error=factors(ratios))


def fit_host(data, servers):
    """Return what a GPU adds to its host, idle and at full load, as shares of its limit.

    That is the draw of Acme's nodes, less their eight A100s and a plain server, at the 5th and
    the 95th percentile. Their jobs hold 128 CPUs a node, which are taken for 64 cores of Ice Lake.
    """
    node_w, card_w = (np.quantile(acme(data, s), [0.05, 0.95]) for s in ("gpu_node", "seren_gpu"))
    plain_w = estimates.by_generation(recognise("Ice Lake").generation, 64, servers)
    return Ends(*rounded((node_w - 8 * card_w - plain_w) / (8 * GPUS["a100"].limit_w)))


def build(data):
    """Return the text of `fitted.json`, with each list of numbers on one line."""
    servers = fit_servers(read_results(data), unfitted(data))
    whole = Fitted(servers, fit_gpus(read_sweeps(data)), fit_host(data, servers))
    text = json.dumps(asdict(whole), indent=1)
    return re.sub(r"\[[^][]*\]", lambda found: json.dumps(json.loads(found[0])), text) + "\n"


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else ROOT.parent / "shared/data"
    TARGET.write_text(build(folder), encoding="utf-8")
