"""`run` and `audit --slurm` on real Slurm 22.05. The tests share one cluster, in any order.

test_live_real_slurm_24_11.py runs them all again on that release.
"""

import json
import re
import shutil
import signal
import sys
import time
from contextlib import contextmanager

import pytest

from tests.support import slurm_cluster
from tests.support.fake_cluster import Asks
from tests.support.helpers import ROOT, close, read_history
from tests.support.slurm_cluster import NODES, pasted, wait_for
from tests.support.slurm_faults import Trial
from wattback.live.adapter import Service
from wattback.live.guard import Limits
from wattback.live.loop import Loop, Setup
from wattback.live.slurm.adapter import Slurm
from wattback.policy.plan import Hold

pytestmark = pytest.mark.real

RELEASE = "22.05"
WATTBACK = (sys.executable, "-m", "wattback")
OFF = "IDLE+POWERED_DOWN"
TIMED_OUT, REBOOTED = "ResumeTimeout reached", "Node unexpectedly rebooted"
TIMER = 'predicted_kwh_a_day = 5\n[[policies]]\nkind = "idle_timer"\nafter_s = {}\nevery_s = 1\n'
CLUSTER = '[[nodes]]\nnames = "cn[1-4]"\nwatts = [100, 300]\nboot_s = 3\nstop_s = 2\n'
GET = "import sys, urllib.request as r; print(r.urlopen(sys.argv[1]).read().decode())"


@pytest.fixture(scope="module")
def shared(request):
    if not slurm_cluster.can_start(request.module.RELEASE):
        pytest.skip("needs root, Slurm and MariaDB: run `make test-real`")
    # A requeued job waits for its credential to expire, by default for two minutes.
    settings = ["AuthInfo=socket={dir}/munge/sock,cred_expire=10", "ResumeTimeout=15"]
    with slurm_cluster.running_cluster(request.module.RELEASE, settings=settings) as cluster:
        yield cluster


@pytest.fixture
def slurm(shared):
    shared.reset()
    running = list(shared.processes)
    yield shared
    for process in shared.processes:
        if process not in (*running, shared.controller):
            process.kill()
            process.wait()


@pytest.fixture
def command(write, tmp_path):
    def line(*options, after_s=0):
        policy, cluster = write("p.toml", TIMER.format(after_s)), write("c.toml", CLUSTER)
        options = options if "--history" in options else (*options, "--history", "off")
        return (*WATTBACK, "run", policy, "--cluster", cluster, "--state", tmp_path / "s", *options)

    return line


def applying(slurm, state, policy, before_update=lambda _: None, **limits):
    """The loop in this process, so that a test can step in just before a command changes a node."""

    def run(command, timeout_s):
        if command[1] == "update":
            before_update(command)
        return slurm.call(command, timeout_s)

    return Loop(Slurm(run), Setup([policy], limits=Limits(**limits)), state, apply=True)


def test_slurm_audit_of_jobs_that_failed_timed_out_and_lost_their_node(slurm):
    wait_for(lambda: not {"RUNNING", "PENDING"} & set(slurm.run("sacct", "-Xno", "State").split()))
    time.sleep(1)
    since = int(time.time())
    time.sleep(1)
    slurm.run(*"scontrol create reservation starttime=now duration=10 users=root nodes=cn3".split())
    jobs = [
        slurm.submit(script, "-w", node, "-c", cpus, "-t", 5, "--no-requeue", "-J", name)
        for node, cpus, name, script in [
            ("cn1", 2, "plain", "sleep 2"),
            ("cn1", 1, "a|b\nc", "sleep 1; exit 3"),
            ("cn2", 4, "a|b", "sleep 280"),
            ("cn4", 3, "plain", "sleep 280"),
        ]
    ]
    wait_for(lambda: slurm.attempts(*jobs) == ["COMPLETED", "FAILED", "RUNNING", "RUNNING"])
    slurm.update("cn2", "state=down", "reason=bad | dimm")
    slurm.run("scontrol", "update", f"jobid={jobs[3]}", "endtime=now+2")
    wait_for(lambda: slurm.attempts(*jobs)[2:] == ["NODE_FAIL", "TIMEOUT"])
    wait_for(lambda: "dimm" in slurm.run("sacctmgr", "-P", "show", "event"))
    held_s = slurm.run("sacct", "-XDnP", "-o", "CPUTimeRAW", "-j", ",".join(jobs)).split()
    audit = json.loads(slurm.run(*WATTBACK, "audit", "--slurm", "--since", since, "--json"))

    lines = [audit["lines"][n] for n in ("completed", "failed", "node_failure", "timed_out")]
    assert [(line["attempts"], line["cpu_hours"]) for line in lines] == [
        (1, close(int(seconds) / 3600)) for seconds in held_s
    ]
    assert audit["lines"]["reserved"]["kwh"] > 0
    assert (audit["outages"]["failures"], audit["coverage"]["nodes_listed"]) == (1, 4)
    assert audit["input"]["rejected"] == 0


