"""The Slurm adapter and the command, on what Slurm prints.

The lines of later releases follow slurm_sprint_node_table in the source of 26.05.
"""

import json
import math
import os
import socket
import threading
import time
import urllib.error
import urllib.request

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.helpers import cli
from wattback import InputError
from wattback.commands.run import run
from wattback.live.adapter import Action, ClusterError, Service, Verb
from wattback.live.slurm.adapter import Slurm
from wattback.live.slurm.nodes import mark, read_nodes
from wattback.policy.view import Power

CONFIG = {
    "ClusterName": f"test{os.getpid()}",
    "SLURM_VERSION": "26.05.3",
    "SlurmUser": f"slurm({os.geteuid()})",
    "SuspendProgram": "/sbin/off",
    "ResumeProgram": "/sbin/on",
    "SuspendTime": "31536000 sec",
    "ResumeTimeout": "600 sec",
    "SuspendExcNodes": "(null)",
    "SuspendExcParts": "(null)",
}
OURS = mark(1_800_000_000, "odd")


def node(
    name="n1",
    state="IDLE",
    reason="",
    partition="batch",
    gres="(null)",
    tres="",
    cpus=0,
    timer="31536000",
):
    """A node's line. Releases before 26.05 print no `timer`."""
    return (
        f"NodeName={name} Arch=x86_64 CoresPerSocket=4  CPUAlloc={cpus} CPUEfctv=8 CPUTot=8 "
        f"CPULoad=0.00 AvailableFeatures=(null) ActiveFeatures=(null) Gres={gres} NodeAddr={name} "
        "Version=26.05.3 OS=Linux 6.1 #1 SMP RealMemory=16000 AllocMem=0 FreeMem=N/A Sockets=1 "
        f"Boards=1 State={state} ThreadsPerCore=2 TmpDisk=0 Weight=1 Owner=N/A MCS_label=N/A "
        f"NextState=RESUME Partitions={partition}  BootTime=None SlurmdStartTime=None "
        "LastBusyTime=1700000000 ResumeAfterTime=None "
        + (f"SuspendTime={timer} " if timer else "")
        + f"CfgTRES=cpu=8,mem=16000M,billing=8 AllocTRES={tres} CurrentWatts=0 AveWatts=0 "
        + (f"Reason={reason} [root@1700000000] " if reason else "")
        + "Comment=State=IDLE Reason=none \n"
    )


class Printed:
    def __init__(self, *nodes, jobs=(), partitions="", reservations="", **config):
        settings = "".join(f"{key:24}= {value}\n" for key, value in (CONFIG | config).items())
        self.shown = {
            "node": "".join(nodes),
            "config": settings,
            "partition": partitions or "PartitionName=batch Nodes=n[1-9]\n",
            "reservation": reservations or "No reservations in the system\n",
        }
        self.jobs, self.commands = jobs, []
        self.slurm = Slurm(self.answer)

    def answer(self, command, _):
        self.commands.append(command)
        if command[0] == "squeue":
            end = command[-1].rpartition(":")[2]
            return "".join(end.join(job.split(";")) + end + "\n" for job in self.jobs).encode()
        return self.shown[command[5]].encode() if "show" in command[4:5] else b""

    def services(self):
        return [node.service.name for node in self.slurm.observe().nodes]

    def updates(self):
        return [command[2:] for command in self.commands if command[1] == "update"]


