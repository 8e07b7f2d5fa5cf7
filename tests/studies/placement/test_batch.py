import itertools
import json
import math

import numpy as np
import pyarrow.csv as pcsv
import pytest

from benchmarks.batches import generated_batch
from tests.studies.placement.test_checker import SIZES, checked_batch, free_migration_hours
from tests.support.helpers import ROOT, cli, close, csv
from tests.support.reports import page_of
from wattback import InputError
from wattback.commands.place import place
from wattback.studies.placement.recipes import best_recipe, recipe_scratch

EXAMPLE = ROOT / "examples" / "batch"
HEADER = "job count cpus run_s"


def nodes(names, cpus, memory_gb=256, watts="100, 300", more=""):
    sizes = f"cpus = {cpus}\nmemory_gb = {memory_gb}\n"
    return f'[[nodes]]\nnames = "{names}"\n{sizes}watts = [{watts}]\n{more}\n'


FOURS = nodes("n[1-9]", 4)
MIXED = (
    nodes("big[1-4]", 64, 128, "200, 900")
    + nodes("fat[1-60]", 32, 512)
    + nodes("gpu[1-90]", 16, 128, more="gpus = 4\ngpu_watts = [50, 400]")
)
MIXED_SIZES = {"big": (64, 128, 0), "fat": (32, 512, 0), "gpu": (16, 128, 4)}


@pytest.fixture
def placed(write):
    def run(batch, cluster=FOURS, time_limit=0.2, **options):
        if not isinstance(batch, str):
            batch = csv(" ".join(batch[0]), *(job.values() for job in batch))
        cluster = cluster and write("cluster.toml", cluster)
        return place(write("batch.csv", batch), cluster=cluster, time_limit=time_limit, **options)

    return run


def test_a_batch_worked_by_hand(placed):
    """In the table's order, each long VM shares a machine with a short one."""
    rows = [("a", 1, 2, 36000), ("b", 1, 2, 3600), ("c", 1, 2, 36000), ("d", 1, 1, 3600)]
    result = placed(csv(HEADER, *rows), price=0.5, carbon=400)
    first, ours = result.policies["first_fit"], result.policies["default"]
    assert (first.machine_hours, ours.machine_hours, result.bound.machine_hours) == (20, 11, 11)
    assert (first.gap, ours.gap) == (close(9 / 11), 0)
    # 43 CPU hours at 50 W, and 100 W for each machine hour. A full machine takes 75 W a CPU.
    # Each plan also boots and stops two machines, for 6 minutes at 200 W.
    assert (first.kwh, ours.kwh, result.bound.kwh) == close((4.19, 3.29, 43 * 0.075))
    assert (ours.cost, ours.co2_kg) == close((3.29 * 0.5, 3.29 * 0.4))
    assert result.bound.proportional_hours == close(43 / 4)
    assert (first.spatial_inefficiency, ours.spatial_inefficiency) == close((2.5 / 20, 0.25 / 11))
    assert (first.temporal_imbalance_h, ours.temporal_imbalance_h) == (9, 0)
    assert (ours.boots, ours.boot_kwh) == (2, close(2 * 200 * 360 / 3.6e6))
    machines = result.to_dict()["machines"]
    assert [(m["machine"], m["sleep_s"]) for m in machines] == [("n1", 36000), ("n2", 3600)]


def test_first_fit_over_many_machines_is_the_textbook_s(placed):
    sizes, rooms, expected = np.random.default_rng(0).integers(1, (64, 256), (600, 2)), [], {}
    for n, size in enumerate(sizes):
        rooms += [] if any((size <= room).all() for room in rooms) else [np.array([64, 256])]
        m = next(m for m, room in enumerate(rooms) if (size <= room).all())
        rooms[m] -= size
        expected[str(n)] = f"machine-{m + 1}"
    batch = csv("job cpus memory_gb run_s", *((n, *size, 60) for n, size in enumerate(sizes)))
    plan = placed(batch, None, time_limit=0, plan="first_fit").to_dict()["plan"]
    assert {row["job"]: row["machine"] for row in plan} == expected


