"""PBS accounting: made-up records against arithmetic, and real ones against their totals."""

from datetime import timedelta

import pyarrow.parquet as pq
import pytest

import wattback
from tests.support.helpers import START, close, pluck, read_history, us, wh
from wattback import InputError
from wattback.history import store

PRO = "exec_vnode=(n1:ncpus=4) run_count=1"


def epoch(hours):
    return us(hours) // 10**6


def record(hours, kind, job="1", fields="", offset_h=-5):
    stamp = START + timedelta(hours=hours + offset_h)
    return f"{stamp:%m/%d/%Y %H:%M:%S};{kind};{job}.srv;{fields}\n"


def run(start, hosts):
    return (
        f"user=ann ctime={epoch(0)} start={epoch(start)} exec_host={hosts} "
        "Resource_List.walltime=10:00:00"
    )


def started(start, job="1", hosts="n1/0-3", **keywords):
    return record(start, "S", job, run(start, hosts), **keywords)


def ended(start, end, status=0, job="1", hosts="n1/0-3", more="", kind="E", **keywords):
    fields = f"{more} {run(start, hosts)} end={epoch(end)} Exit_status={status}".strip()
    return record(end, kind, job, fields, **keywords)


def spans(history):
    return pluck(history.attempts, "start_us", "end_us", "outcome")


@pytest.mark.parametrize(
    "hosts, more, cpus, node_cpus",
    [
        ("n2/0+n1/0-1,3", "", 4, [3, 1]),
        ("n1/0+n1/1+n2/0", "", 3, [2, 1]),
        ("n1/0*3+n2/7", "", 4, [3, 1]),
        ("n1/0*2+n2/1*2", "", 4, [2, 2]),
        ("login/0", "exec_vnode=(n1[0]:ncpus=1+n1[1]:mem=1kb:ncpus=2)+(n2:ncpus=1)", 4, [3, 1]),
    ],
)
def test_placements(read, hosts, more, cpus, node_cpus):
    attempts = read(ended(0, 1, hosts=hosts, more=more)).attempts
    assert pluck(attempts, "nodes", "cpus", "node_cpus") == [(["n1", "n2"], cpus, node_cpus)]


def test_virtual_memory_counts_where_a_job_asks_for_no_other(read):
    asked = ["vmem=64gb", "pvmem=2gb", "mem=8gb Resource_List.vmem=64gb", "nodect=1"]
    used = "resources_used.mem=3gb resources_used.vmem=5gb"
    log = (ended(0, 1, job=n, more=f"Resource_List.{a} {used}") for n, a in enumerate(asked, 1))
    found = pluck(read("".join(log)).attempts, "memory_bytes", "peak_memory_bytes")
    gb = 2**30
    assert found == [(64 * gb, 5 * gb), (4 * 2 * gb, 5 * gb), (8 * gb, 3 * gb), (None, 3 * gb)]


def test_an_uneven_job_is_priced_node_by_node(audit):
    result = audit(ended(0, 1, hosts="n1/0-3+n2/0"))
    assert wh(result) == close({"completed": 300 + 75, "stranded": 75, "idle": 100})


@pytest.mark.parametrize(
    "more, status, hours, outcome",
    [
        ("", -11, 1, "timed_out"),
        ("", -10, 1, "out_of_memory"),
        (PRO, -11, 1, "preempted"),
        (PRO, -10, 1, "failed"),
        (PRO, -29, 1, "timed_out"),
        (PRO, -28, 1, "timed_out"),
        (PRO, -27, 1, "out_of_memory"),
        (PRO, -20, 1, "node_failure"),
        ("", 1, 10, "failed"),
        ("", 256 + 11, 1, "failed"),
        ("", 256 + 15, 1, "cancelled"),
        ("", 256 + 9, 10, "timed_out"),
    ],
)
def test_exit_statuses(read, more, status, hours, outcome):
    assert pluck(read(ended(0, hours, status, more=more)).attempts, "outcome") == [outcome]


def test_a_job_deleted_while_it_ran_is_cancelled_whatever_it_returns(read):
    history = read(started(0) + record(1, "D") + ended(0, 1))
    assert pluck(history.attempts, "state", "outcome") == [("EXIT_0", "cancelled")]


def test_quoted_values_and_resources(read):
    more = (
        'jobname="a end=5 b;c" account="x" Resource_List.mem=2gb Resource_List.nodes=2:gpus=2 '
        "resources_used.cput=01:00:30 resources_used.energy_used=0"
    )
    names = "name", "account", "end_us", "memory_bytes", "gpus", "cpu_used_s", "energy_j"
    assert pluck(read(ended(0, 1, more=more)).attempts, *names) == [
        ("a end=5 b;c", "x", us(1), 2 * 2**30, 4, 3630, None)
    ]


