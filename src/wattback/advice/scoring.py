"""Scores chosen changes on the later part of a History. Nothing here changes the plan."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from wattback.advice import ranges
from wattback.advice.result import Effect, Way
from wattback.advice.scenarios import scenario_of
from wattback.core import parallel, progress
from wattback.core.parallel import Memo
from wattback.core.ranges import Range
from wattback.core.units import DAY_US, KWH_J, SECOND_US
from wattback.history.history import Span
from wattback.ledger.result import Audit
from wattback.levers.candidates import ROUNDING, Candidates, PlanLimits, policies_of
from wattback.policy.protocol import switches_power
from wattback.simulation import fidelity, without
from wattback.simulation.closeness import Closeness
from wattback.simulation.initial_state import REPAIR_US
from wattback.simulation.measure import Change
from wattback.simulation.noise import RUNS
from wattback.simulation.rules import in_force
from wattback.simulation.scenario import Scenario, ScenarioKey
from wattback.simulation.scoring import ScoredRun, Scorer
from wattback.simulation.site_rules.learning import with_learnt_rules
from wattback.simulation.workload import Workload

AS_LOGGED, RESCHEDULED = "as_logged", "rescheduled"
_SETTLING_US = DAY_US  # in which idle timers have run out


@dataclass
class PlanScorer:
    """Replays changes over the `later` span, and over the whole log for their ranges.

    `audit` is of the whole log. Each replay is made once. If it `is_settled`, changes act from the
    log's start, so that the time which they take to settle is in no figure.
    """

    workload: Workload
    audit: Audit
    earlier: Span
    later: Span
    limits: PlanLimits
    is_settled: bool = False
    _scorers: Memo[Scorer] = field(default_factory=Memo)
    _weeks: Memo[ranges.Weeks] = field(default_factory=Memo)
    _with_rules: Memo[Workload] = field(default_factory=Memo)
    _closeness: Memo[Closeness | None] = field(default_factory=Memo)

    @property
    def with_rules(self) -> Workload:
        """The workload to reschedule, which has the site's rules as the earlier part shows them."""
        return self._with_rules.get((), lambda: with_learnt_rules(self.workload, self.earlier))

    @property
    def closeness(self) -> Closeness | None:
        """How close our scheduler's waits are to the log's, or None if too far to be used."""
        return self._closeness.get((), self._if_close)

    def _if_close(self) -> Closeness | None:
        """Reschedule a large log whole only if a sample of it comes close."""
        workload, later = self.with_rules, self.later
        progress.tell("Comparing our scheduler's waits with the log's")
        if fidelity.is_large(workload) and not fidelity.if_close(*fidelity.sample(workload, later)):
            return None
        return fidelity.if_close(workload, later)

    def prepare(self) -> None:
        """Make the replays that are the same for every plan."""
        parallel.together(lambda: self.closeness, self.against, lambda: self._weekly(()))

    @property
    def ways(self) -> tuple[str, ...]:
        """The ways to start jobs that are scored: rescheduled too, if its waits are the log's."""
        return (AS_LOGGED, RESCHEDULED) if self.closeness else (AS_LOGGED,)

    def settled(self) -> "PlanScorer":
        """Return the scorer in whose later part the changes have long been in force."""
        return replace(self, is_settled=True, _weeks=Memo())

    def _scenario(self, changes: Candidates, base: Scenario) -> Scenario:
        since_us = self.earlier[0] if self.is_settled and changes else self.later[0]
        return scenario_of(changes, base, (since_us, self.later[1]))

    def against(self, way: str = AS_LOGGED, beside: Candidates = ()) -> Scorer:
        """Return the scorer of the later part whose baseline has only these changes."""
        base = self._scenario(beside, Scenario(reschedule=way == RESCHEDULED))

        def scorer() -> Scorer:
            workload = self.with_rules if base.reschedule else self.workload
            if beside:
                return Scorer(workload, base, self.later, audited=False, parent=self.against(way))
            runs = 1 if fidelity.is_large(workload) else RUNS
            return Scorer(workload, base.baseline, self.later, way == AS_LOGGED, runs=runs)

        return self._scorers.get(ScenarioKey(base), scorer)

    def run(self, changes: Candidates, way: str = AS_LOGGED, beside: Candidates = ()) -> ScoredRun:
        """Return the later part with these changes, against that with only those `beside` them.

        Its waits are those of one run. `change` has the mean of several, if it is rescheduled.
        """
        scorer = self.against(way, beside)
        if not changes:
            return scorer.baseline
        return scorer.first_run(self._scenario(changes, scorer.base), "Scoring")

    def change(self, changes: Candidates, way: str, beside: Candidates = ()) -> Change:
        """Return what these changes do to the later part, with the queue's noise measured."""
        scorer = self.against(way, beside)
        return scorer.run(self._scenario(changes, scorer.base), "Scoring").change

    def ways_by_saving(self, changes: Candidates, beside: Candidates = ()) -> list[str]:
        """Return the ways to start jobs. The first, which is quoted, saves least."""
        runs = parallel.each(lambda way: self.run(changes, way, beside), self.ways)
        # Equal savings differ by rounding, and then the log's own starts are quoted.
        saved = [round(run.change.supported(self.limits.goal), 6) for run in runs]
        return sorted(self.ways, key=dict(zip(self.ways, saved, strict=True)).__getitem__)

    def effect(self, changes: Candidates, beside: Candidates = ()) -> Effect:
        """Return what these changes save and cost, in the way to start jobs that saves less."""
        after, before, (way, *others) = parallel.together(
            partial(self._weekly, (*beside, *changes)),
            partial(self._weekly, beside),
            partial(self.ways_by_saving, changes, beside),
        )
        by_way = {each: self.run(changes, each, beside).change for each in self.ways}
        goal = self.limits.goal
        # An offer's waits are held to no limit in the way that is not quoted, so one run will do.
        is_offer = any(each.instructions.needs for each in changes)
        by_way |= {
            each: self.change(changes, each, beside) for each in ([way] if is_offer else by_way)
        }
        change = by_way[way]
        # Queue noise neither breaks a limit nor excuses one.
        is_noise = change.wait_noise and change.wait_noise.within_noise
        wait_s = by_way[AS_LOGGED if is_noise else way].added_wait_s
        must_save = not any(each.frees_capacity for each in changes)
        breaks = tuple(self._breaks(change, wait_s, must_save))
        other = [
            Way(o, by_way[o].supported_kwh, by_way[o].added_wait_s, by_way[o].wait_noise)
            for o in others
        ]
        effect = Effect(
            saves_kwh=change.supported_kwh,
            saves_facility_kwh=change.supported_kwh * self.workload.settings.marginal_pue,
            saves_cost=change.supported_cost,
            saves_co2_kg=change.supported_co2_kg,
            doubtful_kwh=change.doubtful_kwh,
            freed_node_hours=change.freed_node_hours,
            added_wait_s=change.added_wait_s,
            wait=change.wait,
            wait_noise=change.wait_noise,
            deferred_wait=change.deferred_wait,
            changed_requests=change.changed_requests,
            boots=change.boots,
            jobs_cut_short=change.jobs_cut_short,
            unfinished_jobs=change.unfinished_jobs,
            slowdown=change.slowdown,
            slowdown_by_application=_around(change.slowdown, change.slowdown_error, lowest=0.0),
            saves_by_application_kwh=_around(change.supported_kwh, change.saved_error_kwh),
            jobs_past_limit=change.jobs_past_limit,
            keeps_limits=not breaks,
            breaks=breaks,
            way=way,
            other_way=other[0] if other else None,
        )
        effect = self._with_boot_figures(effect)
        # Where rescheduling saved less in the scored period, a year is lowered in proportion.
        as_logged = by_way[AS_LOGGED].supported(goal)
        lowered = max(0.0, change.supported(goal) / as_logged) if as_logged > 0 else 1.0
        taken_out = in_force(self.workload, Scenario(policies=policies_of(changes))).without
        lowered *= without.yearly_weight(self.workload, taken_out, (self.earlier[0], self.later[1]))
        return ranges.with_ranges(effect, after - before, lowered, self.later, self.audit)

    def predicted_kwh_a_day(self, changes: Candidates) -> float:
        """Return what `replay --policy` gives for these changes' policy file, on the later part."""
        policies = tuple(each.live for each in changes if each.live)
        # Power control acts only in the later part anyway, so that replay may be the plan's own.
        planned = policies_of(changes)
        if (
            len(planned) == len(policies) == 1
            and planned[0] is policies[0]
            and switches_power(planned[0])
        ):
            saved_kwh = self.run(changes).change.saved_kwh
        else:
            scenario = Scenario(policies=policies, live_limits=True)
            scenario = replace(scenario, since_us=self.later[0], until_us=self.later[1])
            saved_kwh = self.against().change(scenario, "Replaying the policy file").saved_kwh
        return saved_kwh / ranges.covered_days(self.workload, self.later)

    def _weekly(self, changes: Candidates) -> ranges.Weeks:
        whole = (self.earlier[0], self.later[1])
        scenario = scenario_of(changes, Scenario(), whole) if changes else Scenario()

        def by_week() -> ranges.Weeks:
            progress.tell("Replaying the whole log, week by week")
            settling_us = min(_SETTLING_US, (self.earlier[1] - whole[0]) // 2)
            counted = (whole[0] + settling_us, whole[1]) if self.is_settled else whole
            return ranges.weekly(self.workload, scenario, counted, self.later[0])

        return self._weeks.get(ScenarioKey(scenario), by_week)

    def _breaks(self, change: Change, added_wait_s: float, must_save: bool) -> Iterator[str]:
        limits = self.limits
        if added_wait_s > limits.wait_s:
            yield (
                f"it added {added_wait_s:,.0f} s of mean wait, and the limit is "
                f"{limits.wait_s:,.0f} s"
            )
        if limits.slowdown is not None and change.slowdown > limits.slowdown + ROUNDING:
            yield f"it slowed jobs by {change.slowdown:.1%}, and the limit is {limits.slowdown:.1%}"
        if change.boots > limits.cycles * self.workload.node_days(self.later):
            yield f"it needed more than {limits.cycles} power cycles for each node and day"
        if change.jobs_cut_short:
            yield f"it cut short jobs that would have succeeded ({change.jobs_cut_short:,})"
        if change.jobs_unplaced:
            yield f"it left jobs with no nodes to run on ({change.jobs_unplaced:,})"
        if must_save and change.saved(limits.goal) <= 0:
            yield f"it saved no {limits.goal.noun}"

    def _with_boot_figures(self, effect: Effect) -> Effect:
        """Return an effect with its saving for each boot, and the share of boots that may fail.

        As in `replay --boot-failure`, a failed boot wastes a boot and then an hour at idle power,
        and another node must boot. If a boot saves s and a failure wastes w, nothing is left when
        the share s / (s + w) of all boots fail. In money, a failure also costs `boot_cost`.
        """
        if effect.boots <= 0:
            return effect
        site, audit = self.workload.site, self.against().audit
        wasted_j = (site.boot_w - site.off_w) * site.boot_s
        wasted_j += (site.idle_w - site.off_w) * REPAIR_US / SECOND_US
        kwh, wasted_kwh = effect.saves_kwh / effect.boots, float(np.mean(wasted_j)) / KWH_J
        cost = None if effect.saves_cost is None else effect.saves_cost / effect.boots
        gain, loss = kwh, wasted_kwh
        if (wear := self.workload.settings.config.boot_cost) and cost is not None and audit.cost:
            energy_cost = audit.cost - (audit.demand.cost if audit.demand else 0)
            price = energy_cost / audit.facility_kwh * self.workload.settings.marginal_pue
            gain, loss = cost, wasted_kwh * price + wear
        return replace(
            effect,
            saves_per_boot_kwh=kwh,
            saves_per_boot_cost=cost,
            break_even_failed_boots=gain / (gain + max(0.0, loss)) if gain > 0 else 0.0,
        )


def _around(mean: float, error: float | None, lowest: float = -np.inf) -> Range | None:
    return Range(max(lowest, mean - error), mean + error) if error else None