def test_slurm_shadow_mode_changes_nothing(slurm, command):
    def snapshot():
        log = (slurm.folder / "slurmctld.log").read_text()
        return slurm.states(), slurm.field("Weight"), log.count("node cn"), slurm.switched()

    def report():
        return json.loads(slurm.run(*command("--report", "--json"), check=False) or "{}")

    before = snapshot()
    controller = slurm.serve(*command())
    wait_for(lambda: report().get("saving", {}).get("realised_kwh", 0) > 0)
    assert slurm.run(sys.executable, "-c", GET, "http://127.0.0.1:9877/healthz").strip() == "ok"
    metrics = slurm.run(sys.executable, "-c", GET, "http://127.0.0.1:9877/metrics")
    assert 'wattback_nodes_by_power{power="off"} 3.0' in metrics
    assert "127.0.0.1:9877" in slurm.run("ss", "-ltn")
    controller.terminate()
    assert controller.wait(60) == 0
    assert snapshot() == before
    result = report()
    assert (result["mode"], result["holding"]["asleep"]) == ("shadow", "cn[2-4]")
    saving = result["saving"]
    assert saving["off_kwh"] == close(saving["off_node_hours"] * 0.090)


def test_slurm_nodes_go_off_and_come_back_for_a_burst(slurm, command, tmp_path):
    assert json.loads(slurm.run(*command("--check", "--json")))["ok"]
    controller = slurm.serve(*command("--apply", "--history", tmp_path / "history", after_s=5))
    wait_for(lambda: list(slurm.states().values()).count(OFF) == 3, show=slurm.states)
    assert len(slurm.switched()) == 3
    jobs = [slurm.submit("sleep 1", "-N", nodes, "--exclusive") for nodes in (4, 1, 1, 1)]
    wait_for(lambda: slurm.attempts(*jobs) == ["COMPLETED"] * 4, 180, slurm.states)
    wait_for((tmp_path / "s/import-done").exists)
    controller.terminate()
    assert controller.wait(60) == 0
    saving = json.loads(slurm.run(*command("--report", "--json")))["saving"]
    assert (saving["boots"] >= 3, saving["failed_boots"]) == (True, 0)
    assert saving["added_wait_s"] > 0
    assert json.loads((tmp_path / "history/wattback-history.json").read_text())


def test_slurm_drains_and_reservations_survive(slurm, command):
    slurm.update("cn4", "state=drain", "reason=bad dimm State=IDLE")
    slurm.run(
        *"scontrol create reservation starttime=now+600 duration=9 users=root nodes=cn3".split()
    )
    slurm.run(*command("--apply", "--once", "--min-on", "0", "--exclude", "cn1"))
    slurm.wait_until({"cn2": OFF})
    slurm.run(*command("--release"))
    assert slurm.states() == dict.fromkeys(NODES, "IDLE") | {"cn4": "IDLE+DRAIN"}
    assert slurm.reason("cn4") == "bad dimm State=IDLE"
    assert slurm.switched() == ["resume cn2", "suspend cn2"]


