"""Which nodes the pods that found no place are waiting for.

The scheduler does not see a cordoned node, so unlike Slurm it never asks for one to be woken.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from wattback.live.kubernetes.model import Machine, Pod
from wattback.readers.kubernetes.sizes import Size
from wattback.simulation.policy import Flags, Floats, Ints

PATIENCE_S = 300  # after this, a pod that is pinned in a way we do not follow wakes all it may use
_SLACK = 1 - 1e-9  # for rounding
_MOST_PODS = 110  # on one node, by the kubelet's default


class Claim(NamedTuple):
    pod: Pod
    like: int  # a node that it could run on
    nodes: Sequence[int]  # those that it waits for: none if they are all busy


def claims(
    pods: Iterable[Pod], machines: Sequence[Machine], free: Floats, turns: Ints, now_s: float
) -> Iterator[Claim]:
    """Fit waiting pods, first come first served, into the `free` room of the nodes in `turns`.

    A pod that no node could ever take has no claim.
    """
    room = np.array([machine.room for machine in machines]).reshape(-1, 3)
    left, seats = free[turns], np.full(len(turns), _MOST_PODS)

    @cache
    def allowed(wants: str) -> Flags:
        asked = json.loads(wants)
        return np.array([admits(machine, *asked) for machine in machines], bool)

    @lru_cache(256)
    def candidates(wants: str, needs: Size) -> tuple[int | None, list[int]]:
        """A node that could take such a pod, and the turns that had room for it, soonest last."""
        size = np.array(needs) * _SLACK
        able = allowed(wants) & (room >= size).all(axis=1)
        fits = np.flatnonzero(able[turns] & (left >= size).all(axis=1) & (seats > 0))
        return int(able.argmax()) if able.any() else None, fits[::-1].tolist()

    for pod in sorted(pods, key=lambda pod: (-pod.priority, pod.submit_s, pod.key)):
        like, stack = candidates(pod.wants, pod.size)
        if like is None:
            continue
        size = np.array(pod.size) * _SLACK
        # Room only shrinks, so a node that is too full is dropped for all pods like this one.
        while stack and not (seats[stack[-1]] and (left[stack[-1]] >= size).all()):
            stack.pop()
        fits = stack[-1:]
        if pod.pinned and now_s - pod.submit_s > PATIENCE_S:
            every = np.array(stack[::-1], np.int64)
            fits = every[(left[every] >= size).all(axis=1) & (seats[every] > 0)].tolist()
        else:
            left[fits] -= size
            seats[fits] -= 1
        yield Claim(pod, int(turns[fits[0]]) if fits else like, turns[fits].tolist())


def admits(machine: Machine, selector: dict[str, str], terms: Any, tolerations: Any) -> bool:
    """Whether a pod's node selector, required node affinity and tolerations allow this node."""
    labels, fields = machine.labels, {"metadata.name": machine.name}
    return (
        selector.items() <= labels.items()
        and all(any(_tolerates(t, *taint) for t in tolerations or ()) for taint in machine.taints)
        and (
            terms is None
            or any(
                all(_holds(rule, labels) for rule in term.get("matchExpressions") or ())
                and all(_holds(rule, fields) for rule in term.get("matchFields") or ())
                for term in terms
                if term
            )
        )
    )


def _tolerates(toleration: dict[str, str], key: str, value: str, effect: str) -> bool:
    return (
        toleration.get("effect", "") in {"", effect}
        and toleration.get("key", "") in {"", key}
        and (toleration.get("operator") == "Exists" or toleration.get("value", "") == value)
    )


def _holds(rule: dict[str, Any], labels: dict[str, str]) -> bool:
    value, values = labels.get(rule["key"]), rule.get("values") or []
    operator: str = rule["operator"]
    if operator in {"In", "NotIn"}:
        return (value in values) == (operator == "In")
    if operator in {"Exists", "DoesNotExist"}:
        return (value is not None) == (operator == "Exists")
    try:
        excess = int(value or "") - int(values[0])
    except (IndexError, ValueError):
        return False
    return excess > 0 if operator == "Gt" else excess < 0