@pytest.mark.parametrize(
    ("state", "reason", "power", "service"),
    [
        ("IDLE", "", "ON", "FREE"),
        ("IDLE+PLANNED", "", "ON", "FREE"),
        ("IDLE+POWER_DOWN", "", "STOPPING", "FREE"),
        ("IDLE+POWERING_DOWN", "", "STOPPING", "FREE"),
        ("IDLE+POWERED_DOWN+NOT_RESPONDING", "", "OFF", "FREE"),
        ("IDLE+POWER_UP+POWERED_DOWN", "", "STARTING", "FREE"),
        ("MIXED+POWERED_DOWN", "", "STARTING", "FREE"),
        ("IDLE+NOT_RESPONDING+POWERING_UP", "", "STARTING", "FREE"),
        ("DOWN+POWERED_DOWN+NOT_RESPONDING", "ResumeTimeout reached", "OFF", "BOOT_FAILED"),
        (
            "DOWN+POWERED_DOWN",
            "ResumeTimeout reached : ResumeTimeout reached",
            "OFF",
            "BOOT_FAILED",
        ),
        ("DOWN+POWERED_DOWN", "bad fan : ResumeTimeout reached", "OFF", "DOWN"),
        ("DOWN+POWERED_DOWN", "bad fan", "OFF", "DOWN"),
        ("DOWN+DRAIN+POWERED_DOWN", "ResumeTimeout reached", "OFF", "DRAINED"),
        ("IDLE+DRAIN", "bad dimm | State=IDLE", "ON", "DRAINED"),
        ("IDLE+DRAIN", OURS, "ON", "QUARANTINED"),
        ("IDLE+DRAIN+POWERED_DOWN", OURS, "OFF", "QUARANTINED"),
        ("IDLE+DRAIN+NOT_YET_INVENTED", OURS, "ON", "UNKNOWN"),
        ("DOWN+DRAIN", OURS, "ON", "DOWN"),
        ("IDLE+POWERED_DOWN", "ticket 42", "OFF", "DRAINED"),
        ("IDLE+REBOOT_REQUESTED", "", "ON", "DRAINED"),
        ("IDLE+MAINTENANCE+RESERVED", "", "ON", "RESERVED"),
        ("IDLE+NOT_RESPONDING", "", "ON", "UNKNOWN"),
        ("IDLE", "left over", "ON", "UNKNOWN"),
        ("IDLE+BLOCKED", "", "ON", "FREE"),
        ("IDLE+NOT_YET_INVENTED", "", "ON", "UNKNOWN"),
    ],
)
def test_states(state, reason, power, service):
    (found,) = read_nodes(node(state=state, reason=reason))
    assert (found.node.power, found.node.service) == (Power[power], Service[service])
    assert found.reason == reason
    assert (found.node.quarantined_until_s == 1_800_000_000) == (reason == OURS)


def test_a_nodes_features_name_its_processors():
    line = (
        "NodeName=n1 CPUAlloc=0 CPUTot=128 AvailableFeatures=ib,zen3,epyc7763 ActiveFeatures=ib "
        "Gres=(null) RealMemory=9 AllocMem=0 State=IDLE ThreadsPerCore=1 Weight=1"
    )
    assert [found.node.facts.cpu_model for found in read_nodes(line)] == ["EPYC 7763"]


def test_what_slurm_22_05_printed(data):
    text = (data / "jobs/slurm-lab/scontrol-node-o.txt").read_text()
    first, second, third, *_, gpu = read_nodes(text)
    assert (first.node.held, second.node.held, first.node.weight) == (0.25, 1, 10)
    assert (third.node.service, third.reason) == (Service.DRAINED, "bad dimm | ticket=42 State=x")
    assert (gpu.node.facts.gpus, gpu.node.facts.gpu_model) == (2, "a100")


def test_a_node_with_any_work_on_it_is_held():
    cards = "gpu:a100:2(S:0,1),gpu:v100:2(S:1),mps:100"
    printed = Printed(
        node("n1", "MIXED", gres=cards, tres="cpu=1,gres/gpu=3,gres/gpumem=9G", cpus=1),
        node("n2", "IDLE+COMPLETING"),
        node("n3"),
        node("n4"),
        node("c1", "IDLE+CLOUD"),
        jobs=["1;SUSPENDED;ann;batch;1;cpu=1;5:00;10;20;320;n3;n3;None;1;0;x"],
    )
    assert [one.held for one in printed.slurm.observe().nodes] == [0.75, 0.125, 1, 0]
    assert len(printed.commands) == 5


