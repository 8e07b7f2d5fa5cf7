"""A marker is planted in every text of every input, and must reach no output."""

import json
from dataclasses import dataclass, field, fields
from pathlib import Path

import pyarrow as pa
import pytest

import wattback
from tests.support import kubernetes_objects as k8s
from tests.support.accounting_records import lsf, sge
from tests.support.helpers import EXAMPLE, at, cli, csv, table, us
from wattback.cli import output
from wattback.core.result import plain
from wattback.ledger.anonymise import anonymised, without_names
from wattback.levers import policy_file
from wattback.levers.node_order.policy import NodeOrder
from wattback.levers.power.timer import IdleTimer
from wattback.live.journal import Journal

MARK = "zqx"
T = us(0) // 10**6
SACCT = table(
    "JobID Cluster User Account Partition State Submit Start End AllocCPUS AllocTRES NodeList "
    "JobName zqxColumn",
    *(
        (
            *(f"zqx{n}", "zqxsite", f"zqxuser{n % 2}", "zqx account", "zqxqueue", state),
            *(at(6 * n), at(6 * n), at(6 * n + 1), 4, "cpu=4,gres/gpu:zqxcard=1,gres/gpu=1"),
            *(f"zqxn{n % 2 + 1}", "zqx job", "zqxcell"),
        )
        for n, state in enumerate([*["FAILED"] * 6, "CANCELLED by zqx", "ZQXSTATE", "COMPLETED"])
    ),
    ("zqxbad", *["zqx"] * 13),
)
EVENTS = table(
    "NodeName Start End State Reason User",
    *(("zqxn[1-2]", at(n + 2), at(n + 3), "DOWN", "zqx broke it", "zqx") for n in (0, 12, 24)),
)
CLUSTER = """\
[states]
ZQXSTATE = "failed"
[[nodes]]
names = "zqxn[1-3]"
kind = "zqxkind"
cpus = 4
watts = [100, 300]
[[remap]]
to = "completed"
queue = "zqx*"
user = "zqxother"
name = "zqx?"
[[outage_rules]]
reason = "*zqx fan*"
kind = "maintenance"
"""
PBS_RUN = (
    f"user=zqxu group=zqxg project=zqxp account=zqxa jobname=zqxj queue=zqxq ctime={T} start={T} "
    f"exec_host=zqxn1/0-3 end={T + 3600} Exit_status=1"
)
SLURM_JSON = {
    **dict.fromkeys(("cluster", "user", "account", "partition", "name"), "zqx"),
    "job_id": 7,
    "nodes": "zqxn1",
    "state": {"current": ["ZQX"]},
    "time": {"start": T, "end": T + 3600, "elapsed": 3600},
    "tres": {"allocated": [{"type": "cpu", "count": 2}]},
}
SONAR_JOB = {
    **dict.fromkeys(("job_state", "job_name", "user_name", "account", "partition"), "zqx"),
    "job_id": 7,
    "start_time": f"{at(0)}+00:00",
    "end_time": f"{at(1)}+00:00",
    "nodes": ["zqxn1"],
    "sacct": {"AllocTRES": "cpu=2"},
}
GOOGLE_2019 = {"collection_id": "7", "instance_index": "0", "machine_id": "9", "user": "zqx"}
JOB_LOGS = {
    "plain": csv(
        "job start end cpus state user account queue name nodes gpu_model zqxColumn",
        *(("zqx", at(n), at(n + 1), 1, "failed", *["zqx"] * 7) for n in range(3)),
        ("zqx2", at(0), at(1), 1, *["zqx"] * 8),
    ),
    "pbs": f"03/02/2026 01:00:00;E;1.zqxserver;{PBS_RUN}\n03/02/2026 01:00:00;E;zqx;zqx\n",
    "lsf": lsf(0, 1, "zqxn1", user="zqx", name="zqx", project="zqx", status=32) + '"zqx" zqx\n',
    "sge": sge(0, 1, "zqxn1", pe="zqx", owner="zqx", job_name="zqx", qname="zqx") + "zqx:zqx\n",
    "swf": f"; Computer: zqx\n; Note: zqx\n; UnixStartTime: {T}\n; MaxProcs: 8\n"
    "1 0 10 3600 4 -1 -1 4 7200 -1 1 1 1 1 1 -1 -1 -1\n"
    "2 0 10 3600 4 -1 -1 4 7200 -1 1 zqx zqx zqx zqx -1 -1 -1\n",
    "slurm-json": json.dumps({"jobs": [SLURM_JSON]}),
    "sonar": f"v=0.1.0,JobID=1,User=zqx,Account=zqx,Partition=zqx,JobName=zqx,State=ZQX,"
    f'Start={at(0)}+00:00,End={at(1)}+00:00,ElapsedRaw=3600,NodeList=zqxn1,"AllocTRES=cpu=2"\n',
    "sonar-json": json.dumps(
        {"data": {"type": "job", "attributes": {"cluster": "zqx", "slurm_jobs": [SONAR_JOB]}}}
    ),
    "jobcomp": "JobId=4 UserId=zqx(7) GroupId=zqx(7) Name=zqx JobState=ZQX Partition=zqx "
    f"StartTime={at(0)} EndTime={at(1)} NodeList=zqxn1 NodeCnt=1 ProcCnt=4 Account=zqx\n",
    "job-table": table(
        "id_job id_user job_name account partition state time_start time_end nodelist tres_alloc",
        (4, 7, "zqx", "zqx", "zqx", 5, T, T + 3600, "zqxn1", "1=4"),
    ),
    "kubernetes": k8s.listing(
        k8s.node("zqxn1"),
        k8s.pod("zqxpod", "zqxn1", k8s.container(k8s.ended(0, 1, "Zqx"))),
    ).replace('"namespace": "', '"namespace": "zqx'),
    "google-2011": "".join(
        f"{time_s}000000,,1,0,5,{event},zqx,0,2,0.25,0.01,0,0\n"
        for time_s, event in ((600, 0), (700, 1), (4000, 3))
    ),
    "google-2019": "\n".join(
        json.dumps(
            {"time": f"{time_s}000000", "type": str(event), "resource_request": {"cpus": 0.2}}
            | GOOGLE_2019
        )
        for time_s, event in ((600, 0), (700, 3), (4000, 6))
    ),
    "alibaba": csv(
        "name cpu_milli memory_mib num_gpu gpu_milli gpu_spec qos pod_phase creation_time "
        "deletion_time scheduled_time",
        ("zqx", 6000, 1024, 1, 460, "zqx", "zqx", "Zqx", 0, 9000, 10),
    ),
}
NODE_RECORDS = {
    "plain": csv("node start end kind reason", ("zqxn1", at(0), at(1), "failure", "zqx")),
    "reservations": f"ReservationName=zqx StartTime={at(0)} EndTime={at(1)}\n"
    "   Nodes=zqxn[1-2] Flags=MAINT Users=zqx\n",
    "scontrol": "NodeName=zqxn[1-3] CPUTot=4 Partitions=zqx\n   RealMemory=9 Gres=gpu:zqx:2\n",
    "slurm-conf": "ClusterName=zqx\nInclude zqx.conf\nNodeName=zqxn[1-4] CPUs=4\n",
    "sinfo": table("NODELIST CPUS MEMORY GRES", ("zqxn4", 4, 1024, "gpu:zqx:1")),
    "fta": "# event_id component_id node_id platform_id node_name event_type start stop reason\n"
    f"0 0 6 3 zqxn1 1 {T} {T + 900} NULL\n1 0 6 3 zqxn1 0 {T + 900} {T + 3600} zqx\n",
    "lanl": "System,nodes,procsinnode,nodenumz,node prod,node decom,mem,Prob Started,Prob Fixed,"
    "Hardware\n2,4,8,1,5-Jun,Nov-06,16,6/21/2005 10:54,6/21/2005 11:00,zqx\n",
    "avt": "zqxn1 2 1700000000 1700000900 1700001200 1700003600\n",
}


