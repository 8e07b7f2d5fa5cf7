"""Tells GPU cards from the units in which device plug-ins offer them.

A plug-in that shares cards offers each as several units, under the same name as a whole card. So
what a unit is worth depends on the node. Names here are written as kube-state-metrics does,
with `_` for each mark, so that the API's objects and Prometheus' series are read alike.
"""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

# Resources of which one is a card, unless the node says that it shares its cards.
_CARD = re.compile(
    r"\w+_(com|ai|io)_(gpu|gaudi|dcu|mlu)|gpu_intel_com_(i915|xe)|huawei_com_ascend\d+[a-z]?\d?"
    r"|nvidia_com_(rtx|[abhltv]|g[bh])\d{1,4}s?"
)
# Resources of which one is always a part of a card.
_SLICE = re.compile(r"nvidia_com_\w+_shared|volcano_sh_vgpu_number|aliyun_com_gpu_mem")
_MIG = re.compile(r"(?:^|mig_)(?:\dc_)?([1-7])g_?([1-9]\d*)gb")
_MIG_PARTS = 7
_PROFILES_OF_FOUR_PARTS = {(1, 6), (2, 12), (4, 24), (2, 48), (4, 96)}  # A30, RTX PRO 6000
# Any other resource that matches is an accelerator whose cards we cannot count.
_ACCELERATOR = r".*(gpu|cuda|nvidia_com_mig|amd_com|gaudi|dcu|mlu|ascend|_tpu|_npu|neuron).*"
RESOURCES = f"(?i:{_ACCELERATOR}|{_CARD.pattern}|{_SLICE.pattern})"

# Resources that state a share of each card asked for (HAMi, Volcano, Koordinator, Tencent).
_PERCENTAGES = (
    *("nvidia_com_gpucores", "nvidia_com_gpumem_percentage", "volcano_sh_vgpu_cores"),
    *("koordinator_sh_gpu_core", "koordinator_sh_gpu_memory_ratio", "tencent_com_vcuda_core"),
)
_MEBIBYTES = ("nvidia_com_gpumem", "volcano_sh_vgpu_memory")
_THOUSANDTHS = "gpu_intel_com_millicores"

_PRODUCTS = (
    "nvidia_com_gpu_product",
    "amd_com_gpu_product_name",
    "cloud_google_com_gke_accelerator",
)
_COUNTS = ("nvidia_com_gpu_count", "karpenter_k8s_aws_instance_gpu_count")
_REPLICAS = ("nvidia_com_gpu_replicas", "cloud_google_com_gke_max_shared_clients_per_gpu")
_PARTITION = "cloud_google_com_gke_gpu_partition_size"
_STRATEGY = "nvidia_com_gpu_sharing_strategy"
_MEMORY = "nvidia_com_gpu_memory"
_INTEL_CARDS = "gpu_intel_com_cards"
LABELS = (*_PRODUCTS, *_COUNTS, *_REPLICAS, _PARTITION, _STRATEGY, _MEMORY, _INTEL_CARDS)
# NVIDIA's count is of one model only, so fewer units a card than this mean cards of two models.
_MIN_HIDDEN_REPLICAS = 4


class Request(NamedTuple):
    """What a container asks of GPUs."""

    units: float | None = 0.0  # None if it asks for a device that we cannot count
    cards: float = 0.0  # where it says what part of a card it needs
    memory_mib: float = 0.0  # likewise, over all its cards
    sliced: bool = False  # whether its units are known to be less than cards


@dataclass(frozen=True)
class Cards:
    """A node's GPUs."""

    count: float | None  # None if it has none, or does not say how many lie behind its slices
    slices: float | None  # the units that it offers, if those are less than cards
    model: str | None
    memory_mib: float | None  # of each card


@lru_cache(4096)
def normalised(name: str) -> str:
    """Return a resource's or a label's name in small letters, with `_` for each mark."""
    return re.sub(r"\W", "_", name).lower()


@lru_cache(1024)
def units(resource: str) -> float:
    """Return the units in one of a resource: 1, a MIG profile's part of a card, or 0 for no GPU."""
    name = normalised(resource)
    if name.startswith("nvidia_com_") and (profile := _MIG.search(name)):
        return int(profile[1]) / _parts_of_card(profile)
    return 1.0 if _CARD.fullmatch(name) or _SLICE.fullmatch(name) else 0.0


