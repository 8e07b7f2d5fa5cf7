"""Observe, decide, act, record."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from wattback import __version__
from wattback.core.arrays import Flags
from wattback.core.errors import InputError
from wattback.energy.config import NodeGroup
from wattback.live import lock, ownership, retries, safety, saving
from wattback.live.adapter import Adapter, ClusterError, Observation, Service, SetupFault, Verb
from wattback.live.journal import Entry, Journal
from wattback.live.safety import Guard, Limits, Step
from wattback.live.snapshot import Hardware, Picture, picture_of
from wattback.live.state import load_notes
from wattback.policy.plan import Plan
from wattback.policy.protocol import Policy, switches_power
from wattback.policy.view import Power, Site

_LANDING_S = 120  # a command that outlived us, or timed out, may still take effect
_TAKES_AWAY = (Verb.SLEEP, Verb.QUARANTINE)
_STALE = f"the look at the cluster is over {safety.STALE_S} s old"


@dataclass(frozen=True)
class Setup:
    """`key` changes when the policies do. `groups` are cluster.toml's, by node."""

    policies: Sequence[Policy] = ()
    key: str = ""
    predicted_kwh_a_day: float | None = None
    limits: Limits = Limits()  # noqa: RUF009 (it is frozen)
    groups: Mapping[str, NodeGroup] | None = None


def journal_folder(state: Path, apply: bool) -> Path:
    return state / ("apply" if apply else "shadow")