def test_recipes_fill_what_first_fit_cannot(placed):
    result = placed(csv(HEADER, ("small", 4, 1, 3600), ("large", 4, 3, 3600)))
    assert (result.policies["first_fit"].machines, result.policies["recipe"].machines) == (5, 4)


def test_generated_recipes_prove_that_awkward_sizes_waste_room(placed):
    result = placed(csv(HEADER, ("a", 8, 3, 3600)), time_limit=5)
    assert (result.bound.machine_hours, result.bound.recipe_hours) == close((6, 8))


def test_the_bound_from_recipes_is_exact_for_many_jobs_that_share_no_machine(placed):
    rows = [(f"j{n}", 1, 33 + n / 10, 60 * (n + 1)) for n in range(60)]
    result = placed(csv(HEADER, *rows), None, time_limit=20)
    assert result.bound.recipe_hours == close(60 * 61 / 2 / 60, rel=1e-6)


@pytest.mark.parametrize("seed", range(20))
def test_the_best_recipe_is_the_best_of_all_listed(seed):
    random = np.random.default_rng(seed)
    sizes, value = random.integers(0, 6, (5, 3)).astype(float), random.random(5)
    have, capacity = random.integers(1, 4, 5), np.full((1, 3), 10.0)
    listed = np.array([*itertools.product(*map(range, have + 1))])
    best = (listed @ value)[(listed @ sizes <= 10).all(1)].max()
    scratch = recipe_scratch(5, 3)
    found = best_recipe((sizes, value, have), np.arange(5), 5, capacity, 0, 10**6, scratch)
    recipe, _, _ = scratch
    assert found == (close(best), True)
    assert recipe @ value == close(best) and (recipe @ sizes <= 10).all()


def least_hours(vms, capacity):
    """By trying every machine for the longest VM left."""
    if not vms:
        return 0
    (run_s, size), *rest = vms
    return min(
        run_s / 3600 + least_hours([v for i, v in enumerate(rest) if i not in mates], capacity)
        for n in range(len(rest) + 1)
        for mates in itertools.combinations(range(len(rest)), n)
        if (size + sum(rest[i][1] for i in mates) <= capacity).all()
    )


@pytest.mark.parametrize("seed", range(4))
def test_a_small_batch_gets_the_optimum_and_no_bound_passes_it(placed, seed):
    random = np.random.default_rng(seed)
    vms = [(int(t), random.integers(1, 7, 2)) for t in np.sort(random.integers(60, 9000, 7))[::-1]]
    rows = [(f"j{n}", 1, size[0], run_s, size[1]) for n, (run_s, size) in enumerate(vms)]
    result = placed(csv(f"{HEADER} memory_gb", *rows), nodes("n[1-9]", 10, 10), time_limit=20)
    best = least_hours(vms, np.array([10, 10]))
    assert result.policies["default"].machine_hours == close(best)
    assert max(result.bound.machine_hours, result.bound.recipe_hours or 0) <= best + 1e-6


def test_a_thousand_vms_are_near_the_bound(placed):
    jobs = generated_batch(1000, seed=7).to_pylist()
    result = placed(jobs, None, time_limit=1)
    spans = [(0, j["run_s"], [j["count"] * j[name] for name in SIZES[:2]]) for j in jobs]
    bound = free_migration_hours(spans, (64, 256))
    hours = checked_batch(result.to_dict()["plan"], jobs, lambda _: (64, 256, 0))
    assert (result.bound.machine_hours, result.policies["default"].machine_hours) == close(
        (bound, hours)
    )
    assert hours <= 1.05 * bound
    assert hours == close(min(policy.machine_hours for policy in result.policies.values()))
    assert result.policies["cardinality_recipe"].machine_hours < 0.9 * (
        result.policies["recipe"].machine_hours
    )


