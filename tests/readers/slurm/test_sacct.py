"""The traps in sacct's output, one by one."""

import json

import pytest

from tests.support.helpers import at, close, pluck, table, us
from wattback import InputError

GIB = 2**30


def jobs(extra, *rows, state="COMPLETED"):
    """A log of one-hour jobs, numbered from 1, with the `extra` columns last."""
    rows = [row if isinstance(row, tuple) else (row,) for row in rows]
    full = ((n, state, at(0), at(1), 4, *row) for n, row in enumerate(rows, 1))
    return table(f"JobID State Start End AllocCPUS {extra}", *full)


def test_states_go_by_their_first_word_even_when_cut(read):
    meanings = {
        "CANCELLED by 123": "cancelled",
        "CANCELLED+": "cancelled",
        "CANCELLED b+": "cancelled",
        "OUT_OF_ME+": "out_of_memory",
        "BOOT_FAIL": "node_failure",
        "DEADLINE": "timed_out",
        "REQUEUED": "preempted",
        "timeout": "timed_out",
        "SUSPENDED": "running",
        "C+": "unknown",
        "NOVEL": "unknown",
        "": "unknown",
    }
    rows = ((f"{n:02}", state, at(0), at(1), 1) for n, state in enumerate(meanings))
    attempts = read(table("JobID State Start End NCPUS", *rows)).attempts
    assert pluck(attempts, "outcome") == list(meanings.values())


def test_separators_and_line_breaks_in_names_are_mended(read):
    log = table(
        "JobID JobName State Start End AllocCPUS",
        *(
            (n, name, "FAILED", at(0), at(1), 2)
            for n, name in enumerate(["a|b|c", "two\n\nli|nes", '"5', "ok"])
        ),
    )
    history = read(log)
    assert pluck(history.attempts, "name", "cpus") == [
        ("a|b|c", 2),
        ("two\n\nli|nes", 2),
        ('"5', 2),
        ("ok", 2),
    ]
    assert pluck(history.problems, "line", "action") == [(2, "repaired"), (3, "repaired")]
    assert history.rows == 4


def test_a_line_break_in_the_last_field_is_no_row(read):
    history = read(jobs("JobName", "first\nsecond", "b"))
    assert (len(history.attempts), history.rows) == (2, 2)
    assert pluck(history.problems, "line", "action") == [(3, "repaired")]


def test_a_row_with_two_readings_is_set_aside(read):
    history = read(jobs("JobName User Comment", ("a|b", "ann", "c"), ("a", "bob", "c")))
    assert pluck(history.attempts, "user") == ["bob"]
    assert pluck(history.problems, "line", "action") == [(2, "rejected")]


def test_commas_as_the_delimiter_leave_lists_whole(read):
    log = jobs("ReqTRES AllocTRES NodeList", ("cpu=1,mem=1G", "cpu=4,mem=8G", "n[1,3],m2")).replace(
        "|", ","
    )
    assert pluck(read(log).attempts, "memory_bytes", "nodes") == [(8 * GIB, ["m2", "n1", "n3"])]


def test_a_stray_byte_stops_nothing(read):
    assert pluck(read(jobs("User", "josé").encode("latin-1")).attempts, "user") == ["jos?"]


def test_jobs_that_never_started(read):
    rows = [
        (1, "CANCELLED", "None", at(1), 0, "None assigned"),
        (2, "PENDING", "Unknown", "Unknown", 1, ""),
        ("3_[1-9:2,20%5]", "CANCELLED by 0", at(1), at(1), 1, "None assigned"),
        (4, "REVOKED", at(0), at(1), 1, "n1"),
    ]
    history = read(table("JobID State Start End AllocCPUS NodeList", *rows))
    assert pluck(history.attempts, "ran", "start_us", "copies") == [
        (False, None, n) for n in (None, None, 6, None)
    ]
    assert not history.problems