def test_a_bare_rerun_takes_the_nearest_offset_across_a_clock_change(read):
    log = started(0) + started(2.9, "2", offset_h=-4) + record(3, "R", offset_h=-4)
    history = read(log, started(4, offset_h=-4) + ended(4, 5, offset_h=-4))
    assert spans(history) == [
        (us(0), us(3), "preempted"),
        (us(4), us(5), "completed"),
        (us(2.9), us(5), "running"),
    ]
    first, second, _ = history.attempts
    assert first["chain"] == second["chain"] and second["submit_us"] == us(3)


def test_a_job_deleted_while_it_waits_to_rerun_is_not_charged_for_the_wait(read):
    log = started(0) + ended(0, 1, -11, more=PRO, kind="R") + ended(0, 9, -11, more=PRO)
    assert spans(read(log)) == [(us(0), us(1), "preempted")]


def test_jobs_that_never_started_and_records_that_are_no_job(read):
    queued = [record(0, "Q", job, "queue=a") for job in "12"] + [record(1, "Q", "1", "queue=b")]
    licence = "03/02/2026 00:00:00;L;license;floating license hour:0 day:0 month:0 max:0\n"
    history = read(licence + "".join(queued) + record(2, "D", "2") + record(2, "R", "3") + "junk\n")
    assert pluck(history.attempts, "ran", "outcome", "submit_us") == [
        (False, "pending", us(-5)),  # with no epoch in the file, its stamps are taken as UTC
        (False, "cancelled", us(-5)),
        (False, "pending", us(-3)),
    ]
    assert pluck(history.problems, "line", "action") == [(6, "unpaired"), (7, "rejected")]
    assert history.rows == 7


def test_arrays_and_overlapping_files_count_once(read):
    tasks = ended(0, 1, job="7[1]") + ended(0, 2, job="7[2]")
    history = read(started(0, "7[]") + tasks + ended(0, 2, job="7[]"), tasks)
    assert pluck(history.attempts, "job", "task", "run_s") == [("7", "_1", 3600), ("7", "_2", 7200)]
    assert pluck(history.problems, "action") == ["duplicate"] * 4


def test_a_truncated_file_is_refused(read):
    with pytest.raises(InputError, match=r"log0.txt, line 2: the file is truncated"):
        read(started(0) + ended(0, 1)[:-20])


def test_mason_meets_its_totals(data):
    result = wattback.audit(data / "jobs/pbs-iu-mason")
    rows = result.tables["by_outcome"].to_pylist()

    def total(prefix):
        chosen = [row for row in rows if row["state"].startswith(prefix)]
        return [sum(pluck(chosen, name)) for name in ("attempts", "cpu_hours")]

    for prefix, expected in {
        "EXIT_0": [12_853, 252_557.49],
        "EXIT_MINUS_11": [391, 202_943.30],
        "EXIT_MINUS_": [391 + 80, 202_943.30 + 2_940.66],
        "EXIT_1_TO_255": [2_604, 36_554.99],
        "SIGNAL_": [293, 16_925.92],
    }.items():
        assert total(prefix) == pytest.approx(expected, abs=0.011)
    assert (result.input.rows, result.input.rejected, result.measured_kwh) == (51_891, 0, 0)


def test_casper(data, tmp_path):
    history = read_history([data / "jobs/pbs-pro-samples"], tmp_path)
    assert pluck(history.attempts, "job", "outcome", "cpus", "run_s") == [
        ("4215033", "failed", 1, 365 - 360),
        ("4215033", "failed", 1, 375 - 371),
        ("4215034", "completed", 1, 592 - 374),
        ("4215065", "completed", 1, 2769 - 753),
        ("4215265", "completed", 5, 475 - 452),
    ]
    assert (history.rows, history.problems) == (18, [])


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (0, 1, 1, 2, 0)])
def test_a_store_pairs_records_across_imports(write, tmp_path, order):
    queued = "".join(record(0, "Q", job) for job in "156")
    logs = [
        queued + "".join(started(1, job) for job in "12347"),
        record(3, "R", "2") + record(4, "D", "3") + started(5, "4") + record(5, "D", "5"),
        started(6, "2") + ended(1, 7, job="7") + ended(5, 8, job="4"),
    ]
    for number in order:
        wattback.import_history(write(f"day{number}", logs[number]), output=tmp_path / "s")
    rows = pq.read_table(list((tmp_path / "s/tables").glob("attempts*"))).to_pylist()
    rows.sort(key=lambda row: (row["job"], row["end_us"]))
    assert pluck(rows, "job", "outcome", "submit_us", "start_us", "end_us") == [
        ("1", "running", us(0), us(1), us(8)),
        ("2", "preempted", us(0), us(1), us(3)),
        ("2", "running", us(3), us(6), us(8)),
        ("3", "cancelled", us(0), us(1), us(4)),
        ("4", "unknown", us(0), us(1), us(5)),
        ("4", "completed", us(5), us(5), us(8)),
        ("5", "cancelled", us(0), None, us(5)),
        ("6", "pending", us(0), None, us(8)),
        ("7", "completed", us(0), us(1), us(7)),
    ]


