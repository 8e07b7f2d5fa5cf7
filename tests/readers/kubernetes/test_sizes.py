"""What pods hold of shared, sliced and claimed GPUs, and through resizes."""

import json

import pytest

from tests.support.helpers import close, pluck
from tests.support.kubernetes_objects import container, ended, listing, node, pod
from wattback import InputError
from wattback.live.kubernetes import model

GPU = "nvidia.com/gpu"
COUNT, REPLICAS, PRODUCT = (f"{GPU}.{name}" for name in ("count", "replicas", "product"))
HAMI = "hami.io/node-nvidia-register"
HAMI_TEXT = "GPU-a,10,16000,100,NVIDIA-Tesla T4,0,true:GPU-b,10,16000,100,NVIDIA-Tesla T4,0,true:"
HAMI_JSON = json.dumps([{"id": name, "devmem": 16000, "type": "Tesla T4"} for name in "ab"])


def gpu_node(capacity, labels=None):
    item = node("n1", labels=labels)
    item["metadata"] |= {
        "annotations": {HAMI: (labels or {}).get(HAMI, "")},
        "resourceVersion": "1",
    }
    item["status"]["capacity"] |= {name: str(amount) for name, amount in capacity.items()}
    return item


def asking(limits, name="a", **status):
    spec = {"containers": [{"name": "main", "resources": {"limits": limits}}]}
    return pod(name, "n1", container(ended(1, 2)) | status, spec=spec, phase="Succeeded")


# What the node offers, its labels, and a pod's limits; then the cards of the node and of the pod.
SHARING = {
    "whole cards": ({GPU: 4}, {COUNT: "4", REPLICAS: "1"}, {GPU: 2}, 4, 2),
    "no labels": ({GPU: 4}, {}, {GPU: 2}, 4, 2),
    "cards of two models": ({GPU: 4}, {COUNT: "2", REPLICAS: "1"}, {GPU: 1}, 4, 1),
    "time slices": ({GPU: 8}, {COUNT: "2", REPLICAS: "4"}, {GPU: 1}, 2, 1 / 4),
    "renamed slices": (
        {GPU: 0, f"{GPU}.shared": 10},
        {REPLICAS: "5"},
        {f"{GPU}.shared": 2},
        2,
        0.4,
    ),
    "GKE": ({GPU: 6}, {"cloud.google.com/gke-max-shared-clients-per-gpu": "3"}, {GPU: 1}, 2, 1 / 3),
    "single MIG": (
        {GPU: 16},
        {COUNT: "16", PRODUCT: "NVIDIA-A100-SXM4-80GB-MIG-3g.40gb"},
        *({GPU: 1}, 8, 1 / 2),
    ),
    "single MIG, short of memory, in time slices": (
        {GPU: 16},
        {COUNT: "8", REPLICAS: "2", PRODUCT: "NVIDIA-A100-SXM4-40GB-MIG-1g.10gb-SHARED"},
        *({GPU: 1}, 2, 1 / 8),
    ),
    "mixed MIG": (
        {GPU: 1, "nvidia.com/mig-3g.20gb": 16},
        *({}, {"nvidia.com/mig-3g.20gb": 1}, 1 + 8, 3 / 7),
    ),
    "MIG on an A30": ({"nvidia.com/mig-1g.6gb": 4}, {}, {"nvidia.com/mig-1g.6gb": 1}, 1, 1 / 4),
    "HAMi cores": ({GPU: 20}, {COUNT: "2"}, {GPU: 2, "nvidia.com/gpucores": 30}, 2, 0.6),
    "HAMi memory": ({GPU: 20}, {HAMI: HAMI_TEXT}, {GPU: 1, "nvidia.com/gpumem": "4k"}, 2, 1 / 4),
    "HAMi, the larger share": (
        {GPU: 20},
        {HAMI: HAMI_JSON},
        *({GPU: 1, "nvidia.com/gpumem": 8000, "nvidia.com/gpucores": 10}, 2, 1 / 2),
    ),
    "HAMi, no count": ({GPU: 20}, {}, {GPU: 1, "nvidia.com/gpucores": 30}, None, 0.3),
    "Aliyun": (
        {"aliyun.com/gpu-mem": 32, "aliyun.com/gpu-count": 2},
        *({}, {"aliyun.com/gpu-mem": 4}, 2, 1 / 4),
    ),
    "Intel": (
        {"gpu.intel.com/i915": 10, "gpu.intel.com/i915_monitoring": 1},
        *({"gpu.intel.com/cards": "card0.card1"}, {"gpu.intel.com/i915": 1}, 2, 1 / 5),
    ),
    "Gaudi": ({"habana.ai/gaudi": 8}, {}, {"habana.ai/gaudi": 2}, 8, 2),
    "Ascend": ({"huawei.com/Ascend910": 8}, {}, {"huawei.com/Ascend910": 2}, 8, 2),
    "no GPU": ({"rdma/hca": 8}, {}, {"rdma/hca": 1, "hugepages-2Mi": "1Gi"}, None, 0),
}


