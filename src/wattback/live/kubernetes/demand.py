"""Which nodes the pods that found no place are waiting for.

The scheduler passes over a node that is off, so unlike Slurm it never asks for one to be woken.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from wattback.core.arrays import Flags, Floats, Ints
from wattback.live.kubernetes.model import Machine, Pod, Wants
from wattback.readers.kubernetes.sizes import Size

WAKE_ALL_AFTER_S = (
    300  # after this, a pod that is pinned in a way we do not follow wakes all it may use
)
_SLACK = 1 - 1e-9  # for rounding
_MAX_PODS = 110  # on one node, by the kubelet's default


class Claim(NamedTuple):
    """A waiting pod, and the nodes that it waits for."""

    pod: Pod
    like: int  # a node that it could run on
    nodes: Sequence[int]  # those that it waits for: none if they are all busy


class _Candidates(NamedTuple):
    """The nodes for all pods of one size that ask for the same."""

    needs: Floats
    like: int
    untried: list[int]  # those that had room, soonest last
    tried: list[int]


def claims(
    pods: Iterable[Pod],
    machines: Sequence[Machine],
    free: Floats,
    available: Ints,
    refused: Flags,
    now_s: float,
) -> Iterator[Claim]:
    """Yield a claim for each waiting pod that some node could take.

    Pods are fitted into the `free` room of the `available` nodes, by priority and then by age.

    `refused` are the empty nodes that the scheduler has had time to use. A pod that seems to fit
    one has a need that we do not see, and so is pinned. A pinned pod waits for one node of each
    kind, and after `WAKE_ALL_AFTER_S` for all. It also holds those that refused it, or they would
    go off and be woken for it again.
    """
    pods = sorted(pods, key=lambda pod: (-pod.priority, pod.submit_s, pod.key))
    wants = {text: Wants(*json.loads(text)) for text in {pod.wants for pod in pods}}
    devices = sorted({name for asked in wants.values() for name in asked.devices})
    offers = np.array([[m.devices.get(name, 0) for name in devices] for m in machines], float)
    offers = offers.reshape(len(machines), len(devices))
    room = np.array([machine.room for machine in machines]).reshape(-1, 3)
    # A node's pod count is one more resource, of which each pod takes one.
    left = np.column_stack([free, offers, np.full(len(machines), _MAX_PODS)])
    traits = [(machine.facts, machine.zone, *machine.devices) for machine in machines]
    numbers = {each: number for number, each in enumerate(set(traits))}
    kind = np.array([numbers[each] for each in traits], np.int64)

    @cache
    def allowed(text: str) -> Flags:
        return np.array([admits(machine, wants[text]) for machine in machines], bool)

    @lru_cache(256)
    def candidates(text: str, size: Size) -> _Candidates | None:
        needs = np.array([*size, *(wants[text].devices.get(name, 0) for name in devices), 1])
        needs = needs * _SLACK
        able = allowed(text) & (room >= needs[:3]).all(axis=1)
        if not able.any():
            return None
        fits = available[(able & (left >= needs).all(axis=1))[available]]
        untried, tried = fits[~refused[fits]], fits[refused[fits]]
        return _Candidates(needs, int(able.argmax()), untried[::-1].tolist(), tried.tolist())

    for pod in pods:
        if not (found := candidates(pod.wants, pod.size)):
            continue
        needs, like, stack, tried = found
        # Room only shrinks, so a node that is too full is dropped for all pods like this one.
        while stack and not (left[stack[-1]] >= needs).all():
            stack.pop()
        fits, pinned = stack[-1:], pod.pinned or bool(tried)
        if pinned:
            every = np.array(stack[::-1], np.int64)
            fits = every[(left[every] >= needs).all(axis=1)].tolist()
        if not pinned or now_s - pod.submit_s <= WAKE_ALL_AFTER_S:
            if len(fits) > 1:
                fits = [fits[n] for n in sorted(np.unique(kind[fits], return_index=True)[1])]
            left[fits] -= needs
        yield Claim(pod, fits[0] if fits else like, [*fits, *tried])


def admits(machine: Machine, wants: Wants) -> bool:
    """Return whether a pod's selector, node affinity, tolerations and devices allow this node."""
    selector, terms, tolerations, devices = wants
    labels, fields = machine.labels, {"metadata.name": machine.name}
    return (
        selector.items() <= labels.items()
        and all(machine.devices.get(name, 0) >= amount for name, amount in devices.items())
        and all(any(_tolerates(t, *taint) for t in tolerations or ()) for taint in machine.taints)
        and (
            terms is None
            or any(
                all(_matches(rule, labels) for rule in term.get("matchExpressions") or ())
                and all(_matches(rule, fields) for rule in term.get("matchFields") or ())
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


def _matches(rule: dict[str, Any], labels: dict[str, str]) -> bool:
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
