"""Watts for hardware whose own are not given: servers by processor or by size, and GPUs."""

from wattback.energy.catalogue.gpus import DEFAULT_GPU, GPUS, gpu_for
from wattback.energy.catalogue.servers import SERVERS

__all__ = ["DEFAULT_GPU", "GPUS", "SERVERS", "gpu_for"]
