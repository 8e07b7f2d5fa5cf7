"""Advice's lines, applied as they are printed to real Slurm 22.05 and 24.11.

For each release, one site with settings of its own takes all the lines. Its jobs then start
together, so that their waits overlap, and each test looks at one outcome.
"""

import json
import re
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from tests.support import slurm_cluster
from tests.support.slurm_cluster import pasted, wait_for
from wattback.history.history import FileRead, Origin
from wattback.levers.checkpoint.instructions import instructions as checkpoint
from wattback.levers.node_order.instructions import instructions as node_order
from wattback.levers.power.instructions import instructions as power
from wattback.levers.power.timer import IdleTimer
from wattback.levers.retry_cap.instructions import restart_cap, retry_cap
from wattback.levers.schedulers import Scheduler, scheduler_of
from wattback.levers.slurm_scripts import PASS_SIGNAL_ON, signal_option
from wattback.policy.view import Site

pytestmark = pytest.mark.real

# Each kind's names make several ranges, and two have text after their first number.
KINDS = (
    ("cn1", "cn2", "cn5", "cn6", "cn7"),
    ("n1-ib", "n2-ib", "n3-ib"),
    ("r1n1", "r2n1", "r3n1"),
)
BUSY, DRAINED = "cn5", "cn7"
# The site keeps these out of power saving, and the tests' jobs run on them.
SERVICE = ("svc1", "svc3")
NODES = {name: "Weight=10" for kind in KINDS for name in kind}
NODES |= dict.fromkeys(SERVICE, "Weight=500 CoresPerSocket=16")
OWN_SETTINGS = (
    "SuspendExcNodes=svc[1,3]",
    "ReturnToService=2",
    # A requeued job waits for its credential to expire, by default for two minutes.
    "AuthInfo=socket={dir}/munge/sock,cred_expire=10",
)
MAX_RESTARTS = 2
KEPT = 2
ASK_SLURM = """
import json
from wattback.commands import inputs
with inputs.opened((), {"slurm": True, "since": "1d"}) as (history, _):
    print(json.dumps([history.origin.slurm_release, history.origin.slurm_settings]))
"""
# It works until it is warned, takes two seconds to save, and finishes at once from a saved state.
PROGRAM = """\
#!/bin/bash
name=$SLURM_JOB_NAME$SLURM_ARRAY_TASK_ID
if [ -e "$name.state" ]; then echo resumed >> "$name.runs"; exit 0; fi
trap 'sleep 2; touch "$name.state"; echo saved >> "$name.runs"; exit 0' USR1
echo started >> "$name.runs"
while true; do sleep 1; done
"""
COUNT_RUN = 'echo run >> "$SLURM_JOB_NAME$SLURM_ARRAY_TASK_ID.runs"'


@dataclass
class Lab:
    slurm: slurm_cluster.Cluster
    scheduler: Scheduler
    weights: dict[str, int] | None = None

    def write(self, name, *lines):
        (self.slurm.folder / name).write_text("\n".join([*lines, ""]))
        (self.slurm.folder / name).chmod(0o755)

    def paste(self, lines):
        conf = self.slurm.folder / "slurm.conf"
        conf.write_text(pasted(conf.read_text(), lines))

    def submit(self, name, lines, *options, node="svc1"):
        self.write(f"{name}.sh", *lines)
        self.slurm.run("sbatch", "-J", name, "-w", node, "--mem=1M", *options, f"{name}.sh")

    def runs(self, name):
        file = self.slurm.folder / f"{name}.runs"
        return file.read_text().split() if file.exists() else []

    def ended(self, name):
        """Wait for the jobs of this name, and return the last state of each, by task."""

        def states():
            listing = self.slurm.run("squeue", "-hr", "-t", "all", "-n", name, "-o", "%K %T")
            return [line.split()[1] for line in sorted(listing.splitlines())]

        ends = {"COMPLETED", "CANCELLED", "FAILED", "TIMEOUT"}
        wait_for(lambda: set(states()) <= ends, 150, states)
        return states()

    def on(self):
        return {name for name, state in self.slurm.states().items() if "POWER" not in state}


