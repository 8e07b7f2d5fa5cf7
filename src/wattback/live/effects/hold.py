"""Puts nodes in quarantine and takes them out again, and decides when that is safe."""

import numpy as np

from wattback.core.arrays import Flags
from wattback.live.adapter import Verb
from wattback.live.guard import Guard, Requests
from wattback.live.snapshot import Snapshot
from wattback.policy.limits import QUARANTINE_S, max_in_quarantine
from wattback.policy.plan import Hold
from wattback.policy.view import Power


def restore(guard: Guard) -> None:
    """Lift the quarantines whose time is up."""
    _lift(guard, guard.snapshot.quarantined_until_s <= guard.view.now_s, "its quarantine has ended")


def apply(guard: Guard, requests: Requests) -> None:
    """Quarantine the nodes that the policies ask for, as far as the limits allow."""
    for hold in requests.holds:
        _quarantine(guard, hold)


def undo(guard: Guard) -> None:
    """Lift every quarantine of ours."""
    _lift(guard, guard.snapshot.quarantined, "release")


def still_held(snapshot: Snapshot) -> dict[str, str]:
    """Return the nodes whose quarantine a release has yet to lift, with that as the cause."""
    names = snapshot.names(np.flatnonzero(snapshot.quarantined))
    return dict.fromkeys(names, "it is still in quarantine")


def _quarantine(guard: Guard, hold: Hold) -> None:
    view = guard.view
    if not (guard.on[hold.node] and view.usable[hold.node]):
        return
    limit = max_in_quarantine(len(view.power))
    if np.count_nonzero(guard.snapshot.quarantined) + guard.count(Verb.QUARANTINE) >= limit:
        guard.withhold(f"at most {limit} in quarantine", 1)
        return
    nodes = guard.take_out_of_service(np.array([hold.node]))
    guard.usable[nodes] = False
    until_s = float(min(hold.until_s, view.now_s + QUARANTINE_S))
    guard.add(Verb.QUARANTINE, nodes, hold.reason, until_s=until_s)


def _lift(guard: Guard, due: Flags, reason: str) -> None:
    settled = guard.view.power != Power.STOPPING  # or its mark could be set again behind us
    guard.add(Verb.LIFT, guard.within_rate(np.flatnonzero(due & settled)), reason)
