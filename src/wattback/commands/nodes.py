"""Which nodes can I trust?"""

from datetime import timedelta
from typing import Unpack

from wattback.commands import inputs, options
from wattback.commands.inputs import HistoryOptions
from wattback.commands.options import Files
from wattback.core import checks
from wattback.ledger.anonymise import anonymised
from wattback.reliability.assessment import study
from wattback.reliability.result import Nodes


def nodes(
    *sources: Files,
    horizon: str | timedelta = "7d",
    backtest: bool = False,
    node: str | None = None,
    anonymise: bool = False,
    seed: int = 0,
    **common: Unpack[HistoryOptions],
) -> Nodes:
    """Return each node's record, and its risk of failing in a job of the length `horizon`.

    `sources` are outage records, job logs or both. The other keywords are the command's options,
    among them `cluster`, `outages`, `since` and `until`. Raises `InputError`.
    """
    horizon_s = checks.seconds("--horizon", horizon)
    checks.check_counts(seed=seed)
    settings, reading = inputs.parsed(common, HistoryOptions)
    with options.scratch() as folder:
        history, settings = inputs.loaded(sources, common, settings, reading, folder)
        with inputs.open_engine(history) as engine:
            result = study(engine, history.origin, settings, horizon_s, backtest, node, seed)
    return anonymised(result) if anonymise else result
