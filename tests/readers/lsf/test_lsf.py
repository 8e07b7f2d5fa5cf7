"""LSF accounting: generated records against arithmetic, and a public sample against XDMoD."""

import csv
import io
import random

import pytest

from tests.support.accounting_records import lsf, lsf_resize
from tests.support.helpers import CLUSTER, close, pluck, read_history, us, wh
from wattback import InputError
from wattback.readers import source
from wattback.readers.lsf import splitting

MIB = 2**20


def by_job(history, *names):
    return pluck(sorted(history.attempts, key=lambda row: int(row["job"])), *names)


def test_host_lists_are_priced_host_by_host(audit):
    result = audit(
        lsf(0, 1, "4*n1 n2", asked_hosts="n1 n2 n3")
        + lsf(1, 2, "n1.hpc.org n2 n1.hpc.org n1.hpc.org n1.hpc.org", job=2, status=32)
    )
    expected = {"completed": 300 + 75, "failed": 300 + 75, "stranded": 2 * 75, "idle": 2 * 100}
    assert wh(result) == close(expected)


def test_a_job_holds_its_allocated_slots_or_with_x_its_whole_hosts(audit):
    result = audit(lsf(0, 1, "n1", slots="n1 n1") + lsf(0, 1, "n2", 2, options=0x42, status=32))
    assert wh(result) == close({"completed": 150, "failed": 300, "stranded": 50, "idle": 100})


def test_every_release_gives_what_its_fields_hold(read):
    given = {"index": 3, "peak_kb": 2048, "cpu_s": 50.0, "system_s": 10.5, "limit_s": 7200}
    given |= {"status": 32, "info": 5, "name": "sim[3]"}
    log = [lsf(0, 1, job=n, release=r, **given) for n, r in enumerate(["5.1", "6.2", "7.06"])]
    log += [
        lsf(0, 1, job=3, release="9.11", host_use=[1, "n1", 9, 0, 50, 10], **given),
        lsf(0, 1, job=4, host_use=[2, "n1", 9, 0, 50, 10, 0, "n2", 9, 0, 0, 0, 0], **given),
        # OpenLava has no timeEvent before the index.
        lsf(0, 1, job=5, release="5.1", **given).replace('"" "" 3 2048', '"" 3 2048'),
    ]
    history = read("".join(log))
    common = by_job(history, "task", "name", "account", "cpus", "cpu_used_s", "peak_memory_bytes")
    assert common == [("_3", "sim", "physics", 4, 60.5, 2 * MIB)] * 6
    assert by_job(history, "limit_s") == [None, None, None, 7200, 7200, None]
    assert by_job(history, "outcome") == ["failed", *["timed_out"] * 4, "failed"]


def test_exit_reasons_by_their_numbers_in_lsbatch_h(read):
    cases = [
        (64, 0, "DONE", "completed"),
        (192, 0, "DONE", "completed"),
        (32, 0, "EXIT", "failed"),
        (32, 1, "TERM_PREEMPT", "preempted"),
        (32, 5, "TERM_RUNLIMIT", "timed_out"),
        (32, 11, "TERM_REQUEUE_ADMIN", "preempted"),
        (32, 14, "TERM_OWNER", "cancelled"),
        (32, 16, "TERM_MEMLIMIT", "out_of_memory"),
        (32, 19, "TERM_ZOMBIE", "node_failure"),
        (32, 23, "TERM_BUCKET_KILL", "cancelled"),
        (32, 26, "TERM_REMOVE_HUNG_JOB", "node_failure"),
        (32, 31, "TERM_RC_RECLAIM", "preempted"),
        (32, 99, "EXIT", "failed"),
        (4, 0, "UNKNOWN", "unknown"),
    ]
    log = "".join(lsf(0, 1, job=n, status=c[0], info=c[1]) for n, c in enumerate(cases))
    assert by_job(read(log), "state", "outcome") == [case[2:] for case in cases]