def test_limits(read):
    assert pluck(
        read(jobs("Timelimit", "1-02:00:00", "30:00", "UNLIMITED", "Partition_Limit")).attempts,
        "limit_s",
    ) == [93_600, 1800, None, None]
    assert pluck(read(jobs("TimelimitRaw", 90, "Partition_Limit")).attempts, "limit_s") == [
        5400,
        None,
    ]


def test_retries_are_chained_but_not_reused_ids_or_siblings(read):
    rows = [
        (7, "ann", 0, "NODE_FAIL"),
        (7, "ann", 1, "COMPLETED"),
        (7, "bob", 2, "FAILED"),
        (7, "ann", 9000, "FAILED"),
        ("8_1", "ann", 0, "FAILED"),
        ("8_2", "ann", 1, "FAILED"),
        ("9+0", "ann", 0, "FAILED"),
        ("9+1", "ann", 0, "FAILED"),
    ]
    log = table(
        "JobID User Submit Start End State NCPUS",
        *((j, u, at(h), at(h), at(h + 1), s, 1) for j, u, h, s in rows),
    )
    attempts = read(log).attempts
    chains = pluck(attempts, "chain")
    assert chains[0] == chains[1] and len(set(chains)) == 7
    assert pluck(attempts[-2:], "job", "task") == [("9", "+0"), ("9", "+1")]


def test_memory(read):
    rows = [
        ("1Gc", 2, ""),
        ("1024Mn", 2, ""),
        ("3G", 2, ""),
        ("0n", 1, ""),
        ("1Gc", 1, "cpu=4,mem=1.50T"),
    ]
    attempts = read(jobs("ReqMem NNodes AllocTRES", *rows)).attempts
    assert pluck(attempts, "memory_bytes") == [4 * GIB, 2 * GIB, 3 * GIB, None, 1536 * GIB]


def test_cpu_time_in_all_its_shapes(read):
    history = read(jobs("TotalCPU", "01:30.500", "02:00:00", "00:00:00", "1-00:00:00"))
    assert pluck(history.attempts, "cpu_used_s") == [90.5, 7200, None, 4 * 3600]
    assert pluck(history.problems, "line", "action") == [(5, "repaired")]


def test_gpus_count_once_and_slices_are_fractions(read):
    lists = [
        "gres/gpu:a100=2,gres/gpu=2",
        "gres/gpu:t4=1,gres/gpu:v100=2",
        "gres/gpumem=5G,gres/gpuutil=90",
        "gres/gpu:3g.20gb=2,gres/gpu=2",
        "cpu=4",
    ]
    assert pluck(read(jobs("AllocTRES", *lists)).attempts, "gpus") == close([2, 3, 0, 6 / 7, 0])


def test_steps_give_their_own_run_its_gpu_load(read):
    rows = [
        (1, at(0), at(1), "NODE_FAIL", "gres/gpu=2", ""),
        ("1.0", at(0), at(0.5), "CANCELLED", "gres/gpu=2", "gres/gpuutil=200"),
        (1, at(2), at(3), "COMPLETED", "gres/gpu=2", ""),
        ("1.0", at(2), at(3), "COMPLETED", "gres/gpu=2", "cpu=00:01:00,gres/gpuutil=20"),
    ]
    attempts = read(table("JobID Start End State AllocTRES TRESUsageInTot", *rows)).attempts
    assert pluck(attempts, "gpu_load") == close([0.5, 0.1])


def test_elapsed_settles_the_repeated_hour(read):
    rows = [
        (1, "2025-10-26T01:30:00", "2025-10-26T02:30:00", "01:00:00", 1),
        (2, "2025-10-26T01:30:00", "2025-10-26T02:30:00", "02:00:00", 1),
        (3, "2025-10-26T02:45:00", "2025-10-26T02:15:00", "00:30:00", 1),
        (4, "2025-10-26T02:45:00", "2025-10-26T04:45:00", "03:00:00", 1),
    ]
    history = read(table("JobID Start End Elapsed NCPUS", *rows), timezone="Europe/Berlin")
    midnight_utc = 1_761_436_800e6
    hours = [
        ((a["start_us"] - midnight_utc) / 36e8, (a["end_us"] - midnight_utc) / 36e8)
        for a in history.attempts
    ]
    assert hours == [(-0.5, 0.5), (-0.5, 1.5), (0.75, 1.25), (0.75, 3.75)]
    assert not history.problems


