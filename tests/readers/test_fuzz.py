"""Damaged copies of good files give a result or an InputError, and nothing else.

FUZZ_EXAMPLES=2000 tries that many of each kind, from a new seed.
"""

import json
import os
import re
import tempfile
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

import wattback
from tests.support import kubernetes_objects as k8s
from tests.support.accounting_records import lsf, lsf_resize, sge
from tests.support.helpers import EXAMPLE, at, csv, pluck, table, us
from wattback.core.database import connect
from wattback.history import hostlist
from wattback.levers import policy_file
from wattback.readers.intake import ReadOptions
from wattback.readers.series import demand
from wattback.readers.source import find_sources
from wattback.studies.placement import sources
from wattback.studies.workflow import formats as graphs

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", 0))
LOG = EXAMPLE / "sacct.txt"
T = us(0) // 10**6
NUMBERS = [
    *"0 -1 -0 0.5 1e-320 1e9 1e18 1e308 1e999 nan inf -inf 2147483648 9223372036854775807".split(),
    *("9" * 20, "9" * 400, "9" * 5000, "1,5", "٣", "²"),
]
WORDS = [
    *NUMBERS,
    *"""| , ; " ' = : - + . / \\ [ ] ( ) { } < > # % * & [] {} [1-3] [3-1] null true None
        0000-00-00T00:00:00 9999-12-31T23:59:59 1970-01-01 02/03/2026 é""".split(),
    *("", " ", "\t", "\n", "\r", "\0", "\x1f", "\udcff", "\ufeff", "[" * 2000),
]

