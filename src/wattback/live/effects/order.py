"""Sets the nodes' weights so that the scheduler follows a policy's order.

The site's own weights come first: ours only order nodes to which it gave the same weight.
"""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from wattback.core.arrays import Flags, Floats, Ints
from wattback.live.adapter import Verb
from wattback.live.guard import Change, Guard, Requests
from wattback.live.journal import Holdings
from wattback.live.snapshot import Snapshot

WEIGHT_STEPS = 8  # the most weights that one of the site's is split into


def apply(guard: Guard, requests: Requests) -> None:
    """Set weights by the first plan that has an order. If none has, set the site's again."""
    site_weight = _site_weights(guard)
    weight, reason = site_weight, "no policy orders the nodes"
    for plan in requests.plans:
        if plan.order is not None:
            weight, reason = (
                _weights_for(plan.order, site_weight, guard.view.site.kind),
                plan.reason,
            )
            break
    _set_weights(guard, guard.usable, weight, site_weight, reason)


def undo(guard: Guard) -> None:
    """Set the site's weight again on every node whose weight we changed."""
    changed, site_weight = guard.snapshot.flags(guard.holdings.weights), _site_weights(guard)
    _set_weights(guard, changed, site_weight, site_weight, "release")


def changes(snapshot: Snapshot, holdings: Holdings) -> Iterator[Change]:
    """Yield the nodes whose weight is no longer one that we could have set."""
    reset = snapshot.flags(
        name
        for name, (site, highest) in holdings.weights.items()
        if name in snapshot.index and not site < snapshot.weight[snapshot.index[name]] <= highest
    )
    yield Change("unweighed", "its weight is the site's again", reset)


def still_held(snapshot: Snapshot, holdings: Holdings) -> dict[str, str]:
    """Return the nodes whose weight a release has yet to restore, with that as the cause."""
    return dict.fromkeys(snapshot.index.keys() & holdings.weights, "its weight is still ours")


def _site_weights(guard: Guard) -> Floats:
    """Return the weight that each node would have without us."""
    weight, index = guard.snapshot.weight.copy(), guard.snapshot.index
    for name, (site, _) in guard.holdings.weights.items():
        if name in index:
            weight[index[name]] = site
    return weight


def _weights_for(order: Floats, site_weight: Floats, kind: Ints) -> Floats:
    """Return weights that follow `order` within a kind, and stay below the site's next weight."""
    levels = np.unique(site_weight[~np.isnan(site_weight)])
    room = np.minimum(np.diff(levels, append=np.inf), WEIGHT_STEPS)
    steps = dict(zip(levels, room, strict=True))
    groups = defaultdict(list)
    for node in np.flatnonzero(~np.isnan(site_weight)):
        groups[kind[node], site_weight[node]].append(node)
    weight = site_weight.copy()
    for (_, level), nodes in groups.items():
        ahead = np.searchsorted(np.sort(order[nodes]), order[nodes])
        # However few the best nodes are, they stay ahead of the rest.
        step = np.maximum(ahead * steps[level] // len(nodes), ahead > 0)
        weight[nodes] += np.minimum(step, steps[level] - 1)
    return weight


def _set_weights(
    guard: Guard, eligible: Flags, weight: Floats, site_weight: Floats, reason: str
) -> None:
    """Add a step for each weight that some eligible nodes lack. Each counts as one action."""
    wrong = eligible & (np.abs(weight - guard.snapshot.weight) > 0)
    for value in guard.within_rate(np.unique(weight[wrong]).astype(np.int64)):
        nodes = np.flatnonzero(wrong & (weight == value))
        site_weights = site_weight[nodes].astype(int).tolist()
        guard.add(Verb.WEIGH, nodes, reason, weight=int(value), site_weights=site_weights)