def test_a_clock_change_in_an_unnamed_zone_is_noticed(read):
    history = read(jobs("Elapsed", "02:00:00"))
    assert pluck(history.attempts, "end_us") == [us(2)]
    assert "--timezone" in history.problems[0]["reason"]


def test_runaway_jobs_stop_at_their_limit(read):
    rows = [
        (1, "RUNNING", at(0), "Unknown", "300-00:00:00", "02:00:00"),
        (2, "RUNNING", at(0), "Unknown", "", "03:00:00"),
        (3, "RUNNING", at(40), "Unknown", "", "1-00:00:00"),
        (4, "COMPLETED", at(0), at(48), "2-00:00:00", "2-00:00:00"),
    ]
    history = read(
        table("JobID State Start End Elapsed Timelimit NCPUS", *((*row, 1) for row in rows))
    )
    assert pluck(history.attempts, "end_us") == [us(2), us(3), us(48), us(48)]
    assert pluck(history.problems, "line") == [2, 3]


def test_a_resized_job_is_not_counted_twice(audit):
    rows = [
        (1, "RESIZING", at(0), at(0), at(1), "01:00:00", 8, "n[1-2]"),
        (1, "FAILED", at(1), at(0), at(3), "03:00:00", 4, "n1"),
    ]
    failed = audit(table("JobID State Submit Start End Elapsed NCPUS NodeList", *rows)).lines[
        "failed"
    ]
    assert (failed.kwh, failed.cpu_hours, failed.attempts) == (close(1.2), 16, 1)


def test_overlapping_exports_count_once_and_the_finished_record_wins(read):
    header = "JobID State Submit Start End NCPUS"
    done = (1, "FAILED", at(0), at(0), at(1), 1)
    early = table(
        header,
        done,
        (2, "RUNNING", at(0), at(1), "Unknown", 1),
        (3, "PENDING", at(1), "Unknown", "Unknown", 1),
    )
    late = table(
        header,
        done,
        (2, "COMPLETED", at(0), at(1), at(5), 1),
        (3, "TIMEOUT", at(1), at(2), at(3), 1),
    )
    for history in (read(late, early), read(early + late)):
        assert pluck(history.attempts, "outcome") == ["failed", "completed", "timed_out"]
        assert (history.rows, pluck(history.problems, "action")) == (6, ["duplicate"] * 3)


FIXED = (
    "JobID           JobName      State    Elapsed  AllocCPUS        NodeList \n"
    "------------ ---------- ---------- ---------- ---------- --------------- \n"
    "123456789_1+ a b grö\udcc3+ CANCELLED+   01:00:00          2   n[01-02,05,0+ \n"
    "123456789_1+      batch  CANCELLED   01:00:00          2             n01 \n"
    "123456789_1+          c     FAILED   00:30:00          1             n03\n"
)


def test_fixed_width_with_values_cut_short(read):
    history = read(FIXED.encode(errors="surrogateescape"))
    assert pluck(history.attempts, "outcome", "run_s", "nodes") == [
        ("cancelled", 3600, None),
        ("failed", 1800, ["n03"]),
    ]
    assert pluck(history.problems, "line", "action") == [(3, "repaired")]


def test_fixed_width_without_a_header(read):
    log = (
        f"{'7':12} {'FAILED':>10} {'01:00:00':>10} {2:10} \n{'1234':12} {'TIMEOUT':>10} "
        f"{'1-00:00:00':>10} {16:10} \n"
    )
    attempts = read(log, columns="jobid,state%10,elapsed,ncpus").attempts
    assert pluck(attempts, "job", "cpus") == [("1234", 16), ("7", 2)]


