"""`wattback import`: a store that overlapping, killed and concurrent imports leave whole."""

import errno
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import wattback
from tests.support.helpers import CLUSTER, EXAMPLE, ROOT, at, cli, close, csv, table, wh
from wattback.history import store as stores
from wattback.readers.importing import importer
from wattback.readers.intake import ReadOptions

# The three-node example, imported once by the release that wrote format 1. Never write it again.
FORMAT_1 = ROOT / "tests/fixtures/history-format-1"
HEADER = "JobID User State Submit Start End NCPUS NodeList"
MONDAY = table(
    HEADER,
    (1, "ann", "COMPLETED", at(0), at(0), at(2), 4, "n1"),
    (2, "bob", "RUNNING", at(0), at(1), "Unknown", 4, "n2"),
    (3, "ann", "PENDING", at(2), "Unknown", "Unknown", 4, "None assigned"),
    (4, "ann", "FAILED", at(0), at(0), at(1), 4, "n3"),
)
TUESDAY = table(
    HEADER,
    (1, "ann", "COMPLETED", at(0), at(0), at(2), 4, "n1"),
    (2, "bob", "TIMEOUT", at(0), at(1), at(5), 4, "n2"),
    (3, "ann", "COMPLETED", at(2), at(3), at(4), 4, "n1"),
    (4, "ann", "FAILED", at(1), at(1), at(2), 4, "n3"),
    (4, "ann", "FAILED", at(2), at(2), at(3), 4, "n3"),
)
AFTER_MONDAY = {"completed": 600, "running": 300, "failed": 300, "idle": 200}
AFTER_BOTH = {"completed": 900, "timed_out": 1200, "failed": 900, "idle": 500}


@pytest.fixture
def store(tmp_path, write):
    write("tuesday.txt", TUESDAY)
    wattback.import_history(write("monday.txt", MONDAY), output=tmp_path / "store")
    return tmp_path / "store"


@pytest.fixture
def ledger(write):
    return lambda *sources: wattback.audit(*sources, cluster=write("c.toml", CLUSTER))


def test_overlaps_count_once_and_finished_records_win(store, ledger):
    assert wh(ledger(store, store.parent / "tuesday.txt")) == close(AFTER_BOTH)
    stored = wattback.import_history(store.parent / "tuesday.txt", output=store)
    assert (stored.attempts, stored.added, stored.known) == (6, 2, 3)
    # An older export, imported late, changes nothing.
    assert wattback.import_history(store.parent / "monday.txt", output=store).added == 0
    result = ledger(store)
    assert wh(result) == close(AFTER_BOTH)
    assert result.tables["loops"].select(["kind", "attempts"]).to_pylist() == [
        {"kind": "retried", "attempts": 3}
    ]


def test_large_files_are_rewritten_only_if_they_change(store, ledger, write, monkeypatch):
    monkeypatch.setattr("wattback.readers.importing.merging._SMALL_BYTES", 0)
    (first,) = stores.read(store).files["attempts"]
    wattback.import_history(
        write("x.txt", table(HEADER, (9, "c", "CANCELLED", at(0), "None", at(1), 1, ""))),
        output=store,
    )
    assert first.exists()
    wattback.import_history(store.parent / "tuesday.txt", output=store)
    assert not first.exists() and wh(ledger(store)) == close(AFTER_BOTH)


def test_rows_without_ids_and_open_outages(tmp_path, write, ledger):
    row, store = (at(0), at(4), "n1", 1, "failed"), tmp_path / "s"
    for copies, end in [(2, ""), (3, at(2)), (1, "")]:
        log = write("log.csv", csv("start end nodes cpus state", *[row] * copies))
        wattback.import_history(
            log, outages=write("o.csv", csv("node start end", ("n2", at(1), end))), output=store
        )
    result = ledger(store)
    assert (result.lines["failed"].attempts, result.outages.count, wh(result)["unavailable"]) == (
        3,
        1,
        close(100),
    )


KILLED = """
import os, signal, sys, wattback
from pathlib import Path
from wattback.core import atomic
def sync(path):
    if Path(path).name.startswith(sys.argv[1]):
        os.kill(os.getpid(), signal.SIGKILL)
atomic.sync = sync
wattback.import_history(sys.argv[2], output=sys.argv[3])
"""


def killed_import(syncing, log, store):
    """Import a log, and kill the process as it syncs the first file whose name begins so."""
    command = [sys.executable, "-c", KILLED, syncing, log, store]
    assert subprocess.run(command, env=os.environ | {"TMPDIR": str(store.parent)}).returncode == -9


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("syncing", "expected"),
    [("attempts", AFTER_MONDAY), ("tables", AFTER_MONDAY), ("store", AFTER_BOTH)],
)
def test_a_kill_leaves_the_store_whole(store, ledger, syncing, expected):
    tuesday = store.parent / "tuesday.txt"
    killed_import(syncing, tuesday, store)
    assert wh(ledger(store)) == close(expected)
    assert wattback.import_history(tuesday, output=store).attempts == 6
    on_disk = {path.name for path in store.glob("tables/*.parquet")}
    assert on_disk == set(stores.read_manifest(store).parts)


