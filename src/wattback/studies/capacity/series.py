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
from wattback.studies.capacity.series_model import Run
from wattback.studies.capacity.series_policies import Choice
from wattback.studies.capacity.series_setting import Setting, prepare

R_SWEEP = (0, 0.01, 0.1, 1, 10, 100)
TIMELINE_ROWS = 5_000
_SCALES = (0.25, 0.5, 1, 2, 4)  # of the timer's pool and the default's wait, in the frontier
_ASSUMED = (
    f"Settings, and the policy to recommend, are chosen on the first {TUNING_SHARE:.0%} of the "
    "series, and scored on the rest against a fleet that is always on. Every figure is modelled.",
    "Work fills whole nodes and moves freely, so that any node not needed is empty. Real jobs "
    "pack less well: for a saving to act on, give the job log.",
    "A rise in demand that finds no node ready waits for a boot. Waits are over those rises, by "
    "their size. The series shows neither bursts within a step nor work that replaces other work.",
)
_GUARDED = (
    "No forecast beat the timer in tuning. The default is that timer, with more nodes on while "
    "the waits are over their allowance.",
)


def study(
    demand: Demand, settings: Settings, max_wait_s: float, nodes: int | None, max_cycles: float = 24
) -> Capacity:
    """`nodes` sets the fleet's size. `max_cycles` caps the default's stops, a node and day."""
    setting = prepare(demand, settings, nodes)
    known = setting.before_split()
    progress.tell("Tuning the timer")
    timers = policies.best_timers(known, max_wait_s, max_cycles)
    progress.tell("Tuning the paper's controller")
    sla_price = policies.Controller(known, max_wait_s).best(max_wait_s).settings["sla_price"]
    progress.tell("Tuning the default")
    tuned = policies.Planner(known, max_cycles).best(max_wait_s, timers[-1])
    first, second = simplest_near_best(_savings(known, timers, tuned, max_wait_s, max_cycles))

    controller = policies.Controller(setting, max_wait_s)
    planner = policies.Planner(setting, max_cycles)
    timer = policies.timer(setting, **(first if first and first in timers else timers[-1]).settings)
    mpc, default = controller.choice(sla_price), planner.at(tuned, max_wait_s)

    def name_of(choice: Choice | None) -> str:
        if choice is None:
            return "always_on"
        return "default" if choice is tuned else "timer"

    def score(ran: Run, settings: Mapping[str, Any]) -> Score:
        return _score(setting, ran, max_wait_s, max_cycles, settings)

    progress.tell("Scoring")
    chosen = {
        "always_on": policies.always_on(setting),
        "timer": timer,
        "mpc": mpc,
        "default": default,
    }
    runs = {name: _run(setting, choice) for name, choice in chosen.items()}
    runs["oracle"] = model.bound(setting)
    scores = {n: score(ran, chosen[n].settings if n in chosen else {}) for n, ran in runs.items()}
    # The oracle's boots are free.
    scores["oracle"] = _score(
        replace(setting, boot_cost=0), runs["oracle"], max_wait_s, max_cycles, {}
    )
    runner_up = None
    if second:
        other = default if second is tuned else policies.timer(setting, **second.settings)
        runner_up = RunnerUp(name_of(second), score(_run(setting, other), other.settings))
    broken = tuple(broken_limits(scores[name_of(first)], max_wait_s, max_cycles))
    after_s, pool = timer.settings["after_s"], timer.settings["warm_pool"]
    others = [
        *(
            (
                "timer",
                f"{format_duration(after_s)}, pool {size}",
                policies.timer(setting, after_s, size),
            )
            for size in sorted({min(setting.nodes, round(pool * scale)) for scale in _SCALES})
        ),
        *(("mpc", f"R = {r:g}", controller.choice(mpc.settings["sla_price"], r)) for r in R_SWEEP),
        *(
            ("default", f"for {wait_s:g} s", planner.at(default, wait_s))
            for wait_s in sorted({max_wait_s * scale for scale in _SCALES})
        ),
    ]
    points = [_point(setting, name, "as tuned", ran) for name, ran in runs.items()]
    points += [_point(setting, name, label, _run(setting, one)) for name, label, one in others]
    since, until = (from_us(int(setting.time_us(i))) for i in (setting.split, len(setting.demand)))
    return Capacity(
        mode="demand",
        max_wait_s=max_wait_s,
        nodes=setting.nodes,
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
            *_ASSUMED,
            *setting.assumptions,
            *(_GUARDED if "warm_pool" in default.settings else ()),
        ),
        warnings=(*broken, *setting.warnings),
        generated=False,
        version=__version__,
        tables={
            "timeline": _timeline(setting, runs, settings.tz.key),
            "waits": pa.Table.from_pylist(list(_waits(setting, runs))),
            "frontier": pa.Table.from_pylist(points),
            "forecast_errors": forecast_errors(setting.use, setting.step_s, setting.split),
        },
    )


