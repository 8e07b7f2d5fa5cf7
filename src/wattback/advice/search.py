"""Chooses the actions on the earlier part of a history, and proves them on the later part.

The later part never makes an action bolder: it can only make one more cautious, or drop it.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from wattback import progress
from wattback.advice import candidates
from wattback.advice.candidates import Search, Setting
from wattback.advice.result import KINDS, Tried
from wattback.history.history import Span
from wattback.provisioning.tuning import Limits
from wattback.simulation import measure, waits
from wattback.simulation.measure import Change
from wattback.simulation.periods import Judge, Judged
from wattback.simulation.run import simulate
from wattback.simulation.scenario import Scenario
from wattback.simulation.workload import Workload

LEAST_SHARE = 0.0005  # of the energy, for an action to be worth its trouble
_CLOSE_SHARE, _CLOSE_S = 0.2, 60.0  # for rescheduled waits to count as like the log's
_MOST_RESCHEDULED = 300_000  # tasks
_HOPELESS = ("it saved next to nothing", "it cost energy")  # no more cautious setting will pay
# These save by emptying nodes, and so may pay only once empty nodes sleep.
_WITH_POWER = ("node_order", "packing")


@dataclass(frozen=True)
class Step:
    """An action that held: alone, with those before it, and alone on the `early` part."""

    kind: str
    setting: Setting
    early: Change | None
    alone: Judged
    together: Judged


@dataclass(frozen=True)
class Found:
    """`rescheduled` has the steps under our scheduler, if its waits are close."""

    early: Judge
    late: Judge
    steps: tuple[Step, ...]
    tried: tuple[Tried, ...]
    rescheduled: tuple[Change, ...] | None
    rescheduled_plan: Change | None


def scenario_of(settings: Iterable[Setting], base: Scenario, span: Span) -> Scenario:
    """Power control starts with the span. Policies that learn of nodes run from the first."""
    scenario = base
    for setting in settings:
        changes = {name: value for name, value in setting.items() if name != "other"}
        changes["policies"] = (*scenario.policies, *setting.get("policies", ()))
        scenario = replace(scenario, **changes)
    return replace(scenario, power_since_us=span[0], until_us=span[1])


def find(workload: Workload, spans: tuple[Span, Span], limits: Limits, seed: int) -> Found:
    early, late = (Judge(workload, Scenario(), span) for span in spans)
    baseline_j = measure.run_s(workload, early.baseline.trace, early.span) * workload.watts
    unused_kwh = sum(early.audit.lines[name].kwh for name in ("idle", "off"))
    search = Search(workload, early.span, limits, seed, unused_kwh, baseline_j)
    proof = _Proof(search, early, late)
    steps: list[Step] = []
    tried: dict[str, str] = {}
    for kind in KINDS:
        progress.tell(f"Trying {kind.replace('_', ' ')}")
        settings = candidates.BY_KIND[kind](search)
        found = settings if isinstance(settings, str) else proof.steps_with(kind, settings, steps)
        if isinstance(found, str):
            tried[kind] = found
        else:
            steps = found
    for step in steps:
        tried.pop(step.kind, None)
    left_out = tuple(Tried(*item) for item in tried.items())
    return Found(early, late, tuple(steps), left_out, *_rescheduled(late, steps))


def _settings(steps: list[Step]) -> list[Setting]:
    return [step.setting for step in steps]


def _judged(judge: Judge, settings: Iterable[Setting], kind: str) -> Judged:
    return judge(scenario_of(settings, judge.base, judge.span), f"Replaying {kind}")


def _fault(judge: Judge, limits: Limits, change: Change, before_kwh: float = 0.0) -> str | None:
    node_days = judge.workload.node_days(judge.span)
    if change.jobs_cut_short:
        return "it cut short jobs that would have succeeded"
    if change.saved_kwh - before_kwh <= LEAST_SHARE * judge.audit.covered_kwh:
        return _HOPELESS[change.saved_kwh < before_kwh]
    if change.added_wait_s > limits.wait_s:
        return f"the added wait came to {change.added_wait_s:,.0f} s"
    return "it needed too many power cycles" if change.boots > limits.cycles * node_days else None


@dataclass
class _Proof:
    search: Search
    early: Judge
    late: Judge
    _known: list[tuple[list[Setting], Change]] = field(default_factory=list)

    def steps_with(self, kind: str, settings: list[Setting], steps: list[Step]) -> list[Step] | str:
        """These steps and one of this kind, or why there is none."""
        search, powered = self.search, any(step.kind == "power" for step in steps)
        if kind == "node_order":
            settings = [settings[powered]]
        found = self._extended(kind, settings, [], steps)
        if kind not in _WITH_POWER or found not in _HOPELESS:
            return found
        # It may pay beside a timer, even one that has nothing to switch off without it.
        if powered:
            beside = search.timer
        else:
            base = scenario_of(settings, Scenario(), search.span)
            beside = search.tuned_timer(search.limits, base)
        if not beside:
            return found
        if not powered:
            together = _judged(self.late, [*_settings(steps), beside], "power")
            steps = [*steps, self._step("power", beside, None, together)]
        return self._extended(kind, settings, [beside], steps)

    def _early(self, settings: list[Setting], kind: str) -> Change:
        change = next((change for known, change in self._known if known == settings), None)
        if not change:
            change = _judged(self.early, settings, kind).change
            self._known.append((settings, change))
        return change

    def _step(self, kind: str, setting: Setting, early: Change | None, together: Judged) -> Step:
        only = together.trace.scenario == scenario_of([setting], self.late.base, self.late.span)
        alone = together if only else _judged(self.late, [setting], kind)
        return Step(kind, setting, early, alone, together)

    def _extended(
        self, kind: str, settings: list[Setting], beside: list[Setting], steps: list[Step]
    ) -> list[Step] | str:
        """Adds the first setting that pays early, `beside` others, and then holds late."""
        search, late, limits, reason = self.search, self.late, self.search.limits, _HOPELESS[0]
        before_kwh = steps[-1].together.change.saved_kwh if steps else 0.0
        floor = self._early(beside, kind)
        roomy = replace(limits, wait_s=limits.wait_s + floor.added_wait_s)
        for setting in filter(None, (candidates.resolved(search, each) for each in settings)):
            # The earlier part taught the controller, so the timer stands in for it there.
            taught = kind == "power" and "policies" in setting
            stand_in = search.timer if taught else setting
            first = self._early([*beside, stand_in], kind) if stand_in else None
            fault = _fault(self.early, roomy, first, floor.saved_kwh) if first else None
            if fault and not taught:
                reason = fault
                if fault in _HOPELESS:
                    break
                continue
            together = _judged(late, [*_settings(steps), setting], kind)
            if fault := _fault(late, limits, together.change, before_kwh):
                reason = f"on the later part, {fault}" + " with the other actions" * bool(steps)
                continue
            step = self._step(kind, setting, None if beside else first, together)
            if not (taught and self._timer_matches(step.alone.change)):
                return [*steps, step]
        return reason

    def _timer_matches(self, controller: Change) -> bool:
        """A daemon is advised only if Slurm's own timer saves less, or breaks a limit."""
        if not self.search.timer:
            return False
        timer = _judged(self.late, [self.search.timer], "power").change
        sound = not _fault(self.late, self.search.limits, timer)
        return sound and controller.saved_kwh <= 1.01 * timer.saved_kwh


def _rescheduled(late: Judge, steps: list[Step]) -> tuple[tuple[Change, ...] | None, Change | None]:
    workload, base = late.workload, Scenario(reschedule=True)
    if not steps or len(workload.tasks) > _MOST_RESCHEDULED:
        return None, None
    logged_s, ours_s = (
        waits.mean_s(workload, waits.of_tasks(workload, trace, late.span))
        for trace in (late.baseline.trace, simulate(workload, base, doing="Rescheduling"))
    )
    if abs(ours_s - logged_s) > max(_CLOSE_S, _CLOSE_SHARE * logged_s):
        return None, None
    judge = Judge(workload, base, late.span)
    alone = tuple(_judged(judge, [step.setting], step.kind).change for step in steps)
    settings = _settings(steps)
    return alone, alone[0] if len(steps) == 1 else _judged(judge, settings, "the plan").change
