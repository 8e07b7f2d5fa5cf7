"""An output replaces only what wattback wrote, and a stale one does not outlive its run."""

import json
import os
import stat
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import wattback
from tests.support.helpers import EXAMPLE, cli
from wattback.cli.destinations import Destinations
from wattback.commands.demo import generate
from wattback.core.errors import InputError
from wattback.levers import policy_file
from wattback.levers.power.timer import IdleTimer
from wattback.live import lock, metrics
from wattback.live.journal import Journal
from wattback.live.state import store
from wattback.live.state.loop_state import LoopState
from wattback.report.table_folder import TableFolder
from wattback.studies.demo import cluster as demo_cluster

LOG = EXAMPLE / "sacct.txt"
POLICY = policy_file.dumps(policy_file.PolicyFile((IdleTimer(600),)))
FIRST_PAGE = "<!doctype html>\n<html>...<footer>Made by wattback 0.1.0.</footer></html>"
USERS = pa.table({"user": ["ann"]})


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def names(folder):
    return {path.name for path in Path(folder).iterdir() if not path.name.startswith(".")}


@pytest.mark.parametrize(
    ("arguments", "mine"),
    [
        ("audit --html jan.txt feb.txt", "jan.txt"),
        ("nodes feb.txt --html index.html", "index.html"),
        ("advise --policy-out jan.txt feb.txt", "jan.txt"),
        ("capacity feb.txt --policy-out cluster.toml", "cluster.toml"),
        ("audit --tables jan.txt feb.txt", "jan.txt"),
        ("audit feb.txt --tables out", "out/by_user.csv"),
        ("nodes feb.txt --tables out --node n1", "out/outages.csv"),
        ("replay feb.txt -o out", "out/notes.txt"),
        ("run --report --state none --html jan.txt", "jan.txt"),
        ("demo -o out", "out/report.html"),
        ("demo -o out", "out/generated-cluster.toml"),
        ("demo -o out", "out/generated-sacct.txt"),
    ],
)
def test_a_users_file_is_refused_before_any_input_is_read(write, arguments, mine):
    file = write(mine, "<!doctype html>\nmine\n")
    done = cli(*arguments.split())
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert Path(mine).parts[0] in done.stderr and "feb.txt" not in done.stderr
    assert file.read_text() == "<!doctype html>\nmine\n"


def test_two_outputs_cannot_share_a_file():
    done = cli("advise", LOG, "--html", "x", "--policy-out", "./x")
    assert done.returncode == 2 and "two outputs" in done.stderr


@pytest.mark.parametrize("before", ["", FIRST_PAGE])
def test_a_page_replaces_a_page_and_keeps_its_permissions(write, before):
    page = write("page.html", before)
    page.chmod(0o640)
    new = '<!doctype html><meta name="generator" content="wattback 9">'
    for text in (new, f"{new} again"):
        list(Destinations(page).write_page(lambda text=text: text))
        assert (page.read_text(), stat.S_IMODE(page.stat().st_mode)) == (text, 0o640)


def test_a_page_that_fails_loses_nothing_else(write, monkeypatch):
    def fail(_):
        raise MemoryError("no room")

    monkeypatch.setattr("wattback.report.page.render", fail)
    page = write("page.html", FIRST_PAGE)
    given = ["--cluster", EXAMPLE / "cluster.toml", "--outages", EXAMPLE / "outages.csv"]
    done = cli("audit", LOG, *given, "--json", "--html", page, "--tables", "out")
    assert json.loads(done.stdout)["total_kwh"] == pytest.approx(2.095)
    assert "by_user.csv" in names("out") and not page.exists()
    assert (done.returncode, done.stderr.count("wattback: ")) == (1, 1)
    assert "The page failed: MemoryError: no room." in done.stderr


def test_a_policy_goes_when_there_is_none_unless_it_was_edited(write):
    path = write("policy.toml", POLICY)  # as release 0.1 wrote it
    destinations = Destinations(None, path)
    for _ in range(2):
        list(destinations.write_policy(POLICY))
    assert policy_file.load(path).policies == (IdleTimer(600),)
    ours = path.read_text()
    path.write_text(ours.replace("600", "900"))
    with pytest.raises(InputError, match="would be lost"):
        destinations.check("advise", {}, [])
    assert "not written" in next(destinations.write_policy(None)) and path.exists()
    path.write_text(ours)
    assert "removed" in next(destinations.write_policy(None)) and not path.exists()


