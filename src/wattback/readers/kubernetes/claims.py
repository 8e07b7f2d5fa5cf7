"""Counts the GPU cards behind the claims of dynamic resource allocation (DRA)."""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

KINDS = ("ResourceClaim", "ResourceClaimTemplate", "ResourceSlice")


class Claims:
    """The claims, templates and slices of a listing."""

    def __init__(self) -> None:
        self._cards: dict[tuple[str, str, str], float | None] = {}
        self.devices: defaultdict[str, set[str]] = defaultdict(set)  # each node's cards

    def add(self, item: Mapping[str, Any]) -> None:
        """Count the cards of a claim or a template, or note those that a slice gives its node."""
        kind, meta, spec = item["kind"], item["metadata"], item["spec"]
        if kind == "ResourceSlice":
            if "gpu" in spec["driver"] and spec.get("nodeName"):
                for device in spec.get("devices") or ():
                    # A MIG device is named after its card, as in gpu-0-mig-1g5gb-19-0.
                    self.devices[str(spec["nodeName"])].add(device["name"].partition("-mig")[0])
            return
        status = item.get("status") or {}
        if allocation := status.get("allocation"):
            amounts = [_allocated(result) for result in allocation["devices"]["results"]]
        else:
            devices = spec.get("spec", spec).get("devices") or {}
            amounts = [_asked(request) for request in devices.get("requests") or ()]
        known = [amount for amount in amounts if amount is not None]
        pods = len(status.get("reservedFor") or ()) or 1
        key = (kind, meta.get("namespace", "default"), meta["name"])
        self._cards[key] = sum(known) / pods if len(known) == len(amounts) else None

    def held_by(self, pod: Mapping[str, Any]) -> dict[str, float | None]:
        """Return the cards in each of a pod's claims, or None for one that cannot be counted."""
        namespace = pod["metadata"].get("namespace", "default")
        statuses = (pod.get("status") or {}).get("resourceClaimStatuses") or ()
        made = {status["name"]: status.get("resourceClaimName") for status in statuses}
        held = {}
        for claim in pod["spec"].get("resourceClaims") or ():
            source = claim.get("source", claim)  # nested before Kubernetes 1.31
            name = source.get("resourceClaimName") or made.get(claim["name"]) or ""
            template = ("ResourceClaimTemplate", namespace, source.get("resourceClaimTemplateName"))
            # A claim that was made from a template is deleted when its pod ends.
            held[claim["name"]] = self._cards.get(
                ("ResourceClaim", namespace, name), self._cards.get(template)
            )
        return held


def _allocated(result: Mapping[str, Any]) -> float | None:
    """Return the cards in an allocated device, or None if its share of a card is not known."""
    if result.get("adminAccess") or "gpu" not in result["driver"]:
        return 0.0
    if profile := re.search(r"mig-([1-7])g", result["device"]):
        return int(profile[1]) / 7
    return None if "mig" in result["device"] or result.get("shareID") else 1.0


def _asked(request: Mapping[str, Any]) -> float | None:
    """Return the cards that a request asks for, or None if they cannot be counted."""
    exact = request.get("exactly", request)
    if exact.get("adminAccess"):
        return 0.0
    of_cards = str(exact.get("deviceClassName")).startswith("gpu.")
    if of_cards and exact.get("allocationMode") != "All" and not exact.get("capacity"):
        return float(exact.get("count", 1))
    return None
