"""Which scheduler a site runs, and so what it can be advised to do."""

from dataclasses import dataclass

from wattback.history.history import Origin

SLURM, KUBERNETES, PBS = "slurm", "kubernetes", "pbs"
_BY_FORMAT = {"sacct": SLURM, "slurm": SLURM, "sonar": SLURM, "kubernetes": KUBERNETES}
_BY_FORMAT |= {"prometheus": KUBERNETES, "pbs": PBS}


@dataclass(frozen=True)
class Scheduler:
    """`name` is null where the log does not tell, and `release` where that is not known."""

    name: str | None = None
    release: tuple[int, ...] | None = None

    @property
    def runs_live(self) -> bool:
        """Whether `wattback run` may drive it."""
        return self.name in (SLURM, KUBERNETES, None)

    @property
    def has_own_timer(self) -> bool:
        """Whether the scheduler itself applies an idle timer, and not `wattback run`."""
        return self.name != KUBERNETES

    @property
    def kept_counts(self) -> tuple[str, ...]:
        """Which of `warm_pool` and `min_on` its idle timer can be given."""
        return () if self.name == PBS else ("warm_pool", "min_on")


def scheduler_of(origin: Origin, given: str | None = None) -> Scheduler:
    """Return the scheduler that --scheduler names, or else the one whose log this is."""
    if given:
        return Scheduler(given.lower())
    found = (n for file in origin.files for f, n in _BY_FORMAT.items() if file.format.startswith(f))
    return Scheduler(next(found, None))
