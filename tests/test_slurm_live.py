"""`audit --slurm`, against commands that misbehave. See also test_live_real_slurm.py."""

import pytest
from helpers import at, us

import wattback
from wattback.readers.slurm.sacct_columns import EXPORT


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
    assert 'names = "n1"' in wattback.init(slurm=True, since=at(0), until=at(120))


def test_a_missing_or_failing_sacct_is_named(commands):
    with pytest.raises(wattback.InputError, match="sacct was not found"):
        wattback.audit(slurm=True, since="1d")
    commands("sacct", "echo 'Connection refused' >&2; exit 1")
    with pytest.raises(wattback.InputError, match="status 1: Connection refused"):
        wattback.audit(slurm=True, since="1d")


def test_a_period_without_jobs_is_not_blamed_on_columns(commands):
    commands("sacct", f'echo "{"|".join(EXPORT)}"')
    commands("scontrol", "echo 'NodeName=n1 CPUTot=4'")
    with pytest.raises(wattback.InputError, match="no jobs in this period"):
        wattback.audit(slurm=True, since="1d")
