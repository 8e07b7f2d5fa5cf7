"""`audit --slurm`, against commands that misbehave. See also test_live_real_slurm.py."""

import os
from datetime import UTC, datetime, timedelta

import pytest

import wattback
from tests.support.helpers import at, pluck, read_history, table, us
from wattback.readers.slurm import database_rules
from wattback.readers.slurm.fetch import fetch
from wattback.readers.slurm.sacct_columns import EXPORT

NOBODY = 65534
NOW = datetime.now(UTC)


@pytest.fixture
def commands(write, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    return lambda name, script: write(f"bin/{name}", f"#!/bin/sh\n{script}\n").chmod(0o755)


def test_queries_are_bounded_and_a_job_in_several_counts_once(commands, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: NOBODY)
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


@pytest.fixture
def fetched(commands, tmp_path, monkeypatch):
    """Fetch the last ten days from a database with the given settings."""

    def run(database="", controller="", uid=NOBODY, level="None", jobs=""):
        monkeypatch.setattr(os, "geteuid", lambda: uid)
        fields = "JobID State Start End AllocCPUS TotalCPU JobName"
        commands("sacct", f'[ "$1" = --helpformat ] && echo {fields} || echo "{jobs}"')
        commands("scontrol", f'echo "ClusterName = east\n{controller}"')
        commands(
            "sacctmgr",
            f'echo "$*" >> {tmp_path}/asked\n[ "$3" = user ] && echo {level}\n[ "$2" = config ] '
            f'&& echo "{controller}\nSlurmDBD configuration:\nSlurmUser = slurm(450)\n{database}"'
            "\nexit 0",
        )
        return fetch(NOW - timedelta(days=10), NOW, tmp_path)

    return run


@pytest.mark.parametrize(
    ("who", "partial"),
    [
        ({}, True),
        ({"uid": 0}, False),
        ({"uid": 450}, False),
        ({"level": "Operator"}, False),
        ({"level": "Administrator"}, False),
    ],
)
def test_private_jobs_are_hidden_only_from_ordinary_users(fetched, who, partial):
    result = fetched("PrivateData = events,jobs", "PrivateData = none", **who)
    assert (result.partial, len(result.warnings)) == (partial, 2 if partial else 0)


def test_the_controllers_privacy_hides_no_accounting(fetched, tmp_path):
    result = fetched("PrivateData = none", "PrivateData = jobs")
    assert (result.partial, result.warnings) == (False, [])
    asked = (tmp_path / "asked").read_text().splitlines()
    assert ["Cluster=east" in line for line in asked if "reservation" in line] == [True]


@pytest.mark.parametrize("setting", ["PurgeEventAfter", "PurgeResvAfter", "PurgeJobAfter"])
def test_the_period_is_complete_only_after_the_last_purge(fetched, setting):
    result = fetched(f"{setting} = 48 hours*\nPurgeTXNAfter = 1 hours\nPurgeStepAfter = 12 months")
    assert abs(NOW - result.complete_since - timedelta(hours=48)) <= timedelta(hours=2)
    assert [setting in warning for warning in result.warnings] == [True]


@pytest.mark.parametrize(
    ("setting", "cutoff"),
    [
        ("5 hours", datetime(2026, 2, 10, 9)),
        ("12 days*", datetime(2026, 1, 29)),
        ("2 months", datetime(2025, 12, 1)),
        ("NONE", None),
    ],
)
def test_a_purge_counts_back_from_the_start_of_its_unit(setting, cutoff):
    found = database_rules.kept_since(setting, datetime(2026, 2, 10, 14, 35))
    assert found == (cutoff and cutoff.astimezone())


def test_a_job_that_may_have_lost_steps_is_unmeasured(fetched, tmp_path):
    end = int(NOW.timestamp())
    rows = [
        (job + step, "COMPLETED", end - hours * 3600, end, 4, "10:00", "x")
        for job, age in (("1", 100), ("2", 1))
        for step, hours in (("", age), (".7", 1))
    ]
    jobs = table("JobID State Start End AllocCPUS TotalCPU JobName", *rows)
    result = fetched("PurgeStepAfter = 1 days", jobs=jobs)
    assert result.complete_since == NOW - timedelta(days=10)
    attempts = read_history(result.files[:1], tmp_path).attempts
    assert pluck(attempts, "job", "cpu_used_s") == [("1", None), ("2", 600)]