def test_reserved_gpus_and_memory(read):
    cases = [
        ("select[ngpus>0 && mem>9] rusage[mem=100.00,ngpus_physical=2.00]", 4, [2, 2], 200),
        ("rusage[ngpus_physical=1.00/task:mem=1GB/task] span[ptile=3]", 4, [3, 1], 4096),
        ("rusage[ngpus_shared=0:ngpus_excl_p=1, mem=512/job]", 2, [1, 1], 512),
        ("select[mem=5] rusage[gpu_mem=7:swp=3]", None, None, None),
    ]
    log = "".join(lsf(0, 1, "3*n1 n2", n, request=case[0]) for n, case in enumerate(cases))
    log += lsf(0, 1, "n1", 9, release="7.06", asked="rusage[mem=64]")
    assert by_job(read(log), "gpus", "node_gpus", "memory_bytes") == [
        *((gpus, each, mib and mib * MIB) for _, gpus, each, mib in cases),
        (None, None, 64 * MIB),
    ]


def test_memory_that_cannot_be_in_mb_is_left_out(read):
    """With LSF_UNIT_FOR_LIMITS=GB, `mem=4` is 4 GB. One job over its request shows nothing."""
    gb = 2**20  # in KB
    over = lsf(0, 2, request="rusage[mem=4.00]", peak_kb=3 * gb)
    with_unit = lsf(0, 9, job=3, request="rusage[mem=2GB]", peak_kb=gb)
    in_gb = read(over + lsf(0, 1, job=2, request="rusage[mem=4.00]", peak_kb=2048) + with_unit)
    assert pluck(in_gb.attempts, "memory_bytes") == [None, None, 2 * 2**30]
    assert "LSF_UNIT_FOR_LIMITS is probably GB" in in_gb.origin.warnings[0]
    in_mb = read(over + lsf(0, 3, job=2, request="rusage[mem=4096.00]", peak_kb=3 * gb))
    assert pluck(in_mb.attempts, "memory_bytes") == [4 * 2**20, 4 * 2**30]
    assert not in_mb.origin.warnings


def test_gpus_memory_load_suspension_and_energy_are_priced(audit):
    cluster = CLUSTER.replace("1-3", "1-4") + "memory_gb = 8\ngpus = 1\ngpu_watts = [10, 110]\n"
    result = audit(
        lsf(0, 1, "4*n1", 1, request="rusage[ngpus_physical=1]", cpu_s=2 * 3600.0)
        + lsf(0, 1, "n2", 2, request="rusage[mem=4096]", status=32)
        + lsf(0, 1, "4*n3", 3, running_s=1800, status=32, info=14)
        + lsf(0, 1, "4*n4", 4, energy=250 * 3600.0, status=32, info=5),
        cluster,
    )
    expected = {"completed": 200 + 110, "failed": 50 + 50, "cancelled": 150, "timed_out": 250}
    assert {line: wh(result)[line] for line in expected} == close(expected)


def test_jobs_that_never_ran_do_not_stretch_the_period(audit, read):
    killed = {"status": 32, "info": 14}
    log = (
        lsf(0, 1)
        + lsf(None, 0.5, "n2", 2, **killed)
        + lsf(None, 0.5, "", 3, index=-1, ranges=(2, 10, 2, 20, 21, 1), name="a[1-30]", **killed)
    )
    assert by_job(read(log), "ran", "nodes", "copies", "name", "eligible_us")[1:] == [
        (False, None, None, "sim", None),
        (False, None, 5 + 2, "a", None),
    ]
    assert wh(audit(log)) == close({"completed": 300, "idle": 200})


def test_a_rerun_waits_from_its_requeue_and_a_reused_id_is_another_job(read):
    first, second, other, reused = read(
        lsf(1, 2, status=32, info=10)
        + lsf(3, 4)
        + lsf(5, 6, user="bob")
        + lsf(900, 901, submit=899)
    ).attempts
    assert first["chain"] == second["chain"]
    assert len({first["chain"], other["chain"], reused["chain"]}) == 3
    assert pluck([first, second, reused], "submit_us") == [us(0), us(2), us(899)]


def test_a_job_waits_only_once_it_is_free_to_start(read):
    cases = [{}, {"begin": 2}, {"depends": "done(7)"}, {"requeued": 1.5}]
    cases.append({"depends": "done(7)", "ineligible_s": 3600})
    history = read("".join(lsf(3, 4, job=n, **case) for n, case in enumerate(cases)))
    assert by_job(history, "eligible_us") == [us(0), us(2), us(3), us(1.5), us(1)]