def test_a_killed_first_import_can_be_run_again(tmp_path, write):
    log = write("monday.txt", MONDAY)
    killed_import("attempts", log, tmp_path / "s")
    assert wattback.import_history(log, output=tmp_path / "s").attempts == 4
    assert len(list(tmp_path.glob("s/tables/attempts-*"))) == 1


@pytest.mark.parametrize("text", [None, "", "[]", "edited"])
def test_a_lost_or_damaged_manifest_is_rebuilt(store, text):
    manifest = store / stores.MANIFEST
    if text is None:
        manifest.unlink()
        (store / ".wattback-lock").unlink()
    elif text == "edited":
        manifest.write_text(manifest.read_text().replace('"rows": 4', '"rows": 5'))
    else:
        manifest.write_text(text)
    assert wattback.import_history(store.parent / "tuesday.txt", output=store).attempts == 6
    assert json.loads(manifest.read_text())["imports"][0]["contents"]["origin"]["files"] == [
        {"name": str(store.parent / "monday.txt"), "format": "sacct", "rows": 4}
    ]


def test_a_store_with_no_manifest_at_all_is_refused_and_kept(store):
    for manifest in store.rglob("*wattback-history.json"):
        manifest.unlink()
    before = contents(store)
    with pytest.raises(wattback.InputError, match="manifest is missing"):
        wattback.import_history(store.parent / "tuesday.txt", output=store)
    assert contents(store) == before


def test_files_that_are_not_the_stores_own_are_left_alone(store, write):
    names = ("notes.txt", "old/x.csv", f"attempts-{'0' * 32}.parquet")
    strays = [write(f"store/tables/{name}", "mine") for name in names]
    wattback.import_history(store.parent / "tuesday.txt", output=store)
    wattback.import_history(output=store, undo=True)
    assert [path.read_text() for path in strays] == ["mine"] * 3


@pytest.mark.parametrize("fault", ["checksum", "missing"])
def test_a_damaged_part_is_named(store, fault):
    (part,) = store.glob("tables/attempts-*")
    if fault == "missing":
        part.unlink()
    else:
        data = bytearray(part.read_bytes())
        data[40] ^= 1
        part.write_bytes(data)
    before = contents(store)
    with pytest.raises(wattback.InputError, match=f"{part.name}.*damaged.*{fault}"):
        wattback.import_history(store.parent / "tuesday.txt", output=store)
    assert contents(store) == before


@pytest.mark.parametrize(
    ("shared", "folders", "files"), [(False, 0o700, 0o600), (True, 0o2770, 0o660)]
)
def test_only_the_owner_or_the_folders_group_can_read_a_store(
    tmp_path, write, shared, folders, files
):
    store = tmp_path / "s"
    if shared:
        store.mkdir()
        store.chmod(folders)
    umask = os.umask(0o077 if shared else 0)
    try:
        wattback.import_history(write("monday.txt", MONDAY), output=store)
    finally:
        os.umask(umask)
    modes = {(path.is_dir(), path.stat().st_mode & 0o7777) for path in (store, *store.rglob("*"))}
    assert modes == {(True, folders), (False, files)}


def test_any_import_can_be_taken_back(store, ledger, write):
    wrong = write("wrong.txt", table(HEADER, (9, "c", "FAILED", at(0), at(0), at(9), 4, "n9")))
    for log in (wrong, store.parent / "tuesday.txt"):
        wattback.import_history(log, output=store)
    assert "Import 2 (" in cli("import", "--list", "-o", store).stdout
    stored = wattback.import_history(output=store, undo=True, number=2)
    assert (stored.undone.files, [each.number for each in stored.imports]) == (
        (str(wrong),),
        [1, 3],
    )
    assert wh(ledger(store)) == close(AFTER_BOTH)
    # The records that Tuesday's export replaced come back.
    assert "Took back import 3" in cli("import", "--undo", "-o", store).stdout
    assert wh(ledger(store)) == close(AFTER_MONDAY)
    assert json.loads(cli("import", "--undo", "-o", store, "--json").stdout)["attempts"] == 0
    assert not list(store.rglob("*.parquet"))
    with pytest.raises(wattback.InputError, match="no import to take back"):
        wattback.import_history(output=store, undo=True)
    assert wattback.import_history(wrong, output=store).number == 4


def test_a_recording_is_one_import(store, write, tmp_path):
    number = None
    for job in (7, 8, 9):
        log = write("x.txt", table(HEADER, (job, "c", "FAILED", at(7), at(7), at(8), 1, "n1")))
        scratch = tmp_path / f"scratch-{job}"
        scratch.mkdir()
        history = importer.load([log], [], ReadOptions(), scratch)
        number = importer.extend(store, history, scratch, number).number
    assert wattback.import_history(output=store, undo=True, number=1).attempts == 3
    assert wattback.import_history(output=store, undo=True).attempts == 0


