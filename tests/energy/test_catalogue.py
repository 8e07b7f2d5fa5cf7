import gzip
import json
import re
import runpy
import tomllib
from collections import Counter
from csv import DictReader

import numpy as np
import pytest

import wattback
from tests.support import kubernetes_objects
from tests.support.helpers import ROOT, at, close, csv, pluck, table
from wattback.energy.catalogue import GPUS, SERVERS, gpu_for, servers
from wattback.energy.catalogue.processors import Processor, generations, in_features, recognise
from wattback.energy.config import NodeGroup
from wattback.energy.kinds import CERTAIN, Facts, LogContext, describe, pool_of


def kind(facts=None, **keys):
    return describe(NodeGroup(names="n1", **keys), facts or Facts())


def holds(estimate_w, factors, true_w):
    return factors[0] * estimate_w <= true_w <= factors[1] * estimate_w


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("Intel(R) Xeon(R) Gold 6248R CPU @ 3.00GHz", "Xeon 6248R"),
        ("intel_gold6248r", "Xeon 6248R"),
        ("2x Intel® Xeon® Platinum 8480", "Xeon 8480+"),
        ("Intel(R) Xeon(R) CPU E5-2680 v4 @ 2.40GHz", "Xeon E5-2680 v4"),
        ("Intel(R) Xeon(R) CPU E5-2670 0 @ 2.60GHz", "Xeon E5-2670"),
        ("e5_2680v3", "Xeon E5-2680 v3"),
        ("Xeon X5670", "Xeon X5670"),
        ("Intel Xeon 6 6980P", "Xeon 6980P"),
        ("Intel(R) Xeon Phi(TM) CPU 7250 @ 1.40GHz", "Xeon 7250"),
        ("Xeon Platinum 8176M", "Xeon 8176"),
        ("epyc 7763", "EPYC 7763"),
        ("AMD EPYC 7H12 64-Core Processor", "EPYC 7H12"),
        ("2 x EPYC 75F3", "EPYC 75F3"),
        ("rome7742", "EPYC 7742"),
        ("6238", "Xeon 6238"),
        ("Opteron 6238", "Opteron 6238"),
        ("Ampere Altra Q80-30", "Altra Q80-30"),
        ("AMD EPYC 7R13", "Milan"),
        ("Xeon Platinum 8259CL", "Cascade Lake"),
        ("Intel Xeon 5160", "Core 2 Xeon"),
        ("Zen 3", "Milan"),
        ("AMD EPYC-Genoa", "Genoa"),
        ("skylake_avx512", "Skylake"),
        ("Intel Xeon Processor (Icelake)", "Ice Lake"),
        *((text, None) for text in ("POWER9", "AMD Ryzen 9 7950X", "Xeon", "", "x" * 10_000)),
    ],
    ids=lambda text: str(text)[:30],
)
def test_processors_are_known_by_loose_names(typed, name):
    found = recognise(typed)
    assert (found and found.name) == name


def test_every_stored_name_is_read_back_and_gives_a_rising_curve():
    for generation in generations():
        chips = list(generation.chips.values())
        for chip in [None, *chips] if len(chips) > 1 else chips:
            processor = Processor(generation, chip)
            assert recognise(processor.name) == processor
            found = describe(None, Facts(cpu_model=processor.name))
            assert 0 < found.watts[0] < found.watts[-1] < 2000, processor.name
            assert list(found.watts) == sorted(found.watts)


@pytest.mark.parametrize(
    ("features", "name"),
    [
        ("ib,zen3,epyc7763", "EPYC 7763"),
        ("haswell,skylake,broadwell", "Skylake"),
        ("CPU_MNF:AMD,CPU_GEN:RME,CPU_SKU:7502", "EPYC 7502"),
        ("mem6144,4096,rtx6000,a4500,v100,chrome,ampere,hopper,gold,2080ti,rack6130,avx512", None),
    ],
)
def test_features_name_a_processor_or_nothing(features, name):
    assert in_features(features) == name


@pytest.mark.parametrize(
    "inventory",
    [
        "NodeName=DEFAULT Feature=ib,zen3\nNodeName=n1 CPUs=4\nNodeName=n2 CPUs=4 Features=ib\n",
        "NodeName=n1 CPUTot=4\n   AvailableFeatures=ib,zen3\n"
        "NodeName=n2 CPUTot=4\n   AvailableFeatures=(null)\n",
        table("NODELIST CPUS MEMORY AVAIL_FEATURES", ("n1", 4, 9, "ib,zen3"), ("n2", 4, 9, "")),
        json.dumps({"nodes": [{"name": "n1", "features": ["ib", "zen3"]}, {"name": "n2"}]}),
        json.dumps({"nodes": [{"name": "n1", "features": "ib,zen3"}, {"name": "n2"}]}),
        json.dumps(
            {
                "sinfo": [
                    {"nodes": {"nodes": [name]}, "features": {"total": features}}
                    for name, features in (("n1", "ib,zen3"), ("n2", ""))
                ]
            }
        ),
    ],
    ids=["conf", "scontrol", "sinfo", "json", "json-21.08", "sinfo-json"],
)
def test_slurms_inventories_give_the_processor(read, inventory):
    assert pluck(read(inventory).nodes, "node", "cpu_model") == [("n1", "Milan"), ("n2", None)]


