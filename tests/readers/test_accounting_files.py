"""The commands on LSF's and Grid Engine's files, as sites keep them."""

import gzip
import json

import pytest

import wattback
from tests.support.accounting_records import lsf, sge
from tests.support.helpers import CLUSTER, cli, close, wh

# An array of two tasks, and a job that is requeued once: six hours on a whole node, one by one.
RUNS = [(0, 7, 1), (1, 7, 2), (2, 8, 0), (3, 8, 0), (4, 9, 0), (5, 10, 0)]
LOGS = {
    "lsf": [
        lsf(h, h + 1, job=job, index=task, name="caf~", status=32 if h == 2 else 64, info=11)
        for h, job, task in RUNS
    ],
    "sge": [
        sge(h, h + 1, job=job, task_number=task, job_name="caf~", failed=25 if h == 2 else 0)
        for h, job, task in RUNS
    ],
}
EXPECTED = {"completed": 5 * 300, "preempted": 300, "idle": 6 * 200}


@pytest.fixture(params=LOGS)
def name(request):
    return request.param


@pytest.fixture
def cluster(write):
    return write("cluster.toml", CLUSTER)


@pytest.fixture
def rotated(write, name):
    """Three files that overlap: one compressed, and one saved on Windows with a Latin-1 name."""
    log = LOGS[name]
    write("logs/acct.2.gz", gzip.compress("".join(log[:3]).encode()))
    saved = "".join(log[3:5]).replace("\n", "\r\n").encode().replace(b"~", b"\xe9")
    write("logs/acct.1", b"\xef\xbb\xbf" + log[2].encode() + saved)
    return write("logs/acct", "".join(log[4:])).parent


def test_a_folder_and_a_pipe_give_the_same_ledger(rotated, cluster, name):
    assert wh(wattback.audit(rotated, cluster=cluster)) == close(EXPECTED)
    piped = cli("audit", "-", "--cluster", cluster, "--json", input="".join(LOGS[name]))
    assert json.loads(piped.stdout)["total_kwh"] == close(3)


def test_imports_count_each_run_once(rotated, cluster, tmp_path):
    for source in (*sorted(rotated.iterdir()), rotated):
        assert cli("import", source, "-o", tmp_path / "store").returncode == 0
    assert wh(wattback.audit(tmp_path / "store", cluster=cluster)) == close(EXPECTED)


def test_jobs_takes_an_id_as_users_type_it(rotated, cluster, name):
    task = {"lsf": "7[2]", "sge": "7.2"}[name]
    for job, kwh in ((task, 0.3), ("7", 0.6)):
        assert wattback.jobs(rotated, cluster=cluster, job=job).total.kwh == close(kwh)
