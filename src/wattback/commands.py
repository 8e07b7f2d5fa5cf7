"""The library's functions: one for each command. They return results and print nothing."""

from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from wattback import options
from wattback.errors import InputError
from wattback.generate import demo_cluster
from wattback.history.history import History
from wattback.ledger.anonymise import anonymised
from wattback.ledger.audit import audit_history
from wattback.ledger.engine import DuckDB
from wattback.ledger.pricing import survey
from wattback.ledger.result import Audit
from wattback.ledger.settings import Settings
from wattback.options import Columns, File, Files, Moment
from wattback.readers import formats
from wattback.readers.intake import ReadOptions
from wattback.readers.slurm.fetch import fetch
from wattback.report.cluster_toml import cluster_toml
from wattback.units import from_us, to_us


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
    price: float | str | None = None,
    carbon: float | str | None = None,
    slurm: bool = False,
    anonymise: bool = False,
    per_attempt: bool = False,
) -> Audit:
    """Where did the energy go?

    `sources` are logs or folders of them; the other arguments are the command's options.
    With `per_attempt`, `tables["attempts"]` has each attempt's energy. Raises `InputError`.
    """
    settings = options.settings_of(cluster, timezone, since, until, price, carbon)
    reading = options.read_options(settings, format, columns, dates, decimal)
    if slurm:
        if settings.since_us is None:
            raise InputError("--slurm needs --since, such as --since 30d.")
        now_us = to_us(datetime.now(UTC).replace(microsecond=0))
        settings = replace(settings, until_us=min(settings.until_us or now_us, now_us))
    with options.scratch() as folder:
        history = _history(sources, outages, reading, settings if slurm else None, folder)
        with closing(DuckDB(history, folder)) as engine:
            result = audit_history(engine, history.origin, settings, per_attempt)
    return anonymised(result) if anonymise else result


def init(
    *sources: Files,
    timezone: str | None = None,
    format: str | None = None,
    columns: Columns | None = None,
    dates: str | None = None,
    decimal: str | None = None,
) -> str:
    """The text of a commented cluster.toml for the nodes in these logs or inventories."""
    settings = options.settings_of(None, timezone)
    reading = options.read_options(settings, format, columns, dates, decimal)
    with options.scratch() as folder:
        history = _history(sources, None, reading, None, folder)
        with closing(DuckDB(history, folder)) as engine:
            _, fleet = survey(engine, settings)
    return cluster_toml(fleet, settings.tz.key)


def demo(folder: File | None = None, *, seed: int = 1) -> Audit:
    """Generate a month of a cluster as Slurm would log it, in `folder` if given, and audit it."""
    with options.scratch() as spare:
        jobs, events, cluster = demo_cluster.write(Path(folder or spare), seed)
        result = audit(jobs, outages=events, cluster=cluster, price=0.25, carbon=350)
    return replace(result, generated=True)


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
        return formats.read(names, outage_names, reading, folder)
    fetched = fetch(from_us(fetch_for.since_us or 0), from_us(fetch_for.until_us or 0), folder)
    history = formats.read(
        [*names, *fetched.files], outage_names, replace(reading, fetched=True), folder
    )
    warnings = (*fetched.warnings, *history.origin.warnings)
    return replace(
        history, origin=replace(history.origin, warnings=warnings, partial=fetched.partial)
    )