def _savings(
    known: Setting, timers: list[Choice], default: Choice, max_wait_s: float, max_cycles: float
) -> list[tuple[Choice, float]]:
    """Return what each policy that pays saved, the simplest first, on steps before the split.

    The default is compared only on the last of them, and is tuned again without those.
    """
    runs = [(timer, _run(known, timer)) for timer in timers]
    runs = [(timer, ran) for timer, ran in runs if model.net_kwh(known, ran) > 0]
    shorter = replace(known, split=int((1 - HELD_OUT_SHARE) * known.split))
    if shorter.split and "warm_pool" not in default.settings:
        held_out = slice(shorter.split, None)
        taught = policies.Planner(shorter.before_split(), max_cycles).best(max_wait_s, timers[-1])
        choice = policies.Planner(shorter, max_cycles).at(taught, max_wait_s)
        ran = _run(shorter, choice)
        saved_kwh = model.net_kwh(known, ran, held_out)
        rivals = [(timer, model.net_kwh(known, theirs, held_out)) for timer, theirs in runs]
        keeps_wait = model.mean_wait_s(known, ran, held_out) <= max_wait_s
        if keeps_wait and saved_kwh > max([0.0, *(kwh for _, kwh in rivals)]):
            return [*rivals, (default, saved_kwh)]
    return [(timer, model.net_kwh(known, ran)) for timer, ran in runs]


def _run(setting: Setting, choice: Choice) -> Run:
    return model.run(setting, choice.orders(len(setting.demand)))


def _score(
    setting: Setting, ran: Run, max_wait_s: float, max_cycles: float, settings: Mapping[str, Any]
) -> Score:
    scored = slice(setting.split, None)
    saved_kwh = ran.saved_kwh[scored]
    kwh = setting.always_w[scored] * setting.step_s / KWH_J - saved_kwh

    def at(rate: Floats | None, energy_kwh: Floats) -> float | None:
        return None if rate is None else float(energy_kwh @ rate[scored])

    wait, saved_cost = _wait(setting, ran), at(setting.price, saved_kwh)
    boots = int(ran.boots[scored].sum())
    cycles = boots / (setting.nodes * len(kwh) * setting.step_s / DAY_S)
    return Score(
        kwh=float(kwh.sum()),
        cost=at(setting.price, kwh),
        co2_kg=at(setting.carbon_kg, kwh),
        saved_kwh=float(saved_kwh.sum()),
        saved_cost=None if saved_cost is None else saved_cost - boots * setting.boot_cost,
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


def _wait(setting: Setting, ran: Run) -> Wait:
    """Return the spread of the scored waits. A series has no jobs, so all is weighed by size."""
    mean_s = model.mean_wait_s(setting, ran, slice(setting.split, None))
    wait_s, shares = model.waits(setting, ran)
    p95_s, p99_s = wait_s[shares.cumsum().searchsorted([0.95, 0.99])].tolist()
    delayed_share = float(shares[wait_s > DELAYED_S].sum())
    return Wait(mean_s, p95_s, p99_s, float(wait_s[-1]), mean_s, delayed_share)


def _point(setting: Setting, policy: str, label: str, ran: Run) -> dict[str, Any]:
    scored = slice(setting.split, None)
    return {
        "policy": policy,
        "setting": label,
        "mean_wait_s": model.mean_wait_s(setting, ran, scored),
        "saved_kwh": float(ran.saved_kwh[scored].sum()),
    }


def _waits(setting: Setting, runs: Mapping[str, Run]) -> Iterator[dict[str, Any]]:
    marks_s = np.unique(np.linspace(0, setting.node.boot_s + setting.node.stop_s, 25))
    for name, ran in runs.items():
        wait_s, shares = model.waits(setting, ran)
        for mark_s in marks_s.tolist():
            share = float(shares[wait_s > mark_s + 1e-6].sum())
            yield {"policy": name, "wait_s": mark_s, "share": share}


def _timeline(setting: Setting, runs: Mapping[str, Run], zone: str) -> pa.Table:
    """The scored steps, or the means of several. Demand is null where a step of it is missing."""
    steps = len(setting.demand)
    firsts = np.arange(setting.split, steps, -((setting.split - steps) // TIMELINE_ROWS))
    columns = {"demand": np.where(setting.gaps, np.nan, setting.demand)}
    columns |= {name: ran.on for name, ran in runs.items()}
    means = {
        name: pa.array(
            np.add.reduceat(values, firsts) / np.diff(firsts, append=steps), from_pandas=True
        )
        for name, values in columns.items()
    }
    return pa.table({"time": pa.array(setting.time_us(firsts), pa.timestamp("us", zone)), **means})
