"""What should I change first?"""

from dataclasses import replace
from typing import Unpack

from wattback import inputs, options
from wattback.advice import study
from wattback.advice import user as users
from wattback.advice.candidates import Reason
from wattback.advice.result import Advice
from wattback.availability.study import study as study_nodes
from wattback.errors import InputError
from wattback.history.history import History
from wattback.inputs import CommonOptions
from wattback.ledger.anonymise import anonymised
from wattback.ledger.audit import audit_history
from wattback.ledger.settings import Settings
from wattback.options import Duration, Files
from wattback.provisioning.schedulers import Scheduler, scheduler_of
from wattback.provisioning.tuning import Limits
from wattback.simulation.run import prepare
from wattback.units import DAY_S


def advise(
    *sources: Files,
    max_wait: Duration = "30s",
    max_cycles: int = 24,
    user: str | None = None,
    scheduler: str | None = None,
    seed: int = 0,
    anonymise: bool = False,
    **common: Unpack[CommonOptions],
) -> Advice:
    """A ranked plan within these limits, each saving proved by replay; or one `user`'s note.

    `scheduler` says whose lines to print, if the log does not tell. Raises `InputError`.
    """
    options.check_counts(max_cycles=max_cycles, seed=seed)
    limits = Limits(options.duration("--max-wait", max_wait, 0), max_cycles)
    with inputs.opened(sources, common) as (history, settings):
        site = scheduler_of(history.origin, scheduler)
        result = _advice(history, settings, limits, site, user, seed)
    return anonymised(result) if anonymise else result


def _advice(
    history: History,
    settings: Settings,
    limits: Limits,
    scheduler: Scheduler,
    user: str | None,
    seed: int,
) -> Advice:
    with inputs.open_engine(history) as engine:
        audit = audit_history(engine, history.origin, settings, per_attempt=user is not None)
    if user is not None:
        note = users.note(audit, user, scheduler)
        return replace(
            study.unreplayed(audit, None, limits, scheduler, None), user=note, upper_bounds=()
        )
    with inputs.open_engine(history) as engine:
        try:
            nodes = study_nodes(engine, history.origin, settings, 2 * DAY_S, seed=seed)
        except InputError:  # it has no node names and no outages
            nodes = None
    if not audit.coverage.timed:
        return study.unreplayed(audit, nodes, limits, scheduler, Reason.NO_TIMES)
    workload = prepare(history, settings)
    return study.study(workload, audit, nodes, limits, scheduler, seed)
