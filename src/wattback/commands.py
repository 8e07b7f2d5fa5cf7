"""The library's functions: one for each command. They return results and print nothing."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from wattback import options
from wattback.energy.tariff import Rates
from wattback.errors import InputError
from wattback.generate import demo_cluster
from wattback.history.history import History
from wattback.ledger import calibrate
from wattback.ledger.anonymise import anonymised
from wattback.ledger.audit import audit_history
from wattback.ledger.engine import DuckDB, Engine
from wattback.ledger.month import KEYS, monthly, spans
from wattback.ledger.pricing import survey
from wattback.ledger.result import Audit
from wattback.ledger.settings import Settings
from wattback.options import Columns, File, Files, Moment
from wattback.readers import importing
from wattback.readers.intake import ReadOptions
from wattback.readers.slurm.fetch import fetch
from wattback.report.cluster_toml import cluster_toml
from wattback.units import DAY_US, from_us, to_us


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
    _check_month(settings, month, by)
    opener = _opener(engine, master)
    fetch_for = _slurm_period(settings, month) if slurm else None
    settings = replace(settings, until_us=fetch_for.until_us) if fetch_for else settings
    with options.scratch() as folder:
        rates = Rates(
            options.rate("price", price, price_column, price_unit, reading, folder),
            options.rate("carbon", carbon, carbon_column, carbon_unit, reading, folder),
        )
        settings = replace(settings, rates=rates)
        meters = options.meters(meter, meter_unit, reading, folder)
        history = _history(sources, outages, reading, fetch_for, folder)

        def run(settings: Settings, in_full: bool) -> Audit:
            extras = (per_attempt, meters) if in_full else (False, None)
            with _engine(history, opener) as sql:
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
        history = _history(sources, None, reading, None, folder)
        engines = partial(_engine, history)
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
    fetch_for = _slurm_period(settings) if slurm else None
    with options.scratch() as folder:
        history = _history(sources, outages, reading, fetch_for, folder)
        return importing.extend(Path(output), history, folder)


def demo(folder: File | None = None, *, seed: int = 1) -> Audit:
    """Generate a month of a cluster as Slurm would log it, in `folder` if given, and audit it."""
    with options.scratch() as spare:
        jobs, events, cluster = demo_cluster.write(Path(folder or spare), seed)
        result = audit(jobs, outages=events, cluster=cluster, price=0.25, carbon=350)
    return replace(result, generated=True)


@contextmanager
def _engine(history: History, opener: Callable[..., Any] = DuckDB) -> Iterator[Engine]:
    """A fresh engine: each prices a History once."""
    with options.scratch() as folder, closing(opener(history, folder)) as engine:
        yield engine


def _opener(engine: str, master: str | None) -> Callable[..., Any]:
    if engine == "spark":
        from wattback.ledger.spark import Spark

        return partial(Spark, master=master)
    if engine != "duckdb":
        raise InputError(f"--engine {engine} is not known. Choose duckdb or spark.")
    if master:
        raise InputError("--master needs --engine spark.")
    return DuckDB


def _check_month(settings: Settings, month: str | None, by: str | None) -> None:
    if by and month is None:
        raise InputError("--by needs --month. For any other period, --tables has by_account.")
    if by and by not in KEYS:
        raise InputError(f"--by {by} is not known. Choose from {', '.join(KEYS)}.")
    if month is not None:
        spans(month, settings.tz)
        if (settings.since_us, settings.until_us) != (None, None):
            raise InputError("--month sets the period. Leave out --since and --until.")


def _slurm_period(settings: Settings, month: str | None = None) -> Settings:
    """What to ask Slurm for. The days around two months show that its log reaches their edges."""
    now_us = to_us(datetime.now(UTC).replace(microsecond=0))
    if month:
        before, asked = spans(month, settings.tz).values()
        if asked[0] >= now_us:
            raise InputError(f"--month {month} has not begun.")
        settings = replace(
            settings, since_us=before[0] - 2 * DAY_US, until_us=asked[1] + 2 * DAY_US
        )
    if settings.since_us is None:
        raise InputError("--slurm needs --since, such as --since 30d.")
    return replace(settings, until_us=min(settings.until_us or now_us, now_us))


def _history(
    sources: tuple[Files, ...],
    outages: Files | None,
    reading: ReadOptions,
    fetch_for: Settings | None,
    folder: Path,
) -> History:
    names, outage_names = options.paths(*sources), options.paths(outages)
    if not fetch_for:
        if not names and not outage_names:
            raise InputError("Name a log, such as sacct.txt, or use --slurm --since 30d.")
        return importing.load(names, outage_names, reading, folder)
    fetched = fetch(from_us(fetch_for.since_us or 0), from_us(fetch_for.until_us or 0), folder)
    history = importing.load(
        [*names, *fetched.files], outage_names, replace(reading, fetched=True), folder
    )
    warnings = (*fetched.warnings, *history.origin.warnings)
    return replace(
        history, origin=replace(history.origin, warnings=warnings, partial=fetched.partial)
    )