def test_kubernetes_labels_give_the_processor_and_its_threads(read):
    discovered = {
        f"feature.node.kubernetes.io/cpu-{name}": value
        for name, value in (
            *(("model.vendor_id", "Intel"), ("model.family", "6"), ("model.id", "106")),
            ("hardware_multithreading", "true"),
        )
    }
    own = discovered | {"example.org/cpu-model": "Xeon-Gold-6338"}
    nodes = [
        kubernetes_objects.node(n, 4, x) for n, x in (("a", discovered), ("b", own), ("c", {}))
    ]
    history = read(json.dumps({"apiVersion": "v1", "kind": "List", "items": nodes}))
    assert pluck(history.nodes, "node", "cpu_model", "threads_per_core") == [
        ("a", "Ice Lake", 2),
        ("b", "Xeon 6338", 2),
        ("c", None, None),
    ]


@pytest.mark.parametrize(
    ("keys", "guess"),
    [
        ({"cpus": 64}, "1 × EPYC 7763"),
        ({"cpus": 126}, "2 × EPYC 7763"),
        ({"cpus": 128, "threads_per_core": 2}, "1 × EPYC 7763"),
        ({"cpus": 256}, "2 × EPYC 7763"),  # no board has four, so these are threads
        ({}, "2 × EPYC 7763"),
        ({"cpus": 128, "cpu_model": "7713P"}, "1 × EPYC 7713P"),
        ({"cpus": 80, "cpu_model": 6148}, "4 × Xeon 6148"),
    ],
)
def test_sockets_follow_from_the_cores(keys, guess):
    assert kind(**{"cpu_model": "epyc 7763"} | keys).guess == guess


def test_a_chip_without_a_result_follows_its_thermal_design_power():
    cool, hot = (kind(cpus=48, cpu_model=name).watts[-1] for name in ("6240R", "6248R"))
    assert 2 * 165 * 0.9 < cool < hot < 2 * 205 * 1.4


def test_the_range_reaches_what_the_chips_alone_may_draw():
    milan = kind(cpus=128, cpu_model="EPYC 7763")
    assert holds(milan.watts[-1], milan.uncertainty, 2 * 280)


def test_old_hardware_is_not_priced_as_new(audit):
    # Two 80 W chips of 2007 draw more when idle than one of today's with as many cores ever does.
    assert kind(cpus=8, cpu_model="Xeon E5440").watts[0] > kind(cpus=8).watts[-1]
    log = csv("start end nodes cpus", ("2010-05-01T00:00:00", "2010-05-01T01:00:00", "n1", 8))
    assert audit(log, None).total_kwh == close(SERVERS["proliant-dl180-g5"].watts[-1] / 1000)


def test_an_audit_says_what_it_took_each_node_for(audit, write):
    log = csv("start end nodes cpus", (at(0), at(1), "n1", 4), (at(0), at(1), "n2", 4))
    cluster = (
        "[[nodes]]\nnames = 'n1'\ncpu_model = 'epyc 7763'\n"
        "[[nodes]]\nnames = 'n2'\ncpus = 44\ncpu_model = 'POWER9'\n"
    )
    result = audit(log, cluster)
    assert re.search("1 × EPYC 7763.*current server of 44 cores", " ".join(result.assumptions))
    assert sum("cpu_model 'POWER9'" in warning for warning in result.warnings) == 1
    written = wattback.init(write("slurm.conf", "NodeName=n1 CPUs=128 Features=zen3"))
    assert tomllib.loads(written)["nodes"][0]["cpu_model"] == "Milan"


@pytest.mark.parametrize(
    ("logged", "name"),
    [
        *((name, name) for name in GPUS),
        ("NVIDIA GH200 480GB", "gh200"),
        ("NVIDIA-L4", "l4"),
        ("NVIDIA-L40S", "l40s"),
        ("a100_80", "a100"),
        ("NVIDIA-A100-PCIE-40GB", "a100-pcie"),
        ("NVIDIA A100 80GB PCIe", "a100-80gb-pcie"),
        ("h100_nvlink", "h100"),
        ("Tesla-V100S", "v100-pcie"),
        ("mi250", "mi250x"),
        ("MI300", "mi300x"),
        ("AMD_Instinct_MI300A", "mi300a"),
        ("rtx_a4000", None),
    ],
)
def test_gpus_are_known_by_loose_names(logged, name):
    assert gpu_for(logged) == name