TWO = "(n1:ncpus=4)+(n2:ncpus=4)"
ONE = "(n1:ncpus=4)"


def phase(hours, kind, vnodes, wall=None):
    used = f" resources_used.walltime={wall}:00:00" if wall else ""
    return record(hours, kind, fields=f"{run(0, 'x/0')} exec_vnode={vnodes}{used}")


def stored(folder):
    return pq.read_table(list(store.read(folder).files["attempts"])).to_pylist()


def pieces(history):
    rows = pluck(history.attempts, "start_us", "end_us", "cpus", "continued")
    return [((a - us(0)) / 3.6e9, (b - us(0)) / 3.6e9, cpus, bool(on)) for a, b, cpus, on in rows]


RELEASE = phase(1, "u", TWO, 1) + phase(1, "c", ONE)
RELEASED_END = phase(5, "e", ONE, 4) + ended(
    0, 5, more=f"exec_vnode={TWO} resources_used.cput=12:00:00"
)


@pytest.mark.parametrize(
    "log",
    [
        phase(0, "S", TWO) + RELEASE + RELEASED_END,
        RELEASED_END,  # the day of the release is missing
        RELEASE + ended(0, 5, more=f"exec_vnode={ONE}", kind="R"),
        phase(1, "s", ONE) + ended(0, 5, more=f"exec_vnode={TWO}"),
    ],
)
def test_released_nodes_are_not_held(read, log):
    history = read(log)
    assert pieces(history) == [(0, 1, 8, False), (1, 5, 4, True)]
    assert pluck(history.attempts, "nodes") == [["n1", "n2"], ["n1"]]


def test_the_pieces_of_a_run_are_one_attempt_and_share_its_cpu_time(audit):
    result = audit(RELEASE + RELEASED_END)
    # 24 CPU-hours were held and 12 used: 6 node-hours at 200 W.
    assert wh(result)["completed"] == close(6 * 200)
    assert (result.lines["completed"].attempts, result.lines["completed"].cpu_hours) == (1, 24)


def test_a_suspended_job_leaves_its_node_to_another(audit):
    pause = record(1, "z", fields="resources_used.walltime=01:00:00") + record(4, "r")
    result = audit(started(0) + pause + ended(1, 4, job="2") + ended(0, 6, 1))
    assert wh(result) == close({"failed": 3 * 300, "completed": 3 * 300, "idle": 2 * 6 * 100})
    assert result.lines["failed"].attempts == 1


@pytest.mark.parametrize("pause", [record(1, "z") + record(11, "r"), record(11, "r"), ""])
def test_time_suspended_does_not_count_against_the_limit(read, pause):
    log = started(0) + pause + ended(0, 12, 271, more="resources_used.walltime=02:00:00")
    attempts = read(log).attempts
    assert set(pluck(attempts, "outcome")) == {"cancelled"}
    assert sum(pluck(attempts, "run_s")) == close(2 * 3600)


def test_a_job_that_is_never_resumed_holds_nothing_more(read):
    log = started(0) + started(0, "2") + record(1, "z") + record(2, "z", "2") + record(3, "z", "9")
    history = read(log + ended(0, 7, 271))
    assert spans(history) == [(us(0), us(1), "cancelled"), (us(0), us(2), "running")]
    assert pluck(history.problems, "line", "action") == [(5, "unpaired")]


def test_a_slow_epilogue_is_no_suspension(read):
    attempts = read(ended(0, 1, more="resources_used.walltime=00:50:00")).attempts
    assert pluck(attempts, "run_s") == [3600]