@pytest.fixture(scope="module", params=slurm_cluster.RELEASES)
def lab(request):
    if not slurm_cluster.can_start(request.param):
        pytest.skip("needs root, Slurm and MariaDB: run `make test-real`")
    settings = [*OWN_SETTINGS, "MinJobAge=3600"]
    if request.param != "22.05":
        settings.append("SuspendExcStates=PLANNED")
    with slurm_cluster.running_cluster(request.param, NODES, settings) as slurm:
        lab = Lab(slurm, Scheduler())
        lab.write("own-prolog", "#!/bin/sh", f"echo $SLURM_JOB_NAME >> {slurm.folder}/prolog.runs")
        lab.paste([f"PrologSlurmctld={slurm.folder}/own-prolog"])
        slurm.stop_controller()
        slurm.start_controller()
        slurm.run("sbatch", "--wait", "--wrap", "sleep 1")
        wait_for(lambda: "COMPLETED" in slurm.run("sacct", "-X"))
        release, own = json.loads(slurm.run(sys.executable, "-c", ASK_SLURM))
        origin = Origin((FileRead("", "sacct", 1),), slurm_release=release, slurm_settings=own)
        lab.scheduler = scheduler_of(origin)
        apply_the_node_order(lab)
        slurm.submit("sleep 900", "-w", BUSY)
        slurm.update(DRAINED, "state=drain", "reason=repair")
        slurm.wait_until({BUSY: "MIXED"})
        apply_the_restart_cap(lab)
        apply_the_timer(lab)
        slurm.stop_controller()
        slurm.start_controller()
        submit_the_jobs(lab)
        yield lab


def apply_the_node_order(lab):
    lab.write("policy.toml", "[[policies]]", 'kind = "node_order"')
    groups = {"cn1": 900, "cn[2,5-7],n[1-3]-ib,r[1-3]n1": 300, "svc[1,3]": 200}
    described = (f'[[nodes]]\nnames = "{names}"\nwatts = [100, {w}]' for names, w in groups.items())
    lab.write("cluster.toml", *described)
    own = "--cluster cluster.toml --state journal --history off"
    lines = node_order(lab.scheduler).apply
    check, act = (f"{line} {own}" for line in lines if not line.startswith("#"))
    path = f"PATH={Path(sys.executable).parent}:$PATH"
    lab.slurm.run("sh", "-ec", f"{path}; {check} >&2; {act} --once")
    lab.weights = {name: int(weight) for name, weight in lab.slurm.field("Weight").items()}


def apply_the_restart_cap(lab):
    *commands, setting = restart_cap(MAX_RESTARTS, lab.scheduler).apply
    lab.slurm.run("sh", "-ec", "\n".join(commands))
    lab.paste([setting])


def site():
    names = tuple(name for kind in KINDS for name in kind)
    kinds = np.repeat(range(len(KINDS)), list(map(len, KINDS)))
    ones = np.ones(len(names))
    return Site(names, kinds, *[ones] * 5, boot_s=45 * ones, stop_s=3 * ones)


def apply_the_timer(lab):
    (count,) = lab.scheduler.kept_counts
    timer = IdleTimer(10, **{count: KEPT})
    lab.paste(power(timer, None, site(), True, lab.scheduler).apply)


def submit_the_jobs(lab):
    lab.write("your_program", PROGRAM)
    # The warning is due 65 s before the limit of two minutes.
    script = checkpoint({}, 5, True, None, lab.scheduler).apply
    lab.submit("plain", script, "--time=2")
    lab.submit("srun", [line.replace("./your", "srun ./your") for line in script], "--time=2")
    lab.submit("array", script, "--time=2", "--array=1-2")
    lab.submit("unready", [line.replace("./your_program", "sleep 900") for line in script], "-t2")
    lab.submit("note", ["#!/bin/bash", PASS_SIGNAL_ON], "--time=2", signal_option(5))

    start = ["#!/bin/bash", COUNT_RUN]
    again = "scontrol requeue $SLURM_JOB_ID; sleep 900"
    lab.submit("loop", [*start, again])
    lab.submit("recovers", [*start, f"[ $(wc -l < recovers.runs) = 3 ] || {{ {again}; }}"])
    # The last task has the array's own id. The first outlasts it.
    first = "until [ -e release ]; do sleep 1; done; exit 0"
    last = "scontrol requeue ${SLURM_ARRAY_JOB_ID}_2; sleep 900"
    tasks = [*start, f"if [ $SLURM_ARRAY_TASK_ID = 1 ]; then {first}; fi", last]
    lab.submit("tasks", tasks, "--array=1-2")
    lab.submit("unlucky", [*start, "sleep 900"], node="svc3")

    lab.write("job.sh", "#!/bin/bash", "#SBATCH -J retried -w svc1 --mem=1M", COUNT_RUN, "exit 1")
    loop = "\n".join(retry_cap(2, lab.scheduler).apply)
    lab.slurm.serve("sh", "-c", f"{loop}\necho done >> retried.runs")


