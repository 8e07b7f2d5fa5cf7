"""What a node's labels say of its processors. Names are written as in `gpus`."""

from collections.abc import Mapping

from wattback.energy.catalogue import processors
from wattback.readers.kubernetes.gpus import normalised

_DISCOVERED = "feature_node_kubernetes_io_cpu_"  # begins the labels of node-feature-discovery
_CPUID = tuple(f"{_DISCOVERED}model_{part}" for part in ("vendor_id", "family", "id"))
_MULTITHREADING = f"{_DISCOVERED}hardware_multithreading"
_NAME_ENDINGS = ("cpu_model", "cpu_name", "cpu_model_name", "cpu_type")  # of a site's own labels
LABELS = (*_CPUID, _MULTITHREADING, "cpu_model")  # those that are asked of Prometheus


def facts_of(labels: Mapping[str, object]) -> dict[str, object]:
    """Return a node's `cpu_model` and `threads_per_core`, each None if the labels do not say."""
    texts = {normalised(name): str(value) for name, value in labels.items() if value}
    names = [text for name, text in texts.items() if name.endswith(_NAME_ENDINGS)]
    vendor, family, model = (texts.get(name, "") for name in _CPUID)
    return {
        "cpu_model": processors.best_of(names) or processors.by_cpuid(vendor, family, model),
        # The kubelet counts each hardware thread as a CPU.
        "threads_per_core": 2 if texts.get(_MULTITHREADING) == "true" else None,
    }
