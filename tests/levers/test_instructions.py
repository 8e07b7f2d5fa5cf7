"""What each scheduler and release is told. The tests marked `real` apply these lines."""

import gzip
import json
import re

import numpy as np
import pytest
import yaml

import wattback
from tests.support.helpers import ROOT
from wattback.commands import inputs
from wattback.core.errors import InputError
from wattback.energy.modes import Mode
from wattback.history.history import FileRead, Origin
from wattback.ledger.anonymise import anonymised
from wattback.levers.checkpoint.instructions import instructions as checkpoint
from wattback.levers.instructions import EXTENDER, Instructions
from wattback.levers.mode.instructions import lines as mode_lines
from wattback.levers.node_order.instructions import instructions as node_order
from wattback.levers.packing.instructions import instructions as packing
from wattback.levers.power import slurm_conf
from wattback.levers.power.instructions import instructions as power
from wattback.levers.power.timer import IdleTimer
from wattback.levers.quarantine.instructions import instructions as quarantine
from wattback.levers.retry_cap.instructions import restart_cap, retry_cap
from wattback.levers.schedulers import KUBERNETES, LSF, PBS, SGE, SLURM, Scheduler, scheduler_of
from wattback.policy.view import Site
from wattback.readers.slurm.site_settings import kept_settings

SACCT = (FileRead("jobs.txt", "sacct", 1),)


def site(*kinds):
    names = tuple(name for kind in kinds for name in kind)
    ones = np.ones(len(names))
    kind = np.repeat(range(len(kinds)), list(map(len, kinds)))
    return Site(names, kind, *[ones] * 5, boot_s=200 * ones, stop_s=45 * ones)


SITE = site(["c1", "c2", "c5"], ["g1"])


def settings(lines):
    return dict(line.split("=", 1) for line in lines if not line.startswith("#"))


def everything(scheduler):
    return {
        "timer": power(IdleTimer(600), None, SITE, True, scheduler),
        "controller": power(None, None, SITE, True, scheduler),
        "restart_cap": restart_cap(2, scheduler),
        "retry_cap": retry_cap(2, scheduler),
        "checkpoint": checkpoint({"*": None}, 60, True, 900, scheduler),
        "quarantine": quarantine(["c1"], 86_400, scheduler),
        "node_order": node_order(scheduler),
        "packing": packing(scheduler),
    }


@pytest.mark.parametrize(
    ("name", "actions"),
    [
        (SLURM, "timer controller restart_cap quarantine node_order"),
        (None, "timer controller restart_cap quarantine node_order"),
        (KUBERNETES, "timer controller quarantine node_order"),
        (PBS, "timer"),
        (LSF, "timer"),
        (SGE, "timer"),
    ],
)
def test_only_what_the_operator_alone_can_do_is_an_action(name, actions):
    found = everything(Scheduler(name))
    assert [kind for kind, change in found.items() if change.needs is None] == actions.split()


@pytest.mark.parametrize("name", [PBS, LSF, SGE, None])
def test_other_schedulers_get_only_comments_in_neutral_words(name):
    for kind, change in everything(Scheduler(name)).items():
        text = "\n".join(change.apply)
        assert all(line.startswith("# ") for line in change.apply)
        assert not any(word in text for word in ("sbatch", "Suspend", "scontrol", "wattback run"))
        assert ("--scheduler slurm" in text) == (name is None and kind != "packing")


@pytest.mark.parametrize("name", [LSF, SGE])
def test_lsf_and_grid_engine_are_known_by_their_logs_and_keep_no_count(name):
    scheduler = scheduler_of(Origin((FileRead("acct", name, 1),)))
    assert scheduler == scheduler_of(Origin(SACCT), name) == Scheduler(name)
    assert (scheduler.kept_counts, scheduler.runs_live) == ((), False)


def test_a_queues_name_cannot_become_a_command():
    checkpoints = {"long\ntouch file": 3600}
    lines = checkpoint(checkpoints, 60, False, None, Scheduler(SLURM)).apply
    commands = [line for line in "\n".join(lines).split("\n") if not line.startswith("#")]
    assert commands == ["./your_program"]


