"""Which scheduler a site runs, and so what it can be advised to do."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from wattback.core.errors import InputError

if TYPE_CHECKING:  # which needs Arrow, and `--help` does not
    from wattback.history.history import Origin

SLURM, KUBERNETES, PBS, LSF, SGE = "slurm", "kubernetes", "pbs", "lsf", "sge"
# We read these schedulers' logs, but have tested no setting on them. So advice is given in words.
IN_WORDS = {PBS: "PBS", LSF: "LSF", SGE: "Grid Engine"}
_RELEASE = r"\d\d\.\d\d?(?:\.\d\d?)?"
_GIVEN = re.compile(rf"{KUBERNETES}|{PBS}|{LSF}|{SGE}|{SLURM}(?:-({_RELEASE}))?", re.ASCII)


@dataclass(frozen=True)
class Scheduler:
    """A site's scheduler.

    `name` is null where the log does not tell, and `release` where that is not known.

    `settings` are the site's own values in slurm.conf, by name, or null if they could not be read.
    """

    name: str | None = None
    release: tuple[int, ...] | None = None
    settings: Mapping[str, str] | None = field(default=None, hash=False)

    def is_at_least(self, *release: int) -> bool:
        """Return whether it is known to be this release or a later one."""
        return self.release is not None and self.release >= release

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
        """Which of `warm_pool` and `min_on` its idle timer can be given.

        The count in Slurm's SuspendExcNodes is of idle nodes up to 23.11.3, and of nodes that are
        on from 24.05. The releases between count nodes that are off too, and so may keep none on.
        """
        if self.name in IN_WORDS:
            return ()
        if self.name != SLURM or self.release is None:
            return ("warm_pool", "min_on")
        if self.is_at_least(24, 5):
            return ("min_on",)
        if self.is_at_least(23, 11, 4) or self.release == (23, 11):
            return ()
        return ("warm_pool",)


def scheduler_of(origin: "Origin", given: str | None = None) -> Scheduler:
    """Return the scheduler that --scheduler names, or else the one whose log this is.

    Raises `InputError`.
    """
    name, release = next(iter(origin.traits.schedulers), None), _numbers(origin.slurm_release)
    if given is not None:
        match = _GIVEN.fullmatch(given.strip().lower())
        if not match:
            raise InputError(
                f"--scheduler {given} is not known. Choose slurm, kubernetes, pbs, lsf or sge, or "
                "give Slurm's release too, as in slurm-24.11."
            )
        name = match[0].partition("-")[0]
        named = _numbers(match[1])
        # The input may name the same release more exactly.
        if named and (release or ())[: len(named)] != named:
            release = named
    if name != SLURM:
        return Scheduler(name)
    settings = origin.slurm_settings
    return Scheduler(SLURM, release, None if settings is None else dict(settings))


def _numbers(release: str | None) -> tuple[int, ...] | None:
    match = re.match(_RELEASE, release or "", re.ASCII)
    return tuple(map(int, match[0].split("."))) if match else None