class Loop:
    """Holds the locks while its context is open. `tell` hears each entry of the journal."""

    def __init__(
        self,
        adapter: Adapter,
        setup: Setup,
        state: Path,
        apply: bool = False,
        tell: Callable[[Entry], None] = lambda _: None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.apply, self.clock = apply, clock
        self.folder = journal_folder(state, apply)
        self._hardware = Hardware(setup.groups or {})
        self.trouble = ""  # why the last cycle could not be trusted or finished
        self.looked_s: float | None = None  # when this process last read the cluster
        self._adapter, self._setup, self._tell = adapter, setup, tell
        self._locks = ExitStack()
        self._cluster_locked = False

    def __enter__(self) -> Self:
        with ExitStack() as locks:
            locks.enter_context(lock.folder_lock(self.folder.parent))
            self.journal = Journal(self.folder)
            key = f"{__version__} {self._setup.key}"
            self._notes = load_notes(self.folder / "notes", key)
            self._locks = locks.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._locks.close()

    @property
    def picture(self) -> Picture | None:
        return self._notes.picture

    def cycle(self) -> bool:
        """False if the cluster did not answer. What it or a policy did wrong is in `trouble`."""
        return self._turn(self._decide)

    def undo(self, retry: bool) -> bool:
        """One cycle of giving back what we hold. `retry` also wakes nodes that failed to boot."""
        return self._turn(lambda guard, _: guard.release(retry), retry)

    def _turn(self, decide: Callable[[Guard, Picture], None], retry_all: bool = False) -> bool:
        answered = True
        try:
            picture = self._look()
            holdings = self.journal.holdings
            due = holdings.failed_at if retry_all else retries.needed(picture, holdings)
            guard = Guard(picture, retries.made_due(holdings, due), self._setup.limits)
            decide(guard, picture)
            for step in guard.steps:
                fresh = 0 <= self.clock() - picture.view.now_s <= safety.STALE_S
                if fresh or step.action.verb not in _TAKES_AWAY:
                    self._act(step)
                else:
                    guard.withheld[_STALE] += len(step.action.nodes)
                    self.trouble = _STALE
            self.complain("withheld", "; ".join(guard.withheld), counts=guard.withheld)
        except ClusterError as error:
            self.trouble, answered = str(error), False
        self.complain("trouble", self.trouble)
        self._notes.save(self.folder / "notes")
        return answered

    def _write(self, event: str, **facts: Any) -> None:
        self._tell(self.journal.write(self.clock(), event, **facts))

    def complain(self, event: str, reason: str, **facts: Any) -> None:
        """Journal a condition when it begins or changes, and not in each cycle that it lasts."""
        if reason and reason != self._notes.complaints.get(event):
            self._write(event, reason=reason, **facts)
        self._notes.complaints[event] = reason

    def _look(self) -> Picture:
        now_s, notes = self.clock(), self._notes
        seen = self._adapter.observe()
        if not seen.nodes:
            raise ClusterError("the cluster lists no nodes")
        self._claim(seen.cluster)
        if self.apply:
            seen = self._yielding(seen, now_s)
        elif isinstance(seen.doubt, SetupFault):
            seen = replace(seen, doubt="")
        seen = _excluding(seen, self._setup.limits.exclude)
        site, pool = self._hardware.site(seen.nodes)
        if not self.apply:
            seen = notes.shadow.imagine(seen, site, pool, now_s)
        if not notes.picture or not _same_nodes(notes.picture.view.site, site):
            notes.start(self._setup.policies)
        before, notes.picture = notes.picture, picture_of(seen, site, pool, now_s, notes.picture)
        self.trouble, self.looked_s = seen.doubt, now_s
        self._record(before, notes.picture)
        return notes.picture

    def _yielding(self, seen: Observation, now_s: float) -> Observation:
        """Return the observation, with the sleeping nodes that others have marked left to them."""
        holdings = self.journal.holdings
        looked_s = max(holdings.counted_s, self.picture.view.now_s if self.picture else 0)
        watched = now_s - looked_s <= saving.GAP_S
        if names := ownership.newly_taken(seen.nodes, holdings, watched):
            self._write("taken", nodes=names, reason="drained or down, and not ours to resume")
        if names := ownership.given_back(seen.nodes, holdings):
            self._write("given_back", nodes=names)
        return replace(seen, nodes=ownership.left_down(seen.nodes, holdings.taken))

    def _claim(self, cluster: str) -> None:
        known = self.journal.holdings.cluster
        if known not in {"", cluster}:
            raise InputError(
                f"{self.folder} is the journal of {known}, and this cluster is {cluster}. "
                "Give each its own --state."
            )
        if self.apply and not self._cluster_locked:
            self._locks.enter_context(lock.cluster_lock(cluster))
            self._cluster_locked = True
        if not known:
            self._write("cluster", name=cluster)

    def _record(self, before: Picture | None, picture: Picture) -> None:
        """Journal what has happened by itself since the last look."""
        holdings, view = self.journal.holdings, picture.view
        asleep, on = picture.flags(holdings.asleep), view.power == Power.ON
        if before:
            # After a kill, the notes may be of a look before the last that was counted.
            counted = before.view.now_s < holdings.counted_s <= view.now_s
            ours = asleep | picture.marked | before.marked
            since_s = before.view.now_s
            asked = picture.flags(n for n, time_s in holdings.asleep.items() if time_s >= since_s)
            tally = saving.tally(before, picture, ours, asked, self._setup.predicted_kwh_a_day)
            if self._hardware.guessed and tally:
                tally["guessed_s"] = tally["watched_s"]
            self._write("cycle", tally={} if counted else tally, looked_s=view.now_s)
        landed = picture.flags(
            name for name, time_s in holdings.asleep.items() if view.now_s - time_s > _LANDING_S
        )
        if before:
            landed |= before.view.power != Power.ON
        failed = picture.service == Service.BOOT_FAILED
        settled = (on | (view.power == Power.OFF)) & ~picture.unfinished
        down = failed | (picture.service == Service.DOWN)
        self._note("back", "on again", asleep & on & landed & settled & ~down)
        new = failed & settled & ~on & ~picture.flags(holdings.failed_at)
        self._note("boot_failed", "it did not come up in time", new)
        mended = picture.flags(holdings.failures) & settled & ~failed
        self._note("mended", "its boot no longer counts as failed", mended)
        reset = picture.flags(
            name
            for name, (site, highest) in holdings.weights.items()
            if name in picture.index and not site < picture.weight[picture.index[name]] <= highest
        )
        self._note("unweighed", "its weight is the site's again", reset)

    def _note(self, event: str, reason: str, nodes: Flags) -> None:
        if nodes.any() and self.picture:
            self._write(event, nodes=self.picture.names(np.flatnonzero(nodes)), reason=reason)

    def _decide(self, guard: Guard, picture: Picture) -> None:
        notes, view = self._notes, picture.view
        plans: list[Plan] = []
        for adviser in notes.advisers:
            try:
                plans.append(adviser.advise(view))
            except Exception as error:  # whatever a policy does, nodes must still be woken
                self.trouble = f"{type(adviser.policy).__name__} failed: {error}"
        notes.holds |= {int(hold.node): hold for plan in plans for hold in plan.quarantine}
        # One that was in force and is gone was lifted by an administrator, who has the last word.
        done = self.journal.holdings.quarantined
        notes.holds = {
            node: hold
            for node, hold in notes.holds.items()
            if hold.until_s > view.now_s >= done.get(view.site.names[node], 0)
        }
        park = any(map(switches_power, self._setup.policies))
        guard.decide(plans, notes.holds.values(), self.trouble, park)

    def _act(self, step: Step) -> None:
        action = step.action
        terms = {
            key: value
            for key, value in (("until_s", action.until_s), ("weight", action.weight))
            if value is not None
        }
        self._write(action.verb, nodes=action.nodes, reason=action.reason, **terms, **step.facts)
        if self.apply:
            refused = dict(self._adapter.act(action))
        else:
            refused = dict(self._notes.shadow.act(action, self.clock()))
        done = [name for name in action.nodes if name not in refused]
        self._write("outcome", of=action.verb, nodes=done, refused=refused, **terms)


def _same_nodes(old: Site, new: Site) -> bool:
    """Policies keep their notes in arrays, by node and by kind."""
    return old.names == new.names and np.array_equal(old.kind, new.kind)


def _excluding(seen: Observation, names: frozenset[str]) -> Observation:
    if unknown := names - {node.name for node in seen.nodes}:
        doubt = f"--exclude names {min(unknown)}, which is no node of this cluster"
        seen = replace(seen, doubt=doubt)
    return replace(seen, nodes=[n.excluded() if n.name in names else n for n in seen.nodes])