def test_slurm_job_and_drain_that_arrive_between_looking_and_acting(slurm, tmp_path):
    jobs = []

    def interfere(command):
        if "State=POWER_DOWN" in command:
            jobs.append(slurm.submit(f"until [ -e {tmp_path}/go ]; do sleep 1; done", "-w", "cn2"))
            wait_for(lambda: slurm.attempts(*jobs) == ["RUNNING"])
            slurm.update("cn3", "state=drain", "reason=ticket 42")

    with applying(slurm, tmp_path, Asks(sleep=(1, 2)), interfere) as loop:
        loop.cycle()
        slurm.wait_until({"cn3": "IDLE+DRAIN+POWERED_DOWN", "cn2": "MIXED+POWER_DOWN"})
        assert (slurm.reason("cn3"), slurm.switched()) == ("ticket 42", ["suspend cn3"])
        # The power-down that waits for the job will clear this drain too.
        slurm.update("cn2", "state=drain", "reason=ticket 43")
        (tmp_path / "go").touch()
        wait_for(lambda: loop.cycle() and slurm.states()["cn2"] == "IDLE+DRAIN+POWERED_DOWN")
    assert slurm.reason("cn2") == "ticket 43"
    wait_for(lambda: slurm.attempts(*jobs) == ["COMPLETED"])


def test_slurm_quarantine_outlasts_the_power_and_ends_while_off(slurm, tmp_path):
    now_s = time.time()
    policy = Asks(quarantine=(Hold(1, now_s + 3600, "odd"),))
    policy.switches_power = True
    with applying(slurm, tmp_path, policy) as loop:
        loop.cycle()
        reason = slurm.reason("cn2")
        job = slurm.submit("true", "-w", "cn2")
        wait_for(lambda: loop.cycle() and slurm.states()["cn2"] == "IDLE+DRAIN+POWERED_DOWN")
        time.sleep(3)  # the scheduler runs every 2 s
        assert (slurm.reason("cn2"), slurm.switched()) == (reason, ["suspend cn2"])
        assert slurm.attempts(job) == ["PENDING"]
        loop.clock = lambda: time.time() + 3600
        loop.cycle()
        wait_for(lambda: slurm.attempts(job) == ["COMPLETED"], show=slurm.states)
    assert (slurm.reason("cn2"), slurm.switched()) == ("none", ["resume cn2", "suspend cn2"])


def test_slurm_still_records_a_node_as_off_after_its_quarantine(slurm, tmp_path):
    def open_events():
        listing = slurm.run(*"sacctmgr -nP show event Nodes=cn2 format=End,State".split())
        return [line for line in listing.split() if line.startswith("Unknown")]

    policy = Asks(quarantine=(Hold(1, time.time() + 3600, "odd"),))
    policy.switches_power = True
    with applying(slurm, tmp_path, policy) as loop:
        wait_for(lambda: loop.cycle() and open_events() == ["Unknown|DRAIN~"], show=open_events)
        loop.clock = lambda: time.time() + 3600
        loop.cycle()
    wait_for(lambda: open_events() == ["Unknown|IDLE~"], show=open_events)
    # A new weight leaves the event open. Slurm sends events in order, so cn3's shows that.
    slurm.update("cn2", "weight=11")
    marker = f"after-the-weight-{time.time()}"
    slurm.update("cn3", "state=drain", f"reason={marker}")
    wait_for(lambda: marker in slurm.run("sacctmgr", "-P", "show", "event"))
    assert open_events() == ["Unknown|IDLE~"]
    assert (slurm.states()["cn2"], slurm.reason("cn2")) == (OFF, "none")


def test_slurm_export_recipe_gives_every_time_as_an_epoch(slurm, tmp_path):
    page = (ROOT / "docs" / "audit.md").read_text()
    recipe = re.search(r"To export by hand.*?```sh\n(.*?)wattback audit", page, re.DOTALL)[1]
    recipe = recipe.replace("2026-09-01", "now-1hour").replace("2026-10-01", "now+1hour")
    slurm.run(*"scontrol create reservation starttime=now duration=10 users=root nodes=cn3".split())
    slurm.update("cn2", "state=down", "reason=recipe")
    job = slurm.submit("sleep 1", "-w", "cn1")
    wait_for(lambda: slurm.attempts(job) == ["COMPLETED"])
    # A period's jobs are found by their Eligible time, which reaches the database a little later.
    wait_for(lambda: "Unknown" not in slurm.run("sacct", "-Xno", "Eligible", "-j", job))
    slurm.run("env", "TZ=Asia/Tokyo", "sh", "-ec", f"cd {tmp_path}\n{recipe}")
    files = [tmp_path / f"{name}.txt" for name in ("sacct", "events", "reserved", "nodes")]
    history = read_history(files, tmp_path)
    starts = [row["start_us"] for row in history.outages if row["reason"] == "recipe"]
    starts += [row["start_us"] for row in history.attempts if row["job"] == job]
    starts.append(max(row["start_us"] for row in history.outages if row["kind"] == "reserved"))
    assert starts == [pytest.approx(time.time() * 1e6, abs=600e6)] * 3


