"""The figures that the docs give for public logs. Watts are assumed: the logs state none.

python benchmarks/public.py replay|capacity|advise [LOG...] [--waits 10 30 60] [--reschedule]
"""

import argparse
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

import wattback
from wattback import inputs
from wattback.provisioning.oracle import oracle
from wattback.provisioning.study import choose
from wattback.provisioning.tuning import Limits
from wattback.simulation.outcome import power_spells
from wattback.simulation.periods import Judge, split
from wattback.simulation.run import prepare
from wattback.simulation.scenario import Scenario

DATA = Path(__file__).resolve().parents[2] / "shared" / "data" / "jobs"
LOGS = {
    "mason": ("pbs-iu-mason", None, 'names = "c[1-18]"\ncpus = 32\nwatts = [300, 700]'),
    "kestrel": (
        "nrel-kestrel-power/ground_truth.parquet",
        "node_count=nodes,watts_per_node=avg_power_per_node",
        'names = "n[1-2440]"\nwatts = [250, 800]',
    ),
    "thetagpu": (
        "alcf-lumos/data_thetagpu.csv.gz",
        "node_count=node_num,wait_s=wait_time,run_s=run_time,state=new_status",
        'names = "n[1-24]"\nwatts = [1200, 4500]',
    ),
    "ricc": ("swf/RICC-2010-2.swf.gz", None, 'names = "n[1-1024]"\ncpus = 8\nwatts = [130, 280]'),
    "google": ("google-2011", None, None),
}


def replay(source, given, args):
    audit, result = wattback.audit(source, **given), wattback.replay(source, **given)
    yield f"as logged {result.scenario.total_kwh / audit.total_kwh - 1:+.1e} from the audit"
    result = wattback.replay(source, reschedule=True, **given)
    ours, logged = result.baseline, result.logged
    yield (
        f"rescheduled {ours.total_kwh / logged.total_kwh - 1:+.2%} energy; mean wait "
        f"{ours.mean_wait_s:,.0f} s against {logged.mean_wait_s:,.0f}; 95th {ours.p95_wait_s:,.0f} "
        f"against {logged.p95_wait_s:,.0f}"
    )


def foresight_kwh(workload, bound):
    """The oracle if it paid for its boots: each gap saves only what is left after a cycle."""
    site, saved_j = workload.site, 0.0
    for off, _ in power_spells(bound):
        off = off[np.isfinite(off.end)]
        gap_j = (off.end - off.start) / 1e6 * (site.idle_w - site.off_w)[off.node]
        cycle_j = ((site.boot_w - site.off_w) * (site.boot_s + site.stop_s))[off.node]
        saved_j += (gap_j - cycle_j).clip(0).sum()
    return saved_j / 3.6e6


def capacity(source, given, args):
    with inputs.opened((source,), given) as (history, settings):
        workload = prepare(history, settings)
        (early, late), base = split(workload), Scenario(reschedule=args.reschedule)
        judge = Judge(workload, base, late)
        total_kwh, bound = judge.audit.total_kwh, oracle(workload, judge.baseline.trace, late)[0]
        most_kwh = judge.of(bound).change.saved_kwh
        paid_kwh = foresight_kwh(workload, bound)
        yield f"oracle {most_kwh / total_kwh:.2%}, with boots {paid_kwh / total_kwh:.2%}"
        for wait_s in args.waits:
            chosen = choose(workload, base, early, Limits(wait_s, 24), 0)
            timer, ours = (
                judge(replace(base, since_us=late[0], **chosen.changes(name))).change
                for name in ("timer", "default")
            )
            gap = (ours.saved_kwh - timer.saved_kwh) / (most_kwh - timer.saved_kwh)
            cells = (
                f"{c.saved_kwh / total_kwh:.2%}, {c.added_wait_s:.1f} s" for c in (timer, ours)
            )
            yield (
                f"{wait_s:g} s: timer {next(cells)}; default {next(cells)}; {gap:.0%} of the gap, "
                f"{ours.saved_kwh / most_kwh:.0%} of the oracle"
            )


def advise(source, given, args):
    advice = wattback.advise(source, **given)
    plan = advice.combined
    yield (
        f"{plan.saves_kwh:,.0f} kWh ({plan.saves_kwh / plan.baseline_kwh:.1%}); "
        f"{plan.recovered_share or 0:.1%} of lost and unused; {plan.added_wait_s:.1f} s; "
        f"{plan.jobs_cut_short} cut short; {plan.unfinished_jobs} unfinished"
    )
    yield from (f"{action.summary} {action.adds_kwh:,.0f} kWh" for action in advice.actions)
    yield from (f"{tried.kind}: {tried.reason}" for tried in advice.tried)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["replay", "capacity", "advise"])
    parser.add_argument("logs", nargs="*", metavar="LOG", help=", ".join(LOGS))
    parser.add_argument("--waits", nargs="+", type=float, default=[10, 30, 60])
    parser.add_argument("--reschedule", action="store_true")
    parser.add_argument("--data", type=Path, default=DATA)
    args = parser.parse_args()
    for name in args.logs or LOGS:
        (source, columns, nodes), began = LOGS[name], time.process_time()
        with tempfile.TemporaryDirectory() as folder:
            cluster = Path(folder, "cluster.toml")
            cluster.write_text(f"[[nodes]]\n{nodes}\n" if nodes else "")
            given = {"cluster": cluster, "columns": columns}
            for line in globals()[args.what](args.data / source, given, args):
                print(f"{name}: {line}", flush=True)
        print(f"{name}: {time.process_time() - began:.0f} CPU s", flush=True)


if __name__ == "__main__":
    main()
