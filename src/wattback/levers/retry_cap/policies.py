"""Limits on how often, and how soon, a job is tried again."""

from dataclasses import dataclass

from wattback.core.text import counted
from wattback.core.units import format_duration
from wattback.policy.rules import Rules, Submissions


@dataclass(frozen=True)
class RetryLimit:
    """Ends a job after this many retries in a row that followed a failure, whatever their ids."""

    max_retries: int

    @property
    def title(self) -> str:
        """How reports name it."""
        return f"at most {self.max_retries} retries"

    def scheduling_rules(self, jobs: Submissions) -> Rules:
        """Return its rule."""
        return Rules(max_retries=self.max_retries)


@dataclass(frozen=True)
class RestartLimit:
    """Ends a job after this many restarts under one id, whatever their cause."""

    max_restarts: int

    @property
    def title(self) -> str:
        """How reports name it."""
        return f"at most {counted(self.max_restarts, 'restart')} under one job id"

    def scheduling_rules(self, jobs: Submissions) -> Rules:
        """Return its rule."""
        return Rules(max_restarts=self.max_restarts)


@dataclass(frozen=True)
class Backoff:
    """Makes a retry wait for `first_s`, and twice as long after each further failure."""

    first_s: float

    @property
    def title(self) -> str:
        """How reports name it."""
        return f"back-off from {format_duration(self.first_s)}"

    def scheduling_rules(self, jobs: Submissions) -> Rules:
        """Return its rule."""
        return Rules(backoff_s=self.first_s)
