"""The demo's workload: a month of jobs with a daily rhythm, time-outs and crash loops."""

from dataclasses import dataclass, replace

import numpy as np

from wattback.core.units import DAY_S

DAYS = 30
CRASH_LOOP_USER = "u23"


@dataclass(frozen=True)
class Job:
    """`cpus` and `gpus` are on each node. Left alone, it ends as `state` after `run_s`."""

    submit_s: int
    user: str
    account: str
    name: str
    nodes: int
    cpus: int
    gpus: int
    run_s: int
    limit_s: int
    state: str
    efficiency: float
    resubmits: int = 0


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
        "climate", range(1, 5), "ocean", 9, ((2, 64, 0), (4, 64, 0), (8, 64, 0)), 6, 24, 0.06, 0.93
    ),
    _Team("chemistry", range(5, 11), "relax", 45, ((1, 32, 0), (1, 64, 0)), 5, 12, 0.07, 0.88),
    _Team(
        "genomics",
        range(11, 18),
        "align",
        170,
        ((1, 4, 0), (1, 8, 0), (1, 16, 0)),
        1.2,
        8,
        0.1,
        0.45,
    ),
    _Team(
        "vision",
        range(18, 23),
        "train",
        24,
        ((1, 16, 1), (1, 16, 1), (1, 32, 2), (1, 64, 4)),
        4.5,
        24,
        0.13,
        0.35,
    ),
    _Team("teaching", range(24, 33), "exercise", 60, ((1, 1, 0), (1, 2, 0)), 0.2, 2, 0.2, 0.6),
)


def workload(rng: np.random.Generator) -> list[Job]:
    jobs = [_job(team, at, rng) for team in _TEAMS for at in _arrivals(team.jobs_a_day, rng)]
    loop = Job(
        11 * DAY_S + 17 * 3_600,
        CRASH_LOOP_USER,
        "vision",
        "finetune",
        1,
        32,
        2,
        2_400,
        DAY_S,
        "FAILED",
        0.3,
        95,
    )
    again = replace(loop, submit_s=23 * DAY_S + 9 * 3_600, resubmits=60)
    return sorted([*jobs, loop, again], key=lambda job: job.submit_s)


def _arrivals(jobs_a_day: float, rng: np.random.Generator) -> list[int]:
    """Most in the early afternoon, and fewer at weekends. The month starts on a Tuesday."""
    hours = np.arange(DAYS * 24)
    rate = 1 + 0.85 * np.cos((hours % 24 - 14) * np.pi / 12)
    rate *= np.where((hours // 24 + 1) % 7 >= 5, 0.45, 1)
    starts = np.repeat(hours * 3_600, rng.poisson(rate / rate.mean() * jobs_a_day / 24))
    return list(map(int, starts + rng.integers(3_600, size=len(starts))))


def _job(team: _Team, submit_s: int, rng: np.random.Generator) -> Job:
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
        submit_s,
        user,
        team.account,
        name,
        nodes,
        cpus,
        gpus,
        int(run_s) + 1,
        limit_s,
        state,
        efficiency,
    )
