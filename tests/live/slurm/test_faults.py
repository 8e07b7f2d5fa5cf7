"""The live loop against a model of Slurm, with random faults. test_live_real_slurm.py does the same
against real ones. For a longer search, set WATTBACK_FAULT_SEEDS=500.
"""

import os

import pytest

from tests.support.fake_cluster import Asks
from tests.support.slurm_faults import Trial
from tests.support.slurm_model import SlurmModel
from wattback.live import service
from wattback.live.journal import Journal
from wattback.live.loop import Loop, Setup
from wattback.live.slurm.adapter import Slurm

SEEDS = int(os.environ.get("WATTBACK_FAULT_SEEDS", "8"))


@pytest.fixture
def model(monkeypatch):
    def start(release="24.11"):
        slurm = SlurmModel(release, [f"cn{n}" for n in range(1, 7)], protected="cn1")
        monkeypatch.setattr("wattback.live.slurm.observation.time", slurm)
        monkeypatch.setattr("wattback.live.slurm.effects.switch.time", slurm)
        monkeypatch.setattr(os, "fsync", lambda _: None)  # no kill here loses the disk's cache
        return slurm

    return start


@pytest.mark.parametrize("seed", range(SEEDS))
def test_random_faults(model, tmp_path, seed):
    trial = Trial(model(("22.05", "24.11")[seed % 2]), tmp_path, seed)
    trial.run(ticks=40)
    assert {"State=POWER_DOWN", "State=POWER_UP"} <= set(trial.commands)


@pytest.fixture
def asleep(model, tmp_path):
    """Return a model whose cn2 wattback has switched off, and a way to run cycles on it."""

    def start(release):
        slurm, policy = model(release), Asks(sleep=(1,))

        def cycles(count):
            for _ in range(count):  # each in a new loop, as from cron
                loop = Loop(
                    Slurm(slurm.call),
                    Setup([policy]),
                    tmp_path,
                    True,
                    clock=slurm.time,
                )
                with loop:
                    loop.cycle()
                slurm.sleep(60)

        cycles(4)
        policy.sleep = ()
        assert slurm.nodes["cn2"].flags == {"POWERED_DOWN"}
        return slurm, cycles

    return start


def update(slurm, *settings):
    slurm.call(["scontrol", "update", "NodeName=cn2", *settings])


@pytest.mark.parametrize(("away_s", "flags"), [(300, set()), (3600, {"DOWN"})])
def test_a_late_boot_is_resumed_unless_it_could_be_a_crash(asleep, away_s, flags):
    slurm, cycles = asleep("24.11")
    slurm.set_boot("cn2", "late")
    update(slurm, "State=POWER_UP")
    slurm.sleep(away_s)
    assert slurm.nodes["cn2"].reason == "Node unexpectedly rebooted"
    cycles(2)
    assert slurm.nodes["cn2"].flags == flags


@pytest.mark.parametrize("boot", ["normal", "late", "never"])
@pytest.mark.parametrize("release", ["22.05", "24.11"])
def test_a_node_under_repair_stays_down_when_a_boot_erases_the_reason(asleep, release, boot):
    slurm, cycles = asleep(release)
    update(slurm, "State=DOWN", "Reason=bad fan")
    cycles(1)
    slurm.set_boot("cn2", boot)
    update(slurm, "State=POWER_UP")
    slurm.sleep(300)
    slurm.set_boot("cn2", "normal")
    slurm.submit(only="cn2")
    cycles(5)
    assert ("DOWN" in slurm.nodes["cn2"].flags, slurm.started) == (True, [])


def test_a_dead_node_is_tried_24_times_for_a_job_then_hourly_and_again_on_release(asleep, tmp_path):
    slurm, cycles = asleep("24.11")
    slurm.set_boot("cn2", "never")
    slurm.submit(only="cn2")
    for _ in range(45):
        cycles(1)
        slurm.sleep(180)  # so each try has failed by the next cycle
    # The 24th failure is seen after 96 minutes. In the other 80 there is one more try.
    assert Journal(tmp_path / "apply").holdings.failures == {"cn2": 25}
    slurm.set_boot("cn2", "normal")
    slurm.cancel_waiting()
    with Loop(Slurm(slurm.call), Setup(), tmp_path, True, clock=slurm.time) as loop:
        assert service.release(loop, lambda _: slurm.sleep(60)) == ({}, True)
    assert slurm.nodes["cn2"].flags == set()
