"""Gets a command its History, from files, Slurm or Prometheus, and an engine to price it."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any, TypedDict

from wattback.commands import options
from wattback.commands.options import Columns, File, Files, Moment
from wattback.core.errors import InputError
from wattback.core.units import DAY_US, from_us, to_us
from wattback.energy.groups import groups_by_node, name_periods
from wattback.energy.kinds import Facts, describe
from wattback.energy.tariff import Rates
from wattback.history import node_names
from wattback.history.history import Export, History
from wattback.ledger.engine import DuckDB, Engine
from wattback.ledger.month import KEYS, spans
from wattback.ledger.settings import Settings
from wattback.readers import renames
from wattback.readers.importing import importer
from wattback.readers.importing.merging import merge
from wattback.readers.intake import ReadOptions
from wattback.readers.series.parsing import Choices
from wattback.readers.slurm.fetch import fetch


@contextmanager
def open_engine(history: History, opener: Callable[..., Any] = DuckDB) -> Iterator[Engine]:
    """A fresh engine: each prices a History once."""
    with options.scratch() as folder, closing(opener(history, folder)) as engine:
        yield engine


def engine_opener(engine: str, master: str | None) -> Callable[..., Any]:
    if engine == "spark":
        from wattback.ledger.spark import Spark

        return partial(Spark, master=master)
    if engine != "duckdb":
        raise InputError(f"--engine {engine} is not known. Choose duckdb or spark.")
    if master:
        raise InputError("--master needs --engine spark.")
    return DuckDB


def check_month(settings: Settings, month: str | None, by: str | None) -> None:
    if by and month is None:
        raise InputError("--by needs --month. For any other period, --tables has by_account.")
    if by and by not in KEYS:
        raise InputError(f"--by {by} is not known. Choose from {', '.join(KEYS)}.")
    if month is not None:
        spans(month, settings.tz)
        if (settings.since_us, settings.until_us) != (None, None):
            raise InputError("--month sets the period. Leave out --since and --until.")


def fetch_period(
    settings: Settings, slurm: bool, prometheus: str | None, month: str | None = None
) -> Settings | None:
    """What to ask Slurm or Prometheus for, if either is to be asked."""
    if prometheus is None:
        return slurm_period(settings, month) if slurm else None
    if slurm:
        raise InputError("--slurm and --prometheus name two clusters. Choose one.")
    return slurm_period(settings, month, "--prometheus")


def slurm_period(settings: Settings, month: str | None = None, option: str = "--slurm") -> Settings:
    """What to ask for. The days around two months show that the log reaches their edges."""
    now_us = to_us(datetime.now(UTC).replace(microsecond=0))
    if month:
        before, asked = spans(month, settings.tz).values()
        if asked[0] >= now_us:
            raise InputError(f"--month {month} has not begun.")
        settings = replace(
            settings, since_us=before[0] - 2 * DAY_US, until_us=asked[1] + 2 * DAY_US
        )
    if settings.since_us is None:
        raise InputError(f"{option} needs --since, such as --since 30d.")
    return replace(settings, until_us=min(settings.until_us or now_us, now_us))


def history_of(
    sources: tuple[Files, ...],
    outages: Files | None,
    reading: ReadOptions,
    fetch_for: Settings | None,
    folder: Path,
    prometheus: str | None,
    settings: Settings,
) -> History:
    """Return the History to study, in which each node has one name."""
    history = as_read(sources, outages, reading, fetch_for, folder, prometheus)
    return node_names.with_unique_names(
        history, name_periods(settings.config, settings.tz), folder / "renamed"
    )


def as_read(
    sources: tuple[Files, ...],
    outages: Files | None,
    reading: ReadOptions,
    fetch_for: Settings | None,
    folder: Path,
    prometheus: str | None = None,
) -> History:
    names, outage_names = options.paths(*sources), options.paths(outages)
    if fetch_for and prometheus is not None:
        files = (
            importer.load(names, outage_names, reading, folder) if names or outage_names else None
        )
        history = _from_prometheus(prometheus, fetch_for, reading, folder / "prometheus")
        return merge(files, history, folder / "with-files") if files else history
    if not fetch_for:
        if not names and not outage_names:
            raise InputError("Name a log, such as sacct.txt, or use --slurm --since 30d.")
        history = importer.load(names, outage_names, reading, folder)
        renames.refuse_unused(reading, history.origin.files)
        return history
    fetched = fetch(from_us(fetch_for.since_us or 0), from_us(fetch_for.until_us or 0), folder)
    history = importer.load(
        [*names, *fetched.files], outage_names, replace(reading, fetched=True), folder
    )
    seen = Export(to_us(fetched.complete_since), fetch_for.until_us or 0)
    origin = replace(
        history.origin,
        warnings=(*fetched.warnings, *history.origin.warnings),
        partial=fetched.partial or history.origin.partial,
        exports=(*history.origin.exports, seen) if names else (seen,),
        slurm_release=fetched.release or history.origin.slurm_release,
        slurm_settings=fetched.settings,
    )
    return replace(history, origin=origin)


def _from_prometheus(url: str, asked: Settings, reading: ReadOptions, folder: Path) -> History:
    from wattback.readers.prometheus import reader, use

    groups = groups_by_node(asked.config)
    hardware = use.Hardware(
        lambda node, card: describe(groups.get(node), Facts(gpus=1, gpu_model=card)).gpu_watts,
        {group.meter_covers for group in asked.config.nodes} == {"cpu"},
    )
    return reader.read(url, (asked.since_us or 0, asked.until_us or 0), hardware, reading, folder)


class ReadingOptions(TypedDict, total=False):
    timezone: str | None
    format: str | None
    columns: Columns | None
    dates: str | None
    decimal: str | None


class CommonOptions(ReadingOptions, total=False):
    """The options that say which History to study, and what its energy costs: as for `audit`."""

    slurm: bool
    prometheus: str | None
    cluster: File | None
    outages: Files | None
    since: Moment | None
    until: Moment | None
    price: float | File | None
    price_column: str | None
    price_unit: str | None
    price_time: str | None
    carbon: float | File | None
    carbon_column: str | None
    carbon_unit: str | None
    carbon_time: str | None


def prepared(given: CommonOptions, folder: Path) -> tuple[Settings, ReadOptions]:
    """What to price with, and how to read."""
    if unknown := given.keys() - CommonOptions.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    get: Callable[[str], Any] = given.get
    settings = options.settings_of(*map(get, ("cluster", "timezone", "since", "until")))
    reading = options.read_options(settings, *map(get, ("format", "columns", "dates", "decimal")))

    def choices(name: str) -> Choices:
        return Choices(get(f"{name}_column"), get(f"{name}_unit"), get(f"{name}_time"))

    price, carbon = (
        options.rate(name, get(name), choices(name), reading, folder)
        for name in ("price", "carbon")
    )
    return replace(settings, rates=Rates(price, carbon)), reading


@contextmanager
def opened(sources: tuple[Files, ...], given: CommonOptions) -> Iterator[tuple[History, Settings]]:
    """The History of these sources, which lasts as long as the context, and its settings."""
    with options.scratch() as folder:
        yield loaded(sources, given, *prepared(given, folder), folder)


def loaded(
    sources: tuple[Files, ...],
    given: CommonOptions,
    settings: Settings,
    reading: ReadOptions,
    folder: Path,
) -> tuple[History, Settings]:
    """As `opened`, for a caller who has `prepared` already."""
    prometheus = given.get("prometheus")
    fetch_for = fetch_period(settings, given.get("slurm", False), prometheus)
    history = history_of(
        sources, given.get("outages"), reading, fetch_for, folder, prometheus, settings
    )
    return history, fetch_for or settings
