"""The figures that the docs give for public logs. Watts are assumed: the logs state none.

python benchmarks/public.py replay|capacity|advise [LOG...] [--waits 10 30 60] [--reschedule]
"""

import argparse
import tempfile
import time
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np

import wattback
from wattback.commands import inputs
from wattback.levers.candidates import PlanLimits
from wattback.levers.power.choice import as_it_runs, choose
from wattback.levers.power.oracle import oracle
from wattback.levers.schedulers import Scheduler
from wattback.simulation.fidelity import if_close
from wattback.simulation.outcome import power_spells
from wattback.simulation.periods import known_at, split
from wattback.simulation.run import prepare
from wattback.simulation.scenario import Scenario
from wattback.simulation.scoring import Scorer
from wattback.simulation.site_rules.learning import with_learnt_rules

DATA = Path(__file__).resolve().parents[2] / "shared" / "data" / "jobs"
LOGS = {
    "mason": ("pbs-iu-mason", None, 'names = "c[1-18]"\ncpus = 32\nwatts = [300, 700]'),
    "kestrel": (
        "nrel-kestrel-power/ground_truth.parquet",
        "node_count=nodes,watts_per_node=avg_power_per_node",
        'names = "n[1-2229]"\nwatts = [250, 800]',
    ),
    "thetagpu": (
        "alcf-lumos/data_thetagpu.csv.gz",
        "node_count=node_num,wait_s=wait_time,run_s=run_time,state=new_status,limit_s=wall_time",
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
        if not args.earlier:
            yield from power_control(workload, args)
            return
        with known_at(workload, split(workload)[0][1]) as earlier:
            yield from power_control(earlier, args)


def power_control(workload, args):
    """The timer and the controller as `wattback capacity` scores them, without its charts."""
    (early, late), base = split(workload), Scenario(reschedule=args.reschedule)
    workload = with_learnt_rules(workload, early)
    scorers = {"": Scorer(workload, base, late)}
    total_kwh = scorers[""].audit.total_kwh
    bound = oracle(workload, scorers[""].baseline.trace, late)[0]
    most, paid_kwh = scorers[""].priced(bound).change, foresight_kwh(workload, bound)
    yield (
        f"oracle {most.saved_kwh / total_kwh:.2%} ({most.doubtful_kwh / total_kwh:.2%} doubtful), "
        f"with boots {paid_kwh / total_kwh:.2%}"
    )
    with known_at(workload, early[1]) as cut:
        known = with_learnt_rules(cut, early)
        close = bool(if_close(known, early)), bool(if_close(workload, late))
        if not args.reschedule and any(close):
            scorers[", rescheduled"] = Scorer(workload, Scenario(reschedule=True), late)
        choices = {
            s: choose(known, base, early, PlanLimits(s, 24), 0, Scheduler()) for s in args.waits
        }
    yield f"rescheduled waits are close to the log's, earlier and later: {close}"
    for wait_s, chosen in choices.items():
        policies = {
            "timer": chosen.timer,
            "controller": chosen.controller,
            "recommended": chosen.recommended,
        }
        yield f"{wait_s:g} s: best {chosen.timer}; recommended {type(chosen.recommended).__name__}"
        if chosen.recommended in (chosen.timer, chosen.controller):
            del policies["recommended"]
        for (name, policy), (way, scorer) in product(policies.items(), scorers.items()):
            if policy:
                scenario = replace(
                    scorer.base.plus(as_it_runs(policy, Scheduler())),
                    since_us=late[0],
                    live_limits=True,
                )
                change, kwh = scorer.change(scenario), scorer.audit.total_kwh
                yield (
                    f"{wait_s:g} s: {name}{way} {change.supported_kwh / kwh:.2%} "
                    f"(and {change.doubtful_kwh / kwh:.2%} doubtful), "
                    f"{change.added_wait_s:.1f} s; 99th percentile {change.wait.p99_s:,.0f} s; "
                    f"{change.supported_kwh / max(1, change.boots):.2f} kWh a boot"
                )


def advise(source, given, args):
    advice = wattback.advise(source, **given)
    plan, wait = advice.combined, advice.combined.wait
    yield (
        f"{plan.saves_kwh:,.0f} kWh ({plan.saves_kwh / plan.baseline_kwh:.1%}), range "
        f"{plan.saves.kwh.low:,.0f} to {plan.saves.kwh.high:,.0f}; {plan.doubtful_kwh:,.0f} kWh "
        f"doubtful; {plan.added_wait_s:.1f} s, {wait.by_size_s:.0f} s by size, {wait.max_s:.0f} s "
        f"at most; {plan.jobs_cut_short} cut short; {plan.unfinished_jobs} unfinished"
    )
    yield from (f"{action.summary} {action.adds_kwh:,.0f} kWh" for action in advice.actions)
    yield from (f"offer: {offer.summary} {offer.saves_kwh:,.0f} kWh" for offer in advice.offers)
    yield from (f"{tried.kind}: {tried.reason}" for tried in advice.tried)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["replay", "capacity", "advise"])
    parser.add_argument("logs", nargs="*", metavar="LOG", help=", ".join(LOGS))
    parser.add_argument("--waits", nargs="+", type=float, default=[30])
    parser.add_argument("--reschedule", action="store_true")
    parser.add_argument(
        "--earlier",
        action="store_true",
        help="study capacity on the first 60%% alone, to try a method without the scored part",
    )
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