def test_a_resized_job_is_priced_piece_by_piece(audit, read):
    resize, finish = lsf_resize(0, 0, 1, "4*n1 4*n2"), lsf(0, 3, resized=1, cpu_s=8 * 3600.0)
    result = audit(resize + finish)
    assert wh(result) == close({"completed": 4 * 200, "idle": 5 * 100})
    assert result.lines["completed"].attempts == 1
    # Files that are imported one by one must have the same pieces.
    assert pluck(read(resize).attempts, "start_us", "end_us", "cpus") == [(us(0), us(1), 8)]
    assert pluck(read(finish).attempts, "start_us", "end_us", "cpus") == [(us(1), us(3), 4)]
    filtered = read(lsf(0, 0.5, job=2) + finish)
    assert by_job(filtered, "start_us") == [us(0), us(0)]
    assert pluck(filtered.problems, "line", "action") == [(2, "repaired")]


def test_other_records_and_odd_rows_are_accounted_for(read):
    history = read(
        '# a comment with a " in it\n'
        + lsf(0, 1, name='a "b": c', command='echo "x\n# y\n\n" 1 2', description="d\ne")
        + '"EVENT_ADRSV_FINISH" "10.1" 1772409600 1772400000 1 1000 "ann#0" "ann" "1-2" 1 "n1" 4\n'
        + lsf(0, 1, job=2).replace('"login"', '"login')
        + lsf(0, 1, job=3).replace(' 1 "4*n1" 64', ' 2 "4*n1" 64')
        + lsf(0, 1, "n9@cloud", 4, sent_to="cloud")
        + lsf(0, 1, job=5, name="caf~").replace(" 60.0", "  60.0") * 2
    )
    assert pluck(history.attempts, "job", "name") == [("1", 'a "b": c'), ("5", "caf~")]
    assert pluck(history.problems, "line", "action") == [
        (8, "rejected"),
        (9, "rejected"),
        (10, "unpaired"),
        (12, "duplicate"),
    ]
    assert history.rows == 7
    assert any("(1, such as EVENT_ADRSV_FINISH)" in text for text in history.origin.assumptions)


@pytest.mark.parametrize("last", ['"norm', '"./sim" -1.0', "4194304 10"])
def test_a_cut_last_record_is_refused(read, last):
    record = lsf(0, 1, job=2)
    with pytest.raises(InputError, match="line 2: the file is truncated"):
        read(lsf(0, 1) + record[: record.index(last) + len(last)])


def test_the_event_log_is_refused_by_name(read):
    with pytest.raises(InputError, match=r"Give lsb\.acct"):
        read('#1772409600\n"JOB_NEW" "10.1" 1772409600 1 1000\n')


@pytest.mark.parametrize("seed", range(20))
def test_fields_are_split_as_the_csv_module_splits_them(write, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(source, "BLOCK_BYTES", rng.choice([1, 50, 10_000]))
    texts = ["".join(rng.choices('a "\n#\t', k=rng.randrange(6))) for _ in range(16)]
    records = [lsf(0, 1, name=texts.pop(), description=texts.pop()) for _ in range(8)]
    log = "".join(records).removesuffix(rng.choice(["", "\n"]))
    found = {
        first + n: line.split("\t")
        for first, data in splitting.blocks(source.Source(write("log", log), "log"))
        for n, line in enumerate(data.decode().split("\n"))
        if line
    }
    assert list(found) == [1 + "".join(records[:n]).count("\n") for n in range(8)]
    unquoted = [
        [f[1:-1].replace('""', '"') if f[0] == '"' else f for f in r] for r in found.values()
    ]
    assert unquoted == [
        [field.replace("\n", " ").replace("\t", " ") for field in row]
        for row in csv.reader(io.StringIO(log), delimiter=" ")
    ]


def test_the_public_sample(data, tmp_path):
    """The values are those that XDMoD's shredder reads from it."""
    history = read_history([data / "jobs/lsf-gridengine-samples/lsb.acct"], tmp_path)
    assert sorted(pluck(history.attempts, "node_count", "cpus")) == [(4, 8), (8, 128)]
    assert set(pluck(history.attempts, "job", "run_s", "limit_s", "account", "outcome")) == {
        ("404717", 40368, 12 * 3600, "anonproject", "completed")
    }
