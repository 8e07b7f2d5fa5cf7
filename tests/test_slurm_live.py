"""`audit --slurm`, against a real Slurm and against commands that misbehave."""

import json
import sys

import pytest
import slurm_cluster
from helpers import at, close, us
from slurm_cluster import wait_for

import wattback
from wattback.readers.slurm.sacct_columns import EXPORT


@pytest.mark.real
def test_audit_asks_a_real_slurm():
    if not slurm_cluster.can_start():
        pytest.skip("needs root, Slurm and MariaDB: run `make test-real`")
    with slurm_cluster.running_cluster() as slurm:
        slurm.run(
            "scontrol",
            "create",
            "reservation",
            "starttime=now",
            "duration=10",
            "users=root",
            "nodes=cn3",
        )
        for node, cpus, script in [
            ("cn1", 2, "sleep 2"),
            ("cn1", 1, "sleep 1; exit 3"),
            ("cn2", 4, "sleep 20"),
        ]:
            slurm.run(
                "sbatch", "-w", node, "-c", cpus, "--mem=1G", "-J", "a|b\nc", "--wrap", script
            )

        def states():
            return slurm.run("sacct", "-XDnP", "-o", "State").split()

        wait_for(lambda: states() == ["COMPLETED", "FAILED", "RUNNING"])
        slurm.run("scontrol", "update", "nodename=cn2", "state=down", "reason=bad | dimm")
        wait_for(
            lambda: "NODE_FAIL" in states() and "cn2" in slurm.run("sacctmgr", "show", "event")
        )
        held_s = slurm.run("sacct", "-XDnP", "-o", "CPUTimeRAW").split()
        audit = json.loads(
            slurm.run(
                sys.executable, "-m", "wattback", "audit", "--slurm", "--since", "5d", "--json"
            )
        )

    for line, seconds in zip(("completed", "failed", "node_failure"), held_s, strict=False):
        assert (audit["lines"][line]["attempts"], audit["lines"][line]["cpu_hours"]) == (
            1,
            close(int(seconds) / 3600),
        )
    assert audit["lines"]["reserved"]["kwh"] > 0
    assert (
        audit["outages"]["failures"],
        audit["coverage"]["nodes_listed"],
        audit["input"]["rejected"],
    ) == (1, 3, 0)


@pytest.fixture
def commands(write, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    return lambda name, script: write(f"bin/{name}", f"#!/bin/sh\n{script}\n").chmod(0o755)


def test_queries_are_bounded_and_a_job_in_several_counts_once(commands, tmp_path):
    row = f"1|COMPLETED|{us(0) // 10**6}|{us(100) // 10**6}|4|n1"
    commands(
        "sacct",
        f'[ "$1" = --helpformat ] && echo {" ".join(EXPORT)} && exit\n'
        f'echo "$6 $8" >> {tmp_path}/asked\n'
        f'echo "JobID|State|Start|End|AllocCPUS|NodeList"; echo "{row}"',
    )
    commands("sacctmgr", "echo 'Access denied' >&2; exit 1")
    commands(
        "scontrol",
        "[ \"$2\" = config ] && echo 'PrivateData = jobs' || echo 'NodeName=n1 CPUTot=4'",
    )
    result = wattback.audit(slurm=True, since=at(0), until=at(120))
    assert (tmp_path / "asked").read_text().split() == [
        at(0),
        at(48),
        at(48),
        at(96),
        at(96),
        at(120),
    ]
    assert (result.lines["completed"].attempts, result.lines["completed"].cpu_hours) == (1, 400)
    assert any("Access denied" in warning for warning in result.warnings)
    assert any("PrivateData" in warning for warning in result.warnings)
    assert not result.coverage.unused_verified


def test_a_missing_or_failing_sacct_is_named(commands):
    with pytest.raises(wattback.InputError, match="sacct was not found"):
        wattback.audit(slurm=True, since="1d")
    commands("sacct", "echo 'Connection refused' >&2; exit 1")
    with pytest.raises(wattback.InputError, match="status 1: Connection refused"):
        wattback.audit(slurm=True, since="1d")