def test_slurm_boots_that_fail_or_end_late(slurm, command, tmp_path):
    """cn2 boots late, cn3 not at all, and cn4 stands in. cn1 is under repair."""
    policy = Asks(sleep=(0, 1, 2, 3), every_s=0)
    with applying(slurm, tmp_path / "s", policy, min_on=0) as loop:

        def cycle_until(states):
            wait_for(
                lambda: loop.cycle() and states.items() <= slurm.states().items(), show=slurm.states
            )

        cycle_until(dict.fromkeys(NODES, OFF))
        for node in ("cn2", "cn3"):
            (slurm.folder / f"broken-{node}").touch()
        slurm.update("cn1", "state=down", "reason=bad fan")
        policy.sleep, policy.wake = (), (1, 2)
        loop.cycle()
        slurm.boot("cn1")
        cycle_until({"cn1": "DOWN", "cn4": "IDLE"})
        wait_for(lambda: loop.cycle() and loop.journal.holdings.totals["failed_boots"] == 2)
        slurm.boot("cn2")
        slurm.wait_until({"cn2": "DOWN"})
        assert [slurm.reason(node) for node in NODES[:3]] == [REBOOTED, REBOOTED, TIMED_OUT]
        # A job that waits brings cn3's next try forward. That fails too.
        job = slurm.submit("true", "-w", "cn3")
        wait_for(lambda: loop.cycle() and slurm.switched().count("resume cn3") == 2)
        slurm.run("scancel", job)
        wait_for(lambda: loop.cycle() and loop.journal.holdings.failures.get("cn3") == 2)
        cycle_until({"cn2": "IDLE"})
    (slurm.folder / "broken-cn3").unlink()
    left = json.loads(slurm.run(*command("--release", "--json")))["left"]
    assert left == {"cn1": "it is on, and down"}
    slurm.wait_until(dict.fromkeys(NODES, "IDLE") | {"cn1": "DOWN"})


@contextmanager
def configured(slurm, *lines):
    """Restart slurmctld with these lines in slurm.conf, and afterwards without them."""
    conf = slurm.folder / "slurm.conf"
    before = conf.read_text()

    def restart(text):
        conf.write_text(text)
        slurm.stop_controller()
        slurm.start_controller()
        wait_for(lambda: "UNKNOWN" not in str(slurm.states()), show=slurm.states)

    restart(pasted(before, lines))
    try:
        yield
    finally:
        restart(before)


def test_slurm_exclusions_are_read_as_its_own_timer_reads_them(slurm):
    def on():
        return [node for node, state in slurm.states().items() if "POWER" not in state]

    # 22.05 keeps one of all four nodes on. Later releases keep two, and one of the other two.
    kept = ["cn1"] if slurm.release == "22.05" else ["cn1", "cn2", "cn3"]
    with configured(slurm, "SuspendExcNodes=cn[1-2],cn[3-4]:1", "SuspendTime=1"):
        wait_for(lambda: on() == kept and slurm.states()["cn4"] == OFF, show=slurm.states)
        nodes = Slurm(slurm.call).observe().nodes
        assert [node.name for node in nodes if node.service == Service.EXCLUDED] == on() == kept


