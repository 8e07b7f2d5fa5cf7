"""The steps at which Prometheus is read."""

from typing import NamedTuple


class SampledPeriod(NamedTuple):
    """A period in epoch seconds, read in steps. A step's point stands for the scrapes before it."""

    since_s: int
    until_s: int
    step_s: int

    @property
    def slack_s(self) -> int:
        """How long a series can be missing and have lost only a scrape or two."""
        return max(300, 3 * self.step_s)
