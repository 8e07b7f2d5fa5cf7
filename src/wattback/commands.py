"""The library's functions: one for each command. They return results and print nothing."""

from dataclasses import replace
from datetime import timedelta
from functools import partial
from pathlib import Path

from wattback import inputs, options
from wattback.availability.result import Nodes
from wattback.availability.study import study
from wattback.energy.tariff import Rates
from wattback.errors import InputError
from wattback.generate import demo_cluster
from wattback.ledger import calibrate
from wattback.ledger.anonymise import anonymised
from wattback.ledger.audit import audit_history
from wattback.ledger.month import KEYS, monthly
from wattback.ledger.pricing import survey
from wattback.ledger.result import Audit
from wattback.ledger.settings import Settings
from wattback.options import Columns, File, Files, Moment
from wattback.readers import importing
from wattback.report.cluster_toml import cluster_toml


def audit(
    *sources: Files,
    cluster: File | None = None,
    outages: Files | None = None,
    since: Moment | None = None,
    until: Moment | None = None,
    timezone: str | None = None,
    format: str | None = None,
    columns: Columns | None = None,
    dates: str | None = None,
    decimal: str | None = None,
    price: float | File | None = None,
    price_column: str | None = None,
    price_unit: str | None = None,
    carbon: float | File | None = None,
    carbon_column: str | None = None,
    carbon_unit: str | None = None,
    month: str | None = None,
    by: str | None = None,
    meter: File | None = None,
    meter_unit: str | None = None,
    slurm: bool = False,
    engine: str = "duckdb",
    master: str | None = None,
    anonymise: bool = False,
    per_attempt: bool = False,
) -> Audit:
    """Where did the energy go?

    `sources` are logs or folders of them; the other arguments are the command's options.
    With `per_attempt`, `tables["attempts"]` has each attempt's energy. Raises `InputError`.
    """
    settings = options.settings_of(cluster, timezone, since, until)
    reading = options.read_options(settings, format, columns, dates, decimal)
    inputs.check_month(settings, month, by)
    opener = inputs.engine_opener(engine, master)
    fetch_for = inputs.slurm_period(settings, month) if slurm else None
    settings = replace(settings, until_us=fetch_for.until_us) if fetch_for else settings
    with options.scratch() as folder:
        rates = Rates(
            options.rate("price", price, price_column, price_unit, reading, folder),
            options.rate("carbon", carbon, carbon_column, carbon_unit, reading, folder),
        )
        settings = replace(settings, rates=rates)
        meters = options.meters(meter, meter_unit, reading, folder)
        history = inputs.history_of(sources, outages, reading, fetch_for, folder)

        def run(settings: Settings, in_full: bool) -> Audit:
            extras = (per_attempt, meters) if in_full else (False, None)
            with inputs.open_engine(history, opener) as sql:
                return audit_history(sql, history.origin, settings, *extras)

        result = monthly(run, settings, month, by or KEYS[0]) if month else run(settings, True)
    return anonymised(result) if anonymise else result


def init(
    *sources: Files,
    timezone: str | None = None,
    format: str | None = None,
    columns: Columns | None = None,
    dates: str | None = None,
    decimal: str | None = None,
    meter: File | None = None,
    meter_unit: str | None = None,
) -> str:
    """The text of a commented cluster.toml for the nodes in these logs or inventories.

    Watts are fitted to the readings in `meter`, or else to any that the jobs have.
    """
    settings = options.settings_of(None, timezone)
    reading = options.read_options(settings, format, columns, dates, decimal)
    with options.scratch() as folder:
        meters = options.meters(meter, meter_unit, reading, folder)
        history = inputs.history_of(sources, None, reading, None, folder)
        engines = partial(inputs.open_engine, history)
        with engines() as engine:
            queries, fleet = survey(engine, settings)
        fit = None
        if meters:
            fit = calibrate.from_meters(engines, history.origin, settings, fleet, meters)
        elif queries.context["extent"]["metered"]:
            fit = calibrate.from_jobs(engines, history.origin, settings, fleet)
    return cluster_toml(fleet, settings.tz.key, fit)


def import_history(
    *sources: Files,
    output: File,
    outages: Files | None = None,
    since: Moment | None = None,
    until: Moment | None = None,
    timezone: str | None = None,
    format: str | None = None,
    columns: Columns | None = None,
    dates: str | None = None,
    decimal: str | None = None,
    slurm: bool = False,
) -> importing.Stored:
    """Store logs as a History in the folder `output`, or add them to the one that is there."""
    if not slurm and (since, until) != (None, None):
        raise InputError("--since and --until say what to ask of --slurm. Files are stored whole.")
    settings = options.settings_of(None, timezone, since, until)
    reading = options.read_options(settings, format, columns, dates, decimal)
    fetch_for = inputs.slurm_period(settings) if slurm else None
    with options.scratch() as folder:
        history = inputs.history_of(sources, outages, reading, fetch_for, folder)
        return importing.extend(Path(output), history, folder)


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
    seed: int = 0,
) -> Nodes:
    """Which nodes can I trust, for a job of the length `horizon`?

    `sources` are outage records, job logs or both. Raises `InputError`.
    """
    horizon_s = options.duration("--horizon", horizon)
    if seed < 0:
        raise InputError("--seed cannot be negative.")
    settings = options.settings_of(cluster, timezone, since, until)
    reading = options.read_options(settings, format, columns, dates, decimal)
    fetch_for = inputs.slurm_period(settings) if slurm else None
    with options.scratch() as folder:
        history = inputs.history_of(sources, outages, reading, fetch_for, folder)
        with inputs.open_engine(history) as engine:
            settings = fetch_for or settings
            return study(engine, history.origin, settings, horizon_s, backtest, node, seed)


def demo(folder: File | None = None, *, seed: int = 1) -> Audit:
    """Generate a month of a cluster as Slurm would log it, in `folder` if given, and audit it."""
    with options.scratch() as spare:
        jobs, events, cluster = demo_cluster.write(Path(folder or spare), seed)
        result = audit(jobs, outages=events, cluster=cluster, price=0.25, carbon=350)
    return replace(result, generated=True)
