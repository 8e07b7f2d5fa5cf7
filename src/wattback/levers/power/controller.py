"""The default controller: it keeps a spare node on while that is worth more than it costs.

`features.py` describes the demand, `forest.py` predicts from that, and `spares.py` weighs the
predictions against λ, the joules that a second of waiting is worth. Feedback sets λ:

    credit += (jobs begun × budget_s - their delay) / (memory_jobs × budget_s)
    λ = wait_j × exp(-5 × credit)

So λ rises while the mean wait runs over its budget, and falls while it stays under. Both the credit
and the exponent are clipped, so feedback cannot hold a budget that `wait_j` misses by far.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from wattback.core.arrays import Floats, Ints, Records
from wattback.core.units import DAY_S, HOUR_S
from wattback.levers.power import forest, spares
from wattback.levers.power.features import FEATURES, FeatureTracker
from wattback.levers.power.timer import IdleTimer
from wattback.policy.plan import NOTHING, Plan
from wattback.policy.settings import NotNegative, Number, Positive, WholeNumber
from wattback.policy.view import Site, View

# The feedback's constants are judgements, made on the public logs of Mason, Kestrel, ThetaGPU and
# RICC.
_GAIN = 5.0
_MAX_CREDIT = 1.5  # so that a calm spell does not pay for a long run of waits
_MIN_EXPONENT, _MAX_EXPONENT = -1.2, 3.0  # λ stays between 0.3 and 20 times `wait_j`
_MIN_BUDGET_S = 1e-3
# With `timer_s`, the timer grows once the credit is below the first of these, by a factor of
# exp(_TIMER_GAIN × the shortfall). At the second, the forest takes over.
_LENGTHEN_CREDIT, _TAKEOVER_CREDIT = -0.5, -1.5
_TIMER_GAIN = 3

# The features of a policy file that does not name its own, as the first release wrote them.
FIRST_RELEASE_FEATURES = (
    "band band_unused_s free_above_band queued_in_band used_nodes free_nodes hour weekday queued "
    "queued_size fitting fitting_size new new_size youngest_s oldest_size smallest_size due "
    "due_size due_later_size running ending_size ending_later_size at_limit_size last_start_s "
    "last_end_s ended_size net_growth started_300s started_size_300s started_2400s "
    "started_size_2400s started_20000s started_size_20000s started_200000s started_size_200000s "
    "peak_150s peak_600s peak_2400s peak_14400s peak_86000s "
).split()


@dataclass
class _State:
    """What a controller has seen. The fields' names are keys of the live loop's state file."""

    tracker: FeatureTracker
    stops_today: Ints  # of each node
    day: float = 0.0  # the UTC day of those stops, counted from 1970
    credit: float = 0.0  # the wait saved up, as a share of the budget of `memory_jobs` jobs
    jobs: float = 0.0  # all that it has seen begin
    delay_s: float = 0.0  # their total wait for boots


@dataclass(eq=False)
class Controller:
    """Keeps spare nodes on as the site's demand requires. Its fields are a policy file's keys."""

    roots: list[int]  # these three are a `Forest`
    trees: list[Number]
    leaves: list[Number]
    wait_j: NotNegative  # the joules that a second of waiting is worth, before feedback
    budget_s: NotNegative  # the mean wait to aim at
    memory_jobs: NotNegative  # the number of jobs over which a miss is made good
    # The relative price of energy in each UTC hour.
    weights: list[Number] = field(default_factory=lambda: [1.0] * 24)
    # If above 0, it acts as an IdleTimer with these three settings while the wait allows.
    timer_s: NotNegative = 0.0
    warm_pool: WholeNumber = 0
    min_on: WholeNumber = 0
    boot_wear_j: NotNegative = 0.0  # what a power cycle costs besides its energy
    min_on_s: NotNegative = 120.0  # before a node may be stopped
    min_off_s: NotNegative = 300.0  # before a node may be woken as a spare
    most_cycles: WholeNumber = 24  # of one node in a UTC day
    every_s: Positive = 60.0
    merge_repeats: bool = False  # whether a chain of retries, or an array, counts as one job
    # The names of the features that the trees split on, in the trees' numbering.
    features: list[str] = field(default_factory=FIRST_RELEASE_FEATURES.copy, repr=False)
    switches_power: ClassVar[bool] = True
    title: ClassVar[str] = "the capacity controller"
    _state: _State | None = field(default=None, init=False, repr=False)
    _model: spares.Model | None = field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        model = forest.Forest(self.roots, self.trees, self.leaves)
        has_settings = len(self.weights) == 24 and self.memory_jobs > 0
        if not (has_settings and model.is_sound(len(self.features), spares.OUTPUTS)):
            raise ValueError("the controller's model is damaged; write the file again")
        if unknown := set(self.features) - set(FEATURES):
            raise ValueError(
                f"the controller's model uses the feature {min(unknown)}, which this release does "
                "not have; write the file again"
            )

    @property
    def seen_wait_s(self) -> float:
        """The mean wait that it has seen itself add."""
        return self._state.delay_s / max(1, self._state.jobs) if self._state else 0.0

    def waiting(self, factor: float) -> "Controller":
        """Return a copy that aims at this many times the wait."""
        return replace(self, budget_s=self.budget_s * factor, wait_j=self.wait_j / factor)

    def decide(self, view: View) -> Plan:
        """Return the nodes to wake and to stop, so that the spare ones are worth their watts."""
        if not self._state or len(self._state.stops_today) != len(view.held):
            no_stops = np.zeros(len(view.held), np.int64)
            self._state, self._model = _State(FeatureTracker.starting_at(view), no_stops), None
        state = self._state
        features, jobs, delay_s = state.tracker.update(view, self.merge_repeats)
        state.jobs += jobs
        state.delay_s += delay_s
        whole_budget_s = self.memory_jobs * max(self.budget_s, _MIN_BUDGET_S)
        earned = (jobs * self.budget_s - delay_s) / whole_budget_s
        state.credit = min(_MAX_CREDIT, state.credit + earned)
        if self.timer_s and state.credit > _TAKEOVER_CREDIT:
            return self._timer(state.credit).decide(view)
        return self._plan_by_forest(view, features, state)

    def dump_state(self) -> dict[str, Any]:
        """Return its credit, its counts and what it has learnt of jobs, as plain data."""
        if not self._state:
            return {}
        return vars(self._state) | {"tracker": self._state.tracker.dump_state()}

    def load_state(self, state: Mapping[str, Any]) -> None:
        """Carry on from what `dump_state` returned."""
        if state:
            self._state = _State(
                **{**state, "tracker": FeatureTracker.from_state(state["tracker"])}
            )

    def _timer(self, credit: float) -> IdleTimer:
        after_s = self.timer_s * math.exp(_TIMER_GAIN * max(0.0, _LENGTHEN_CREDIT - credit))
        # An overdue node is noticed half a step late, on average.
        return IdleTimer(after_s - self.every_s / 2, self.warm_pool, self.min_on)

    def _plan_by_forest(self, view: View, features: Records, state: _State) -> Plan:
        if (day := view.now_s // DAY_S) != state.day:
            state.day, state.stops_today[:] = day, 0
        if self._model is None:
            self._model = self._model_for(view.site)
        exponent = min(_MAX_EXPONENT, max(_MIN_EXPONENT, -_GAIN * state.credit))
        wait_j = self.wait_j * math.exp(exponent)
        weight = self.weights[int(view.now_s // HOUR_S % 24)]
        terms = spares.Terms(wait_j, weight, self.min_on_s, self.min_off_s, self.most_cycles)
        nodes = spares.Nodes(
            view.now_s, view.power, view.since_s, view.usable, view.held, state.stops_today
        )
        if not (chosen := spares.choose(self._model, features, nodes, terms)):
            return NOTHING
        reason = f"spare nodes for the jobs expected, at {wait_j:.3g} J a second of waiting"
        return Plan(wake=chosen[0], sleep=chosen[1], reason=reason)

    def _model_for(self, site: Site) -> spares.Model:
        def mean_by_kind(values: Floats) -> Floats:
            means: Floats = np.bincount(site.kind, values) / np.bincount(site.kind).clip(1)
            return means

        # The file numbers the features in its own order, which may not be this release's.
        trees = np.array(self.trees, float).reshape(-1, forest.NODE_WIDTH)
        columns = np.array([FEATURES.index(name) for name in self.features])
        is_split = trees[:, forest.FEATURE] >= 0
        trees[is_split, forest.FEATURE] = columns[trees[is_split, forest.FEATURE].astype(int)]
        cycle_j = (site.boot_w - site.off_w) * (site.boot_s + site.stop_s) + self.boot_wear_j
        return spares.Model(
            roots=np.array(self.roots, np.int64),
            trees=trees,
            leaves=np.array(self.leaves, float).reshape(-1, spares.OUTPUTS),
            kind=site.kind,
            by_efficiency=np.argsort((site.full_w + site.idle_w) / site.cpus, kind="stable"),
            saved_w=mean_by_kind(site.idle_w - site.off_w),
            cycle_j=mean_by_kind(cycle_j),
            boot_s=mean_by_kind(site.boot_s),
        )