@pytest.mark.parametrize("block_bytes", [7, 1 << 20])
def test_jobs(monkeypatch, block_bytes):
    monkeypatch.setattr("wattback.live.slurm.queue._BLOCK_BYTES", block_bytes)
    forged = "\n作业作业\n9|FAILED|bob|batch|1|cpu=1|5:00|1|2|3|n1|n1|None|y"
    printed = Printed(
        node(),
        node("g1", gres="gpu:4"),
        jobs=[
            "1;PENDING;ann;batch,x;7;cpu=2,mem=1.50G,gres/gpu=1;1-02:03:04;10;900;N/A;n/a;;Priority;1;0;a",
            "2;PENDING;ann;batch;0;cpu=2;UNLIMITED;10;N/A;N/A;n/a;;JobHeldUser;2;0;a",
            "3;CONFIGURING;ann;batch;7;cpu=2;UNLIMITED;10;20;N/A;n1;n1;None;3;0;a",
            f"4;RUNNING;ann;batch;7;cpu=2;5:00;10;20;320;n1;n1;None;4;0;{forged}",
            "5;NODE_FAIL;ann;batch;7;cpu=16;1:00:00;10;20;30;g1;g1,n1;NodeDown;5;0;a",
            "6;CANCELLED;ann;batch;7;cpu=2;5:00;10;30;30;n/a;;None;6;0;a",
        ],
    )
    jobs = printed.slurm.observe().jobs.to_pydict()
    assert jobs["job"] == [1, 3, 4, 5]
    assert (jobs["given_s"], jobs["start_s"]) == ([None, 20, 20, 20], [None, None, 20, 20])
    assert (jobs["end_s"], jobs["crashed"]) == ([None, None, None, 30], [False] * 3 + [True])
    assert jobs["limit_s"] == [93_784, math.inf, 300, 3600]
    assert (jobs["like"], jobs["memory_bytes"][0]) == (["g1", "n1", "n1", "g1"], 1.5 * 2**30)
    assert jobs["name"][2] == forged


def test_an_array_is_counted_once_and_a_requeued_job_not_again():
    waiting = "{};PENDING;ann;batch;7;cpu=2;5:00;10;N/A;N/A;n/a;;Resources;{};{};a".format
    jobs = [
        waiting(1, 1, 0),
        waiting(1, 1, 0),
        waiting(2, 1, 0),
        waiting(3, 3, 1),
        waiting(4, 4, 0),
    ]
    seen = Printed(node(), jobs=jobs).slurm.observe().jobs
    assert seen["repeat"].to_pylist() == [False, True, True, True, False]


@pytest.mark.parametrize(
    "printed",
    [
        Printed(node(), jobs=["1;RUNNING;ann"]),
        Printed(node(), jobs=["x;RUNNING;ann;batch;7;cpu=2;5:00;10;20;320;n1;n1;None;1;0;a"]),
        Printed(node()[:200]),
        Printed(node(), ClusterName=""),
    ],
)
def test_an_answer_that_is_cut_short_is_no_answer(printed):
    with pytest.raises(ClusterError):
        printed.slurm.observe()


def test_exclusions_and_reservations():
    now = int(time.time())
    printed = Printed(
        node("n1"),
        node("n2", "IDLE+POWERED_DOWN"),
        *(node(f"n{n}") for n in (3, 4)),
        node("n5", partition="batch,debug"),
        node("n6", partition="always"),
        node("n7", "IDLE+PLANNED"),
        *(node(f"n{n}") for n in (8, 9)),
        SuspendExcNodes="n[2-4]:1,n1",
        SuspendExcParts="debug",
        SuspendExcStates="DOWN,plan",
        partitions="PartitionName=always Nodes=n6 SuspendTime=INFINITE\nPartitionName=debug\n",
        reservations="".join(
            f"ReservationName=r StartTime={now + ahead} EndTime={now + 9999} Nodes={name} "
            "State=INACTIVE Comment=Nodes=n4\n"
            for name, ahead in (("n8", 1800), ("n9", 7200))
        ),
    )
    expected = "EXCLUDED FREE EXCLUDED FREE EXCLUDED EXCLUDED EXCLUDED RESERVED FREE"
    assert (printed.services(), printed.slurm.observe().uncertainty) == (expected.split(), "")


@pytest.mark.parametrize(
    ("release", "setting", "kept", "note"),
    [
        ("22.05.8", "n[1-2],n[3-6]:1", "1", ""),
        ("22.05.8", "n[1,3]:1,n[4-5]:1,n6", "146", ""),
        ("23.02.0", "n[1-2],n[3-6]:1", "123", ""),
        ("24.11.5", "n[1-3]:2,n4,n[5-6]:1", "1245", ""),
        ("24.11.5", "n[1,3]", "13", ""),
        ("24.11.5", "n[1,3-4]:1", "134", "Slurm misreads n[1,3-4]"),
        ("24.11.5", "n[1,3],n[5-6]:1", "135", "Slurm misreads n[1,3]"),
        ("24.11.5", "n[1-2] n[4-6]:3", "124", ""),  # as the advice prints a pool of several ranges
        ("24.11.5", "n[1-3]:0", "123", "0 is no count"),
        ("22.05.8", "n[1-3]:two", "123", "two is no count"),
    ],
)
def test_counts_in_suspend_exc_nodes(release, setting, kept, note):
    nodes = (node(f"n{n}", timer="") for n in range(1, 7))
    printed = Printed(*nodes, SLURM_VERSION=release, SuspendExcNodes=setting)
    assert printed.services() == ["EXCLUDED" if n in kept else "FREE" for n in "123456"]
    notes = [finding.text[: len(note)] for finding in printed.slurm.check() if finding.mend]
    assert (notes, printed.slurm.observe().uncertainty) == ([note] if note else [], "")