@pytest.mark.parametrize("recorded", [True, False], ids=["now", "release 0.1"])
def test_stale_tables_go_and_the_users_files_stay(write, recorded):
    cli("audit", LOG, "--tables", "out", "--per-attempt", check=True)
    first = names("out")
    if not recorded:
        Path("out/.wattback-files.json").unlink()
    mine = {"notes.csv": "a,b\n", "nodes.csv": "node,rack\n", "month.csv": "mine\n"}
    for name, text in mine.items():
        write(f"out/{name}", text)
    cli("audit", LOG, "--tables", "out", "--anonymise", "--table-format", "parquet", check=True)
    expected = {name.replace(".csv", ".parquet") for name in first - {"attempts.csv"}}
    assert "attempts.csv" in first and names("out") == expected | mine.keys()
    assert all(Path("out", name).read_text() == text for name, text in mine.items())


def test_an_edited_table_or_an_input_is_never_removed():
    folder = TableFolder(Path("out"), False, ["out/read.csv"])
    folder.write({"edited": USERS, "read": USERS, "stale": USERS})
    Path("out/edited.csv").write_text("mine")
    assert folder.write({"new": USERS}) == [Path("out/edited.csv")]
    assert names("out") == {"edited.csv", "read.csv", "new.csv"}
    with pytest.raises(InputError, match="would be lost"):
        folder.write({"edited": USERS})


def test_a_parquet_table_of_the_first_release_is_known_by_its_columns():
    pq.write_table(pa.table({"start": [1], "failures": [2]}), "incidents.parquet")
    pq.write_table(USERS, "by_user.parquet")
    TableFolder(Path(), False, []).write({"new": USERS})
    assert names(".") == {"by_user.parquet", "new.csv"}


def test_init_with_force_keeps_what_it_replaces(write):
    write("cluster.toml", "pue = 1.4\n")
    for _ in range(2):
        cli("init", LOG, "--force", check=True)
    assert names(".") == {"cluster.toml", "cluster.toml.~1~"}
    assert Path("cluster.toml.~1~").read_text() == "pue = 1.4\n"


def test_the_demo_replaces_its_own_files_until_one_is_edited(monkeypatch):
    workload = demo_cluster.workload
    monkeypatch.setattr(demo_cluster, "workload", lambda rng: workload(rng)[:20])
    jobs, _, cluster = generate(Path("demo"), 1)
    first = jobs.read_text()
    # Release 0.1 left no record of its files, and its cluster.toml differed in three lines.
    Path("demo/.wattback-files.json").unlink()
    text = cluster.read_text().replace('name = "Demo cluster"\ncurrency = "EUR"\n', "")
    cluster.write_text(text.replace("gpu_watts = [51, 400]", 'gpu_model = "a100"'))
    generate(Path("demo"), 2)
    assert jobs.read_text() != first
    cluster.write_text(cluster.read_text().replace("1.3", "1.5"))
    with pytest.raises(InputError, match="would be lost"):
        wattback.demo("demo")


def test_new_live_state_is_private_except_for_its_metrics():
    state, umask = Path("state"), os.umask(0o022)
    try:
        with lock.folder_lock(state):
            Journal(state / "apply").write(0, "cluster", name="site")
            store.save(LoopState("key"), state / "shadow")
    finally:
        os.umask(umask)
    assert stat.S_IMODE(state.stat().st_mode) == 0o711
    modes = [path.stat().st_mode & 0o077 for path in state.rglob("*")]
    assert modes == [0] * 5


def test_the_metrics_are_readable_whatever_the_umask():
    gauges, umask = metrics.Metrics.__new__(metrics.Metrics), os.umask(0o077)
    gauges.text = b"# HELP wattback_queue Jobs waiting.\nwattback_queue 0.0\n"
    try:
        gauges.write(file := Path("wattback.prom"))
    finally:
        os.umask(umask)
    metrics.refuse_foreign(file)
    assert stat.S_IMODE(file.stat().st_mode) == 0o644


def test_live_state_replaces_nothing_of_the_users(write):
    with pytest.raises(InputError, match="not wattback's"):
        metrics.refuse_foreign(write("wattback.prom", "room_celsius 21\n"))
    mine = write("state/lock", "mine")
    with pytest.raises(InputError, match="not wattback's"), lock.folder_lock(mine.parent):
        pass
    assert mine.read_text() == "mine"