def test_the_release_is_found(lab):
    assert "{}.{:02}".format(*lab.scheduler.release) == lab.slurm.release


def test_the_restart_cap_counts_node_failures(lab):
    for run in range(1, MAX_RESTARTS + 2):
        wait_for(lambda run=run: len(lab.runs("unlucky")) == run, show=lab.slurm.states)
        lab.slurm.update("svc3", "state=down", "reason=failed")
        lab.slurm.run("scontrol", "update", "nodename=svc3", "state=resume", check=False)
    assert lab.ended("unlucky") == ["CANCELLED"]
    assert len(lab.runs("unlucky")) == MAX_RESTARTS + 1


def test_the_restart_cap_stops_a_loop_at_the_stated_count(lab):
    assert lab.ended("loop") == ["CANCELLED"]
    assert len(lab.runs("loop")) == MAX_RESTARTS + 1


def test_the_restart_cap_leaves_other_jobs_and_the_sites_prolog_alone(lab):
    assert lab.ended("recovers") == ["COMPLETED"]
    assert len(lab.runs("recovers")) == lab.runs("prolog").count("recovers") == MAX_RESTARTS + 1
    wait_for(lambda: lab.slurm.run("squeue", "-h", "-t", "CANCELLED", "-n", "tasks"))
    lab.write("release")
    assert lab.ended("tasks") == ["COMPLETED", "CANCELLED"]
    assert (len(lab.runs("tasks1")), len(lab.runs("tasks2"))) == (1, MAX_RESTARTS + 1)


def test_the_retry_loop_stops_at_the_stated_count(lab):
    wait_for(lambda: "done" in lab.runs("retried"))
    assert lab.runs("retried") == ["run", "run", "run", "done"]


@pytest.mark.parametrize(("name", "tasks"), [("plain", [""]), ("srun", [""]), ("array", "12")])
def test_the_checkpoint_script_saves_requeues_and_finishes(lab, name, tasks):
    assert lab.ended(name) == ["COMPLETED"] * len(tasks)
    for task in tasks:
        assert lab.runs(name + task) == ["started", "saved", "resumed"]


def test_a_program_that_cannot_save_is_not_requeued(lab):
    assert lab.ended("unready") == ["FAILED"]
    assert lab.runs("prolog").count("unready") == 1


def test_the_line_in_a_users_note_lets_the_program_save(lab):
    assert lab.ended("note") == ["COMPLETED"]
    assert lab.runs("note") == ["started", "saved"]


def test_the_timer_keeps_the_stated_nodes_on_and_no_others(lab):
    # Slurm keeps the first nodes of each set. 22.05 counts the idle ones, and 24.11 the busy too.
    expected = {*SERVICE, BUSY, "cn1", "n1-ib", "n2-ib", "r1n1", "r2n1"}
    expected.add("cn2" if lab.slurm.release == "22.05" else DRAINED)
    wait_for(lambda: lab.on() == expected, show=lab.slurm.states)
    assert lab.slurm.switched() == sorted(f"suspend {name}" for name in NODES.keys() - expected)
    assert not re.search(
        "(?i)invalid (suspend|node(?! state))", (lab.slurm.folder / "slurmctld.log").read_text()
    )


def test_the_sites_own_settings_survive(lab):
    shown = dict(re.findall(r"(?m)^(\w+) += (.*)", lab.slurm.run("scontrol", "show", "config")))
    assert (shown["SuspendRate"], shown["ResumeRate"]) == ("0 nodes/min", "300 nodes/min")
    assert (shown["SuspendTimeout"], shown["ResumeTimeout"]) == ("3 sec", "90 sec")
    if lab.slurm.release != "22.05":
        assert "PLANNED" in shown["SuspendExcStates"].upper()


def test_the_node_order_keeps_the_sites_weights(lab):
    # The service nodes need least energy, but the site wants jobs to go there last.
    assert all(10 <= lab.weights[name] < 500 for kind in KINDS for name in kind)
    assert all(lab.weights[name] >= 500 for name in SERVICE)
