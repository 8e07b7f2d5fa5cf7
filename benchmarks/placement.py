"""Measures `wattback place`, and reruns the paper's comparison on generated batches.

python benchmarks/placement.py [paper] [batch] [vectors] [online] [--data DIR] [--every N]
"""

import argparse
import csv
import json
import tarfile
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv as pcsv
from batches import VM_TYPES, generated_batch
from run import measure

from wattback.commands.place import place
from wattback.studies.placement import binning, online, records
from wattback.studies.placement.model import UNLIMITED, Machines, batch_of

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
SEEDS, VMS = range(3), 1000
COMPARED = "first_fit recipe duration_recipe cardinality_recipe unbalanced".split()
HOST = Machines(np.array([[64.0, 256, 0]]), np.array([UNLIMITED]))


def placed(table: pa.Table, scratch: Path, cpus: int = 64, **options):
    cluster = f'[[nodes]]\nnames = "h[1-5000]"\ncpus = {cpus}\nmemory_gb = {4 * cpus}\n'
    (scratch / "cluster.toml").write_text(cluster)
    pcsv.write_csv(table, scratch / "batch.csv")
    return place(scratch / "batch.csv", cluster=scratch / "cluster.toml", **options)


def row(label: object, figures) -> None:
    print(f"{label!s:28}", *(f"{figure:8.3f}" for figure in figures), flush=True)


def paper(scratch: Path, _) -> None:
    print(f"Generated: {VMS} VMs, mean of {len(SEEDS)} seeds. Hours over free migration's, for")
    print(*COMPARED, "(the default);\nthen what cardinality_recipe and the default save on recipe;")
    print("then what balancing saves on first_fit, recipe, cardinality_recipe and the default.")
    cases = [("base", {}, 64)]
    cases += [(f"run-time spread {s}", {"spread": s}, 64) for s in (0.2, 0.5, 0.99)]
    cases += [(f"{cpus} CPUs a machine", {}, cpus) for cpus in (32, 128)]
    skewed = 0.5 ** np.arange(len(VM_TYPES))
    skewed /= skewed.sum()
    cases += [
        ("mostly small VMs", {"mix": skewed}, 64),
        ("mostly large", {"mix": skewed[::-1]}, 64),
    ]
    for label, batch, cpus in cases:
        found = []
        for seed in SEEDS:
            table = generated_batch(VMS, seed, **batch)
            result = placed(table, scratch, cpus, balance=True, time_limit=1)
            hours = {name: policy.machine_hours for name, policy in result.policies.items()}
            hours["unbalanced_balanced"] = hours["default"]
            found.append(
                [hours[name] / result.bound.free_migration_hours for name in COMPARED]
                + [1 - hours[name] / hours["recipe"] for name in COMPARED[3:]]
                + [1 - hours[f"{n}_balanced"] / hours[n] for n in (*COMPARED[:2], *COMPARED[3:])]
            )
        row(label, np.mean(found, axis=0))
    bin_sizes(scratch)
    wrong_estimates(scratch)


def bin_sizes(scratch: Path) -> None:
    sweeps = {
        "cardinality": (20, 50, 100, 200, 500, 1000),
        "duration": (120, 300, 600, 1200, 3000, 6000),
    }
    for rule, sizes in sweeps.items():
        found = []
        for table in (generated_batch(VMS, seed) for seed in SEEDS):
            size = np.column_stack([table["cpus"], table["memory_gb"], np.zeros(len(table))])
            batch = batch_of(size, table["run_s"].to_numpy(), table["count"].to_numpy(), HOST)
            bound_s = placed(table, scratch, time_limit=0).bound.machine_hours * 3600
            packings = (binning.binned(batch, rule, each, "recipe") for each in sizes)
            found.append([packing.uptime_s(batch.run_s).sum() / bound_s for packing in packings])
        print(f"{rule} bins of", sizes)
        row("  with recipes", np.mean(found, axis=0))


def wrong_estimates(scratch: Path) -> None:
    names = ("recipe", "cardinality_recipe", "default")
    print("Planned on run times with lognormal errors, and run on the true ones:", *names)
    for sigma in (0.1, 0.3, 1.0):
        found = []
        for seed in SEEDS:
            table = generated_batch(VMS, seed).drop_columns("deadline_s")
            true_s = dict(zip(table["job"].to_pylist(), table["run_s"].to_pylist(), strict=True))
            errors = np.random.default_rng(seed).lognormal(0, sigma, len(table))
            guessed = table.drop_columns("run_s").append_column(
                "run_s", [table["run_s"].to_numpy() * errors]
            )
            bound_s = placed(table, scratch, time_limit=0).bound.machine_hours * 3600
            for name in names:
                up_s = Counter()
                result = placed(guessed, scratch, plan=name, time_limit=int(name == "default"))
                for stay in result.tables["plan"].to_pylist():
                    up_s[stay["machine"]] = max(up_s[stay["machine"]], true_s[stay["job"]])
                found.append(up_s.total() / bound_s)
        row(f"sigma {sigma}", np.reshape(found, (-1, len(names))).mean(0))