SACCT = f"""\
JobID|User|State|Submit|Start|End|Elapsed|Timelimit|NNodes|AllocTRES|ReqMem|TotalCPU|\
ConsumedEnergy|Priority|NodeList|JobName
1_2|a|FAILED|{at(0)}|{at(0)}|{at(2)}|02:00:00|1-00:00:00|2|cpu=4,mem=8G,gres/gpu=1|2Gc|10:00.5|\
1.5K|7|n[1-2]|x
1_2.0||FAILED|{at(0)}|{at(0)}|{at(1)}|01:00:00||1|cpu=2||05:00.1|900||n1|step
2|b|RUNNING|{at(1)}|{at(1)}|Unknown|03:00:00|UNLIMITED|1|cpu=1|1G|00:00:00|0|1|n3|y
3_[1-9%2]|b|PENDING|{at(1)}|Unknown|Unknown|00:00:00|10:00|1||1G|00:00:00|0|1|None assigned|z
"""
RUN = f"user=a ctime={T} start={T} exec_host=n1/0-3+n2/0 Resource_List.walltime=10:00:00"
PBS = f"""\
03/02/2026 00:00:00;Q;1.s;queue=a
03/02/2026 00:00:00;S;1.s;{RUN} Resource_List.nodes=2:ppn=4:gpus=1 Resource_List.mem=4gb
03/02/2026 01:00:00;R;1.s;
03/02/2026 00:00:00;S;3.s;{RUN}
03/02/2026 02:00:00;E;2[1].s;{RUN} exec_vnode=(n1:ncpus=4:ngpus=1) run_count=1 end={T + 7200} \
Exit_status=271 resources_used.cput=01:00:00 resources_used.energy=2
"""
LSF = (
    lsf_resize(0, 0, 1, "4*n1 n2")
    + lsf(0, 2, resized=1, cpu_s=9.5, limit_s=9000, request="rusage[mem=9:ngpus_physical=1/task]")
    + lsf(1, 2, "n2 n3", 2, "7.06", index=3, status=32, info=5, command='a "b"\nc')
    + lsf(None, 1, "", 3, index=-1, ranges=(1, 9, 2), status=32)
)
SGE = (
    sge(0, 1, "n2", pe="mpi", pe_taskid="1.n2", cpu=5.0)
    + sge(0, 2, pe="mpi", category="-l gpu=1,h_rt=2:0:0,h_vmem=1G", failed=37, maxvmem=9.0)
    + sge(1, 2, job=2, pe="mpi", form="univa", task_number=3)
    + sge(None, None, job=3, failed=26)
    + sge(1, 3, job=4, form="json", cpu=7.5)
)
SGE_ENVIRONMENTS = "pe_name mpi\nallocation_rule 2\ncontrol_slaves TRUE\naccounting_summary TRUE\n"
SWF = f"""\
; UnixStartTime: {T}
; MaxNodes: 2
; MaxProcs: 8
1 0 10 3600 4 100.5 -1 4 7200 1024 1 1 1 1 1 -1 -1 -1
2 50 0 600 2 -1 -1 2 600 -1 0 2 1 1 1 -1 -1 -1
3 60 5 600 1 -1 -1 1 900 -1 3 2 1 1 1 -1 -1 -1
"""
JOBS = csv(
    "job start end cpus gpus node_count state memory_gb limit_s energy_j gpu_load priority",
    (1, at(0), at(1), 4, 1, 1, "failed", 2.5, 7200, 90000, 0.5, 3),
    (1, at(1), at(3), 2, 0, 2, "completed", 1, 9000, "", "", 1),
)
WAITS = csv("submit wait_s run_s node_count watts_per_node", (T, 5, 60, 2, 300), (T, 0, 9, 1, 200))
SERIES = [(at(hour), 0.25 + hour, 2) for hour in range(5)]
CLUSTER = f"""\
pue = 1.2
timezone = "Europe/Berlin"
assumed_cpu_load = 0.5
{(EXAMPLE / "cluster.toml").read_text()}
memory_gb = 256
gpus = 1
boot_s = 120
[states]
TIMEOUT = "failed"
[[remap]]
name = "tr*"
to = "completed"
"""
POLICY = """\
format = 1
max_wait_s = 30
[[policies]]
kind = "idle_timer"
after_s = 600
[[policies]]
kind = "quarantine"
for_s = 3600.0
"""
WFFORMAT = json.dumps(json.loads((EXAMPLE.parent / "workflow/ensemble.json").read_text()))
DAX = """\
<?xml version="1.0" encoding="UTF-8"?>
<adag><job id="a" runtime="1.5"><uses file="f" link="output" size="10"/></job>
<job id="b"><profile namespace="pegasus" key="runtime">2</profile><uses file="f" link="input"/>
</job><child ref="b"><parent ref="a"/></child></adag>
"""
SACCT_JSON = json.dumps(
    {
        "jobs": [
            {
                "job_id": 12,
                "nodes": "n[1-2]",
                "state": {"current": ["FAILED"]},
                "array": {"job_id": 10, "task_id": {"set": True, "number": 2}},
                "time": {"start": T, "end": T + 3600, "elapsed": 3600, "suspended": 0, "limit": 90},
                "tres": {"allocated": [{"type": "cpu", "count": 8}]},
                "steps": [
                    {
                        "time": {"elapsed": 60, "total": {"seconds": 60, "microseconds": 5}},
                        "tres": {"requested": {"total": [{"type": "gres/gpuutil", "count": 50}]}},
                    }
                ],
            }
        ]
    }
)
SONAR = f"""\
v=0.1.0,JobID=1,State=TIMEOUT,Start={at(0)}+02:00,End={at(1)}+02:00,ElapsedRaw=3600,ReqMem=32G,\
UserCPU=1-18:14:10,NodeList=n1,"AllocTRES=cpu=64,gres/gpu:a100=1,mem=32G,node=1"
"""
SONAR_JSON = f"""\
{{"data":{{"type":"job","attributes":{{"cluster":"c","slurm_jobs":[{{"job_id":4,"array_job_id":3,\
"job_state":"FAILED","time_limit":7202,"nodes":["n[1-2]"],"start_time":"{at(0)}Z","priority":9,\
"end_time":"{at(1)}Z","suspend_time":5,"sacct":{{"AllocTRES":"cpu=4","UserCPU":60}}}}]}}}}}}
"""
JOBCOMP = f"""\
JobId=4 UserId=a(7) GroupId=g(7) Name=x y JobState=FAILED Partition=p TimeLimit=90 \
StartTime={at(0)} EndTime={at(1)} NodeList=n[1-2] NodeCnt=2 ProcCnt=4 Tres=cpu=4,gres/shard=2 \
ArrayJobId=3 ArrayTaskId=1
"""
JOB_TABLE = table(
    "id_job id_array_job id_array_task state timelimit time_start time_end time_suspended "
    "nodelist tres_alloc",
    (4, 3, 1, 1029, 90, T, T + 3600, 60, "['n1', 'n2']", "1=4,2=800,3=9000,1001=2"),
)
SINFO_JSON = """{"sinfo": [{"nodes": {"nodes": ["n1"]}, "cpus": {"minimum": 4, "maximum": 4},
"node": {"state": ["IDLE"]}, "gres": {"total": "gpu:1g.5gb:7,mps:200"}}]}"""
SLURM_CONF = "ClusterName=c\nInclude %c/*.conf\nNodeName=n[1-4] CPUs=4 \\\n State=FUTURE\n"
EVENTS = table("NodeName Start End State Reason", ("n[1-2]", at(0), at(1), "DOWN~", "fan"))
RESERVATIONS = f"ReservationName=r StartTime={at(0)} EndTime={at(1)}\n   Nodes=n[1-2] Flags=MAINT\n"
SCONTROL = (
    "NodeName=n[1-3] CPUTot=4 Sockets=2 ThreadsPerCore=2\n   RealMemory=9 Gres=gpu:a:2(S:0)\n"
)
SINFO = table("NODELIST CPUS MEMORY S:C:T GRES", ("n[1-3]", 4, 1024, "2:1:2", "gpu:1"))
PODS = json.dumps(
    json.loads(
        k8s.listing(
            k8s.node("n1", status="False", since=2),
            k8s.pod("a", "n1", k8s.container(k8s.running(1), k8s.ended(0, 1, "Error")), deleted=3),
        )
    )
)
TASKS = "".join(
    f"{time_s}000000,,1,0,5,{kind},ann,0,2,0.25,0.01,0,0\n"
    for time_s, kind in ((600, 0), (700, 1), (4000, 3), (4100, 1), (9000, 4))
)
MACHINES = "0,5,0,p,0.5,0.5\n900000000,5,1,p,0.5,0.5\n990000000,5,0,p,0.5,0.5\n"
USAGE = f"700000000,900000000,1,0,5,0.1{',0' * 14}\n" * 3
INSTANCES = "".join(
    f'{{"time":"{time_s}000000","type":"{kind}","collection_id":"7","instance_index":"0",'
    '"machine_id":"9","priority":"1","resource_request":{"cpus":0.25,"memory":0.1}}\n'
    for time_s, kind in ((600, 0), (700, 3), (4000, 6))
)
ALIBABA = csv(
    "name cpu_milli memory_mib num_gpu gpu_milli pod_phase creation_time deletion_time "
    "scheduled_time",
    ("a", 6000, 1024, 1, 460, "Failed", 0, 9000, 10),
)
LANL = """\
System,nodes,procsinnode,nodenumz,node prod,node decom,mem,Prob Started,Prob Fixed,Hardware
2,4,8,1,5-Jun,Nov-06,16,6/21/2005 10:54,6/21/2005 11:00,CPU
"""
FTA = f"""\
# event_id component_id node_id platform_id node_name event_type start stop reason
0 0 6 3 n1 1 {T} {T + 900} 4022
1 0 6 3 n1 0 {T + 900} {T + 3600} NULL
"""
BATCH = csv("job count cpus memory_gb run_s deadline_s", ("a", 6, 8, 32, 900, 3600))
AZURE = {
    "flavours": "0 a,|,b,a,|\n600 b,|\n",
    "lifetimes": "0 U1,|,U1,U0,|\n600 C1,|\n",
    "sizes": "1,0.75 a\n8,56 b\n",
    "bins": "0 0\n300 1\n",
}