@pytest.mark.parametrize("case", SHARING)
def test_one_card_is_one_card(read, case):
    capacity, labels, limits, on_node, held = SHARING[case]
    history = read(listing(asking(limits), gpu_node(capacity, labels)))
    assert pluck(history.nodes, "gpus") == [on_node]
    assert pluck(history.attempts, "gpus", "gpu_slices") == [(close(held), None)]


@pytest.mark.parametrize(
    "resource, labels, slices, warning",
    [
        (GPU, {PRODUCT: "Tesla-T4-SHARED"}, 1, "do not say how many cards"),
        (f"{GPU}.shared", {}, 1, "do not say how many cards"),
        ("example.org/vgpu-parts", {}, None, "cannot be counted"),
    ],
)
def test_cards_that_cannot_be_counted_are_missing(read, resource, labels, slices, warning):
    history = read(listing(asking({resource: 1}), gpu_node({resource: 8}, labels)))
    assert pluck(history.attempts, "gpus", "gpu_slices") == [(None, slices)]
    assert pluck(history.nodes, "gpus", "gpu_slices") == [(None, slices and 8)]
    assert any(warning in text for text in history.origin.warnings)


def claimant(name, **source):
    item = asking({}, name)
    item["spec"]["resourceClaims"] = [{"name": "card", **source}]
    item["spec"]["containers"][0]["resources"]["claims"] = [{"name": "card"}]
    return item


def resource(kind, name, spec, **more):
    return {"kind": kind, "metadata": {"name": name, "namespace": "default"}, "spec": spec, **more}


def test_claimed_cards(read):
    pods = listing(
        *(claimant(name, resourceClaimName="shared") for name in "ab"),
        claimant("c", resourceClaimTemplateName="pair"),
        claimant("d", resourceClaimName="unlisted"),
        node("n1"),
    )
    driver = {"driver": "gpu.nvidia.com"}
    results = [driver | {"device": "gpu-0"}, {"driver": "dra.net", "device": "eth1"}]
    status = {"allocation": {"devices": {"results": results}}, "reservedFor": [{}, {}]}
    pair = {"requests": [{"exactly": {"deviceClassName": "gpu.nvidia.com", "count": 2}}]}
    devices = [{"name": name} for name in ("gpu-0", "gpu-1", "gpu-2-mig-9-0-4", "gpu-2-mig-9-4-4")]
    claims = listing(
        resource("ResourceClaim", "shared", {}, status=status),
        resource("ResourceClaimTemplate", "pair", {"spec": {"devices": pair}}),
        resource("ResourceSlice", "n1", driver | {"nodeName": "n1", "devices": devices}),
    )
    history = read(pods, claims)
    assert pluck(history.attempts, "gpus") == [0.5, 0.5, 2, None]
    assert (pluck(history.nodes, "cpus", "gpus"), history.problems) == ([(4, 3)], [])
    assert any("resource claim" in text for text in history.origin.warnings)


@pytest.mark.parametrize(
    "status", [{"resources": {"requests": {"cpu": "1"}}}, {"allocatedResources": {"cpu": "1"}}]
)
def test_a_resize_that_was_not_made_holds_nothing(read, status):
    item = asking({"cpu": "3", GPU: 1}, **status)
    assert pluck(read(listing(item)).attempts, "cpus", "gpus") == [(1, 1)]
    # The scheduler keeps room for it, unless it can never be made.
    assert model.size_of_pod(item).cpus == 3
    item["status"]["conditions"] = [{"type": "PodResizePending", "reason": "Infeasible"}]
    assert model.size_of_pod(item).cpus == 1


def test_a_pods_own_request_covers_its_sidecars(read):
    item = asking({})
    sidecar = {"name": "side", "restartPolicy": "Always", "resources": {"requests": {"cpu": "1"}}}
    item["spec"] |= {"resources": {"requests": {"cpu": "64"}}, "initContainers": [sidecar]}
    item["status"]["initContainerStatuses"] = [container(ended(1, 2), name="side")]
    item["status"]["resources"] = {"requests": {"cpu": "4"}}
    assert pluck(read(listing(item)).attempts, "cpus") == [3, 1]


def test_the_live_loop_fits_pods_in_the_schedulers_units_and_prices_cards():
    machine = model.machine_of(gpu_node({GPU: 8}, {COUNT: "2", REPLICAS: "4"}))
    assert (machine.room.gpus, machine.facts.gpus, machine.cards_in_unit) == (8, 2, 1 / 4)
    assert model.pod_of(asking({GPU: 1})).size.gpus == 1


def test_a_rename_is_refused(read):
    with pytest.raises(InputError, match="a list of pods has none"):
        read(listing(asking({})), columns="account=team")