def test_a_node_with_no_timer_is_excluded():
    own = Printed(node("n1", timer="INFINITE"), node("n2", timer="NEVER"), node("n3"))
    assert own.services() == ["EXCLUDED", "EXCLUDED", "FREE"]
    assert "excludes 2 of 3 nodes" in own.slurm.check()[-1].text
    inherited = Printed(
        node("n1", timer=""),
        node("n2", partition="batch,green", timer=""),
        SuspendTime="INFINITE",
        partitions="PartitionName=batch SuspendTime=GLOBAL\nPartitionName=green SuspendTime=9999\n",
    )
    assert inherited.services() == ["EXCLUDED", "FREE"]


def test_mig_instances_and_shards_are_parts_of_a_card():
    running = "{0};RUNNING;ann;batch;7;cpu=1,{1};5:00;10;20;320;n{0};n{0};None;{0};0;a".format
    held = {
        # Two A100s, each cut into 3g + 3g. Accounting does not say which type the job has.
        "gpu:3g.20gb:4(S:0)": "gres/gpu=2",
        # An A30 has four parts.
        "gpu:1g.6gb:4": "gres/gpu=3,gres/gpu:1g.6gb=3",
        "gpu:v100:2,shard:v100:8(S:0)": "gres/shard=6",
        # The plain count includes the instance.
        "gpu:a100:1,gpu:1g.5gb:7": "gres/gpu=2,gres/gpu:1g.5gb=1",
    }
    seen = Printed(
        *(node(f"n{n}", "MIXED", gres=g, tres=held[g], cpus=1) for n, g in enumerate(held)),
        jobs=[
            *(running(n, tres) for n, tres in enumerate(held.values())),
            "9;PENDING;ann;gone;7;cpu=2,gres/gpu=4;5:00;10;N/A;N/A;n/a;;Resources;9;0;a",
        ],
    ).slurm.observe()
    cards = [2 * 3 / 7, 3 / 4, 2 * 6 / 8, 1 + 1 / 7]
    assert [one.facts.gpus for one in seen.nodes] == [2, 1, 2, 2]
    assert seen.jobs["gpus"].to_pylist() == pytest.approx([*cards, 4])
    assert [one.held * one.facts.gpus for one in seen.nodes] == pytest.approx(cards)


@pytest.mark.parametrize(
    ("printed", "uncertainty", "blocks"),
    [
        (Printed(node(), node("n2", "UNKNOWN")), "just started", False),
        (Printed(node(), SuspendExcNodes="logins"), "no node, in logins", True),
        (Printed(node(), ResumeProgram="(null)"), "no ResumeProgram", True),
        (Printed(node(timer=""), SuspendTime="INFINITE"), "power saving is off", True),
        (Printed(node(timer="INFINITE")), "power saving is off", True),
        (Printed(node(), SuspendTime="INFINITE"), "", False),
        (Printed(node(), SuspendExcNodes="n[1-"), "no node, in n[1-", True),
        (
            Printed(
                node(), SuspendExcNodes="rack[1-2]", partitions="PartitionName=p NodeSets=rack2"
            ),
            "no node",
            True,
        ),
        (Printed(node(), SuspendExcNodes="login[1-2]"), "", False),
        (Printed(node(), SuspendExcParts="debgu"), "debgu, which is no partition", True),
        (Printed(node(), SLURM_VERSION="26.11.0"), "26.11.0 is not known", True),
        (Printed(node(), SLURM_VERSION=""), "no stated release", True),
        (
            Printed(
                node(timer=""), SuspendTime="NONE", partitions="PartitionName=p SuspendTime=60"
            ),
            "",
            0,
        ),
        (Printed(node(), SLURM_VERSION="21.08.8"), "too old", True),
    ],
)
def test_uncertainties_and_checks(printed, uncertainty, blocks):
    found = printed.slurm.observe().uncertainty
    assert uncertainty in found if uncertainty else not found
    assert any(finding.blocking for finding in printed.slurm.check()) == blocks