def test_a_full_disk_leaves_the_store_as_it_was(store, monkeypatch):
    before = contents(store)
    copy = shutil.copyfile

    def runs_out(source, target):
        if "import" not in Path(target).name:
            return copy(source, target)
        Path(target).write_bytes(b"PAR1")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(shutil, "copyfile", runs_out)
    with pytest.raises(wattback.InputError, match=r"No space left.*as it was"):
        wattback.import_history(store.parent / "tuesday.txt", output=store)
    assert contents(store) == before


def test_imports_at_once_all_land(tmp_path, write, ledger):
    logs = [
        write(f"{n}.txt", table(HEADER, (n, "a", "FAILED", at(n), at(n), at(n + 1), 4, "n1")))
        for n in range(4)
    ]
    command = [sys.executable, "-m", "wattback", "import", "-o", tmp_path / "s"]
    imports = [subprocess.Popen([*command, log], stdout=subprocess.DEVNULL) for log in logs]
    assert [process.wait() for process in imports] == [0] * 4
    assert wh(ledger(tmp_path / "s"))["failed"] == close(1200)


def test_newer_damaged_and_foreign_folders_are_refused(store, ledger):
    with pytest.raises(wattback.InputError, match="holds other files"):
        wattback.import_history(store.parent / "monday.txt", output=store.parent)
    next((store / "tables").glob("attempts*")).write_bytes(b"PAR1")
    with pytest.raises(wattback.InputError, match="damaged"):
        ledger(store)
    (store / stores.MANIFEST).write_text(json.dumps({"format": 3}))
    with pytest.raises(wattback.InputError, match=r"format 3.*Upgrade"):
        ledger(store)


def three_nodes(store, **options):
    return wattback.audit(store, cluster=EXAMPLE / "cluster.toml", **options)


def test_a_store_of_format_1_opens_unchanged():
    before = contents(FORMAT_1)
    result = three_nodes(FORMAT_1, timezone="Asia/Tokyo")
    assert (result.total_kwh, result.lines["node_failure"].kwh, result.input.rows) == close(
        (2.095, 0.2, 8)
    )
    assert any("Asia/Tokyo is not applied" in warning for warning in result.warnings)
    assert contents(FORMAT_1) == before


@pytest.mark.parametrize("small_bytes", [0, 1 << 20])
def test_an_import_migrates_format_1(tmp_path, write, monkeypatch, small_bytes):
    monkeypatch.setattr("wattback.readers.importing.merging._SMALL_BYTES", small_bytes)
    store = shutil.copytree(FORMAT_1, tmp_path / "s")
    log = write("x.txt", table(HEADER, (99, "c", "FAILED", at(70), at(70), at(71), 1, "n1")))
    with pytest.raises(wattback.InputError, match="all of them would go"):
        wattback.import_history(output=store, undo=True)
    with pytest.raises(wattback.InputError, match="would count twice"):
        wattback.import_history(EXAMPLE / "sacct.txt", output=store, timezone="Asia/Tokyo")
    before = contents(store)
    killed_import("tables", log, store)
    assert before.items() <= contents(store).items()
    stored = wattback.import_history(log, EXAMPLE / "sacct.txt", output=store)
    assert (stored.format, stored.added) == (2, 1)
    assert all(part.sha256 for part in stores.read_manifest(store).parts.values())
    wattback.import_history(output=store, undo=True)
    assert three_nodes(store).total_kwh == close(2.095)


def test_a_resized_job_and_a_waiting_array_give_way_to_later_rows(tmp_path, write, ledger):
    first = (1, "a", "RESIZING", at(0), at(0), at(10), 8, "n[1-2]")
    early = table(HEADER, first, ("5_[1-2]", "a", "PENDING", at(1), "Unknown", "Unknown", 1, ""))
    tasks = [(f"5_{n}", "a", "FAILED", at(1), at(11), at(12), 1, "n3") for n in (1, 2)]
    late = table(HEADER, first, (1, "a", "COMPLETED", at(10), at(0), at(12), 4, "n1"), *tasks)
    for log in (early, late):
        wattback.import_history(write("log.txt", log), output=tmp_path / "s")
    result = ledger(tmp_path / "s")
    assert (
        result.lines["completed"].cpu_hours,
        result.lines["running"].cpu_hours,
        result.coverage.never_started,
    ) == (88, 0, 0)


def test_jobs_left_running_are_pointed_out(store, write):
    other = write("x.txt", table(HEADER, (9, "c", "FAILED", at(7), at(7), at(8), 1, "n1")))
    assert wattback.import_history(other, output=store).stale == 1


@pytest.mark.parametrize("spans", [[(0, 2), (0, 4), (0, 6)], [(n, n + 1) for n in range(6)]])
def test_pbs_imports_end_as_one_audit_does(data, tmp_path, spans):
    days = sorted((data / "jobs/pbs-iu-mason/accounting").iterdir())[:6]
    for first, stop in spans:
        assert wattback.import_history(days[first:stop], output=tmp_path / "s").stale == 0
    stored, direct = wattback.audit(tmp_path / "s"), wattback.audit(days)
    assert wh(stored) == close(wh(direct)) and stored.coverage.attempts == direct.coverage.attempts
