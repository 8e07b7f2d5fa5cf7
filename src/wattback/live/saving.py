"""What one cycle saved and cost, against the same nodes staying on."""

import numpy as np

from wattback.core.arrays import Flags, Ints, Records
from wattback.core.units import DAY_S, KWH_J
from wattback.live.adapter import Service
from wattback.live.snapshot import Picture
from wattback.policy.view import Power

GAP_S = 900  # a longer time between two looks is left out: a node may have been on meanwhile


def tally(
    before: Picture, after: Picture, ours: Flags, asked: Flags, predicted_kwh_a_day: float | None
) -> dict[str, float]:
    """Amounts to add to the totals.

    `ours` are the nodes that we had switched off: those `asked`, since the earlier look.
    """
    old, new, site = before.view, after.view, after.view.site
    span_s = new.now_s - old.now_s
    if not 0 < span_s <= GAP_S:
        return {}
    held = np.isin(after.service, (Service.FREE, Service.QUARANTINED))
    off = ours & held & (old.power == Power.OFF) & (new.power == Power.OFF)
    was_down = np.isin(old.power, (Power.STOPPING, Power.OFF))
    is_down = np.isin(new.power, (Power.STOPPING, Power.OFF))
    boots, stops = ours & (was_down | asked) & ~is_down, asked
    overdue_s = np.clip(new.now_s - new.since_s - site.boot_s, 0, span_s)
    switching_s = boots * site.boot_s + stops * site.stop_s
    switching_s += (ours & (new.power == Power.STARTING)) * overdue_s
    amounts = {
        "watched_s": span_s,
        "off_node_s": off.sum() * span_s,
        "off_j": (site.idle_w - site.off_w)[off].sum() * span_s,
        "switching_j": np.maximum(site.boot_w - site.idle_w, 0) @ switching_s,
        "boots": boots.sum(),
        "wait_s": _waiting(after, ours) * span_s,
        "jobs": len(np.setdiff1d(_started(new.running, new.ended), _started(old.running))),
    }
    if predicted_kwh_a_day is not None:
        amounts |= {"predicted_j": predicted_kwh_a_day * KWH_J * span_s / DAY_S}
    return {name: float(amount) for name, amount in amounts.items() if amount}


def _started(*tables: Records) -> Ints:
    jobs = np.concatenate(tables)
    return np.asarray(jobs["job"][~np.isnan(jobs["start_s"])])


def _waiting(picture: Picture, ours: Flags) -> float:
    """Jobs that would be running now, had our nodes stayed on."""
    view, pools = picture.view, picture.pool.max() + 1
    away = ours & (view.power != Power.ON) & (picture.service != Service.QUARANTINED)
    claimed = np.count_nonzero(away & (view.held > 0) & (view.power != Power.STOPPING))
    given = claimed and (np.isnan(view.running["start_s"]).sum() or claimed)
    room = np.bincount(picture.pool[away & (view.held == 0)], minlength=pools)
    queued = np.bincount(picture.queue_pool, minlength=pools)
    size = np.bincount(picture.queue_pool, view.queue["size"], pools)
    return float(given + queued @ np.minimum(1, room / np.maximum(size, 1e-9)))
