"""What a pod's containers hold, and what a node has."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

from wattback.readers.kubernetes import gpus

Fields = Mapping[str, Any]

_SCALES = {"": 1.0, "n": 1e-9, "u": 1e-6, "m": 1e-3}
_SCALES |= {unit: 1e3**n for n, unit in enumerate("kMGTPE", 1)}
_SCALES |= {f"{unit}i": 1024.0**n for n, unit in enumerate("KMGTPE", 1)}
_QUANTITY = re.compile(r"(\+?[\d.]+(?:[eE][+-]?\d+)?)([a-zA-Z]*)")
_RESIZABLE = ("cpu", "memory")
_HAMI_CARDS = "hami.io/node-nvidia-register"


class Size(NamedTuple):
    """Amounts as the scheduler counts them, so `gpus` is in units that may be less than cards."""

    cpus: float = 0.0
    memory_bytes: float = 0.0
    gpus: float = 0.0


class Container(NamedTuple):
    """What one container holds. It `is_main` unless it is an init container or a sidecar."""

    name: str
    is_main: bool
    cpus: float
    memory_bytes: float
    gpu: gpus.Request


@lru_cache(4096)
def quantity(text: object) -> float:
    """Return a quantity such as `250m`, `4Gi` or `1e3` as a number. Raises `ValueError`."""
    found = _QUANTITY.fullmatch(str(text))
    if not found or found[2] not in _SCALES:
        raise ValueError(f"{str(text)[:40]!r} is no quantity")
    return min(float(found[1]) * _SCALES[found[2]], 1e30)


def size_of(amounts: Fields | None) -> Size:
    """Return the CPUs, memory and GPU units in a mapping from resources to quantities."""
    if not amounts:
        return Size()
    units = sum(gpus.units(name) * amount for name, amount in _accelerators(amounts).items())
    return Size(quantity(amounts.get("cpu", 0)), quantity(amounts.get("memory", 0)), units)


def _accelerators(amounts: Fields) -> dict[str, float]:
    return {name: quantity(amount) for name, amount in amounts.items() if gpus.is_accelerator(name)}


def requested(holder: Fields) -> Fields:
    """Return what a container or a pod asks for. A limit stands in for a missing request."""
    resources = holder.get("resources") or {}
    return {**(resources.get("limits") or {}), **(resources.get("requests") or {})}


def granted(holder: Fields, status: Fields) -> Fields:
    """Return what a container or a pod holds. Its spec may ask for a resize that is not made."""
    made = {**(status.get("allocatedResources") or {}), **requested(status)}
    return {**requested(holder), **{name: made[name] for name in _RESIZABLE if name in made}}


def statuses(status: Fields) -> dict[str, Fields]:
    """Return the status of each of a pod's containers, by its name."""
    entries = (
        *(status.get("initContainerStatuses") or ()),
        *(status.get("containerStatuses") or ()),
    )
    return {entry["name"]: entry for entry in entries}


def containers_of(
    spec: Fields, status: Fields, claimed: Mapping[str, float | None]
) -> Iterator[Container]:
    """Yield a pod's containers, given the cards in each of its claims.

    The main ones share what the pod itself requests beyond its containers' own requests.
    """
    inits, mains = spec.get("initContainers") or [], spec["containers"]
    lasting = [*(init for init in inits if init.get("restartPolicy") == "Always"), *mains]
    by_name = statuses(status)
    amounts = {c["name"]: granted(c, by_name.get(c["name"], {})) for c in (*inits, *mains)}
    sizes = {name: size_of(own) for name, own in amounts.items()}
    whole = size_of(granted(spec, status)) if spec.get("resources") else Size()
    spare_cpus = max(0.0, whole.cpus - sum(sizes[c["name"]].cpus for c in lasting))
    spare_bytes = max(0.0, whole.memory_bytes - sum(sizes[c["name"]].memory_bytes for c in lasting))
    for number, container in enumerate((*inits, *mains)):
        name, is_main = container["name"], number >= len(inits)
        share = 1 / len(mains) if is_main else 0.0
        request = gpus.request_of(_accelerators(amounts[name]))
        for claim, cards in claimed.items():
            users = [c for c in lasting if _uses(c, claim)] or mains
            if container in users or _uses(container, claim):
                request = _with_claim(request, cards, len(users))
        cpus, memory_bytes, _ = sizes[name]
        yield Container(
            str(name),
            is_main,
            cpus + share * spare_cpus,
            memory_bytes + share * spare_bytes,
            request,
        )


def _uses(container: Fields, claim: str) -> bool:
    claims = (container.get("resources") or {}).get("claims") or ()
    return any(own["name"] == claim for own in claims)


def _with_claim(request: gpus.Request, cards: float | None, users: int) -> gpus.Request:
    """Return the request with its share of a claim's `cards`, which `users` containers share."""
    if cards is None or request.units is None:
        return gpus.Request(units=None)
    if not cards:
        return request
    return request._replace(cards=(request.cards or request.units) + cards / users)


def cards_of(node: Fields) -> gpus.Cards:
    """Return a node's GPUs. HAMi lists them in an annotation, which counts for more than labels."""
    meta, capacity = node["metadata"], (node.get("status") or {}).get("capacity") or {}
    listed = _hami_cards((meta.get("annotations") or {}).get(_HAMI_CARDS, ""))
    cards = gpus.cards_of(_accelerators(capacity), meta.get("labels") or {}, len(listed))
    if not listed:
        return cards
    memory_mib, model = listed[0]
    return replace(cards, model=cards.model or model, memory_mib=memory_mib)


def _hami_cards(text: str) -> list[tuple[float, str]]:
    """Return each card's MiB and model, from JSON or from `id,slices,MiB,cores,model,…:`."""
    try:
        if text.startswith("["):
            return [(float(card["devmem"]), str(card["type"])) for card in json.loads(text)]
        cards = [card.split(",") for card in text.split(":") if card.strip()]
        return [(float(card[2]), card[4]) for card in cards]
    except (LookupError, TypeError, ValueError):
        return []  # the node is still a node, and its labels may tell
