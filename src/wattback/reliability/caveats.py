"""The warnings and assumptions of a study of nodes."""

from collections.abc import Iterator

from wattback.core.text import counted
from wattback.core.units import HOUR_S
from wattback.reliability.backtest import Backtest
from wattback.reliability.record import OutageRecord
from wattback.reliability.result import OutageCounts
from wattback.reliability.suspects import FALSE_DISCOVERY_RATE


def warnings(
    record: OutageRecord,
    outage_counts: OutageCounts,
    horizon_s: float,
    listed: bool,
    predicted: bool,
) -> Iterator[str]:
    """Yield a warning for each weakness of the outage records.

    `listed` is whether there is an inventory, and `predicted` whether risks were forecast.
    """
    if outage_counts.from_jobs:
        yield (
            "With no failure records, a node's failures are those of its one-node jobs that ended "
            "in NODE_FAIL, and repairs and availability are not known. Give them as --outages "
            "(on Slurm, `sacctmgr show event`)."
        )
    elif not listed:
        yield "There is no inventory, so nodes that the logs never name are left out."
    if outage_counts.beyond_log:
        yield (
            "The jobs, or the period asked for, reach far beyond the outage records. The default "
            "period stops with those; in one that you chose, time with no records counts as up."
        )
    if predicted and horizon_s > (record.until - record.since) / 8:
        yield "The horizon is long for this history, so its risk is extended from a shorter one."
    if outage_counts.merged or outage_counts.zero_length or outage_counts.open:
        yield (
            f"Of the failure records, {outage_counts.merged:,} overlapped another and were merged, "
            f"{outage_counts.zero_length:,} took no time, and {outage_counts.open:,} had not ended."
        )


def assumptions(
    outage_counts: OutageCounts, has_jobs: bool, tested: Backtest | None
) -> Iterator[str]:
    """Yield the assumptions that the figures rest on."""
    yield (
        "Probabilities are modelled, for a failure that begins within the horizon after the log "
        "ends."
    )
    yield "Times up that the period's ends or planned work cut short are censored (Kaplan-Meier)."
    if outage_counts.planned:
        yield (
            f"{counted(outage_counts.planned, 'planned outage')} lower availability, and are no "
            "failures."
        )
    yield "Classes go by availability: dedicated from 90%, temporal from 30%, on demand below."
    if has_jobs:
        yield (
            f"At most {FALSE_DISCOVERY_RATE:.0%} of suspects are expected to be false. A "
            "node's lost energy is that of all its failed runs, as the audit prices them."
        )
    if tested:
        yield (
            "The paper's predictors see each node as up or down every "
            f"{tested.step_s / HOUR_S:.3g} hours."
        )


def about_jobs(has_users: bool, spared_runs: int) -> Iterator[str]:
    """Yield the warnings about the evidence from jobs."""
    if not has_users:
        yield "The jobs have no user, so a long crash loop may look like a bad node."
    if spared_runs:
        yield (
            "At times, jobs failed on nearly every node that they were given. That is taken for a "
            f"fault that they share, and {counted(spared_runs, 'run')} around it convict no node."
        )
