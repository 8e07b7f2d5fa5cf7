"""Grid Engine accounting: generated records against arithmetic, and public samples.

The endings and the tasks' records follow what Son of Grid Engine 8.1.9 wrote for such jobs.
"""

import pytest

from tests.support.accounting_records import sge
from tests.support.helpers import CLUSTER, close, pluck, read_history, us, wh
from wattback import InputError

GIB = 2**30
HEADER = "# Version: 8.1.9\n# \n# DO NOT MODIFY THIS FILE MANUALLY!\n# \n"


def by_job(history, *names):
    return pluck(sorted(history.attempts, key=lambda row: int(row["job"])), *names)


def environment(name, rule, summary="FALSE"):
    return (
        f"pe_name            {name}\nslots              99\nallocation_rule    {rule}\n"
        f"control_slaves     TRUE\naccounting_summary {summary}\n"
    )


@pytest.mark.parametrize("forms", [("sun", "univa", "json"), ("json", "json", "json")])
def test_each_form_is_priced_alike(audit, forms):
    result = audit(
        sge(0, 1, "n1", 1, form=forms[0], cpu=2 * 3600.0)
        + sge(0, 1, "n2.hpc.org", 2, 1, "NONE", forms[1], exit_status=3)
        + sge(0, 1, "n3", 3, 2, form=forms[2], cpu=3600.0, failed=100, exit_status=137)
    )
    assert wh(result) == close(
        {"completed": 200, "failed": 75, "cancelled": 50 + 50, "stranded": 75 + 50}
    )


def test_endings(read):
    hour, day, small = "-l h_rt=3600", "-l h_rt=86400", "-l h_rt=86400,h_vmem=1G"
    killed = {"failed": 100, "exit_status": 137}
    limited = {"failed": 37, "exit_status": 137}
    cases = [
        ({"category": hour}, "EXIT_0", "completed"),
        ({"exit_status": 1, "category": hour}, "EXIT_1_TO_255", "failed"),
        ({"failed": 15}, "FAILED_15", "completed"),
        ({**limited, "category": hour}, "FAILED_37", "timed_out"),
        (limited, "FAILED_37", "timed_out"),
        ({**limited, "category": small, "maxvmem": 4.1 * GIB}, "FAILED_37", "out_of_memory"),
        ({**limited, "category": f"{day},h_cpu=60", "cpu": 241.0}, "FAILED_37", "timed_out"),
        ({**killed, "category": hour}, "FAILED_100", "timed_out"),
        ({**killed, "category": small, "maxvmem": 2.0 * GIB}, "FAILED_100", "cancelled"),
        (
            {"failed": 100, "exit_status": 138, "category": "-l s_rt=3599"},
            "FAILED_100",
            "timed_out",
        ),
        ({"failed": 100, "exit_status": 139}, "FAILED_100", "failed"),
        ({"ru_wallclock": 0}, "DELETED", "cancelled"),
        ({"failed": 25, "exit_status": 99}, "FAILED_25", "preempted"),
        ({"failed": 30, "exit_status": 100}, "FAILED_30", "failed"),
        ({"failed": 19}, "FAILED_19", "node_failure"),
        ({"form": "univa", "failed": 44, "exit_status": 137}, "FAILED_44", "timed_out"),
        ({"form": "univa", "failed": 45, "exit_status": 137}, "FAILED_45", "failed"),
        ({"failed": 45, "exit_status": 137, "category": hour}, "FAILED_45", "timed_out"),
        ({"form": "univa", "failed": 47, "exit_status": 137}, "FAILED_47", "out_of_memory"),
        ({"form": "univa", "failed": 52, "exit_status": 137}, "FAILED_52", "out_of_memory"),
        ({"form": "univa", "exit_status": 1, "deleted_by": "a@b"}, "EXIT_1_TO_255", "cancelled"),
    ]
    log = "".join(sge(0, 1, job=n, **case[0]) for n, case in enumerate(cases))
    assert by_job(read(log), "state", "outcome") == [case[1:] for case in cases]


