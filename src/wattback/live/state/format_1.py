"""Reads the first release's state file, a pickle of its own classes, as the data of format 2."""

import pickle
from dataclasses import fields
from functools import reduce
from io import BufferedIOBase
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.lib.recfunctions import require_fields

from wattback.levers import policy_file
from wattback.live.runner import Events
from wattback.live.state.loop_state import Data, key_of
from wattback.policy.view import JOB, Power

FILE_NAME = "notes"
_KINDS = {
    "IdleTimer": "idle_timer",
    "Quarantine": "quarantine",
    "NodeOrder": "node_order",
    "Controller": "capacity",
}


class _Unpickler(pickle.Unpickler):
    """Reads each of that release's objects as a bag of attributes, with its class's name."""

    def find_class(self, module: str, name: str) -> Any:
        if not module.startswith("wattback."):
            return super().find_class(module, name)
        return Power if name == "Power" else type(name, (SimpleNamespace,), {})


def read(stream: BufferedIOBase) -> Data:
    """Return the state in a file of format 1. It can run code, so the file must be trusted."""
    old = _Unpickler(stream).load()
    return {
        "key": key_of([_with_same_settings(each.policy) for each in old.advisers]),
        "policies": [_runner(each) for each in old.advisers],
        "snapshot": _snapshot(old.picture) if old.picture else None,
        "holds": [vars(hold) for hold in old.holds.values()],
        "shadow": _shadow(old.shadow),
        "conditions": old.complaints,
    }


def _with_same_settings(old: Any) -> Any:
    cls: Any = policy_file.kinds()[_KINDS[type(old).__name__]]
    names = {each.name for each in fields(cls) if each.init} & vars(old).keys()
    return cls(**{name: getattr(old, name) for name in names})


def _snapshot(old: Any) -> Data:
    count, view = len(old.index), vars(old.view) | {"site": vars(old.view.site)}
    added = {"wanted": {}, "zone": np.full(count, -1), "ready": np.ones(count, bool)}
    return {**vars(old), "view": view, **added}


def _shadow(old: Any) -> Data:
    kept = {"power": old.power, "quarantined": old.quarantined, "weights": old.weights}
    return kept | {"delayed": old.late, "observed_s": old.looked_s}


def _runner(old: Any) -> Data:
    cycles = (Events(require_fields(ended, JOB), *rest) for ended, *rest in old.news)
    return {
        "asked_s": old.asked_s,
        "unseen": vars(reduce(Events.followed_by, cycles, Events())),
        "plan": vars(old.plan),
        "state": _policy_state(old.policy),
    }


def _policy_state(old: Any) -> Data:
    kind = _KINDS[type(old).__name__]
    if kind == "quarantine" and len(old._nodes):
        return _quarantine_state(old)
    if kind == "node_order" and len(old._failures):
        sums = dict(zip(("watched_s", "work_s", "work_by_length"), old._sums, strict=True))
        return {"order": old.order, "totals": {"failures": old._failures, **sums}}
    if kind == "capacity" and getattr(old, "_notes", None):
        return _controller_state(old._notes)
    return {}


def _quarantine_state(old: Any) -> Data:
    score, scored_s, held_until_s, only_user, last_user = old._nodes.T.copy()
    user_jobs, user_crashes = old._users.T.copy()
    return {
        "score": score,
        "scored_s": scored_s,
        "held_until_s": held_until_s,
        "only_user": only_user.astype(np.int64),
        "last_user": last_user.astype(np.int64),
        "user_jobs": user_jobs,
        "user_crashes": user_crashes,
    }


def _controller_state(old: Any) -> Data:
    from wattback.levers.power.controller import FIRST_RELEASE_FEATURES  # which imports Numba

    reader = old.reader
    expected_starts, expected_ends, delays = reader._due
    tracker = {
        "wait_model": reader._models[0],
        "run_model": reader._models[1],
        "expected_starts": expected_starts,
        "expected_ends": expected_ends,
        "delays": delays,
        "chains": np.full_like(delays, -1.0),
        "last_used_s": reader._used_at,
        "raw": dict(zip(FIRST_RELEASE_FEATURES, reader._notes.T, strict=True)),
        "updated_s": reader._then_s,
    }
    return {
        "tracker": tracker,
        "stops_today": old.cycles,
        "day": old.day,
        "credit": old.credit,
        "jobs": old.totals[0],
        "delay_s": old.totals[1],
    }