@pytest.mark.parametrize("order", [(0, 1), (1, 0), (2, 1), (0, 2, 0)])
@pytest.mark.parametrize(
    "first, last, cpu_hours",
    [
        (phase(0, "S", TWO) + RELEASE, RELEASED_END, 8 + 4 * 4),
        (
            started(0) + record(1, "z") + record(4, "r"),
            ended(0, 5, more="resources_used.walltime=02:00:00"),
            2 * 4,
        ),
    ],
    ids=["released", "suspended"],
)
def test_a_store_counts_a_run_in_pieces_once(write, tmp_path, first, last, cpu_hours, order):
    logs = [first, last, first + last]
    for number in order:
        wattback.import_history(write(f"day{number}", logs[number]), output=tmp_path / "s")
    rows = stored(tmp_path / "s")
    assert sum(row["cpus"] * row["run_s"] for row in rows) == close(cpu_hours * 3600)
    assert set(pluck(rows, "outcome")) == {"completed"}
    assert sum(not row["continued"] for row in rows) == 1


@pytest.mark.parametrize(
    "more, exclusive",
    [
        ("Resource_List.place=scatter:exclhost exec_vnode=(n1[0]:ncpus=1)", True),
        ("Resource_List.place=excl:group=rack exec_vnode=(n1:ncpus=1)", True),
        ("Resource_List.place=pack:excl exec_vnode=(n1[0]:ncpus=1)", None),
        ("Resource_List.place=scatter:shared", None),
        ("Resource_List.naccesspolicy=singlejob", True),
        ("x=NACCESSPOLICY:SINGLETASK", True),
        ("Resource_List.naccesspolicy=singleuser", None),
        ("node_exclusive=True", True),
        ("Resource_List.nodes=1:ppn=1#excl", True),
    ],
)
def test_exclusive_hosts(read, more, exclusive):
    assert pluck(read(ended(0, 1, hosts="n1/0", more=more)).attempts, "exclusive") == [exclusive]


def test_an_exclusive_vnode_is_held_whole(read):
    vnode = "exec_vnode=(n1[0]:ncpus=1) Resource_List.place=excl"
    start = record(0, "S", fields=f"{run(0, 'n1/0')} {vnode} resource_assigned.ncpus=2")
    assert pluck(read(start + ended(0, 1, more=vnode)).attempts, "cpus") == [2]


@pytest.mark.parametrize(
    "more, gpus, node_gpus",
    [
        ("exec_vnode=(n2:ncpus=1:ngpus=2+n2[1]:ngpus=1)+(n1:ncpus=1)", 3, [0, 3]),
        ("exec_gpus=n2-gpu/0+n2-gpu/1+n1-gpu/3", 3, [1, 2]),
        ("Resource_List.nodes=1:gpus=3+1:ppn=1", 3, [0, 3]),
        ("Resource_List.nodes=3:gpus=1", 3, None),  # the scheduler packed them on two hosts
    ],
)
def test_gpus_on_each_host(read, more, gpus, node_gpus):
    attempts = read(ended(0, 1, hosts="n2/0+n1/0", more=more)).attempts
    assert pluck(attempts, "gpus", "node_gpus") == [(gpus, node_gpus)]


def test_the_account_is_the_group_where_there_is_no_other(read, audit):
    keys = ["account=a project=p", "project=p", "project=_pbs_project_default"]
    log = "".join(ended(0, 1, job=str(n), more=f"group=g {key}") for n, key in enumerate(keys))
    assert pluck(read(log).attempts, "account") == ["a", "p", "g"]
    by_group = audit(log, columns="account=group").tables["by_account"]
    assert by_group["account"].to_pylist() == ["g"]


@pytest.mark.parametrize(
    "columns, message",
    [("account=team", "no record has team="), ("start=ctime", "does not apply to a PBS log")],
)
def test_a_rename_that_cannot_be_honoured_is_refused(audit, columns, message):
    with pytest.raises(InputError, match=message):
        audit(ended(0, 1), columns=columns)


def test_a_queued_job_that_is_never_seen_again_is_not_waiting(write, tmp_path):
    logs = [write("a", record(0, "Q", "2") + ended(0, 1)), write("b", ended(0, 9, job="3"))]
    for log in logs:
        wattback.import_history(log, output=tmp_path / "s")
    for rows in (read_history(logs, tmp_path).attempts, stored(tmp_path / "s")):
        assert [row["eligible_us"] for row in rows if not row["ran"]] == [None]


def test_peak_memory(read):
    jobs = (("1", "2048kb"), ("2", "0kb"))
    history = read("".join(ended(0, 1, job=j, more=f"resources_used.mem={m}") for j, m in jobs))
    assert pluck(history.attempts, "peak_memory_bytes") == [2 * 2**20, None]
