"""A cluster.toml from logs."""

from functools import partial
from pathlib import Path
from typing import Unpack

from wattback.commands import inputs, options
from wattback.commands.inputs import HistoryOptions
from wattback.commands.options import File, Files
from wattback.core.errors import InputError
from wattback.ledger import calibrate
from wattback.ledger.pricing import survey
from wattback.readers.series.parsing import Choices
from wattback.report.cluster_toml import cluster_toml, completed


def init(
    *sources: Files,
    meter: File | None = None,
    meter_column: str | None = None,
    meter_unit: str | None = None,
    meter_time: str | None = None,
    **common: Unpack[HistoryOptions],
) -> str:
    """Return the text of a commented cluster.toml for the nodes in these logs or inventories.

    Watts are fitted to the readings in `meter`, or else to any that the jobs have. `slurm` and
    `prometheus` are asked for the period from `since` to `until`, which the fit keeps to.
    With `cluster`, the text is that file's, with what it leaves out or marks as a guess filled in.
    No file is written.
    """
    settings, reading = inputs.parsed(common, HistoryOptions)
    prometheus = common.get("prometheus")
    fetch_for = inputs.fetch_period(settings, common.get("slurm", False), prometheus)
    settings = fetch_for or settings
    if not options.paths(*sources) and not fetch_for:
        raise InputError("Name a job log or an inventory: scontrol show node | wattback init -")
    with options.scratch() as folder:
        meters = options.meters(
            meter, Choices(meter_column, meter_unit, meter_time), reading, folder
        )
        history = inputs.history_of(
            sources, common.get("outages"), reading, fetch_for, folder, prometheus, settings
        )
        engines = partial(inputs.open_engine, history)
        with engines() as engine:
            queries, fleet = survey(engine, settings)
        fit = None
        if meters:
            fit = calibrate.from_meters(engines, history.origin, settings, fleet, meters)
        elif queries.extent.metered:
            fit = calibrate.from_jobs(engines, history.origin, settings, fleet)
    if given := common.get("cluster"):
        return completed(Path(given).read_text(encoding="utf-8-sig"), settings, fleet, fit)
    return cluster_toml(fleet, settings, fit)
