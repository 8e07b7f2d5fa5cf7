"""What every report says of rescheduled figures: how close their baseline came, and their noise."""

from wattback.core.text import counted
from wattback.report.formatting import duration
from wattback.simulation.closeness import Closeness, is_near
from wattback.simulation.noise import WaitNoise


def closeness_text(closeness: Closeness) -> str:
    """Return how a rescheduled baseline's waits compare with the log's."""
    since = f"{closeness.scored.since:%Y-%m-%d}"
    if not closeness.jobs:
        return (
            f"Too few jobs started after {since} to compare our scheduler's waits with the log's."
        )
    ratio = "" if closeness.mean_ratio is None else f" ({closeness.mean_ratio:,.2f} times)"
    ours, logged, our_p95, logged_p95 = (
        duration(round(seconds))
        for seconds in (
            closeness.mean_wait_s,
            closeness.logged_mean_wait_s,
            closeness.p95_wait_s,
            closeness.logged_p95_wait_s,
        )
    )
    weeks = counted(len(closeness.weeks), "week")
    text = (
        f"From {since}, the rescheduled baseline has a mean wait of {ours} against the log's "
        f"{logged}{ratio}, and a 95th percentile of {our_p95} against {logged_p95}. Its mean is "
        f"within a factor of two in {closeness.near_weeks} of {weeks}."
    )
    if not is_near(closeness.mean_wait_s, closeness.logged_mean_wait_s):
        text += " That is far from the log, so do not rely on these waits."
    return text


def noise_text(noise: WaitNoise) -> str:
    """Return how an added wait varied, and whether it can be told from queue noise."""
    low, high = (
        ("-" if edge_s < 0 else "") + duration(round(abs(edge_s), 1))
        for edge_s in (noise.interval_s.low, noise.interval_s.high)
    )
    text = (
        f"The added wait is the mean of {noise.runs} runs with slightly different submit times, "
        f"and lies from {low} to {high} (95%)."
    )
    if noise.within_noise:
        text += " That range holds zero, so these runs cannot tell the wait from the queue's noise."
    return text