def batch(scratch: Path, _) -> None:
    random = np.random.default_rng(100)
    families = {
        "7 types": VM_TYPES,
        "18 types": [(2**n, 2**n * ratio) for n in range(6) for ratio in (2, 4, 8)],
        "any size, long tail": random.integers(1, (25, 100), (20_000, 2)),
    }
    print("Generated batches, by the whole command with its default time limit.")
    placed(generated_batch(10), scratch)  # compiles
    for label, types in families.items():
        for vms in (1_000, 10_000, 100_000):
            table = generated_batch(vms, 100, types=types).drop_columns("deadline_s")
            if "tail" in label:
                run_s = random.lognormal(8, 1.2, len(table)).round().clip(1)
                table = table.drop_columns("run_s").append_column("run_s", [run_s])
            pcsv.write_csv(table, scratch / "batch.csv")
            cost = measure("-m", "wattback", "place", scratch / "batch.csv", "--json")
            found = json.loads(cost.output)
            gaps = {name: p["gap"] for name, p in found["policies"].items()}
            least = (found["bound"]["recipe_hours"] or np.nan) / found["bound"]["machine_hours"] - 1
            print(
                f"{label}, {vms:,} VMs: default {gaps['default']:.1%} above the bound, cardinality_"
                f"recipe {gaps['cardinality_recipe']:.1%}, first_fit {gaps['first_fit']:.1%}; "
                f"no plan is under {least:.1%}; {cost.wall_s:.1f} s, {cost.cpu_s:.1f} CPU s, "
                f"{cost.memory_gb:.2f} GB",
                flush=True,
            )


def vectors(scratch: Path, options) -> None:
    folder = options.data / "packing/vector-packing"
    with (folder / "Panigrahy_summary_known.csv").open() as file:
        rows = [row for row in csv.DictReader(file, delimiter="\t") if int(row["OPT"]) > 0]
    known = {f"{row['instance_name']}.vbp": row for row in rows[options.every - 1 :: options.every]}
    found, began = [], (time.monotonic(), time.process_time())
    with tarfile.open(folder / "Panigrahy_instances.tar.gz") as archive:
        for member in archive:
            if published := known.get(member.name.rpartition("/")[2]):
                (scratch / "items.vbp").write_bytes(archive.extractfile(member).read())
                result = place(scratch / "items.vbp", time_limit=1)
                bins = (result.bins, int(published["best_overall"]), result.bound.bins)
                found.append(np.array(bins) / int(published["OPT"]) - 1)
    ours, theirs, bound = np.transpose(found)
    if (ours < 0).any() or (bound > 0).any():
        raise SystemExit("A result or a bound contradicts a published optimum.")
    cpu_share = (time.process_time() - began[1]) / (time.monotonic() - began[0])
    print(f"{len(found):,} Panigrahy instances, 1 s each, with {cpu_share:.0%} of a core:")
    for name, gaps in (("wattback", ours), ("best published heuristic", theirs)):
        print(f"  {name}: optimal on {np.mean(gaps == 0):.1%}, {gaps.mean():.2%} above on average")
    print(f"  proven optimal by our own bound: {np.mean(ours == bound):.1%}")


def arrivals(scratch: Path, options) -> None:
    def report(label: str, *sources, **given):
        result = place(*sources, **given)
        ratios = ", ".join(f"{name} {1 + p.gap:.3f}" for name, p in result.policies.items())
        kwh = {
            name: p.kwh / result.policies["first_fit"].kwh for name, p in result.policies.items()
        }
        print(f"{label}: {ratios}")
        row("  energy over first_fit's", kwh.values())
        return result

    folder, simulate, rates = options.data / "packing", online.simulate, []

    def timed(vms, machines, config, rule, move_s):
        simulate(vms[:1], machines, config, rule, move_s)  # compiles
        began = time.process_time()
        found = simulate(vms, machines, config, rule, move_s)
        if rule == records.PREDICTED and move_s is None:
            rates.append(len(vms) / (time.process_time() - began))
        return found

    online.simulate = timed
    result = report("Azure", folder / "azure2017-vm-arrivals")
    online.simulate = simulate
    print(f"  the default: {rates[0]:,.0f} placements a CPU second; each policy's boots and moves:")
    print("  ", {name: (p.boots, p.migrations) for name, p in result.policies.items()})
    steps = result.tables["timeline"].to_pydict()
    up = sum(np.array(steps[name]) for name in ("full", "part_full", "nearly_empty"))
    up, needed = (
        np.reshape(a, (len(result.policies), 5, -1))[:, 3:] for a in (up, steps["free_migration"])
    )
    row("  the last 40% alone", up.sum((1, 2)) / needed.sum((1, 2)))

    plan = result.tables["plan"]
    start, end = (plan[name].cast(pa.int64()).to_numpy() // 10**6 for name in ("start", "end"))
    random = np.random.default_rng(0)
    ends = np.minimum(start + random.permutation(end - start), end.max())
    sizes = {name: plan[name] for name in ("cpus", "memory_gb")}
    pcsv.write_csv(pa.table({"start": start, "end": ends, **sizes}), scratch / "shuffled.csv")
    report("Azure, lifetimes shuffled", scratch / "shuffled.csv", dates="epoch")
    report("Alibaba", folder / "alibaba-gpu2023-packing")
    report("SWIM 2010", folder / "swim-facebook/FB-2010_samples_24_times_1hr_0.tsv.gz")


def main() -> None:
    parts = {"paper": paper, "batch": batch, "vectors": vectors, "online": arrivals}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="|".join(parts))
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument(
        "--every", type=int, default=1, help="Of the .vbp instances, take every Nth."
    )
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"choose from {', '.join(parts)}, and not {min(unknown)}")
    for part in options.parts or parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[part](Path(scratch), options)


if __name__ == "__main__":
    main()
