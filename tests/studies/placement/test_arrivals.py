from collections import defaultdict
from itertools import pairwise

import numpy as np
import pytest

from tests.studies.placement.test_checker import SIZES, free_migration_hours, uptime_hours
from tests.support.helpers import CLUSTER, EXAMPLE, at, close, csv
from tests.support.reports import page_of
from wattback import InputError, audit
from wattback.commands.place import place
from wattback.report.commands.place import text as place_text

HOSTS = '[[nodes]]\nnames = "h[001-200]"\ncpus = 16\nmemory_gb = 64\nwatts = [100, 300]\n'
HEADER = "job start end cpus memory_gb user name"
EPOCH_S = 1_700_000_000


@pytest.fixture
def placed(write):
    def run(log, cluster=CLUSTER, **options):
        cluster = cluster and write("cluster.toml", cluster)
        return place(write("jobs.csv", log), cluster=cluster, **options)

    return run


def jobs(*rows, more=""):
    """From rows of start and end in hours, CPUs, and perhaps more."""
    spelt = ((n, at(start), at(end), *rest) for n, (start, end, *rest) in enumerate(rows))
    return csv(f"job start end cpus {more}".strip(), *spelt)


def hours(result):
    return {name: policy.machine_hours for name, policy in result.policies.items()}


def stays_of(result):
    return [
        (row["job"], row["machine"], row["start"].timestamp(), row["end"].timestamp())
        for row in result.tables["plan"].to_pylist()
    ]


def random_jobs(seed, count=300):
    random = np.random.default_rng(seed)
    starts = EPOCH_S + np.sort(random.integers(0, 100, count)) * 600
    ends = starts + 60 * np.ceil(random.lognormal(4, 1.5, count)).astype(int)
    sizes = random.integers(1, 9, count), random.integers(1, 33, count)
    labels = random.integers(0, 5, (2, count))
    return list(zip([f"j{n}" for n in range(count)], starts, ends, *sizes, *labels, strict=True))


def test_arrivals_worked_by_hand(placed):
    """The last job fits beside one that ends at 2, or one that ends at 10."""
    result = placed(jobs((0, 2, 3), (0, 10, 3), (1, 10, 1)), price=2)
    assert (hours(result)["first_fit"], hours(result)["known_lifetimes"]) == (20, 12)
    assert (result.bound.machine_hours, result.bound.proportional_hours) == close((12, 45 / 4))
    first = result.policies["first_fit"]
    kwh = 2 + 45 * 0.05 + 2 * 0.02  # a boot and a stop take 6 minutes at 200 W
    assert (first.kwh, first.cost, first.boots) == close((kwh, 2 * kwh, 2))


def test_a_move_frees_a_machine_at_its_cost(placed):
    log = jobs((0, 10, 2), (0, 1, 2), (0, 10, 2), (0, 1, 2))
    result = placed(log, migration_cost="90s", plan="migration")
    assert hours(result)["default"] == 20
    assert hours(result)["migration"] == close(10 + 1 + (600 + 90) / 3600)
    assert result.policies["migration"].migrations == 1
    assert placed(log, migration_cost="9h").policies["migration"].migrations == 0


def test_prices_over_time_are_those_of_the_hour(placed, write):
    prices = write("prices.csv", csv("time value", (at(0), 1), (at(1), 3), (at(2), 5)))
    result = placed(jobs((0, 1.5, 4)), price=prices)
    # The boot takes 5 minutes at 200 W, and the stop one.
    assert result.policies["default"].cost == close((0.3 + 1 / 60) * 1 + (0.15 + 1 / 300) * 3)


@pytest.mark.parametrize(
    ("seed", "policy"), [*enumerate("first_fit best_fit default known_lifetimes migration".split())]
)
def test_every_plan_is_sound(placed, seed, policy):
    rows = random_jobs(seed)
    result = placed(csv(HEADER, *rows), HOSTS, plan=policy, migration_cost=0)
    size, spans = {row[0]: (*row[3:5], 0) for row in rows}, defaultdict(list)
    for job, _, start, end in stays_of(result):
        spans[job].append((start, end))
    for job, start, end, *_ in rows:
        own = sorted(spans[job])
        assert (own[0][0], own[-1][1]) == (start, end)
        assert all(one[1] == other[0] for one, other in pairwise(own))
    moves = sum(map(len, spans.values())) - len(rows)
    assert moves == result.policies[policy].migrations and (moves > 0) == (policy == "migration")
    stays = [(*stay[1:], size[stay[0]]) for stay in stays_of(result)]
    assert uptime_hours(stays, lambda _: (16, 64, 0)) == close(hours(result)[policy])
    bound = free_migration_hours([(*row[1:3], row[3:5]) for row in rows], (16, 64))
    assert result.bound.machine_hours == close(bound) and bound <= min(hours(result).values())