def test_requests_and_peaks(read):
    cases = [
        ("-u ann -l gpu=2,h_rt=7200,h_vmem=1G -pe smp 4", 2, 4 * GIB, 7200, 9),
        ("-l gpus=0.25,m_mem_free=1.5g,h_vmem=9G,h_rt=1:30:00", 1, 6e9, 5400, 5),
        ("-l h_rt=INFINITY,gpu_mem=8G -soft -l gpu=1,mem_free=2G", None, None, None, 5),
        ("-l gpu=1(V100),h_rt=2?0?0,mem_free=512 -binding linear:4", 1, 2048, 7200, 5),
    ]
    log = "".join(
        sge(0, 1, job=n, form="univa", category=case[0], maxvmem=9, maxrss=5)
        for n, case in enumerate(cases)
    )
    found = by_job(read(log), "gpus", "memory_bytes", "limit_s", "peak_memory_bytes")
    assert found == [case[1:] for case in cases]


def test_gpus_memory_and_exclusive_jobs_are_priced(audit):
    result = audit(
        sge(0, 1, "n1", 1, category="-l gpu=1")
        + sge(0, 1, "n2", 2, 2, category="-l h_vmem=3G", exit_status=1)
        + sge(0, 1, "n3", 3, 1, category="-l exclusive=TRUE", failed=25),
        CLUSTER + "memory_gb = 8\ngpus = 1\ngpu_watts = [10, 110]\n",
    )
    expected = {"completed": 300 + 110, "failed": 75 + 100, "preempted": 300}
    assert wh(result) == close(expected | {"stranded": 25 + 2 * 10})


def test_tasks_add_hosts_and_cpu_time_but_no_slots(audit):
    job = {"slots": 8, "pe": "mpi"}
    result = audit(
        sge(0.1, 0.5, "n2", pe_taskid="1.n2", cpu=3600.0, **job)
        + sge(0.5, 0.9, "n2", pe_taskid="2.n2", cpu=3600.0, **job)
        + sge(0, 1, "n1", cpu=2 * 3600.0, failed=25, exit_status=99, **job)
        + sge(1, 2, "n3", pe_taskid="1.n3", cpu=4 * 3600.0, **job)
        + sge(1, 2, "n1", cpu=4 * 3600.0, **job)
    )
    assert wh(result) == close({"preempted": 2 * 200, "completed": 2 * 300, "idle": 2 * 100})
    assert (result.lines["completed"].attempts, result.lines["completed"].cpu_hours) == (1, 8)


def test_a_job_that_may_span_hosts_is_not_put_on_its_first(audit):
    """Its record has the CPU time of the first host alone."""
    result = audit(sge(0, 1, "n1", 1, 8, "mpi", cpu=4 * 3600.0) + sge(0, 2, "n3", 2, exit_status=1))
    assert wh(result) == close({"completed": 2 * 300, "failed": 2 * 300, "idle": 2 * 100})


def test_parallel_environments_place_jobs(read):
    log = "".join(
        sge(0, 1, job=n, slots=slots, pe=pe, cpu=60.0)
        for n, (pe, slots) in enumerate(
            [("big", 8), ("four", 4), ("four", 8), ("smp", 8), ("x", 1)]
        )
    )
    guessed = read(log)
    assert by_job(guessed, "nodes") == [None, None, None, ["n1"], ["n1"]]
    assert "3 parallel runs may have spanned" in guessed.origin.warnings[0]
    listing = environment("big", "$pe_slots") + environment("four", 4, "TRUE")
    assert by_job(
        read(log, listing + environment("smp", "$fill_up")), "nodes", "node_count", "cpu_used_s"
    ) == [
        (["n1"], 1, 60),
        (["n1"], 1, 60),
        (None, 2, 60),
        (None, None, None),
        (["n1"], 1, 60),
    ]
    spanning = sge(0, 1, "n2", 7, pe_taskid="1.n2") + sge(0, 1, job=7) + sge(0, 1, job=8)
    assert by_job(read(spanning), "nodes") == [["n1", "n2"], None]


