"""GPUs: their power limits, and what they draw when idle and when busy."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from wattback.energy.catalogue.fitted import Factors, GpuFit, fitted


@dataclass(frozen=True)
class Gpu:
    """One GPU as a scheduler counts it.

    `limit_w` is the default power limit, and `idle_w` the median draw of an empty card, in so many
    `listings` of nvidia-smi or rocm-smi in public GitHub repositories. `measured_as` names the
    card whose applications show what it draws when busy: itself, a sister card, or None for the
    mean of all measured cards.
    """

    description: str
    idle_w: float
    limit_w: float
    listings: int
    measured_as: str | None = None

    @property
    def watts(self) -> tuple[float, float]:
        """What it draws when idle, and on average when busy."""
        return self.idle_w, round(self.limit_w * busy_share(self.measured_as, fitted().gpus))

    @property
    def uncertainty(self) -> Factors:
        """The factors on its busy watts. No application can hold it above its limit."""
        low, high = fitted().gpus.error
        return low, min(high, self.limit_w / self.watts[1])


GPUS: Mapping[str, Gpu] = {
    "t4": Gpu("NVIDIA T4", 10, 70, 10),
    "l4": Gpu("NVIDIA L4", 13, 72, 8),
    "p100": Gpu("NVIDIA P100 PCIe", 28, 250, 10, "p100"),
    "v100": Gpu("NVIDIA V100 SXM2", 42, 300, 10, "v100-pcie"),
    "v100-pcie": Gpu("NVIDIA V100 PCIe", 35, 250, 9, "v100-pcie"),
    "a40": Gpu("NVIDIA A40", 30, 300, 10, "a40"),
    "l40s": Gpu("NVIDIA L40S", 35, 350, 10),
    "a100": Gpu("NVIDIA A100 SXM4", 51, 400, 10, "a100"),
    "a100-pcie": Gpu("NVIDIA A100 PCIe 40 GB", 35, 250, 10, "a100-pcie"),
    "a100-80gb-pcie": Gpu("NVIDIA A100 PCIe 80 GB", 45, 300, 9, "a100-pcie"),
    "h100": Gpu("NVIDIA H100 SXM5", 70, 700, 10, "h100"),
    "h100-pcie": Gpu("NVIDIA H100 PCIe", 51, 350, 3),
    "h200": Gpu("NVIDIA H200 SXM", 78, 700, 8, "h100"),
    "gh200": Gpu("NVIDIA GH200, its GPU", 82, 700, 5, "h100"),
    "b200": Gpu("NVIDIA B200", 145, 1000, 5),
    # ROCm and Slurm count each of its two dies as a GPU. The whole card has 92 W and 560 W.
    "mi250x": Gpu("AMD MI250X, one of its two dies", 46, 280, 6),
    "mi300x": Gpu("AMD MI300X", 137, 750, 5),
    "mi300a": Gpu("AMD MI300A", 120, 550, 3),
}
_SHORT_NAMES = {"mi250": "mi250x", "mi300": "mi300x", "v100s": "v100-pcie"}

# The choices below are our judgement.
DEFAULT_GPU = "a100"  # what a GPU is taken for when nothing says
UNNAMED_GPU_UNCERTAINTY = (70 / 400, 700 / 400)  # from a T4 to an H100, against the default A100
# Cards in service idle above the listings: Acme's A100s at 62 W, and H100s between runs at 91 W.
IDLE_UNCERTAINTY = (1.0, 1.3)
# A log's name for a card may not say that it is the PCIe kind, which idles lower.
LOGGED_IDLE_UNCERTAINTY = (0.6, 1.3)


def busy_share(card: str | None, fit: GpuFit) -> float:
    """Return the share of its power limit that a card draws on average when busy."""
    return fit.busy_share_by_card.get(card or "", fit.busy_share)


def gpu_for(logged_name: str | None) -> str | None:
    """Return the catalogue's GPU within a name such as `a100_80` or `Tesla-V100S`, if any."""
    text = (logged_name or "").lower()
    # The longest name counts, so that a GH200 is no H200.
    names = sorted([*GPUS, *_SHORT_NAMES], key=len, reverse=True)
    found = next((name for name in names if re.search(rf"(?<![x\d]){name}(?!\d)", text)), None)
    if found is None:
        return None
    name = _SHORT_NAMES.get(found, found)
    if not re.search(r"pci|nvl(?!ink)", text):
        return name
    if name.startswith("a100") and "80" in text:
        return "a100-80gb-pcie"
    return f"{name}-pcie" if f"{name}-pcie" in GPUS else name