@pytest.mark.parametrize("name", [SLURM, KUBERNETES])
def test_lines_with_no_names_still_work_when_anonymised(name):
    for change in everything(Scheduler(name, (24, 11), {})).values():
        assert anonymised(change).apply == change.apply


def mode(name="eco", **setting):
    return Mode(name, 1.05, (100, 300), (50, 250), True, **setting)


CAP, CLOCKS = mode(gpu_cap_w=250), mode(gpu_clock_mhz=1200, cpu_clock_mhz=2000)


@pytest.mark.parametrize("when", ["always", "slack"])
@pytest.mark.parametrize("name", [SLURM, KUBERNETES])
def test_a_modes_lines_hold_no_foreign_text_and_fit_a_terminal(name, when):
    for modes in ({CAP: ()}, {CAP: (), CLOCKS: ()}):
        lines = mode_lines(modes, when, 0.08, Scheduler(name))
        hidden = anonymised(Instructions("", apply=lines)).apply
        # A DaemonSet and its label are named after the setting, and any other name serves as well.
        changed = [line for line, other in zip(lines, hidden, strict=True) if line != other]
        assert [line for line in changed if not re.search("cap250|gpu1200", line)] == []
        assert "8%" in "".join(lines)
    odd = {mode("$(reboot)", gpu_cap_w=250): ("g1", "g2", "$(reboot)", "g3 (until 2024-02-01)")}
    plain = mode_lines({CAP: ("g1", "g2")}, when, 0.08, Scheduler(name))
    assert mode_lines(odd, when, 0.08, Scheduler(name)) == plain
    assert max(map(len, plain)) <= 120


@pytest.mark.parametrize(("name", "each"), [(PBS, CAP), (None, CAP), (SLURM, mode())])
def test_a_mode_that_we_have_no_lines_for_gets_comments(name, each):
    lines = mode_lines({each: ("g1",)}, "always", 0.08, Scheduler(name))
    assert all(line.startswith("# ") for line in lines)
    assert ("8%" in lines[0], each.setting in lines[1]) == (True, True)


def test_the_printed_extender_is_the_shipped_one():
    shipped = ROOT / "deploy/kubernetes/scheduler.yaml"
    printed = yaml.safe_load("\n".join(EXTENDER))
    assert printed == {"extenders": yaml.safe_load(shipped.read_text())["extenders"]}


@pytest.mark.parametrize(
    ("found", "given", "release", "counts"),
    [
        (None, None, None, ("warm_pool", "min_on")),
        ("22.05.8", None, (22, 5, 8), ("warm_pool",)),
        ("23.11.3", "Slurm-23.11", (23, 11, 3), ("warm_pool",)),
        ("23.11.4", "slurm", (23, 11, 4), ()),
        (None, "slurm-23.11", (23, 11), ()),
        ("22.05.8", "slurm-24.05", (24, 5), ("min_on",)),
    ],
)
def test_the_release_decides_which_count_the_timer_can_keep(found, given, release, counts):
    scheduler = scheduler_of(Origin(SACCT, slurm_release=found), given)
    assert (scheduler.name, scheduler.release, scheduler.kept_counts) == (SLURM, release, counts)


@pytest.mark.parametrize("given", ["condor", "", "slurm-", "slurm-24", "pbs-20.0"])
def test_an_unknown_scheduler_is_refused(given):
    with pytest.raises(InputError, match="Choose slurm, kubernetes, pbs, lsf or sge"):
        scheduler_of(Origin(SACCT), given)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["cn01", "cn02", "cn05"], "cn[01-02],cn05"),
        (["n1-ib", "n2-ib"], "n1-ib,n2-ib"),
        (["r1n01", "r2n01"], "r[1-2]n[01]"),
        (["a1", "b;1"], "NODES"),
    ],
)
def test_host_lists_have_no_suffix_and_no_comma_in_brackets(names, expected):
    assert slurm_conf.hosts(names) == expected