def test_first_fit_is_the_textbook_s(placed):
    rows, machines = random_jobs(9), [[] for _ in range(200)]
    for row in rows:
        live = [[job for job in machine if job[2] > row[1]] for machine in machines]
        room = [all(sum(j[d] for j in [*m, row]) <= c for d, c in ((3, 16), (4, 64))) for m in live]
        machines[min(range(200), key=lambda m: (not (live[m] and room[m]), bool(live[m])))].append(
            row
        )
    expected = {job[0]: f"h{m + 1:03}" for m, machine in enumerate(machines) for job in machine}
    result = placed(csv(HEADER, *rows), HOSTS, plan="first_fit")
    assert {stay[0]: stay[1] for stay in stays_of(result)} == expected


def test_the_default_cannot_see_the_future(placed):
    rows, now = random_jobs(3), EPOCH_S + 30_000
    changed = [(job, start, end + 99_000 * (end > now), *rest) for job, start, end, *rest in rows]

    def choices(rows, plan):
        result = placed(csv(HEADER, *rows), HOSTS, plan=plan)
        return [stay[:2] for stay in stays_of(result) if stay[2] <= now]

    assert choices(rows, "default") == choices(changed, "default")
    assert choices(rows, "known_lifetimes") != choices(changed, "known_lifetimes")


def test_the_default_learns_which_users_jobs_are_long(placed):
    """Each day brings a burst of half-machine jobs, long and short by turns."""
    rows = [
        (24 * day, 24 * day + (20 if n % 2 else 1), 8, "long" if n % 2 else "short")
        for day in range(20)
        for n in range(20)
    ]
    result = placed(jobs(*rows, more="user"), HOSTS)
    assert hours(result)["first_fit"] == 20 * 10 * 20
    assert hours(result)["known_lifetimes"] == result.bound.machine_hours == 20 * 5 * 21
    assert hours(result)["default"] < 0.65 * hours(result)["first_fit"]


def test_with_useless_predictions_the_default_is_no_worse_than_best_fit(placed):
    """Bursts of like VMs over a daily cycle, whose lifetimes have nothing to do with each other."""
    random = np.random.default_rng(0)
    ticks = np.arange(0, 4 * 86_400, 300)
    starts = EPOCH_S + np.repeat(ticks, random.poisson(30 + 20 * np.sin(ticks / 13_751)))
    ends = np.minimum(starts + random.lognormal(8, 1.8, len(starts)).astype(int), starts.max())
    rows = zip(starts, ends, random.choice([2, 4, 8], len(starts)), starts, strict=True)
    found = hours(placed(csv("start end cpus user", *rows), None))
    assert found["default"] <= 1.01 * found["best_fit"]


@pytest.mark.parametrize(
    ("watts", "machine"), [("100, 300", "h001"), ("100, 100, 100, 100, 900", "h002")]
)
def test_the_default_keeps_off_the_steep_part_of_a_power_curve(placed, watts, machine):
    """The last job fills the first machine, or leaves the second in the flat part of its curve."""
    log = jobs((0, 10, 12), (0, 10, 8), (0, 10, 4))
    result = placed(log, HOSTS.replace("100, 300", watts))
    assert (stays_of(result)[2][1], hours(result)["default"]) == (machine, 20)
    if machine == "h002":
        kwh = [result.policies[name].kwh for name in ("default", "first_fit")]
        assert kwh == close([2 + 2 * 0.05, 10 + 2 * 0.05])  # and two boots at 500 W


def test_a_wide_job_s_parts_go_on_different_machines(placed):
    result = placed(jobs((0, 1, 3, 3), more="node_count"))
    assert sorted(stay[1] for stay in stays_of(result)) == ["n1", "n2", "n3"]


def test_a_full_cluster_is_said_to_be_too_small(placed):
    result = placed(jobs(*[(0, 1, 4)] * 4))
    assert [stay[1] for stay in stays_of(result)] == ["n1", "n2", "n3", "extra-1"]
    assert "1 machine beyond" in result.warnings[0] and result.bound.machine_hours == 4


def test_a_logged_job_stays_on_its_kind_of_node(placed):
    cluster = CLUSTER + '[[nodes]]\nnames = "big"\ncpus = 64\nwatts = [100, 300]\n'
    result = placed(jobs((0, 1, 1, "n1"), (0, 1, 1, "n2"), (0, 1, 1, "big"), more="nodes"), cluster)
    assert (hours(result)["logged"], hours(result)["default"]) == (3, 2)
    assert result.bound.machine_hours == 2


def test_policies_may_overfill_nodes_as_the_log_does(placed):
    rows = [(0, 1, 3, node) for node in ("n1", "n1", "n2", "n2")]
    result = placed(jobs(*rows, more="nodes"))
    assert hours(result)["logged"] == hours(result)["default"] == result.bound.machine_hours == 2
    assert "more on 2 of its nodes" in result.warnings[0]


