"""How many nodes should be on?"""

from dataclasses import replace
from typing import Unpack

from wattback.commands import inputs, options
from wattback.commands.inputs import CommonOptions
from wattback.commands.options import Files
from wattback.core import checks, parallel
from wattback.core.checks import Duration
from wattback.core.errors import InputError
from wattback.ledger.anonymise import anonymised
from wattback.levers import policy_file
from wattback.levers.candidates import PlanLimits
from wattback.levers.schedulers import scheduler_of
from wattback.policy.limits import SLEEPS_A_DAY
from wattback.readers.series import demand
from wattback.readers.slurm.limits import SlurmLimits
from wattback.simulation import size
from wattback.studies.capacity.job_log import study
from wattback.studies.capacity.result import Capacity
from wattback.studies.capacity.series import study as study_series


def capacity(
    *sources: Files,
    max_wait: Duration = "10s",
    max_cycles: int = SLEEPS_A_DAY,
    reschedule: bool = False,
    slurm_limits: Files | None = None,
    nodes: int | None = None,
    scheduler: str | None = None,
    seed: int = 0,
    anonymise: bool = False,
    **common: Unpack[CommonOptions],
) -> Capacity:
    """Compare ways to switch idle nodes off, each tuned to a mean added wait of `max_wait`.

    `sources` are job logs, or one demand series for a fleet of `nodes`. `scheduler` is slurm,
    kubernetes, pbs, lsf or sge, where the log does not tell. Raises `InputError`.
    """
    checks.check_counts(max_cycles=max_cycles, nodes=nodes, seed=seed)
    limits = PlanLimits(checks.seconds("--max-wait", max_wait, 0), max_cycles)
    stated = options.slurm_limits(slurm_limits)
    result = _capacity(sources, common, limits, reschedule, stated, nodes, scheduler, seed)
    return anonymised(result) if anonymise else result


def _capacity(
    sources: tuple[Files, ...],
    common: CommonOptions,
    limits: PlanLimits,
    reschedule: bool,
    stated: SlurmLimits | None,
    nodes: int | None,
    scheduler: str | None,
    seed: int,
) -> Capacity:
    with options.scratch() as folder:
        settings, reading = inputs.prepared(common, folder)
        if series := demand.read(options.paths(*sources), reading, folder):
            given = {"--reschedule": reschedule, "--scheduler": scheduler, "--slurm-limits": stated}
            if option := next(filter(given.get, given), None):
                raise InputError(f"{option} needs a job log, and this is a demand series.")
            return study_series(series, settings, limits.wait_s, nodes, limits.cycles)
        if nodes is not None:
            raise InputError("--nodes is for a demand series. For a job log, give --cluster.")
        history, settings = inputs.loaded(sources, common, settings, reading, folder)
        site_scheduler = scheduler_of(history.origin, scheduler)
        with (
            size.prepared(history, settings, stated, size.SEARCH) as workload,
            parallel.workers(size.threads(history, settings)),
        ):
            result, prediction = study(workload, reschedule, limits, seed, site_scheduler)
    if not prediction:
        return result
    file = policy_file.PolicyFile((prediction.policy,), prediction.kwh_a_day, limits.wait_s)
    return replace(result, policy_file=policy_file.dumps(file))