class Faulty:
    """A real cluster with the methods of `SlurmModel`. Its times allow for a busy machine."""

    protected = "cn1"
    tick_s, boot_s, stop_s = 1, 60, 30

    def __init__(self, slurm):
        self.slurm, self.call, self.time = slurm, slurm.call, time.time
        self.log, self.late, self.cancelled = slurm.folder / "runs", set(), []
        self.log.write_text("")

    def sleep(self, seconds):
        time.sleep(seconds)
        for node in [node for node in self.late if self.has_timed_out(node)]:
            self.set_boot(node, "normal")
            self.slurm.boot(node)

    def has_timed_out(self, node):
        return "POWERED_DOWN" in self.slurm.states()[node] and TIMED_OUT in self.slurm.reason(node)

    def submit(self, size=1, ticks=0, only=None):
        note = f"echo {{}} $SLURM_JOB_ID >> {self.log}".format
        script = f"{note('started')}; sleep {ticks * self.tick_s}; {note('ended')}"
        where = ("-w", only) if only else ()
        return int(self.slurm.submit(script, "--exclusive", "-N", size, *where))

    def cancel_waiting(self):
        if waiting := self.slurm.run("squeue", "-h", "--states=PENDING", "-o", "%i").split():
            self.cancelled += waiting  # one of them may start in this instant
            self.slurm.run("scancel", *waiting, check=False)

    def set_boot(self, node, boot):
        self.late = self.late | {node} if boot == "late" else self.late - {node}
        (self.slurm.folder / f"broken-{node}").unlink(missing_ok=True)
        if boot != "normal":
            (self.slurm.folder / f"broken-{node}").touch()

    def restart(self):
        self.slurm.stop_controller()
        self.slurm.start_controller()

    def runs(self):
        lines = [line.split() for line in self.log.read_text().splitlines()]
        lines = [(word, job) for word, job in lines if job not in self.cancelled]
        return [sorted(int(job) for w, job in lines if w == word) for word in ("started", "ended")]


def test_slurm_with_random_faults(slurm, tmp_path):
    with configured(slurm, "SuspendExcNodes=cn1", "SuspendTimeout=4"):
        trial = Trial(Faulty(slurm), tmp_path, seed=1)
        trial.run(ticks=15)
    assert "State=POWER_DOWN" in trial.commands


def test_slurm_restart_and_a_kill_in_mid_action(slurm, command, write, tmp_path):
    hold = Hold(0, time.time() + 3600, 'eats "jobs"\nState=DOWN')
    ordered = {"cn1": "10", "cn2": "14", "cn3": "12", "cn4": "10"}
    policy = Asks(order=(3, 2, 1, 0), quarantine=(hold,), every_s=0)
    with applying(slurm, tmp_path / "s", policy) as loop:
        loop.cycle()
        assert slurm.field("Weight") == ordered
        assert slurm.reason("cn1").startswith("wattback: quarantined until 20")
        slurm.stop_controller()
        policy.sleep = (1, 2, 3)
        assert not loop.cycle()
        policy.sleep = ()
        slurm.start_controller()
        wait_for(lambda: loop.cycle() and slurm.field("Weight") == ordered, show=slurm.states)
    slurm.wait_until({"cn1": "IDLE+DRAIN", "cn2": "IDLE", "cn3": "IDLE", "cn4": "IDLE"})

    real = shutil.which("scontrol")
    shim = f'#!/bin/sh\n{real} "$@" || exit\ncase "$*" in *POWER_DOWN) kill -9 $PPID; esac\n'
    write("bin/scontrol", shim).chmod(0o755)
    killed = slurm.serve("env", f"PATH={tmp_path}/bin:{slurm.env['PATH']}", *command("--apply"))
    assert killed.wait(120) == -signal.SIGKILL
    slurm.wait_until({"cn3": OFF, "cn4": OFF})
    slurm.submit("true", "-w", "cn3")
    wait_for(lambda: "resume cn3" in slurm.switched())  # Slurm needs no controller for that

    assert json.loads(slurm.run(*command("--release", "--json")))["left"] == {}
    assert not any("POWER" in state or "DRAIN" in state for state in slurm.states().values())
    assert set(slurm.field("Weight").values()) == {"10"}
    assert slurm.switched() == ["resume cn3", "resume cn4", "suspend cn3", "suspend cn4"]


def test_slurm_array_counts_as_one_job(slurm):
    def repeats(name):
        jobs = Slurm(slurm.call).observe().jobs.to_pylist()
        return sorted(job["repeat"] for job in jobs if job["name"] == name)

    slurm.submit("sleep 100", "--job-name=alone")
    slurm.submit("sleep 100", "--job-name=array", "--array=1-6", "--exclusive")
    wait_for(lambda: slurm.run("squeue", "-h", "--name=array", "--states=running"))
    assert (repeats("alone"), repeats("array")) == ([False], [False] + [True] * 5)
