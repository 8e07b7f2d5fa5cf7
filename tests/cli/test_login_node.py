"""Every command writes its page on a login node: 128 cores, `ulimit -v` and no home to write in."""

import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import platformdirs
import pytest

from tests.live.slurm.test_adapter import Printed, node
from tests.support import clusters
from tests.support.helpers import EXAMPLE, at, cli, cli_process, csv
from wattback import InputError
from wattback.core import resources
from wattback.core.database import connect, scalar

LIMIT_BYTES = 4_000_000 * 1024  # ulimit -v 4000000
CLUSTER = ("--cluster", "cluster.toml")
BATCH = EXAMPLE.parent / "batch"
WORKFLOW = EXAMPLE.parent / "workflow" / "ensemble.json"
COMMANDS = {
    "audit": ("log.csv", *CLUSTER),
    "advise": ("log.csv", *CLUSTER),
    "capacity": ("log.csv", *CLUSTER),
    "replay": ("log.csv", *CLUSTER, "--idle-timer", "5m"),
    "nodes": ("outages.csv", "--backtest"),
    "place": (BATCH / "batch.csv", "--cluster", BATCH / "cluster.toml", "--time-limit", "1s"),
    "workflow": (WORKFLOW, *"--nodes 4 --mtbf 5d --mttr 2h --runs 20".split()),
}


@pytest.fixture(scope="module")
def many_cores(tmp_path_factory):
    """The variables under which a process counts 128 cores, and takes heaps for as many."""
    if sys.platform != "linux" or not shutil.which("cc"):
        pytest.skip("needs Linux and a C compiler")
    library = tmp_path_factory.mktemp("cores") / "many_cores.so"
    source = Path(__file__).with_name("many_cores.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source, "-ldl"], check=True)
    return {"LD_PRELOAD": str(library), "MALLOC_ARENA_MAX": str(8 * 128)}


@pytest.fixture
def on_login_node(many_cores, write, tmp_path):
    """Run a command that must succeed, and return what it printed on standard error."""
    compiled = os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("wattback")
    home = write("a file", "") / "home"  # in which not even root can make a folder
    path = f"{tmp_path}/bin:{os.environ['PATH']}"
    env = {"PATH": path, "HOME": str(home), "NUMBA_CACHE_DIR": compiled}
    env |= many_cores | {"PYTHONPATH": os.environ.get("PYTHONPATH", "")}

    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (LIMIT_BYTES, LIMIT_BYTES))

    def run(*arguments):
        done = cli_process(*arguments, cwd=tmp_path, env=env, preexec_fn=limit, timeout=600)
        assert done.returncode == 0, done.stderr
        return done.stderr

    return run


def test_the_stand_in_has_128_cores(many_cores):
    code = "import os; print(os.cpu_count(), len(os.sched_getaffinity(0)))"
    printed = subprocess.check_output([sys.executable, "-c", code], env=os.environ | many_cores)
    assert printed.split() == [b"128", b"128"]


@pytest.mark.parametrize(
    "command",
    [pytest.param(name, marks=[] if name == "audit" else pytest.mark.real) for name in COMMANDS],
)
def test_the_page_is_written(command, on_login_node, write, tmp_path):
    write("log.csv", clusters.log(clusters.office_hours([1, 2], 10)))
    write("cluster.toml", clusters.cluster(3))
    outages = ((f"n{n % 22}", at(9 * n), at(9 * n + 2)) for n in range(200))
    write("outages.csv", csv("node start end", *outages))
    notes = on_login_node(command, *COMMANDS[command], "--html", "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert '<svg class="marks"' in page and "could not be drawn" not in page
    assert "matplotlib" not in notes.lower()


@pytest.mark.real
def test_the_demo_is_written(on_login_node, tmp_path):
    on_login_node("demo", "-o", "demo")
    page = (tmp_path / "demo/report.html").read_text(encoding="utf-8")
    assert '<svg class="marks"' in page and "could not be drawn" not in page


@pytest.mark.real
def test_the_page_of_a_live_run_is_written(on_login_node, write, tmp_path):
    for name, text in Printed(node("n1"), node("n2")).shown.items():
        write(f"slurm/{name}", text)
    for name, script in (("scontrol", f"cat {tmp_path}/slurm/$5"), ("squeue", "true")):
        write(f"bin/{name}", f"#!/bin/sh\n{script}\n").chmod(0o755)
    write("policy.toml", '[[policies]]\nkind = "idle_timer"\nafter_s = 600\n')
    on_login_node("run", "policy.toml", "--once", "--state", "state", "--history", "off")
    on_login_node("run", "--report", "--state", "state", "--html", "page.html")
    assert "Would switch off" in (tmp_path / "page.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(("cores", "expected"), [(1, 1), (3, 3), (128, 4)])
def test_threads_follow_the_cores_up_to_four(monkeypatch, cores, expected):
    monkeypatch.delenv("WATTBACK_THREADS")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(cores)), raising=False)
    with connect() as db:
        assert scalar(db, "SELECT current_setting('threads')") == expected


def test_threads_can_be_set(monkeypatch):
    monkeypatch.setenv("WATTBACK_THREADS", "6")
    assert resources.threads() == 6
    for wrong in ("0", "-1", "many", "1000"):
        monkeypatch.setenv("WATTBACK_THREADS", wrong)
        with pytest.raises(InputError, match="WATTBACK_THREADS"):
            resources.threads()
    assert cli("audit", EXAMPLE / "sacct.txt").returncode == 2