def test_a_busy_gpu_draws_less_than_its_limit_unless_its_watts_were_measured():
    for name, card in GPUS.items():
        found = kind(gpus=1, gpu_model=name)
        assert card.idle_w < found.gpu_watts[-1] < 0.8 * found.gpu_limit_w == 0.8 * card.limit_w
        assert found.gpu_watts[-1] * found.gpu_uncertainty[1] <= card.limit_w + 1e-9
    assert 8 * kind(gpus=8, gpu_model="mi250x").gpu_limit_w == 4 * 560
    measured = describe(None, Facts(gpus=1, gpu_model="a100"), LogContext(has_gpu_watts=True))
    assert measured.gpu_watts == (51, 400)


def test_what_a_site_gives_is_used_as_given():
    keys = {"gpus": 8, "cpu_model": "zen3"}
    found = kind(watts=[100, 300], gpu_watts=[50, 390], **keys)
    assert (found.watts, found.gpu_watts) == ((100, 300), (50, 390))
    assert found.uncertainty == found.idle_uncertainty == found.gpu_uncertainty == CERTAIN
    assert kind(watts=[100, 300], gpu_model="h100", **keys).watts == (100, 300)
    assert kind(model="rs700a-e9", gpu_model="h100", **keys).watts == SERVERS["rs700a-e9"].watts


def test_a_reading_at_the_cards_limits_is_believed(audit):
    cluster = "[[nodes]]\nnames = 'n1'\ncpus = 4\nwatts = [100, 200]\ngpus = 8\ngpu_model = 'h100'"
    log = csv("start end nodes cpus gpus watts_per_node", (at(0), at(1), "n1", 4, 8, 5800))
    assert audit(log, cluster).total_kwh == close(5.8)


def test_a_pool_is_as_uncertain_as_its_guessed_part():
    stated, guessed = kind(cpus=64, watts=[100, 500]), kind(cpus=32)
    pool = pool_of(Counter({stated: 3, guessed: 1}))
    high_w = 3 * 500 + guessed.watts[-1] * guessed.uncertainty[1]
    assert 4 * pool.watts[-1] * pool.uncertainty[1] == close(high_w)
    assert pool.guess and not pool_of(Counter({stated: 3, kind(watts=[7, 9]): 2})).guessed


def test_the_ranges_hold_metered_clusters():
    # The 5th and 95th percentiles of Acme's nodes, and the lowest and the median job of Kestrel.
    acme = kind(cpus=64, gpus=8, gpu_model="a100")
    assert acme.idle_w == pytest.approx(1512, rel=0.1)
    assert acme.watts[-1] + 8 * 408 == pytest.approx(5040, rel=0.1)
    for kestrel in (kind(cpus=104), kind(cpus=104, cpu_model="Sapphire Rapids")):
        assert holds(kestrel.watts[0], kestrel.idle_uncertainty, 260)
        assert holds(kestrel.watts[-1], kestrel.uncertainty, 727)


def test_the_range_holds_surfs_meter(data, audit):
    with gzip.open(data / "metered/surf-lisa-metered-week/tasks.csv.gz", "rt") as file:
        rows = [
            (row["submission_time"], 0, int(row["duration"]) / 1000, row["cpu_count"])
            for row in DictReader(file)
        ]
    cluster = "[[nodes]]\nnames = 'n[1-277]'\ncpus = 16"
    week = {"since": "2022-10-06 22:00", "until": "2022-10-13 22:00"}
    found = audit(csv("submit wait_s run_s cpus", *rows), cluster, **week).uncertainty
    assert found.total_kwh.low < 3644.39 < found.total_kwh.high


def test_the_script_reproduces_the_committed_fit(data):
    script = runpy.run_path(str(ROOT / "scripts/build_catalogue.py"))
    assert script["build"](data) == script["TARGET"].read_text(), "Run scripts/build_catalogue.py"


def test_chips_agree_with_an_independent_table(data):
    lines = (data / "power/green-algorithms/TDP_cpu.csv").read_text().splitlines()[1:]
    compared = {
        row["model"]: (found.chip.cores, found.chip.tdp_w) == (int(row["n_cores"]), int(row["TDP"]))
        for row in DictReader(lines)
        if (found := recognise(row["model"])) and found.chip and "Phi" not in row["model"]
    }
    assert len(compared) > 30 and all(compared.values()), compared


def test_named_servers_are_specpower_and_their_range_holds_four_in_five(data):
    with gzip.open(data / "power/specpower/spec_data.csv.gz", "rt", encoding="utf-8") as file:
        results = list(DictReader(file, delimiter="|"))
    names = ["ActiveIdle", *(f"{load}_AvgPower" for load in range(10, 101, 10))]
    curves = [tuple(float(row[name]) for name in names) for row in results]
    assert {server.watts for server in SERVERS.values()} <= set(curves)
    cores = [int(re.search(r"(\d+) core", row["HW_CPUsEnabled"])[1]) for row in results]
    guesses = [SERVERS[servers.older_server_for(count)].watts for count in cores]
    ratios = (np.array(curves) / np.array(guesses))[:, [0, -1]]
    low, high = servers.OLDER_SERVER_UNCERTAINTY
    assert ((ratios >= low) & (ratios <= high)).mean(axis=0).min() >= 0.8