def audited(*sources, **options):
    json.dumps(wattback.audit(*sources, **options).to_dict(), allow_nan=False)


def hosts(path):
    text = path.read_text(encoding="utf-8", errors="replace")
    with connect(path.parent) as db:
        db.execute("CREATE TABLE given AS SELECT ? AS hostlist, 'here' AS place", [text])
        hostlist.expand(db, "FROM given")
        for (names,) in db.execute("SELECT nodes FROM hostlists").fetchall():
            hostlist.fold(names[:100])


def beside(reader, **others):
    def run(path):
        for name, text in others.items():
            path.with_name(name).write_text(text)
        reader(path.parent)

    return run


def to_place(path):
    with tempfile.TemporaryDirectory() as folder:
        sources.read_special_formats(
            find_sources([path], Path(folder)), ReadOptions(), Path(folder)
        )


def graph(path):
    graphs.read(str(path), path.parent)


# A good file, what reads it, and how many damaged copies the quick test tries.
KINDS = {
    "sacct": (SACCT, audited, 3),
    "pbs": (PBS, audited, 3),
    "lsf": (LSF, audited, 3),
    "sge": (SGE, audited, 3),
    "sge-environments": (SGE_ENVIRONMENTS, beside(audited, accounting=SGE), 1),
    "swf": (SWF, audited, 3),
    "jobs": (JOBS, audited, 3),
    "waits": (WAITS, audited, 3),
    "slurm-json": (SACCT_JSON, audited, 1),
    "sonar": (SONAR, audited, 1),
    "sonar-json": (SONAR_JSON, audited, 1),
    "slurm-jobcomp": (JOBCOMP, audited, 1),
    "slurmdbd": (JOB_TABLE, audited, 1),
    "kubernetes": (PODS, audited, 1),
    "google-tasks": (TASKS, audited, 1),
    "google-machines": (MACHINES, beside(audited, tasks=TASKS), 1),
    "google-usage": (USAGE, beside(audited, tasks=TASKS), 1),
    "google-2019": (INSTANCES, audited, 1),
    "alibaba": (ALIBABA, audited, 1),
    **{
        name: (text, lambda path: audited([LOG, path], timezone="UTC"), 1)
        for name, text in {
            "events": EVENTS,
            "reservations": RESERVATIONS,
            "scontrol": SCONTROL,
            "sinfo": SINFO,
            "sinfo-json": SINFO_JSON,
            "slurm-conf": SLURM_CONF,
            "lanl": LANL,
            "fta": FTA,
            "avt": "n1 2 1700000000 1700000900 1700001200 1700003600\n",
        }.items()
    },
    "meter": (csv("time kw amps", *SERIES), lambda path: audited(LOG, meter=path), 1),
    "counter": (csv("time kwh_counter amps", *SERIES), lambda path: audited(LOG, meter=path), 1),
    "batch": (BATCH, to_place, 3),
    "swim": ("job0\t10\t10\t40000000000\t0\t5000\njob1\t19\t9\t1\t7\t0\n", to_place, 3),
    "vbp": ("2\n10 10\n2\n3 4 2\n5 1 3\n", to_place, 10),
    "azure": (AZURE["flavours"], beside(to_place, **dict([*AZURE.items()][1:])), 3),
    "azure-bins": (AZURE["bins"], beside(to_place, **dict([*AZURE.items()][:3])), 3),
    "outages": ((EXAMPLE / "outages.csv").read_text(), lambda p: audited(LOG, outages=p), 3),
    "tariff": (
        csv("time value other", *SERIES),
        lambda p: audited(LOG, price=p, price_column="value"),
        3,
    ),
    "cluster": (CLUSTER, lambda path: audited(LOG, cluster=path), 10),
    "hosts": ("cn[01-04,07]-ib[1-2],gpu1", hosts, 10),
    "demand": (
        csv("time cpu memory", *SERIES),
        lambda path: demand.read([str(path)], ReadOptions(), path.parent),
        5,
    ),
    "policy": (POLICY, policy_file.load, 100),
    "wfformat": (WFFORMAT, graph, 50),
    "dax": (DAX, graph, 100),
    "stg": ("2\n0 0 0\n1 5 1 0\n2 7.5 1\n1 2\n3 0 1 2\n", graph, 100),
}