POLICIES = """first_fit recipe duration_first_fit duration_recipe cardinality_first_fit
    cardinality_recipe least_watts unbalanced default first_fit_balanced""".split()


@pytest.mark.parametrize(("seed", "policy"), list(enumerate(POLICIES)))
def test_every_plan_is_sound_on_mixed_machines(placed, seed, policy):
    random = np.random.default_rng(seed)
    jobs = [
        {"job": f"j{n}", "count": random.integers(1, 4), "cpus": random.integers(1, 160) / 10}
        | {"memory_gb": random.integers(0, 100), "gpus": random.choice([0, 0, 0, 0.5, 2])}
        | {"run_s": (run_s := random.integers(1, 20000)), "deadline_s": run_s}
        for n in range(random.integers(1, 60))
    ]
    result = placed(jobs, MIXED, time_limit=0.05, balance=True, plan=policy, seed=seed)
    hours = checked_batch(result.to_dict()["plan"], jobs, lambda m: MIXED_SIZES[m[:3]], 0.1)
    assert hours == close(result.policies[policy].machine_hours)
    assert all(result.policies["default"].gap <= p.gap for p in result.policies.values())
    assert result.policies["default"].gap >= 0


def test_the_frugal_plan_takes_more_machines_where_that_takes_less_energy(placed):
    cluster = nodes("big[1-9]", 8, watts="500, 1000") + nodes("small[1-9]", 4)
    result = placed(csv(HEADER, ("a", 4, 4, 3600)), cluster, time_limit=2)
    found = [(result.policies[n].machine_hours, result.policies[n].kwh) for n in POLICIES[6:9:2]]
    assert found == [close((4, 1.2 + 4 * 0.02)), close((2, 2 + 2 * 0.075))]


def test_balancing_gives_spare_room_to_the_job_that_outlasts_the_rest(placed):
    batch = csv(HEADER, ("long", 1, 1, 36000), ("short", 2, 1, 3600))
    result = placed(batch, balance=True, serial_share=0.2)
    assert result.policies["unbalanced"].machine_hours == 10
    assert result.policies["default"].machine_hours == close(10 * (0.2 + 0.8 / 2))
    assert (result.policies["default"].added_vms, result.policies["default"].gap) == (1, 0)
    assert placed(batch, balance=True, serial_share=1).policies["default"].added_vms == 0


def test_a_batch_larger_than_the_cluster_takes_turns_by_deadline(placed):
    jobs = [
        {"job": "slow", "count": 1, "cpus": 4, "run_s": 7200, "deadline_s": ""},
        {"job": "urgent", "count": 1, "cpus": 4, "run_s": 3600, "deadline_s": 3600},
    ]
    result = placed(jobs, nodes("n1", 4))
    assert checked_batch(result.to_dict()["plan"], jobs, {"n1": (4, 256, 0)}.get) == 3
    assert "some VMs wait" in result.warnings[0]
    jobs[0]["deadline_s"] = 7200
    with pytest.raises(InputError, match=r"line 2, job 'slow': no plan .* keeps its deadline"):
        placed(jobs, nodes("n1", 4))


def test_a_scarce_kind_is_kept_for_the_vms_that_need_it(placed):
    cluster = nodes("gpu1", 8, more="gpus = 1\ngpu_watts = [50, 400]") + nodes("n[1-2]", 4)
    rows = [("cpu", 2, 4, 7200, 0, 7200), ("gpu", 1, 8, 3600, 1, 3600)]
    result = placed(csv(f"{HEADER} gpus deadline_s", *rows), cluster, time_limit=0)
    assert (result.policies["default"].machine_hours, result.warnings) == (5, ())


def test_sizes_that_floats_cannot_hold_still_fill_a_machine(placed):
    assert placed(csv(HEADER, ("a", 40, 0.1, 3600))).policies["first_fit"].machines == 1