def all_text(result):
    tables = {name: rows.to_pylist() for name, rows in result.tables.items()}
    others = [plain(getattr(result, f.name)) for f in fields(result) if f.name != "tables"]
    return str([others, tables]).lower()


@pytest.mark.parametrize("format", JOB_LOGS)
def test_no_job_log_leaks(write, format):
    result = wattback.audit(write("zqx/zqx.log", JOB_LOGS[format]), per_attempt=True)
    hidden = anonymised(result)
    assert MARK in all_text(result) and MARK not in all_text(hidden)
    assert hidden.lines == result.lines


@pytest.mark.parametrize("format", NODE_RECORDS)
def test_no_record_of_nodes_leaks(write, format):
    records = write("zqx.txt", NODE_RECORDS[format])
    jobs = write("log.csv", JOB_LOGS["plain"])
    result = wattback.audit(records, jobs, anonymise=True, timezone="UTC")
    assert len(result.input.files) == 2 and MARK not in all_text(result)


@pytest.fixture
def marked(write, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(output, "_QUIET_S", -1)  # so that every step of progress is printed
    series = [(at(hour), 500) for hour in range(-24, 72)]
    write("zqx-jobs.txt", SACCT)
    write("zqx-events.txt", EVENTS)
    write("zqx.toml", CLUSTER)
    write("zqx-meter.csv", csv("time zqx_w", *series))
    write("zqx-price.csv", csv("time zqxzone", *((time, 0.25) for time, _ in series)))
    write("zqx-batch.csv", csv("job count cpus run_s zqx", ("zqx", 2, 2, 60, "zqx")))
    write(
        "zqx.dax",
        '<adag name="zqx"><job id="zqx1" name="zqx" runtime="60"/><job id="zqx2" runtime="60"/>'
        '<child ref="zqx2"><parent ref="zqx1"/></child></adag>',
    )


SITE = "--cluster zqx.toml --outages zqx-events.txt"
COMMANDS = [
    f"audit zqx-jobs.txt {SITE} --meter zqx-meter.csv --price zqx-price.csv --per-attempt "
    "--price-unit kWh --month 2026-03",
    f"nodes zqx-jobs.txt {SITE} --node zqxn1",
    f"advise zqx-jobs.txt {SITE} --policy-out zqx-out/policy.toml",
    f"advise zqx-jobs.txt {SITE} --user zqxuser1",
    f"replay zqx-jobs.txt {SITE} --checkpoint zqxqueue=10m,1h --quarantine",
    f"capacity zqx-jobs.txt {SITE} --policy-out zqx-out/policy.toml",
    "place zqx-batch.csv --cluster zqx.toml --time-limit 0",
    "place zqx-jobs.txt --cluster zqx.toml",
    f"workflow zqx.dax --nodes 2 --runs 30 {SITE} --pool zqxn*",
]


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command.split()[0])
def test_no_output_of_a_command_leaks(marked, monkeypatch, command):
    results = []
    present = output.present
    monkeypatch.setattr(output, "present", lambda *given: results.append(present(*given)))
    outputs = "--anonymise --problems --html zqx-out/page.html --tables zqx-out"
    done = cli(*command.split(), *outputs.split())
    assert done.returncode == 0, done.stderr
    written = [path.read_text("utf-8") for path in Path("zqx-out").iterdir()]
    document = json.dumps(results[0].to_dict())
    assert len(written) > 2 and "Reading ..." in done.stderr
    for text in (done.stdout, done.stderr, document, *written):
        assert MARK not in text.lower()