def damaged(text, rng):
    """A few of its numbers, words and marks replaced, repeated or cut."""
    parts = re.findall(r"\d+|[^\W\d]+|.", text, re.DOTALL)
    for _ in range(rng.choice([1, 1, 2, 4])):
        numbers = [i for i, part in enumerate(parts) if part.isdigit()]
        i, how = rng.randrange(len(parts)), rng.random()
        if how < 0.5 and numbers:
            parts[rng.choice(numbers)] = rng.choice(NUMBERS)
        elif how < 0.85:
            parts[i] = rng.choice(["", parts[i]]) + rng.choice(WORDS)
        elif how < 0.95:
            parts[i : i + 1] = parts[i : i + rng.randint(1, 60)] * 2
        else:
            del parts[i + 1 : i + rng.randint(2, 200)]
    return "".join(parts)


def run(kind, text):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "input")
        path.write_bytes(text.encode(errors="surrogateescape"))
        KINDS[kind][1](path)


@pytest.mark.parametrize("kind", KINDS)
def test_damage_gives_a_result_or_a_refusal(kind):
    good, _, count = KINDS[kind]
    run(kind, good)

    @settings(
        max_examples=EXAMPLES or count,
        derandomize=not EXAMPLES,
        deadline=timedelta(seconds=20) if EXAMPLES else None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=[HealthCheck.too_slow],
    )
    @given(st.randoms(use_true_random=True).map(lambda rng: damaged(good, rng)))
    def check(text):
        with suppress(wattback.InputError):
            run(kind, text)

    check()


@pytest.mark.parametrize(
    ("kind", "old", "new", "cause"),
    [
        ("cluster", "256", "9" * 5000, "not valid TOML"),
        ("cluster", "cpus = 4", "cpus = 1e-320", "cpus"),
        ("policy", "600", "9" * 400, "after_s of idle_timer must be"),
    ],
    ids=["digits", "tiny", "huge"],
)
def test_numbers_beyond_a_float_are_refused(kind, old, new, cause):
    with pytest.raises(wattback.InputError, match=cause):
        run(kind, KINDS[kind][0].replace(old, new))


def test_an_endless_amount_is_left_out(read):
    history = read(PBS.replace("cput=01:00:00", "cput=01:1e308:00"))
    assert pluck(history.attempts, "job", "cpu_used_s")[1] == ("2", None)
    assert "an amount beyond belief, so left out" in pluck(history.problems, "reason")


def test_strange_host_names(read):
    assert hostlist.fold(["n" + "9" * 5000]) == "n" + "9" * 5000
    rows = [(at(0), at(1), 1, "n" + "[1]" * count) for count in (8, 50_000)]
    history = read(csv("start end cpus nodes", *rows))
    assert pluck(history.attempts, "nodes") == [["n11111111"], None]


def test_half_a_character_in_json_is_refused():
    with pytest.raises(wattback.InputError, match="half a character"):
        run("slurm-json", SACCT_JSON.replace("FAILED", r"\udcff"))
