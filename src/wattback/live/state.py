"""What the loop remembers but can do without: the last look, and the policies' own notes."""

import copy
import os
import pickle
from collections.abc import Sequence
from dataclasses import dataclass, field
from math import inf
from pathlib import Path
from typing import Any

import numpy as np
from isal import igzip
from numpy.lib.recfunctions import require_fields

from wattback.core.arrays import Ints, Records
from wattback.live import private
from wattback.live.shadow import Shadow
from wattback.live.snapshot import Picture, with_news
from wattback.policy.plan import Hold, Plan
from wattback.policy.protocol import Policy, ask
from wattback.policy.view import JOB, View

_EARLY = 0.9  # of a policy's interval: cron does not keep exact time


@dataclass
class Adviser:
    """One policy, the news that it has not heard, and its last plan."""

    policy: Policy
    asked_s: float = -inf
    news: list[tuple[Records, Records, Ints]] = field(default_factory=list)
    plan: Plan = field(default_factory=Plan)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Stored job records may lack fields that were added since. Those become zero."""
        vars(self).update(state)
        self.news = [
            (require_fields(jobs, JOB), seats, failed) for jobs, seats, failed in self.news
        ]

    def advise(self, view: View) -> Plan:
        """A new plan if one is due. Until then, its order and its undone wakes stand."""
        self.news.append((view.ended, view.seats, view.failed))
        if 0 <= view.now_s - self.asked_s < _EARLY * self.policy.every_s:
            wake = self.plan.wake[view.since_s[self.plan.wake] <= self.asked_s]
            return Plan(wake=wake, order=self.plan.order, reason=self.plan.reason)
        news, self.news = self.news, []
        plan = ask(self.policy, with_news(view, news))
        wake, sleep = _once(plan.wake), _once(plan.sleep)
        order = self.plan.order if plan.order is None else np.asarray(plan.order)
        self.plan = Plan(wake, sleep, order, plan.quarantine, plan.reason or self.plan.reason)
        self.asked_s = view.now_s
        return self.plan


def _once(nodes: Ints) -> Ints:
    """Each once, in the policy's order."""
    return nodes[np.sort(np.unique(nodes, return_index=True)[1])]


@dataclass
class Notes:
    """`key` stands for the policies and the release. Notes under another key are not used."""

    key: str
    advisers: list[Adviser] = field(default_factory=list)
    picture: Picture | None = None
    holds: dict[int, Hold] = field(default_factory=dict)  # asked for, and not yet in force
    shadow: Shadow = field(default_factory=Shadow)
    complaints: dict[str, str] = field(default_factory=dict)  # as last journalled, by event

    def start(self, policies: Sequence[Policy]) -> None:
        """Forget all that goes by a node's number."""
        self.advisers = [Adviser(copy.deepcopy(policy)) for policy in policies]
        self.picture, self.holds = None, {}

    def save(self, file: Path) -> None:
        file.parent.mkdir(private.FOLDER, exist_ok=True)
        draft = file.with_suffix(".draft")
        draft.unlink(missing_ok=True)
        draft.touch(private.FILE)
        with igzip.IGzipFile(draft, "wb", 1) as out:  # type: ignore[no-untyped-call]
            pickle.dump(self, out, protocol=5)  # which does not copy arrays
        draft.replace(file)


def load_notes(file: Path, key: str) -> Notes:
    """A pickle can run code, so it is read only if no other user could have written it."""
    try:
        with file.open("rb") as stored:
            facts = os.fstat(stored.fileno())
            if facts.st_uid == os.geteuid() and not facts.st_mode & 0o022:
                with igzip.IGzipFile(fileobj=stored) as packed:  # type: ignore[no-untyped-call]
                    notes: Notes = pickle.load(packed)
                if notes.key == key:
                    return notes
    except Exception:  # a damaged pickle may raise anything
        pass
    return Notes(key)