def test_an_error_names_its_cause_and_nobody(marked):
    done = cli("advise", "zqx-jobs.txt", "--user", "zqxuser", "--anonymise")
    assert done.returncode == 2 and "No job of the user '...'" in done.stderr
    assert MARK not in done.stderr
    assert without_names("zqx.txt, line 3: No such file or directory") == (
        "..., line 3: No such file or directory"
    )


@pytest.mark.parametrize("name", ["max", "100234", "idle node"])
def test_a_quotation_is_hidden_even_if_it_looks_like_ours(name):
    assert name not in without_names(f"No job of the user {name!r} ran in this period.")


def test_a_report_of_the_live_loop_names_no_node(tmp_path):
    journal = Journal(tmp_path / "apply")
    journal.write(T, "cluster", name="zqxsite")
    journal.write(T, "sleep", nodes=["zqxn1", "zqxn2"], reason="zqx")
    done = cli("run", "--report", "--state", tmp_path, "--anonymise", "--json", check=True)
    report = json.loads(done.stdout)
    assert report["holding"]["asleep"] == report["decisions"][0]["nodes"] == "node-[1-2]"
    assert MARK not in done.stdout + done.stderr and tmp_path.name not in done.stdout


def test_our_own_words_stay():
    result = wattback.audit(
        EXAMPLE / "sacct.txt", outages=EXAMPLE / "outages.csv", timezone="Europe/Berlin", price=0.2
    )
    hidden = anonymised(result)
    assert (hidden.assumptions, hidden.warnings) == (result.assumptions, result.warnings)
    assert (hidden.coverage, hidden.uncertainty) == (result.coverage, result.uncertainty)
    for name, rows in result.tables.items():
        assert hidden.tables[name].column_names == rows.column_names
    assert hidden.tables["by_outcome"] == result.tables["by_outcome"]