def test_jobs_that_never_ran_do_not_stretch_the_period(audit):
    result = audit(
        sge(None, None, "n2", 2, failed=26)
        + sge(None, None, "UNKNOWN", 3, failed=1, submit=None)
        + sge(0, 1)
    )
    assert wh(result) == close({"completed": 300, "idle": 200})
    assert result.to_dict()["input"]["rejected"] == 0


def test_a_run_with_no_times_is_not_taken_for_idle_time(audit):
    """`qmod -rj` leaves such a record."""
    result = audit(sge(0, 1, job=2) + sge(None, None, submit=None, failed=25) + sge(2, 3, submit=2))
    assert wh(result) == close({"completed": 600, "uncovered": 700})


def test_a_rerun_waits_from_its_last_end_and_a_reused_id_is_another_job(read):
    first, second, reused = read(
        sge(1, 2, failed=25) + sge(3, 4) + sge(900, 901, submit=899)
    ).attempts
    assert first["chain"] == second["chain"] != reused["chain"]
    assert pluck([first, second, reused], "submit_us") == [us(0), us(2), us(899)]


def test_accounts(read):
    log = sge(0, 1) + sge(0, 1, job=2, project="p") + sge(0, 1, job=3, project="p", account="a")
    assert by_job(read(log), "account") == ["staff", "p", "a"]
    assert by_job(read(log, columns="account=department"), "account") == ["lab"] * 3
    with pytest.raises(InputError, match="Only account can be taken"):
        read(log, columns="user=group")


def test_odd_rows_are_accounted_for(read):
    history = read(
        HEADER
        + sge(0, 1, job_name="a:1:b", task_number=4294967295)
        + sge(0, 1, job=2, start_time="soon")
        + sge(0, 1, job=3)[:90]
        + '\n{"job_number": 4, "qname"\n'
        + sge(0, 1, job=5, pe_taskid="1.n1")
        + sge(0, 1, job=6, task_number=2) * 2
    )
    assert pluck(history.attempts, "job", "task", "name") == [
        ("1", None, "a:1:b"),
        ("6", ".2", "sim"),
    ]
    assert pluck(history.problems, "line", "action") == [
        *((line, "rejected") for line in (6, 7, 8)),
        (9, "unpaired"),
        (11, "duplicate"),
    ]


def test_a_wait_for_io_with_no_decimals_does_not_shift_the_fields(audit):
    """A shifted record would pass for a task of a parallel job, and not be priced."""
    whole = {"iow": 0, "maxvmem": 1000.0}
    result = audit(
        sge(0, 1, **whole)
        + sge(0, 1, "n2", 2, form="univa", **whole)
        + sge(0, 1, "n3", 3, category="-l h_rt=1:00:00", failed=100, exit_status=137, **whole)
    )
    assert wh(result) == close({"completed": 2 * 300, "timed_out": 300})


@pytest.mark.parametrize("form", ["sun", "json"])
def test_a_cut_last_record_is_refused(read, form):
    with pytest.raises(InputError, match="line 2: the file is truncated"):
        read(sge(0, 1, form=form) + sge(0, 1, job=2, form=form)[:-20])


def test_other_files_of_grid_engine(read):
    assert read(HEADER).attempts == []
    for text in (f"{'=' * 62}\nqname        all.q\n", f"1772409600:acct:{sge(0, 1)}"):
        with pytest.raises(InputError, match="not its accounting file"):
            read(text)


def test_the_public_samples(data, tmp_path):
    folder = data / "jobs/lsf-gridengine-samples"
    history = read_history([folder / "sge-accounting", folder / "uge-accounting"], tmp_path)
    assert by_job(history, "job", "nodes", "cpus", "gpus", "run_s", "cpu_used_s") == [
        ("22947", ["testhost"], 1, None, 60, 60.13),
        ("4437956", ["gpuhost"], 16, 1, 12837.318, 198790.352),
    ]
