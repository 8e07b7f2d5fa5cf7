"""jobcomp, slurmdbd's job table, Sonar's JSON, JSON among messages, and SWF with more columns."""

import json

import pytest

from tests.support.helpers import at, pluck, table, us
from wattback import InputError

T = us(0) // 10**6


def completion(job, state, hours, nodes="n[1-2]", name="sim", more=""):
    start, end = hours
    return (
        f"JobId={job} UserId=eve(52) GroupId=lab(9) Name={name} JobState={state} Partition=long "
        f"TimeLimit=300 StartTime={at(start)} EndTime={at(end)} NodeList={nodes} NodeCnt=2 "
        f"ProcCnt=6 WorkDir=/my work Tres=cpu=5,mem=3G,gres/gpu=2 Account= Cluster=unknown "
        f"SubmitTime={at(start)} EligibleTime=unknown{more} ExitCode=0:0 \n"
    )


def test_jobcomp_lines(read):
    history = read(
        completion(1, "PENDING", (0, 1))
        + completion(1, "COMPLETED", (2, 4), name="a b JobState=FAILED ProcCnt=99")
        + "logrotate was here\n\n"
        + completion(2, "CANCELLED", (1, 1), nodes="(null)")
        + completion(9, "TIMEOUT", (0, 5), more=" ArrayJobId=7 ArrayTaskId=0")
    )
    assert pluck(history.attempts, "job", "task", "outcome", "run_s") == [
        ("1", None, "preempted", 3600),
        ("1", None, "completed", 7200),
        ("2", None, "cancelled", None),
        ("7", "_0", "timed_out", 18_000),
    ]
    facts = pluck(history.attempts, "user", "cpus", "gpus", "limit_s", "nodes", "cluster")
    assert facts[1] == ("eve", 6, 2, 18_000, ["n1", "n2"], None)
    assert (pluck(history.problems, "line", "action"), history.rows) == ([(3, "rejected")], 5)


def test_a_truncated_jobcomp_log_is_refused(read):
    line = completion(1, "FAILED", (0, 1))
    with pytest.raises(InputError, match="line 2: the file is truncated"):
        read(line + line[:150])


def test_jobcomp_as_its_mysql_table(read):
    header = "jobid user_name state starttime endtime nodelist nodecnt proc_cnt"
    log = table(header, (1, "eve", 11, T, T + 60, "n1", 1, 3), separator="\t")
    assert pluck(read(log).attempts, "user", "outcome", "cpus", "run_s") == [
        ("eve", "out_of_memory", 3, 60)
    ]


JOB_TABLE = table(
    "id_job id_array_job id_array_task state timelimit time_start time_end time_suspended "
    "cpus_req nodelist tres_alloc",
    (1, 0, 2**32 - 2, 3, 2**32 - 1, T, T + 900, 300, 1, "n[1-2]", "1=6,2=2048,3=5000,1002=2"),
    (3, 2, 0, "1,024", 30, T, T + 60, 0, 1, "['n1', 'n3']", f"1=2,3={2**64 - 2},4=2"),
    (4, 0, 2**32 - 2, 4, 30, 0, T, 0, 1, "None assigned", ""),
    separator=";",
)


def test_the_job_table_with_the_names_of_its_resources(read):
    names = "Type|Name|ID\ncpu||1\nmem||2\nenergy||3\nnode||4\nlicense|x|1001\ngres|gpu|1002\n"
    history = read(JOB_TABLE, names)
    assert pluck(history.attempts, "job", "task", "outcome", "run_s", "limit_s", "nodes") == [
        ("1", None, "completed", 600, None, ["n1", "n2"]),
        ("2", "_0", "preempted", 60, 1800, ["n1", "n3"]),
        ("4", None, "cancelled", None, 1800, None),
    ]
    assert pluck(history.attempts[:2], "cpus", "memory_bytes", "gpus", "energy_j") == [
        (6, 2**31, 2, 5000),
        (2, None, 0, None),
    ]
    assert history.problems == []


def test_a_resource_known_only_by_number_may_be_gpus(read):
    history = read(JOB_TABLE)
    assert pluck(history.attempts[:2], "gpus") == [None, 0]
    assert any("show tres" in warning for warning in history.origin.warnings)


def test_sonar_documents_add_to_one_another(read):
    def document(*jobs):
        attributes = {"cluster": "fjord", "slurm_jobs": jobs}
        return json.dumps({"data": {"type": "job", "attributes": attributes}}) + "\n"

    first = {
        "job_id": 12,
        "array_job_id": 11,
        "job_state": "RUNNING",
        "user_name": "eve",
        "time_limit": 2 + 4 * 3600,
        "start_time": f"{at(1)}+01:00",
        "nodes": ["c[1-2]", "big"],
        "sacct": {"AllocTRES": "cpu=6,gres/gpu=1", "ElapsedRaw": 600},
    }
    last = {"job_id": 12, "job_state": "FAILED", "end_time": f"{at(3)}+01:00"}
    last["sacct"] = {"UserCPU": 500, "SystemCPU": 40}
    failure = '{"errors": [{"detail": "sacct timed out"}]}\n'
    history = read(document(first) + failure + document(last, {"job_state": "FAILED"}))
    assert pluck(history.attempts, "cluster", "job", "task", "user", "outcome", "nodes") == [
        ("fjord", "11", "_0", "eve", "failed", ["big", "c1", "c2"])
    ]
    assert pluck(history.attempts, "start_us", "run_s", "limit_s", "cpus", "cpu_used_s") == [
        (us(0), 7200, 4 * 3600, 6, 540)
    ]
    assert [p["line"] for p in history.problems if p["action"] == "rejected"] == [3]


def test_json_among_messages(read):
    job = {"job_id": 5, "nodes": "n1", "time": {"start": T, "end": T + 60}}
    above = "Welcome to the cluster\n\nsacct: warning: {odd} [text]\n"
    log = f'{above}{json.dumps({"jobs": [job]}, indent=1)}\nsacct: error: "late\n'
    assert pluck(read(log).attempts, "job", "run_s") == [("5", 60)]


def test_json_of_another_kind_is_not_an_empty_period(read):
    with pytest.raises(InputError, match="no list of jobs or nodes"):
        read('{"data": {"type": "sysinfo", "attributes": {}}}')


def test_swf_with_more_columns(read):
    def line(job):
        return f"{job} {T} 0 60 3 -1 -1 3 600 -1 1 1 1 1 1 -1 -1 -1"

    rows = [f"{line(1)} short select=1:ncpus=3", f"{line(2)} 7", line(3), f"{line(4)} {line(5)}"]
    history = read("\n".join([f"; UnixStartTime: {T}", *rows, ""]))
    assert pluck(history.attempts, "cpus", "start_us") == [(3, us(0))] * 3
    assert pluck(history.problems, "line", "action") == [(5, "rejected")]