def wrapped(number):
    return {"set": number is not None, "infinite": False, "number": number or 0}


def test_json_of_later_releases(read):
    job = {
        "job_id": 12,
        "user": "ann",
        "nodes": "g1",
        "state": {"current": ["PENDING", "REQUEUED"]},
        "array": {"job_id": 10, "task_id": wrapped(2)},
        "het": {"job_id": 0, "job_offset": wrapped(None)},
        "time": {
            "start": us(0) // 10**6,
            "end": us(1) // 10**6,
            "elapsed": 3600,
            "limit": wrapped(90),
        },
        "tres": {
            "allocated": [
                {"type": "cpu", "count": 8},
                {"type": "gres", "name": "gpu", "count": 2},
                {"type": "energy", "count": -2},
            ]
        },
        "steps": [
            {
                "time": {"elapsed": 1800, "total": {"seconds": 60}},
                "tres": {
                    "requested": {"total": [{"type": "gres", "name": "gpuutil", "count": 100}]}
                },
            }
        ],
    }
    history = read(json.dumps({"jobs": [job]}))
    facts = pluck(
        history.attempts,
        "job",
        "task",
        "outcome",
        "limit_s",
        "cpus",
        "gpu_load",
        "cpu_used_s",
        "energy_j",
    )
    assert (facts, history.rows) == ([("10", "_2", "preempted", 5400, 8, 0.25, 60, None)], 1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"jobs": [{"job_id": 1, "time": {', "truncated"),
        ('{"jobs": [1,]}', "malformed"),
        ('{"jobs": ' + "[" * 5000, "nested more than 32"),
    ],
)
def test_broken_json_names_its_cause(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_exports_with_different_columns_count_once(read):
    short = table("JobID State Start End NCPUS", (1, "FAILED", at(0), at(1), 1))
    long = table(
        "JobID Cluster User Submit State Start End NCPUS NodeList ConsumedEnergyRaw",
        (1, "c", "ann", at(0), "FAILED", at(0), at(1), 1, "n1", 5),
    )
    assert pluck(read(long, short).attempts, "energy_j") == [5]


def test_finished_runs_that_start_together_are_both_kept(read):
    log = table(
        "JobID State Start End NCPUS",
        (1, "FAILED", at(0), at(1), 1),
        (1, "COMPLETED", at(0), at(2), 1),
    )
    assert pluck(read(log).attempts, "outcome") == ["failed", "completed"]


def test_time_suspended_makes_no_runaway(read):
    log = table(
        "JobID State Start End ElapsedRaw Suspended TimelimitRaw NCPUS",
        (1, "SUSPENDED", at(0), "Unknown", 600, "05:00:00", 120, 1),
    )
    history = read(log)
    assert (pluck(history.attempts, "run_s"), history.problems) == ([600], [])


def test_steps_are_told_from_jobs_without_ids_or_owners(read):
    rows = [
        (user, name, state, at(0), at(1), 4)
        for user, name, state in [
            ("ann", "a", "TIMEOUT"),
            ("", "batch", "CANCELLED"),
            ("", "x", "COMPLETED"),
        ]
    ]
    assert pluck(read(table("User JobName State Start End NCPUS", *rows)).attempts, "outcome") == [
        "timed_out"
    ]
    assert len(read(jobs("User Partition", ("ann", "p"), ("", ""))).attempts) == 2


def test_unreadable_resources_and_energy_are_counted(read):
    history = read(jobs("AllocTRES ConsumedEnergy", ("billing=4+", ""), ("cpu=4", "abc")))
    assert pluck(history.attempts, "gpus") == [None, 0]
    assert pluck(history.problems, "line", "action") == [(2, "repaired"), (3, "repaired")]


def test_stray_dates_and_run_times_are_set_aside(read):
    rows = [
        (1, at(0), at(1), ""),
        (2, at(0), at(2), ""),
        (3, "1970-01-01T01:00:00", at(1), ""),
        (4, at(0), "2106-02-07T06:28:15", ""),
        (5, at(0), "Unknown", 2**64 - 1),
    ]
    history = read(table("JobID Start End ElapsedRaw NCPUS", *((*row, 1) for row in rows)))
    assert pluck(history.problems, "line", "action") == [(n, "rejected") for n in (4, 5, 6)]


def test_a_line_break_in_the_first_rows_name_is_mended_like_any_other(read):
    history = read(jobs("JobName", "a|b\nsecond", "c"))
    assert pluck(history.attempts, "name") == ["a|b", "c"]
    assert pluck(history.problems, "line", "action") == [(2, "repaired"), (3, "repaired")]
    header, rows = jobs("JobName", "c").split("\n", 1)
    stray = read(f"{header}\nsecond\n{rows}")
    assert pluck(stray.problems, "line", "action") == [(2, "rejected")]


def test_steps_that_two_joined_exports_hold_count_once(read):
    header = "JobID State Start End AllocTRES TotalCPU TRESUsageInTot"
    size = "cpu=4,gres/gpu=1"
    step = ("7.0", "COMPLETED", at(0), at(1), size, "01:00:00", "gres/gpuutil=40")
    running, ended = (
        table(header, (7, state, at(0), end, size, "00:00:00", ""), step)
        for state, end in (("RUNNING", "Unknown"), ("COMPLETED", at(2)))
    )
    for logs in ([running + ended], [ended + running], [running, ended]):
        found = pluck(read(*logs).attempts, "outcome", "cpu_used_s", "gpu_load")
        assert found == [("completed", 3600, pytest.approx(0.2))]


@pytest.mark.parametrize(("later", "warned"), [(0, True), (2, False)], ids=["copy", "rerun"])
def test_missing_reruns_are_judged_over_all_files(read, later, warned):
    def log(hour):
        rows = ((job, "FAILED", at(hour), at(hour + 1), 1) for job in range(20))
        return table("JobID State Start End AllocCPUS", *rows)

    for logs in ((log(0), log(later)), (log(0) + log(later),)):
        assert any("--duplicates" in text for text in read(*logs).origin.warnings) == warned


def test_files_of_one_form_keep_their_own_lines(read):
    header = "JobID State Start End AllocCPUS TotalCPU"
    logs = (
        table(
            header,
            (job, "FAILED", at(0), at(1), 4, "00:00"),
            (f"{job}.0", "FAILED", at(0), at(1), 4, f"{job}:00"),
            *[(9, "FAILED", "soon", at(1), 4, "00:00")] * (job - 1),
        )
        for job in (1, 2)
    )
    history = read(*logs)
    assert pluck(history.attempts, "job", "cpu_used_s") == [("1", 60), ("2", 120)]
    assert [(row["file"][-8:], row["line"]) for row in history.problems] == [("log1.txt", 4)]
    assert [file.rows for file in history.origin.files] == [2, 3]


@pytest.mark.parametrize("form", ["two files", "one file", "two files with no Cluster"])
def test_steps_stay_with_their_own_clusters_job(read, form):
    def rows(cluster, start, *steps):
        return [
            (cluster, f"100{step}", user, at(begin), at(start + 10), 1, used, "COMPLETED")
            for step, user, begin, used in [("", "ann", start, ""), *steps]
        ]

    a = rows("a", 0, (".0", "", 0, "01:00:00"), (".1", "", 2, "02:00:00"))
    b = rows("b", 1, (".0", "", 1, "00:10:00"))
    header = "Cluster JobID User Start End AllocCPUS TotalCPU State"
    logs = [table(header, *a, *b)] if form == "one file" else [table(header, *a), table(header, *b)]
    if "no Cluster" in form:
        logs = [table(header[8:], *(row[1:] for row in part)) for part in (a, b)]
    assert pluck(read(*logs).attempts, "cpu_used_s") == [10_800, 600]