def test_the_logged_energy_is_the_ledger_s(placed, write):
    cluster = CLUSTER.replace("100, 300", "100, 250, 300") + "gpus = 2\ngpu_watts = [20, 200]\n"
    log = jobs((0, 3, 1, 1, "n1"), (1, 2, 2, 0, "n1"), (2, 5, 6, 2, '"n[2-3]"'), more="gpus nodes")
    ledger = audit(write("log.csv", log), cluster=write("same.toml", cluster))
    busy_kwh = ledger.total_kwh - ledger.lines["idle"].kwh - ledger.lines["uncovered"].kwh
    logged = placed(log, cluster).policies["logged"]
    assert logged.kwh - logged.boot_kwh == close(busy_kwh)


def test_a_period_clips_the_jobs(placed):
    assert hours(placed(jobs((0, 10, 4), (11, 12, 4)), since=at(2), until=at(5)))["default"] == 3
    with pytest.raises(InputError, match="No job ran"):
        placed(jobs((0, 10, 4)), since=at(11))


def test_bad_rows_are_named(placed):
    with pytest.raises(InputError, match=r"jobs.csv, line 3, job '1': a VM of 5 CPUs fits no"):
        placed(jobs((0, 1, 4), (0, 1, 5)))
    assert "line 3: rejected: a negative" in placed(jobs((0, 1, 4), (0, 1, -5))).warnings[0]


def test_a_slurm_log_has_a_page():
    result = place(EXAMPLE / "sacct.txt", cluster=EXAMPLE / "cluster.toml")
    page = page_of(result)
    assert place_text.headline(result) in page and "Under <code>logged" in page


AZURE = {
    "flavours.txt": "0 a,b,|,a,|\n300\n600 b,|\n",
    "lifetimes.txt": "0 U1,U2,|,U0,|\n300\n600 C1,|\n",
    "flav_map.txt": "1,0.75 a\n8,56 b\n",
    "bins.txt": "0 0\n300 1\n600 2\n1200 2\n",
}


def test_azure_s_four_files_are_read(write, tmp_path):
    paths = [write(f"azure/{name}", text) for name, text in AZURE.items()]
    result = place(tmp_path / "azure")
    found = [
        (row["start"].timestamp(), row["end"].timestamp(), *(row[name] for name in SIZES))
        for row in result.tables["plan"].to_pylist()
    ]
    assert found == [(0, 300, 1, 0.75, 0), (0, 900, 8, 56, 0), (600, 900, 8, 56, 0)]
    assert "no time: 1 job" in result.warnings[0]
    with pytest.raises(InputError, match="lack the flavour map and the interval map"):
        place(paths[:2])
    write("azure/flav_map.txt", "1,0.75 a\n")
    with pytest.raises(InputError, match=r"flavours.txt, line 1: 'b' is not in .*flav_map"):
        place(paths)
    write("azure/lifetimes.txt", "0 U1,|,U2,U0,|\n600 C1,|\n")
    with pytest.raises(InputError, match="are not those of"):
        place(paths)


def test_swim_s_bytes_become_vms(write):
    result = place(
        write("fb.tsv", "job0\t10\t10\t40000000000\t0\t5000000000\njob1\t9\t1\t-1\t0\t0\n")
    )
    assert [stay[2:] for stay in stays_of(result)] == [(10, 10 + 60 + 15e9 / 50e6)] * 3
    assert result.input.rejected == 1


def test_a_batch_and_a_log_are_not_mixed(write):
    batch, log = write("b.csv", "job,count,cpus,run_s\na,1,1,60\n"), write("j.csv", jobs((0, 1, 1)))
    with pytest.raises(InputError, match="cannot be placed together"):
        place(batch, log)


def test_alibaba_s_pods_fit_its_nodes(data):
    folder = data / "packing/alibaba-gpu2023-packing"
    lines = (folder / "openb_node_list_all_node.csv").read_text().splitlines()[1:]
    rows = (line.split(",") for line in lines)
    nodes = {row[0]: (int(row[1]) / 1000, int(row[2]) / 1024, int(row[3])) for row in rows}
    result = place(folder)
    stays = [
        (row["machine"], row["start"].timestamp(), row["end"].timestamp(), [row[n] for n in SIZES])
        for row in result.tables["plan"].to_pylist()
    ]
    assert len(stays) == 8152 - 897  # all but the pending
    assert uptime_hours(stays, nodes.get) == close(hours(result)["default"])


def test_azure_s_trace_is_placed_near_the_bound(data):
    result = place(data / "packing/azure2017-vm-arrivals")
    assert result.vms + 11_218 == 410_276  # those of the bin of 0 s take no time
    assert result.policies["first_fit"].gap == pytest.approx(0.106, abs=0.001)
    assert result.policies["known_lifetimes"].gap <= 0.04
    assert result.policies["default"].gap <= 0.07