def test_rights(monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 54321)
    printed = Printed(node(), PrivateData="jobs")
    texts = [(f.text, f.blocking) for f in printed.slurm.check() if f.mend]
    assert texts == [
        ("54321 may not change nodes.", True),
        ("PrivateData may hide part of the cluster from 54321.", False),
    ]
    slurm = Slurm(lambda c, t: b"Administrator\n" if c[0] == "sacctmgr" else printed.answer(c, t))
    assert not any(finding.mend for finding in slurm.check())


@pytest.mark.parametrize("waits", [False, True])
def test_a_lifted_node_is_powered_down_again_only_if_no_job_waits(waits):
    job = "1;PENDING;ann;batch;7;cpu=2;5:00;10;N/A;N/A;n/a;;Resources;1;0;a"
    printed = Printed(node("n1", "IDLE+DRAIN+POWERED_DOWN", OURS), jobs=[job] if waits else [])

    def undrain(command, timeout_s):
        if command[-1] == "State=UNDRAIN":
            printed.shown["node"] = node("n1", "IDLE+POWERED_DOWN")
        return printed.answer(command, timeout_s)

    Slurm(undrain).act(Action(Verb.LIFT, ("n1",), ""))
    states = [update[1] for update in printed.updates()]
    assert states == (["State=UNDRAIN"] if waits else ["State=UNDRAIN", "State=POWER_DOWN"])


def test_each_node_is_looked_at_again_before_acting():
    printed = Printed(
        node("n1"),
        node("n2", "MIXED", cpus=1),
        node("n3", "IDLE+DRAIN", "bad dimm"),
        node("n4", "MIXED+POWERING_UP", cpus=1),
        node("n5", "IDLE+DRAIN", OURS),
        node("n6", "IDLE+POWERED_DOWN"),
        node("n7", "DOWN", "ResumeTimeout reached"),
    )
    names = tuple(f"n{n}" for n in range(1, 9))
    refused = printed.slurm.act(Action(Verb.SLEEP, names[:6], "idle"))
    assert (len(refused), refused["n3"]) == (4, "it is now DRAIN+IDLE")
    printed.slurm.act(Action(Verb.QUARANTINE, names, 'a "b"\n', until_s=1_800_000_000))
    for verb in (Verb.LIFT, Verb.WAKE, Verb.FINISH):
        printed.slurm.act(Action(verb, names, ""))
    assert printed.updates() == [
        ["NodeName=n1,n5", "State=POWER_DOWN"],
        [
            "NodeName=n1,n2",
            "State=DRAIN",
            "Reason=wattback: quarantined until 2027-01-15T08:00:00Z: a  b  ",
        ],
        ["NodeName=n5", "State=UNDRAIN"],
        ["NodeName=n6", "State=POWER_UP"],
        ["NodeName=n7", "State=RESUME"],
    ]


@pytest.fixture
def options(write, tmp_path, monkeypatch):
    """Puts scontrol and squeue on the PATH, for three idle nodes. Updates go to a file."""
    for name, text in Printed(node("n1"), node("n2"), node("n3")).shown.items():
        write(f"slurm/{name}", text)
    scontrol = f'[ $1 = update ] && echo "$@" >> {tmp_path}/updates || cat {tmp_path}/slurm/$5'
    for name, script in (("scontrol", scontrol), ("squeue", "true")):
        write(f"bin/{name}", f"#!/bin/sh\n{script}\n").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    policy = 'predicted_kwh_a_day = 24\n[[policies]]\nkind = "idle_timer"\nafter_s = 600\n'
    return {"policy": write("p.toml", policy), "state": tmp_path / "state", "history": "off"}