@dataclass(frozen=True)
class Later:
    """A result that the mechanism has never seen."""

    tables: dict = field(default_factory=dict)
    anything: object = None
    policy_file: str | None = None


def test_what_is_added_later_is_hidden():
    columns = {
        "department": ["zqx", "power"],
        "badge": ["1234", "5678"],
        "zqx_kwh": [1.5, 2.5],
        "tags": [["zqx", None], None],
        "coded": pa.array(["zqx", "zqx"]).dictionary_encode(),
        "nested": [{"who": "zqx"}, None],
        "raw": [b"zqx", b"zqx"],
    }
    anything = {"zqx": ("zqx", Path("/zqx"), {"zqx"}, b"zqx", "10.1.2.3", "1234", 7)}
    hidden = anonymised(Later({"zqx": pa.table(columns)}, anything))
    text = all_text(hidden)
    assert not [word for word in (MARK, "power", "1234", "10.1.2.3") if word in text]
    assert "1.5" in text and next(iter(hidden.anything.values()))[-1] == 7


def test_a_name_has_one_label_in_cells_sentences_and_host_lists():
    tables = {
        "loops": pa.table({"user": ["bo", "ann"], "first_job": ["12_3", "pod-a"]}),
        "by_user": pa.table({"user": ["ann", "bo", None]}),
        "by_node": pa.table({"node": ["gpu-node-02", "gpu-node-01"]}),
        "by_queue": pa.table({"queue": ["default"]}),
    }
    lines = (
        "scontrol update NodeName=gpu-node-[01-02] State=DRAIN",
        "Have jobs take checkpoints every 1h in default.",
        "No job of the user 'bo' ran in this period.",
        "default",
    )
    hidden = anonymised(Later(tables, lines))
    assert hidden.tables["loops"].to_pydict() == {
        "user": ["user-2", "user-1"],
        "first_job": ["12_3", "id-1"],
    }
    assert hidden.tables["by_user"]["user"].to_pylist() == ["user-1", "user-2", None]
    assert hidden.anything[0].startswith("scontrol update NodeName=node-[1-2] ")
    assert hidden.anything[1:] == (
        "Have jobs take checkpoints every 1h in queue-1.",
        "No job of the user 'user-2' ran in this period.",
        "default",  # on its own, it is the name of our policy
    )


def test_a_policy_file_still_runs_whatever_the_names():
    text = policy_file.dumps(policy_file.PolicyFile((IdleTimer(600), NodeOrder(sleep=True)), 1e-7))
    names = pa.table({"queue": ["idle_timer", "true", "sleep"]})
    assert anonymised(Later({"by_queue": names}, policy_file=text)).policy_file == text
