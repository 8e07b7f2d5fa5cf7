"""Where did the energy go?"""

from dataclasses import replace

from wattback.commands import inputs, options
from wattback.commands.options import Columns, File, Files, Moment
from wattback.energy.tariff import Rates
from wattback.ledger.anonymise import anonymised
from wattback.ledger.audit import audit_history
from wattback.ledger.month import KEYS, monthly
from wattback.ledger.result import Audit
from wattback.ledger.settings import Settings
from wattback.readers.series.parsing import Choices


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
    price_time: str | None = None,
    carbon: float | File | None = None,
    carbon_column: str | None = None,
    carbon_unit: str | None = None,
    carbon_time: str | None = None,
    month: str | None = None,
    by: str | None = None,
    meter: File | None = None,
    meter_column: str | None = None,
    meter_unit: str | None = None,
    meter_time: str | None = None,
    slurm: bool = False,
    prometheus: str | None = None,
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
    fetch_for = inputs.fetch_period(settings, slurm, prometheus, month)
    settings = replace(settings, until_us=fetch_for.until_us) if fetch_for else settings
    with options.scratch() as folder:
        rates = Rates(
            options.rate(
                "price", price, Choices(price_column, price_unit, price_time), reading, folder
            ),
            options.rate(
                "carbon", carbon, Choices(carbon_column, carbon_unit, carbon_time), reading, folder
            ),
        )
        settings = replace(settings, rates=rates)
        meters = options.meters(
            meter, Choices(meter_column, meter_unit, meter_time), reading, folder
        )
        history = inputs.history_of(
            sources, outages, reading, fetch_for, folder, prometheus, settings
        )

        def run(settings: Settings, in_full: bool) -> Audit:
            extras = (per_attempt, meters) if in_full else (False, None)
            with inputs.open_engine(history, opener) as sql:
                return audit_history(sql, history.origin, settings, *extras)

        result = monthly(run, settings, month, by or KEYS[0]) if month else run(settings, True)
    return anonymised(result) if anonymise else result