def test_with_no_release_the_variants_are_labelled_and_every_release_reads_the_rest():
    lines = slurm_conf.lines(IdleTimer(600, 2), SITE, other=IdleTimer(1200, min_on=3))
    assert lines[0] == "# For Slurm up to 23.11.3:"
    assert settings(lines) == {
        "SuspendTime": "600",
        "SuspendExcNodes": '"c[1-2] c5:2,g1:1"',
        "SuspendTimeout": "45",
        "ResumeTimeout": "400",
        "SuspendRate": "60",
        "ResumeRate": "300",
    }
    assert '#   SuspendExcNodes="c[1-2] c5:3,g1:1"' in lines
    assert "#   SuspendExcStates=DOWN,DRAIN,FAIL,MAINTENANCE,RESERVED" in lines


def test_a_known_release_gets_only_its_lines_with_the_sites_own_values():
    own = kept_settings(
        {
            "SLURM_VERSION": "24.11.5",
            "SuspendExcNodes": "login[1,3],viz",
            "SuspendExcStates": "cloud,DRAIN",
            "SuspendProgram": "/bin/off",
            "ResumeTimeout": "900 sec",
            "ResumeRate": "20 nodes/min",
        }
    )
    scheduler = Scheduler(SLURM, (24, 11, 5), dict(own))
    lines = slurm_conf.lines(IdleTimer(600, min_on=1), SITE, True, IdleTimer(60, 1), scheduler)
    assert "23.11" not in "".join(lines)
    assert settings(lines) == {
        "SuspendTime": "600",
        "SuspendExcNodes": '"c[1-2] c5:1,g1:1,login1,login3,viz"',
        "SuspendExcStates": "CLOUD,DRAIN,DOWN,FAIL,MAINTENANCE,RESERVED",
        "SuspendTimeout": "45",
        "ResumeTimeout": "900",
        "SuspendRate": "60",
        "ResumeRate": "20",
    }


def test_a_second_restart_cap_does_not_make_the_prolog_call_itself():
    own = {"PrologSlurmctld": "/usr/local/sbin/wattback-prolog"}
    lines = restart_cap(1, Scheduler(SLURM, (22, 5), own)).apply
    assert not any("wattback-prolog" in line for line in lines)


NODE = {"name": "c1", "cpus": 4}
META = {"slurm": {"release": "24.11.5"}}
JOBS = "JobID|Start|End|NCPUS|NodeList|State\n1|1767225600|1767229200|1|c1|COMPLETED\n"


@pytest.mark.parametrize(
    "text",
    [
        "NodeName=c1 CPUTot=4 Version=23.02.7\nNodeName=c2 CPUTot=4 Version=24.11.5\n",
        json.dumps({"meta": META, "nodes": [NODE]}),
        json.dumps({"nodes": [NODE | {"comment": "x" * 3_000_000}], "meta": META}, indent=1),
    ],
    ids=["scontrol", "meta first", "meta last"],
)
def test_the_release_is_read_from_the_input(text, write, tmp_path):
    (tmp_path / "nodes.gz").write_bytes(gzip.compress(text.encode()))
    with inputs.opened((write("jobs.txt", JOBS), tmp_path / "nodes.gz"), {}) as (history, _):
        assert scheduler_of(history.origin) == Scheduler(SLURM, (24, 11, 5))


@pytest.mark.parametrize(
    ("log", "on_slurm"),
    [
        ("JobID|User|Start|End|NCPUS|State\n1|ann|1767225600|1767229200|1|TIMEOUT\n", True),
        ("job,user,start,end,cpus,state\n1,ann,1767225600,1767229200,1,timeout\n", False),
    ],
)
def test_a_users_note_follows_the_scheduler(log, on_slurm, write):
    (finding,) = wattback.advise(write("jobs.txt", log), user="ann").user.findings
    assert ("sbatch" in finding.fix, "trap" in finding.fix) == (on_slurm, on_slurm)
