"""The demo's workload: a month of jobs with a daily rhythm, time-outs and crash loops."""

from dataclasses import dataclass, replace

import numpy as np

from wattback.core.units import DAY_S

DAYS = 30
CRASH_LOOP_USER = "u23"


@dataclass(frozen=True)
class Job:
    """A job as submitted. Left alone, it ends as `state` after `run_s`."""

    submit_s: int
    user: str
    account: str
    name: str
    nodes: int
    cpus: int  # on each node
    gpus: int  # on each node
    run_s: int
    limit_s: int
    state: str
    efficiency: float  # the share of its CPU time that it uses
    resubmits: int = 0  # how often its user submits it again


@dataclass(frozen=True)
class _Team:
    account: str
    users: range
    name: str
    jobs_a_day: float
    shapes: tuple[tuple[int, int, int], ...]  # nodes, CPUs, GPUs
    median_h: float
    limit_h: float
    fail_rate: float
    efficiency: float


_TEAMS = (
    _Team(
        account="climate",
        users=range(1, 5),
        name="ocean",
        jobs_a_day=9,
        shapes=((2, 64, 0), (4, 64, 0), (8, 64, 0)),
        median_h=6,
        limit_h=24,
        fail_rate=0.06,
        efficiency=0.93,
    ),
    _Team(
        account="chemistry",
        users=range(5, 11),
        name="relax",
        jobs_a_day=45,
        shapes=((1, 32, 0), (1, 64, 0)),
        median_h=5,
        limit_h=12,
        fail_rate=0.07,
        efficiency=0.88,
    ),
    _Team(
        account="genomics",
        users=range(11, 18),
        name="align",
        jobs_a_day=170,
        shapes=((1, 4, 0), (1, 8, 0), (1, 16, 0)),
        median_h=1.2,
        limit_h=8,
        fail_rate=0.1,
        efficiency=0.45,
    ),
    _Team(
        account="vision",
        users=range(18, 23),
        name="train",
        jobs_a_day=24,
        shapes=((1, 16, 1), (1, 16, 1), (1, 32, 2), (1, 64, 4)),
        median_h=4.5,
        limit_h=24,
        fail_rate=0.13,
        efficiency=0.35,
    ),
    _Team(
        account="teaching",
        users=range(24, 33),
        name="exercise",
        jobs_a_day=60,
        shapes=((1, 1, 0), (1, 2, 0)),
        median_h=0.2,
        limit_h=2,
        fail_rate=0.2,
        efficiency=0.6,
    ),
)


def workload(rng: np.random.Generator) -> list[Job]:
    """Return the month's jobs in order of submission: each team's, and two crash loops."""
    jobs = [_job(team, at, rng) for team in _TEAMS for at in _arrivals(team.jobs_a_day, rng)]
    loop = Job(
        submit_s=11 * DAY_S + 17 * 3_600,
        user=CRASH_LOOP_USER,
        account="vision",
        name="finetune",
        nodes=1,
        cpus=32,
        gpus=2,
        run_s=2_400,
        limit_s=DAY_S,
        state="FAILED",
        efficiency=0.3,
        resubmits=95,
    )
    again = replace(loop, submit_s=23 * DAY_S + 9 * 3_600, resubmits=60)
    return sorted([*jobs, loop, again], key=lambda job: job.submit_s)


def _arrivals(jobs_a_day: float, rng: np.random.Generator) -> list[int]:
    """Return Poisson submit times [s], most in the early afternoon and fewer at weekends.

    The month starts on a Tuesday.
    """
    hours = np.arange(DAYS * 24)
    rate = 1 + 0.85 * np.cos((hours % 24 - 14) * np.pi / 12)
    rate *= np.where((hours // 24 + 1) % 7 >= 5, 0.45, 1)
    starts = np.repeat(hours * 3_600, rng.poisson(rate / rate.mean() * jobs_a_day / 24))
    return list(map(int, starts + rng.integers(3_600, size=len(starts))))


def _job(team: _Team, submit_s: int, rng: np.random.Generator) -> Job:
    """Return one of a team's jobs. Its run time is lognormal, and a few users submit the most."""
    run_s = 3_600 * team.median_h * rng.lognormal(0, 0.75)
    limit_s = int(team.limit_h * 3_600)
    odds = {"FAILED": team.fail_rate, "OUT_OF_MEMORY": 0.015, "CANCELLED": 0.05}
    state = str(rng.choice([*odds, "COMPLETED"], p=[*odds.values(), 1 - sum(odds.values())]))
    if state != "COMPLETED":
        run_s *= rng.beta(0.5, 1)
    if run_s >= limit_s:
        run_s, state = limit_s + rng.uniform(0, 30), "TIMEOUT"
    user = f"u{team.users[int(len(team.users) * rng.random() ** 2)]:02}"
    nodes, cpus, gpus = team.shapes[rng.integers(len(team.shapes))]
    name = f"{team.name}{rng.integers(1, 40)}"
    efficiency = float(np.clip(rng.normal(team.efficiency, 0.08), 0.02, 1))
    return Job(
        submit_s=submit_s,
        user=user,
        account=team.account,
        name=name,
        nodes=nodes,
        cpus=cpus,
        gpus=gpus,
        run_s=int(run_s) + 1,
        limit_s=limit_s,
        state=state,
        efficiency=efficiency,
    )
