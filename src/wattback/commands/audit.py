"""Where did the energy go?"""

from dataclasses import replace
from typing import Unpack

from wattback.commands import inputs, options
from wattback.commands.inputs import CommonOptions
from wattback.commands.options import File, Files
from wattback.ledger.anonymise import anonymised
from wattback.ledger.audit import audit_history
from wattback.ledger.month import KEYS, monthly
from wattback.ledger.result import Audit
from wattback.ledger.settings import Settings
from wattback.readers.series.parsing import Choices


def audit(
    *sources: Files,
    month: str | None = None,
    by: str | None = None,
    meter: File | None = None,
    meter_column: str | None = None,
    meter_unit: str | None = None,
    meter_time: str | None = None,
    engine: str = "duckdb",
    master: str | None = None,
    anonymise: bool = False,
    per_attempt: bool = False,
    **common: Unpack[CommonOptions],
) -> Audit:
    """Return where the energy went, line by line of the ledger.

    `sources` are logs or folders of them. The keywords are the command's options, among them
    `cluster`, `outages`, `since`, `until`, `price` and `carbon`. With `per_attempt`,
    `tables["attempts"]` has each attempt's energy. Raises `InputError`.
    """
    with options.scratch() as folder:
        settings, reading = inputs.prepared(common, folder)
        inputs.check_month(settings, month, by)
        opener = inputs.engine_opener(engine, master)
        prometheus = common.get("prometheus")
        fetch_for = inputs.fetch_period(settings, common.get("slurm", False), prometheus, month)
        settings = replace(settings, until_us=fetch_for.until_us) if fetch_for else settings
        meters = options.meters(
            meter, Choices(meter_column, meter_unit, meter_time), reading, folder
        )
        history = inputs.history_of(
            sources, common.get("outages"), reading, fetch_for, folder, prometheus, settings
        )

        def run(settings: Settings, in_full: bool) -> Audit:
            extras = (per_attempt, meters) if in_full else (False, None)
            with inputs.open_engine(history, opener) as sql:
                return audit_history(sql, history.origin, settings, *extras)

        result = monthly(run, settings, month, by or KEYS[0]) if month else run(settings, True)
    return anonymised(result) if anonymise else result
