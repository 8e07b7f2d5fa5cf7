"""What one cycle saved and cost, against the same nodes staying on."""

import numpy as np

from wattback.core.arrays import Flags, Ints, Records
from wattback.core.units import DAY_S, KWH_J
from wattback.live.adapter import Service
from wattback.live.snapshot import Snapshot
from wattback.policy.view import Power

GAP_S = 900  # a longer time between two observations is left out: a node may have been on meanwhile


def amounts(
    before: Snapshot,
    after: Snapshot,
    ours: Flags,
    stopped: Flags,
    predicted_kwh_a_day: float | None,
) -> dict[str, float]:
    """Return the amounts that the time between two snapshots adds to the totals.

        off_j = (idle_w - off_w) × seconds off
        switching_j = (boot_w - idle_w) × seconds stopping or booting

    Each stop counts its `stop_s`, and each boot its `boot_s` and any time that it is overdue.
    `ours` are the nodes that we had switched off, and `stopped` those among them since `before`. A
    node counts as off only if both snapshots show it off, so the saving errs on the low side.
    """
    old, new, site = before.view, after.view, after.view.site
    span_s = new.now_s - old.now_s
    if not 0 < span_s <= GAP_S:
        return {}
    held = np.isin(after.service, (Service.FREE, Service.QUARANTINED))
    off = ours & held & (old.power == Power.OFF) & (new.power == Power.OFF)
    was_down = np.isin(old.power, (Power.STOPPING, Power.OFF))
    is_down = np.isin(new.power, (Power.STOPPING, Power.OFF))
    boots, stops = ours & (was_down | stopped) & ~is_down, stopped
    overdue_s = np.clip(new.now_s - new.since_s - site.boot_s, 0, span_s)
    switching_s = boots * site.boot_s + stops * site.stop_s
    switching_s += (ours & (new.power == Power.STARTING)) * overdue_s
    totals = {
        "watched_s": span_s,
        "off_node_s": off.sum() * span_s,
        "off_j": (site.idle_w - site.off_w)[off].sum() * span_s,
        "switching_j": np.maximum(site.boot_w - site.idle_w, 0) @ switching_s,
        "boots": boots.sum(),
        "wait_s": _delayed_jobs(after, ours) * span_s,
        "jobs": len(np.setdiff1d(_started_ids(new.running, new.ended), _started_ids(old.running))),
    }
    if predicted_kwh_a_day is not None:
        totals |= {"predicted_j": predicted_kwh_a_day * KWH_J * span_s / DAY_S}
    return {name: float(amount) for name, amount in totals.items() if amount}


def _started_ids(*tables: Records) -> Ints:
    """Return the ids of those of these jobs that have begun to run."""
    jobs = np.concatenate(tables)
    return np.asarray(jobs["job"][~np.isnan(jobs["start_s"])])


def _delayed_jobs(snapshot: Snapshot, ours: Flags) -> float:
    """Return how many jobs would be running now, had our nodes stayed on.

    They are the jobs that wait for their nodes to boot, and the share of each pool's queue that its
    sleeping nodes would hold.
    """
    view, pools = snapshot.view, snapshot.pool.max() + 1
    away = ours & (view.power != Power.ON) & (snapshot.service != Service.QUARANTINED)
    claimed = np.count_nonzero(away & (view.held > 0) & (view.power != Power.STOPPING))
    booting_for = (np.isnan(view.running["start_s"]).sum() or claimed) if claimed else 0
    room = np.bincount(snapshot.pool[away & (view.held == 0)], minlength=pools)
    queued = np.bincount(snapshot.queue_pool, minlength=pools)
    size = np.bincount(snapshot.queue_pool, view.queue["size"], pools)
    return float(booting_for + queued @ np.minimum(1, room / np.maximum(size, 1e-9)))
