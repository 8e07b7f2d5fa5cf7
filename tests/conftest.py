import gc
import os
from pathlib import Path

import pytest

# The workers already fill the cores, and these libraries' idle threads spin. They read this as
# they load.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")

import wattback
from tests.support.helpers import CLUSTER

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def data():
    if not DATA.is_dir():
        pytest.skip("needs the public data sets in ../shared/data")
    return DATA


@pytest.fixture(autouse=True)
def _one_thread_for_small_inputs(request, monkeypatch):
    """More threads only add work to a few rows. Real logs and random histories keep them."""
    if "data" not in request.fixturenames and "properties" not in request.path.name:
        monkeypatch.setenv("WATTBACK_THREADS", "1")


@pytest.fixture(autouse=True)
def _charts_must_draw(monkeypatch):
    """A page puts a sentence in place of a chart that fails, which would hide the fault here."""

    def fail(error):
        raise error

    monkeypatch.setattr("wattback.report.page.failed", fail)


def pytest_collection_finish():
    """Spare the garbage collector from walking every imported library again and again."""
    gc.freeze()


@pytest.fixture
def write(tmp_path):
    def write_file(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write_file


@pytest.fixture
def audit(write):
    """Audit a log given as text. By default n1 to n3 have 4 CPUs and draw 100 to 300 W."""

    def run(log, cluster=CLUSTER, outages=None, **options):
        return wattback.audit(
            write("log.txt", log),
            cluster=cluster and write("cluster.toml", cluster),
            outages=outages and write("outages.txt", outages),
            **options,
        )

    return run


@pytest.fixture
def read(write, tmp_path):
    """Read logs given as text, and return the History's tables as lists of rows."""
    from tests.support.helpers import read_history

    def run(*logs, **options):
        paths = [write(f"log{n}.txt", log) for n, log in enumerate(logs)]
        return read_history(paths, tmp_path, **options)

    return run


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"A skip fails in CI: {report.longrepr}"
    return report