def test_a_type_stands_for_a_size(placed):
    rows = [("a", "m", 2, 8, 60), ("b", "m", "", "", 60), ("c", "4x16", "", "", 60)]
    plan = placed(csv("job vm_type cpus memory_gb run_s", *rows)).tables["plan"].to_pylist()
    sizes = {row["job"]: (row["count"], row["cpus"], row["memory_gb"]) for row in plan}
    assert sizes == {"a": (1, 2, 8), "b": (1, 2, 8), "c": (1, 4, 16)}


def test_a_spreadsheet_s_batch_is_the_same_batch(placed):
    text = "For Monday\n\nJob;Count;CPUs;Run s\na;8;0,5;3600\n;;;\nTotal;8;0,5;3600\n"
    result = placed(text.replace("\n", "\r\n"))
    assert (result.vms, result.policies["default"].machine_hours) == (8, 1)
    assert result.input.rejected == 1


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (("b", 1, 5, 60, 1, ""), "job 'b': a VM of 5 CPUs, 1 GB fits no machine.* 4 CPUs, 256 GB"),
        (("b", 1, 1, 60, 300, ""), "fits no machine"),
        (("b", 1, 1, 60, 1, 59), "job 'b': its deadline is impossible: it runs 60 s"),
        (("b", 1, -2, 60, 1, ""), r"job 'b': cpus is negative \(-2\)"),
        (("b", 1, 1, 60, -1, ""), "memory_gb is negative"),
        (("b", -1, 1, 60, 1, ""), "count is negative"),
        (("b", 1.5, 1, 60, 1, ""), "whole number"),
        (("b", "", 1, 60, 1, ""), "no count"),
        (("b", 1, "", 60, 1, ""), "no CPUs"),
        (("b", 1, 1, 0, 1, ""), "no run_s"),
        (("b", 1, 1, 60, "lots", ""), r"memory_gb is not a number \('lots'\)"),
    ],
)
def test_a_bad_row_is_named(placed, row, message):
    with pytest.raises(InputError, match=f"batch.csv, line 3.*{message}"):
        placed(csv(f"{HEADER} memory_gb deadline_s", ("a", 1, 1, 60, 1, 60), row))


@pytest.mark.parametrize(
    ("batch", "options", "message"),
    [
        (csv(HEADER), {}, "it has 0 VMs"),
        (csv(HEADER, ("a", 10**12, 1, 60)), {}, "may have 1 to 2,000,000"),
        (csv("job count cpus", ("a", 1, 1)), {}, "missing columns: run_s"),
        (csv(HEADER, ("a", 1, 1, 60)), {"plan": "best"}, "--plan best is no policy"),
        (csv(HEADER, ("a", 1, 1, 60)), {"time_limit": "soon"}, "--time-limit soon"),
        (csv(HEADER, ("a", 1, 1, 60)), {"serial_share": math.nan}, "--serial-share"),
    ],
)
def test_other_bad_input_is_refused(placed, batch, options, message):
    with pytest.raises(InputError, match=message):
        placed(batch, **options)


def test_the_page_keeps_names_as_text(placed):
    page = page_of(placed(csv(HEADER, ("<script>x</script>", 3, 2, 3600))))
    assert "<script" not in page
    assert "&lt;script&gt;" in page and page.count("<figure") == 3


def test_the_command_prints_a_plan_from_standard_input():
    options = ("--cluster", EXAMPLE / "cluster.toml", "--time-limit", "0.2", "--json")
    document = json.loads(
        cli("place", "-", *options, input=(EXAMPLE / "batch.csv").read_text()).stdout
    )
    jobs = pcsv.read_csv(EXAMPLE / "batch.csv").to_pylist()
    hours = checked_batch(document["plan"], jobs, lambda _: (64, 256, 0))
    assert document["bound"]["machine_hours"] <= hours
    assert hours == close(document["policies"]["default"]["machine_hours"])
    assert hours < document["policies"]["first_fit"]["machine_hours"]
