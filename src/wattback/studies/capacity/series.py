"""The capacity study of a demand series: tune each policy, then score it on later steps."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from wattback import __version__
from wattback.core import progress
from wattback.core.arrays import Floats
from wattback.core.ranges import TUNING_SHARE, Period
from wattback.core.units import DAY_S, KWH_J, format_duration, from_us
from wattback.ledger.settings import Settings
from wattback.levers.power.choice import simplest_near_best
from wattback.levers.power.training import HELD_OUT_SHARE
from wattback.predict.demand import forecast_errors
from wattback.readers.series.demand import Demand
from wattback.simulation.waits import DELAYED_S, Wait
from wattback.studies.capacity import series_model as model
from wattback.studies.capacity import series_policies as policies
from wattback.studies.capacity.result import Capacity, RunnerUp, Score, broken_limits
from wattback.studies.capacity.series_data import DemandSeries, prepare
from wattback.studies.capacity.series_model import SeriesRun
from wattback.studies.capacity.series_policies import SeriesPolicy

R_SWEEP = (0, 0.01, 0.1, 1, 10, 100)
TIMELINE_ROWS = 5_000
_SCALES = (0.25, 0.5, 1, 2, 4)  # of the timer's pool and the default's wait, in the frontier
_ASSUMPTIONS = (
    f"Settings, and the policy to recommend, are chosen on the first {TUNING_SHARE:.0%} of the "
    "series, and scored on the rest against a fleet that is always on. Every figure is modelled.",
    "Work fills whole nodes and moves freely, so that any node not needed is empty. Real jobs "
    "pack less well: for a saving to act on, give the job log.",
    "A rise in demand that finds no node ready waits for a boot. Waits are over those rises, by "
    "their size. The series shows neither bursts within a step nor work that replaces other work.",
)
_TIMER_AS_DEFAULT = (
    "No forecast beat the timer in tuning. The default is that timer, with more nodes on while "
    "the waits are over their allowance.",
)


def study(
    demand: Demand, settings: Settings, max_wait_s: float, nodes: int | None, max_cycles: float = 24
) -> Capacity:
    """Return each policy's score on the later part of a series, tuned on the earlier part.

    `nodes` sets the fleet's size. `max_cycles` caps the stops for each node and day.
    """
    series = prepare(demand, settings, nodes)
    known = series.before_split()
    progress.tell("Tuning the timer")
    timers = policies.best_timers(known, max_wait_s, max_cycles)
    progress.tell("Tuning the paper's controller")
    sla_price = policies.PaperController(known, max_wait_s).best(max_wait_s).settings["sla_price"]
    progress.tell("Tuning the default")
    tuned = policies.QuantilePlanner(known, max_cycles).best(max_wait_s, timers[-1])
    first, second = simplest_near_best(_savings(known, timers, tuned, max_wait_s, max_cycles))

    controller = policies.PaperController(series, max_wait_s)
    planner = policies.QuantilePlanner(series, max_cycles)
    timer = policies.timer(series, **(first if first and first in timers else timers[-1]).settings)
    mpc, default = controller.choice(sla_price), planner.at(tuned, max_wait_s)

    def name_of(choice: SeriesPolicy | None) -> str:
        if choice is None:
            return "always_on"
        return "default" if choice is tuned else "timer"

    def score(outcome: SeriesRun, settings: Mapping[str, Any]) -> Score:
        return _score(series, outcome, max_wait_s, max_cycles, settings)

    progress.tell("Scoring")
    chosen = {
        "always_on": policies.always_on(series),
        "timer": timer,
        "mpc": mpc,
        "default": default,
    }
    runs = {name: _run(series, choice) for name, choice in chosen.items()}
    runs["oracle"] = model.oracle(series)
    scores = {
        n: score(outcome, chosen[n].settings if n in chosen else {}) for n, outcome in runs.items()
    }
    # The oracle's boots are free.
    scores["oracle"] = _score(
        replace(series, boot_cost=0), runs["oracle"], max_wait_s, max_cycles, {}
    )
    runner_up = None
    if second:
        other = default if second is tuned else policies.timer(series, **second.settings)
        runner_up = RunnerUp(name_of(second), score(_run(series, other), other.settings))
    broken = tuple(broken_limits(scores[name_of(first)], max_wait_s, max_cycles))
    after_s, pool = timer.settings["after_s"], timer.settings["warm_pool"]
    others = [
        *(
            (
                "timer",
                f"{format_duration(after_s)}, pool {size}",
                policies.timer(series, after_s, size),
            )
            for size in sorted({min(series.nodes, round(pool * scale)) for scale in _SCALES})
        ),
        *(("mpc", f"R = {r:g}", controller.choice(mpc.settings["sla_price"], r)) for r in R_SWEEP),
        *(
            ("default", f"for {wait_s:g} s", planner.at(default, wait_s))
            for wait_s in sorted({max_wait_s * scale for scale in _SCALES})
        ),
    ]
    points = [_point(series, name, "as tuned", outcome) for name, outcome in runs.items()]
    points += [_point(series, name, label, _run(series, one)) for name, label, one in others]
    since, until = (from_us(int(series.time_us(i))) for i in (series.split, len(series.demand)))
    return Capacity(
        mode="demand",
        max_wait_s=max_wait_s,
        nodes=series.nodes,
        scored=Period(since, until),
        baseline_kwh=scores["always_on"].kwh,
        baseline_cost=scores["always_on"].cost,
        policies=scores,
        recommended=name_of(first),
        runner_up=runner_up,
        keeps_limits=not broken,
        scheduler=None,
        slurm_conf=(),
        policy_file=None,
        input=None,
        assumptions=(
            *_ASSUMPTIONS,
            *series.assumptions,
            *(_TIMER_AS_DEFAULT if "warm_pool" in default.settings else ()),
        ),
        warnings=(*broken, *series.warnings),
        generated=False,
        version=__version__,
        tables={
            "timeline": _timeline(series, runs, settings.tz.key),
            "waits": pa.Table.from_pylist(list(_waits(series, runs))),
            "frontier": pa.Table.from_pylist(points),
            "forecast_errors": forecast_errors(series.use, series.step_s, series.split),
        },
    )


def _savings(
    known: DemandSeries,
    timers: list[SeriesPolicy],
    default: SeriesPolicy,
    max_wait_s: float,
    max_cycles: float,
) -> list[tuple[SeriesPolicy, float]]:
    """Return what each policy that pays saved, the simplest first, on steps before the split.

    The default is compared only on the last of them, and is tuned again without those.
    """
    runs = [(timer, _run(known, timer)) for timer in timers]
    runs = [(timer, outcome) for timer, outcome in runs if model.net_kwh(known, outcome) > 0]
    shorter = replace(known, split=int((1 - HELD_OUT_SHARE) * known.split))
    if shorter.split and "warm_pool" not in default.settings:
        held_out = slice(shorter.split, None)
        retuned = policies.QuantilePlanner(shorter.before_split(), max_cycles).best(
            max_wait_s, timers[-1]
        )
        choice = policies.QuantilePlanner(shorter, max_cycles).at(retuned, max_wait_s)
        outcome = _run(shorter, choice)
        saved_kwh = model.net_kwh(known, outcome, held_out)
        rivals = [(timer, model.net_kwh(known, timer_run, held_out)) for timer, timer_run in runs]
        keeps_wait = model.mean_wait_s(known, outcome, held_out) <= max_wait_s
        if keeps_wait and saved_kwh > max([0.0, *(kwh for _, kwh in rivals)]):
            return [*rivals, (default, saved_kwh)]
    return [(timer, model.net_kwh(known, outcome)) for timer, outcome in runs]


def _run(series: DemandSeries, choice: SeriesPolicy) -> SeriesRun:
    return model.run(series, choice.orders(len(series.demand)))


def _score(
    series: DemandSeries,
    outcome: SeriesRun,
    max_wait_s: float,
    max_cycles: float,
    settings: Mapping[str, Any],
) -> Score:
    scored = slice(series.split, None)
    saved_kwh = outcome.saved_kwh[scored]
    kwh = series.always_on_w[scored] * series.step_s / KWH_J - saved_kwh

    def at(rate: Floats | None, energy_kwh: Floats) -> float | None:
        return None if rate is None else float(energy_kwh @ rate[scored])

    wait, saved_cost = _wait(series, outcome), at(series.price, saved_kwh)
    boots = int(outcome.boots[scored].sum())
    cycles = boots / (series.nodes * len(kwh) * series.step_s / DAY_S)
    return Score(
        kwh=float(kwh.sum()),
        cost=at(series.price, kwh),
        co2_kg=at(series.carbon_kg, kwh),
        saved_kwh=float(saved_kwh.sum()),
        saved_cost=None if saved_cost is None else saved_cost - boots * series.boot_cost,
        mean_wait_s=wait.mean_s,
        p95_wait_s=wait.p95_s,
        keeps_wait=wait.mean_s <= max_wait_s,
        boots=boots,
        boots_per_node_day=cycles,
        settings=settings,
        wait=wait,
        doubtful_kwh=0.0,
        saved_kwh_per_boot=float(saved_kwh.sum()) / boots if boots else None,
        keeps_cycles=cycles <= max_cycles,
    )


def _wait(series: DemandSeries, outcome: SeriesRun) -> Wait:
    """Return the spread of the scored waits. A series has no jobs, so all is weighed by size."""
    mean_s = model.mean_wait_s(series, outcome, slice(series.split, None))
    wait_s, shares = model.waits(series, outcome)
    p95_s, p99_s = wait_s[shares.cumsum().searchsorted([0.95, 0.99])].tolist()
    delayed_share = float(shares[wait_s > DELAYED_S].sum())
    return Wait(mean_s, p95_s, p99_s, float(wait_s[-1]), mean_s, delayed_share)


def _point(series: DemandSeries, policy: str, label: str, outcome: SeriesRun) -> dict[str, Any]:
    scored = slice(series.split, None)
    return {
        "policy": policy,
        "setting": label,
        "mean_wait_s": model.mean_wait_s(series, outcome, scored),
        "saved_kwh": float(outcome.saved_kwh[scored].sum()),
    }


def _waits(series: DemandSeries, runs: Mapping[str, SeriesRun]) -> Iterator[dict[str, Any]]:
    marks_s = np.unique(np.linspace(0, series.node.boot_s + series.node.stop_s, 25))
    for name, outcome in runs.items():
        wait_s, shares = model.waits(series, outcome)
        for mark_s in marks_s.tolist():
            share = float(shares[wait_s > mark_s + 1e-6].sum())
            yield {"policy": name, "wait_s": mark_s, "share": share}


def _timeline(series: DemandSeries, runs: Mapping[str, SeriesRun], zone: str) -> pa.Table:
    """Return the demand and the nodes on in the scored steps, averaged if those are many.

    Demand is null where a step of it is missing.
    """
    steps = len(series.demand)
    firsts = np.arange(series.split, steps, -((series.split - steps) // TIMELINE_ROWS))
    columns = {"demand": np.where(series.gaps, np.nan, series.demand)}
    columns |= {name: outcome.on for name, outcome in runs.items()}
    means = {
        name: pa.array(
            np.add.reduceat(values, firsts) / np.diff(firsts, append=steps), from_pandas=True
        )
        for name, values in columns.items()
    }
    return pa.table({"time": pa.array(series.time_us(firsts), pa.timestamp("us", zone)), **means})
