"""The safety rules: what the policies wish for goes in, and the actions that are allowed come out.

Adapters look at each node again as they act. These rules are the same for every scheduler.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from wattback.core.arrays import Flags, Floats, Ints
from wattback.live.adapter import Action, Service, Verb
from wattback.live.journal import Holdings
from wattback.live.retries import QUICK_TRIES, SLOW_S
from wattback.live.snapshot import Picture
from wattback.policy.limits import (
    ACTIONS_A_MINUTE,
    MIN_ON,
    QUARANTINE_S,
    SLEEPS_A_DAY,
    most_in_quarantine,
    most_not_ready,
)
from wattback.policy.plan import Hold, Plan
from wattback.policy.view import Power

STALE_S = 30  # from the start of a look to taking a node out of service
RETRY_S = 600  # after a failed boot; it doubles each time
BOOT_TRIES = 4
WEIGHT_STEPS = 8
_ZONE_LIMIT = "with more of a zone NotReady, Kubernetes would not replace a failed node's pods"


@dataclass(frozen=True)
class Limits:
    min_on: int = MIN_ON
    actions_a_minute: int = ACTIONS_A_MINUTE
    exclude: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Step:
    """An action, and what else the journal must know of it."""

    action: Action
    facts: Mapping[str, Any] = field(default_factory=dict)


class Guard:
    """Collects one cycle's `steps`, most urgent first, and counts what it `withheld` by cause."""

    def __init__(self, picture: Picture, holdings: Holdings, limits: Limits) -> None:
        self.steps: list[Step] = []
        self.withheld: Counter[str] = Counter()
        self._picture, self._holdings, self._limits = picture, holdings, limits
        self._view = view = picture.view
        self._budget = limits.actions_a_minute - holdings.spent(view.now_s)
        asleep = picture.flags(holdings.asleep)
        self._ours = picture.marked | asleep
        # A node that we asked to sleep may yet do so, though it still looks on.
        self._on = picture.serving & (view.power == Power.ON) & ~asleep
        self._free = view.usable.copy()
        self._wakeable = view.usable & (view.power == Power.OFF)
        self._not_ready = ~picture.ready | (view.power != Power.ON) | asleep
        self._site_weight = self._site_weights()

    def decide(self, plans: Sequence[Plan], holds: Iterable[Hold], doubt: str, park: bool) -> None:
        """With `park`, empty nodes in quarantine are switched off, as replay does."""
        view, picture = self._view, self._picture
        self._finish()
        self._substitute()
        for reason, nodes in picture.wanted.items():
            self._wake(np.flatnonzero(nodes & self._wakeable), reason)
        up = picture.serving & np.isin(view.power, (Power.ON, Power.STARTING))
        lacking = self._limits.min_on - up.sum() - self._woken()
        reason = f"fewer than {self._limits.min_on} nodes are on"
        self._wake(np.flatnonzero(self._wakeable)[: max(0, lacking)], reason)
        wanted = np.zeros_like(self._on)
        for plan in plans:
            wanted[plan.wake] = True
            self._wake(_among(plan.wake, self._wakeable), plan.reason)
        self._restore_zones()
        self._lift(picture.quarantined_until_s <= view.now_s, "its quarantine has ended")
        if doubt:
            self._withhold(doubt, sum(len(plan.sleep) for plan in plans))
            return
        self._retry(RETRY_S)
        for hold in holds:
            self._quarantine(hold)
        orders = [(plan.order, plan.reason) for plan in plans if plan.order is not None]
        order, reason = orders[0] if orders else (None, "no policy orders the nodes")
        self._weigh(
            self._site_weight if order is None else self._ordered(order), self._free, reason
        )
        for plan in plans:
            self._sleep(_among(plan.sleep, ~wanted), plan.reason)
        if park:
            self._park()

    def release(self, retry: bool) -> None:
        reason = "release"
        self._finish()
        self._lift(~np.isnan(self._picture.quarantined_until_s), reason)
        self._weigh(self._site_weight, self._picture.flags(self._holdings.weights), reason)
        self._wake(np.flatnonzero(self._wakeable & self._ours), reason)
        if retry:
            self._retry(0)

    def _withhold(self, cause: str, count: int) -> None:
        if count:
            self.withheld[cause] += int(count)

    def _afford(self, nodes: Ints) -> Ints:
        allowed = nodes[: max(0, self._budget)]
        self._budget -= len(allowed)
        cause = f"the limit of {self._limits.actions_a_minute} actions a minute"
        self._withhold(cause, len(nodes) - len(allowed))
        return allowed

    def _add(self, verb: Verb, nodes: Ints, reason: str, **more: Any) -> None:
        if len(nodes):
            own = {key: more.pop(key) for key in ("until_s", "weight") if key in more}
            names = self._picture.names(nodes)
            self.steps.append(Step(Action(verb, names, reason or "the policy asked", **own), more))

    def _woken(self) -> int:
        return sum(len(step.action.nodes) for step in self.steps if step.action.verb == Verb.WAKE)

    def _finish(self) -> None:
        nodes = np.flatnonzero(self._picture.unfinished & self._ours)
        self._add(Verb.FINISH, nodes, "an earlier action needs one more step")

    def _wake(self, nodes: Ints, reason: str) -> None:
        nodes = self._afford(nodes)
        self._wakeable[nodes] = False
        self._add(Verb.WAKE, nodes, reason)

    def _substitute(self) -> None:
        pool = self._picture.pool
        owed = np.flatnonzero(self._picture.flags(self._holdings.owed))
        for needed in np.unique(pool[owed]):
            failed = owed[pool[owed] == needed]
            nodes = self._afford(np.flatnonzero(self._wakeable & (pool == needed))[: len(failed)])
            self._wakeable[nodes] = False
            names = self._picture.names(failed[: len(nodes)])
            self._add(Verb.WAKE, nodes, "in place of a node that failed to boot", instead_of=names)

    def _zones(self) -> Iterator[tuple[Flags, int]]:
        """Yield each zone's nodes, and how many of them may be not ready."""
        zone = self._picture.zone
        for number in np.unique(zone[zone >= 0]):
            yield zone == number, most_not_ready(int(np.count_nonzero(zone == number)))

    def _restore_zones(self) -> None:
        """Wake nodes where failures have taken a zone past its limit."""
        power = self._view.power
        woken = self._view.usable & (power == Power.OFF) & ~self._wakeable
        lasting = self._not_ready & (power != Power.STARTING) & ~woken
        for members, most in self._zones():
            excess = max(0, np.count_nonzero(lasting & members) - most)
            self._wake(np.flatnonzero(self._wakeable & members)[:excess], _ZONE_LIMIT)

    def _may_stop(self, nodes: Ints) -> Ints:
        """Return those of these nodes that the cluster's own controllers can do without."""
        for reason, wanted in self._picture.wanted.items():
            self._withhold(reason, int(np.count_nonzero(wanted[nodes])))
            nodes = _among(nodes, ~wanted)
        for members, most in self._zones():
            room = max(0, most - np.count_nonzero(self._not_ready & members))
            beyond = _among(nodes, members)[room:]
            self._withhold(_ZONE_LIMIT, len(beyond))
            nodes = nodes[~np.isin(nodes, beyond)]
        return nodes

    def _retry(self, after_s: float) -> None:
        picture, failures = self._picture, self._holdings.failures
        due = {
            name
            for name, time_s in self._holdings.failed_at.items()
            if failures[name] < BOOT_TRIES
            and self._view.now_s - time_s >= after_s * 2 ** (failures[name] - 1)
        }
        # A job waits for these, having no other node.
        awaited = picture.names(np.flatnonzero(picture.marked & (self._view.held > 0)))
        due |= {
            name
            for name in self._holdings.failed_at.keys() & awaited
            if failures[name] < QUICK_TRIES
            or self._view.now_s - self._holdings.failed_at[name] >= SLOW_S
        }
        ready = self._ours & (picture.service == Service.BOOT_FAILED) & ~picture.unfinished
        self._wake(np.flatnonzero(picture.flags(due) & ready), "another try after a failed boot")

    def _lift(self, due: Flags, reason: str) -> None:
        settled = self._view.power != Power.STOPPING  # or its mark could be set again behind us
        self._add(Verb.LIFT, self._afford(np.flatnonzero(due & settled)), reason)

    def _spare(self, nodes: Ints) -> Ints:
        """As many of these nodes as can be done without."""
        allowed = nodes[: max(0, self._on.sum() - self._limits.min_on)]
        self._withhold(f"keeping {self._limits.min_on} on", len(nodes) - len(allowed))
        allowed = self._afford(allowed)
        self._on[allowed] = False
        return allowed

    def _quarantine(self, hold: Hold) -> None:
        view = self._view
        if not (self._on[hold.node] and view.usable[hold.node]):
            return
        held = np.count_nonzero(~np.isnan(self._picture.quarantined_until_s))
        held += sum(step.action.verb == Verb.QUARANTINE for step in self.steps)
        most = most_in_quarantine(len(view.power))
        if held >= most:
            self._withhold(f"at most {most} in quarantine", 1)
            return
        until_s = float(min(hold.until_s, view.now_s + QUARANTINE_S))
        nodes = self._spare(np.array([hold.node]))
        self._free[nodes] = False
        self._add(Verb.QUARANTINE, nodes, hold.reason, until_s=until_s)

    def _sleep(self, nodes: Ints, reason: str) -> None:
        view = self._view
        nodes = _among(nodes, self._on & view.usable & (view.held == 0))
        worn = {name for name, n in self._holdings.sleeps_today.items() if n >= SLEEPS_A_DAY}
        rested = _among(nodes, ~self._picture.flags(worn))
        self._withhold(f"at most {SLEEPS_A_DAY} power cycles a day", len(nodes) - len(rested))
        nodes = self._spare(self._may_stop(rested))
        self._not_ready[nodes] = True
        self._add(Verb.SLEEP, nodes, reason)

    def _park(self) -> None:
        """Only once in a quarantine: whoever switches the node on again is working on it."""
        picture, view = self._picture, self._view
        held = (picture.service == Service.QUARANTINED) & (picture.quarantined_until_s > view.now_s)
        empty = (view.power == Power.ON) & (view.held == 0) & ~picture.flags(self._holdings.parked)
        nodes = self._afford(self._may_stop(np.flatnonzero(held & empty)))
        self._add(Verb.SLEEP, nodes, "it is empty, and in quarantine", quarantined=True)

    def _site_weights(self) -> Floats:
        """Each node's weight without us."""
        weight = self._picture.weight.copy()
        for name, (site, _) in self._holdings.weights.items():
            if name in self._picture.index:
                weight[self._picture.index[name]] = site
        return weight

    def _ordered(self, order: Floats) -> Floats:
        """Weights that follow `order` within a kind, and stay below the site's next weight."""
        site, kind = self._site_weight, self._picture.view.site.kind
        levels = np.unique(site[~np.isnan(site)])
        room = np.minimum(np.diff(levels, append=np.inf), WEIGHT_STEPS)
        steps = dict(zip(levels, room, strict=True))
        groups = defaultdict(list)
        for node in np.flatnonzero(~np.isnan(site)):
            groups[kind[node], site[node]].append(node)
        weight = site.copy()
        for (_, level), nodes in groups.items():
            ahead = np.searchsorted(np.sort(order[nodes]), order[nodes])
            # However few the best nodes are, they stay ahead of the rest.
            step = np.maximum(ahead * steps[level] // len(nodes), ahead > 0)
            weight[nodes] += np.minimum(step, steps[level] - 1)
        return weight

    def _weigh(self, weight: Floats, among: Flags, reason: str) -> None:
        wrong = among & (np.abs(weight - self._picture.weight) > 0)
        for value in self._afford(np.unique(weight[wrong]).astype(np.int64)):
            nodes = np.flatnonzero(wrong & (weight == value))
            site = self._site_weight[nodes].astype(int).tolist()
            self._add(Verb.WEIGH, nodes, reason, weight=int(value), site_weights=site)


def _among(nodes: Ints, flags: Flags) -> Ints:
    return nodes[flags[nodes]]