def test_only_apply_acts(options, tmp_path):
    shadow = run(**options, once=True)
    assert (shadow.mode, shadow.holding["asleep"]) == ("shadow", "n[2-3]")
    assert not (tmp_path / "updates").exists()
    applied = run(**options, once=True, apply=True, exclude="n[3]")
    assert (tmp_path / "updates").read_text() == "update NodeName=n2,n1 State=POWER_DOWN\n"
    (row,) = applied.to_dict()["decisions"]
    assert (row["event"], row["nodes"], row["reason"]) == ("sleep", "n[1-2]", "idle for 600 s")
    assert "wattback_applying 1.0" in (tmp_path / "state/wattback.prom").read_text()


def test_the_report_in_each_form(options, tmp_path):
    for _ in range(2):
        result = run(**options, once=True)
    assert result.saving.predicted_kwh == pytest.approx(result.saving.watched_h)
    arguments = "run", "--report", "--state", options["state"]
    done = cli(*arguments, "--html", tmp_path / "r.html", "--tables", tmp_path / "tables")
    assert done.stdout.startswith("Shadow mode: nothing was changed. It would have cost")
    assert "catalogue's guess" in done.stderr
    assert "Would switch off n[2-3]" in (tmp_path / "r.html").read_text()
    assert json.loads(cli(*arguments, "--json").stdout)["saving"]["sleeps"] == 2


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"policy": None}, "Name a policy file"),
        ({"check": True}, "do not go together"),
        ({"every": "5"}, "--every 5 is no duration"),
        ({"min_on": -1}, "--min-on"),
        ({"max_actions": 0}, "--max-actions"),
        ({"exclude": "n[1-"}, "--exclude: 'n\\[1-' is no host list"),
        ({"power_on": "true"}, "need --kubernetes"),
        ({"kubernetes": True, "extender": "8888"}, "Leave out --once"),
        ({"kubernetes": True, "kubeconfig": "no-such-file"}, "no-such-file"),
        ({"listen": "http://x"}, "--listen"),
        ({"once": False, "report": True}, "holds no journal"),
    ],
)
def test_bad_options(options, given, message):
    with pytest.raises(InputError, match=message):
        run(**options | {"once": True} | given)


def test_apply_is_refused_while_a_check_blocks(options, write):
    write("slurm/config", Printed(SuspendProgram="(null)").shown["config"])
    with pytest.raises(InputError, match=r"no SuspendProgram\. Set"):
        run(**options, once=True, apply=True)
    done = cli("run", "--check")
    assert (done.returncode, "NO   Slurm has no SuspendProgram." in done.stdout) == (1, True)


@pytest.mark.parametrize("setting", [{"SuspendProgram": "(null)"}, {"SLURM_VERSION": "99.05.1"}])
def test_shadow_mode_runs_where_apply_cannot(options, write, setting):
    write("slurm/config", Printed(SuspendTime="INFINITE", **setting).shown["config"])
    write("slurm/node", "".join(node(f"n{n}", timer="INFINITE") for n in (1, 2, 3)))
    assert run(**options, once=True).holding["asleep"] == "n[2-3]"


def test_a_failed_import_is_journalled_and_not_repeated_at_once(options, write):
    write("bin/sacct", "#!/bin/sh\necho 'Connection refused' >&2; exit 1\n").chmod(0o755)
    first, second = (run(**options | {"history": None}, once=True) for _ in range(2))
    assert first.ok
    assert "Connection refused" in first.to_dict()["decisions"][-1]["reason"]
    assert second.to_dict()["decisions"] == []


def test_health_follows_the_cluster(options, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(InputError, match="Cannot listen"):
            run(**options, listen=str(port))

    def answer(path, status):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        for _ in range(600):
            try:
                reply = opener.open(f"http://127.0.0.1:{port}{path}")
            except urllib.error.HTTPError as error:
                reply = error
            except OSError:
                reply = None
            if reply:
                with reply:
                    if reply.status == status:
                        return reply.read().decode()
            time.sleep(0.1)
        raise AssertionError(f"{path} never gave {status}")

    stop = threading.Event()
    given = options | {"listen": str(port), "every": "1s", "stop": stop}
    thread = threading.Thread(target=run, kwargs=given)
    thread.start()
    try:
        assert answer("/healthz", 200) == "ok\n"
        families = {f.name: f for f in text_string_to_metric_families(answer("/metrics", 200))}
        assert families["wattback_actions"].samples[0][1:3] == ({"action": "sleep"}, 2)
        (tmp_path / "slurm/node").unlink()
        assert "scontrol failed" in answer("/healthz", 503)
    finally:
        stop.set()
        thread.join()
