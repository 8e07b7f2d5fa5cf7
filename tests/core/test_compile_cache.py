"""The compile cache, tried on a copy of `wattback.core` with one tiny compiled function."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numba
import pytest

import wattback.core
from wattback.core.jit import cache

SCALED = """
from wattback.core.jit import inlined, jit
from wattback.factor import FACTOR

@inlined
def times_factor(value):
    return FACTOR * value

@jit
def scaled(value):
    return times_factor(value)
"""
CALL = "from wattback.scaled import scaled; print(scaled(7), len(scaled.stats.cache_hits))"


@pytest.fixture
def package(tmp_path):
    package = tmp_path / "site/wattback"
    core = Path(wattback.core.__file__).parent
    shutil.copytree(core, package / "core", ignore=shutil.ignore_patterns("__pycache__"))
    (package / "__init__.py").touch()
    (package / "factor.py").write_text("FACTOR = 2\n")
    (package / "scaled.py").write_text(SCALED)
    return package


@pytest.fixture
def run(package, tmp_path):
    """Call the function on 7 in a new process. Return its result, and how it got its code."""

    def run(home=tmp_path / "home"):
        env = {"HOME": str(home), "PYTHONPATH": str(package.parent)}
        command = [sys.executable, "-c", CALL]
        done = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")
        result, hits = map(int, done.stdout.split())
        return result, "loaded" if hits else "compiled"

    return run


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A cache home for `new_folder`, in this process."""
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def new_folder():
    """Return the folder as a new process would find it."""
    return cache.folder.__wrapped__()


def test_a_change_to_a_constant_in_another_module_is_compiled(run, package):
    assert [run(), run()] == [(14, "compiled"), (14, "loaded")]
    (package / "factor.py").write_text("FACTOR = 30\n")
    assert run() == (210, "compiled")
    assert not list(package.rglob("*.nb?"))  # so the install may be read-only


def test_with_no_writable_home_it_compiles_and_saves_nothing(run, tmp_path):
    (tmp_path / "a file").touch()
    assert run(home=tmp_path / "a file/home") == (14, "compiled")  # not even root can make this
    assert not list(tmp_path.rglob("*.nb?"))


def test_damaged_files_are_built_again(run, tmp_path):
    run()
    (index,), (code,) = tmp_path.rglob("*.nbi"), tmp_path.rglob("*.nbc")
    index.write_bytes(index.read_bytes()[:40])
    assert run() == (14, "compiled")
    # One wrong bit leaves the file a valid pickle, with other machine code in it.
    damaged = bytearray(code.read_bytes())
    damaged[200] ^= 1
    code.write_bytes(damaged)
    assert [run(), run()] == [(14, "compiled"), (14, "loaded")]


def test_another_numba_gets_another_folder(home, monkeypatch):
    first = new_folder()
    assert new_folder() == first
    monkeypatch.setattr(numba, "__version__", "0.0.1")
    assert new_folder() not in (first, None)


def test_a_folder_that_others_can_change_is_not_used(home):
    folder = new_folder()
    assert folder.stat().st_mode & 0o777 == 0o700
    home.chmod(0o1777)  # like /tmp, in which only its owner can replace a folder
    assert new_folder() == folder
    home.chmod(0o777)
    assert new_folder() is None
    home.chmod(0o755)
    folder.chmod(0o770)
    assert new_folder() is None


def test_only_our_folders_that_were_not_used_for_weeks_are_removed(home):
    own = new_folder()
    days_unused = {own.name: 99, "wattback-" + "a" * 16: 29, "wattback-" + "b" * 16: 27}
    days_unused["wattback-notes"] = 99
    for name, days in days_unused.items():
        (home / name).mkdir(0o700, exist_ok=True)
        (home / name / "file").touch()
        os.utime(home / name, (time.time() - days * 86_400,) * 2)
    new_folder()
    assert set(days_unused) - {path.name for path in home.iterdir()} == {"wattback-" + "a" * 16}
    assert (own / "file").exists()