@lru_cache(1024)
def is_accelerator(resource: str) -> bool:
    """Return whether a resource is a GPU or the like, even one whose cards we cannot count."""
    return re.fullmatch(RESOURCES, normalised(resource)) is not None


def request_of(amounts: Mapping[str, float]) -> Request:
    """Return what a container's amounts of accelerator resources come to."""
    asked = {normalised(name): amount for name, amount in amounts.items() if amount}
    count = sum(units(name) * amount for name, amount in asked.items())
    percent = max(asked.get(name, 0) for name in _PERCENTAGES)
    cards = max(percent / 100 * (count or 1), asked.get(_THOUSANDTHS, 0) / 1000)
    memory_mib = max(asked.get(name, 0) for name in _MEBIBYTES) * (count or 1)
    if asked and not (count or cards or memory_mib):
        return Request(units=None)
    sliced = bool(memory_mib) or 0 < cards < count or any(map(_SLICE.fullmatch, asked))
    return Request(count, cards, memory_mib, sliced)


def cards_of(
    capacity: Mapping[str, float], labels: Mapping[str, object], counted: float | None = None
) -> Cards:
    """Return a node's cards, from what it offers, its labels, and any count made of its devices."""
    offers = {normalised(name): amount for name, amount in capacity.items() if amount}
    label_texts = {normalised(name): str(value) for name, value in labels.items() if value}
    model = next((label_texts[name] for name in _PRODUCTS if name in label_texts), None)
    offered = sum(units(name) * amount for name, amount in offers.items())
    count = (
        counted or offers.get("aliyun_com_gpu_count") or _count(offers, offered, label_texts, model)
    )
    sliced = offered > (count or 0) + 1e-9
    return Cards(count or None, offered if sliced else None, model, _number(label_texts, _MEMORY))


def _count(
    offers: Mapping[str, float], offered: float, label_texts: Mapping[str, str], model: str | None
) -> float | None:
    """Return a node's whole cards, or None if it offers slices and does not say of how many."""
    labelled, replicas = _number(label_texts, *_COUNTS), _number(label_texts, *_REPLICAS)
    if profile := _MIG.search(normalised(model or "")) or _MIG.search(
        normalised(label_texts.get(_PARTITION, ""))
    ):
        # Each instance is offered as a card, and NVIDIA's label counts instances too.
        instances = offered / (replicas or 1) or labelled or 0
        return math.ceil(instances / _instances_on_card(profile, model))
    profiles = {name: found for name in offers if (found := _MIG.search(name))}
    if profiles:
        whole = sum(units(name) * offers[name] for name in offers.keys() - profiles.keys())
        parts = sum(units(name) * offers[name] for name in profiles)
        fullest = max(offers[name] / _instances_on_card(profiles[name], model) for name in profiles)
        return labelled or whole / (replicas or 1) + math.ceil(max(parts, fullest) - 1e-9)
    if replicas and replicas > 1:
        return max(labelled or 0, math.ceil(offered / replicas))
    if labelled:
        two_models = replicas == 1 and offered < _MIN_HIDDEN_REPLICAS * labelled
        return max(labelled, offered) if two_models else labelled
    if _INTEL_CARDS in label_texts and offered:
        return len(label_texts[_INTEL_CARDS].split("."))
    shared = label_texts.get(_STRATEGY, "none") != "none" or (model or "").endswith("-SHARED")
    return None if shared or any(map(_SLICE.fullmatch, offers)) else offered


def _parts_of_card(profile: re.Match[str]) -> int:
    """Return into how many computing parts the card with this MIG profile divides."""
    return 4 if (int(profile[1]), int(profile[2])) in _PROFILES_OF_FOUR_PARTS else _MIG_PARTS


def _instances_on_card(profile: re.Match[str], model: str | None) -> int:
    """Return how many of a MIG profile fit a card, by its parts and by the memory in its name."""
    count = _parts_of_card(profile) // int(profile[1])
    if memory := re.search(r"(\d+)gb", normalised(model or "").partition("_mig_")[0]):
        count = min(count, int(memory[1]) // int(profile[2]))
    return max(1, count)


def _number(labels: Mapping[str, str], *names: str) -> float | None:
    """Return the first of these labels that holds a whole number above 0."""
    texts = (labels.get(name, "") for name in names)
    return next((float(text) for text in texts if re.fullmatch(r"[1-9][0-9]{0,8}", text)), None)
