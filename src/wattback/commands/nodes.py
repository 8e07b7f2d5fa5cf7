"""Which nodes can I trust?"""

from datetime import timedelta

from wattback.commands import inputs, options
from wattback.commands.options import Columns, File, Files, Moment
from wattback.core import checks
from wattback.ledger.anonymise import anonymised
from wattback.reliability.assessment import study
from wattback.reliability.result import Nodes


def nodes(
    *sources: Files,
    horizon: str | timedelta = "7d",
    backtest: bool = False,
    node: str | None = None,
    cluster: File | None = None,
    outages: Files | None = None,
    since: Moment | None = None,
    until: Moment | None = None,
    timezone: str | None = None,
    format: str | None = None,
    columns: Columns | None = None,
    dates: str | None = None,
    decimal: str | None = None,
    slurm: bool = False,
    prometheus: str | None = None,
    anonymise: bool = False,
    seed: int = 0,
) -> Nodes:
    """Which nodes can I trust, for a job of the length `horizon`?

    `sources` are outage records, job logs or both. Raises `InputError`.
    """
    horizon_s = checks.seconds("--horizon", horizon)
    checks.check_counts(seed=seed)
    settings = options.settings_of(cluster, timezone, since, until)
    reading = options.read_options(settings, format, columns, dates, decimal)
    fetch_for = inputs.fetch_period(settings, slurm, prometheus)
    with options.scratch() as folder:
        history = inputs.history_of(
            sources, outages, reading, fetch_for, folder, prometheus, settings
        )
        with inputs.open_engine(history) as engine:
            settings = fetch_for or settings
            result = study(engine, history.origin, settings, horizon_s, backtest, node, seed)
    return anonymised(result) if anonymise else result
