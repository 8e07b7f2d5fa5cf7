"""The time limit that earlier runs show to be enough."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from wattback.core.units import HOUR_S
from wattback.policy.rules import Rules, Submissions

MARGIN = 1.25  # a judgement; it is narrow because a job that hangs uses all of it


@dataclass(frozen=True)
class RaiseLimits:
    """Raises a job's limit if most time-outs of like jobs were done again under a longer one.

    It asks for `MARGIN` times the longest of those runs, in whole hours, but for no more than they
    did: the site is known to allow that. Whether a program resumes its work is judged on the runs
    that ended by `judged_until_s`, in epoch seconds, or else on the whole log.
    """

    judged_until_s: float | None = None
    title: ClassVar[str] = "longer time limits"
    assumes: ClassVar[str] = (
        "A job's limit rises once most time-outs of its user, name and size were followed by a "
        "longer run that began again from nothing and succeeded. A time-out then finishes only if "
        "the log has such a run after it. Any other runs on to the new limit, for no gain."
    )

    def scheduling_rules(self, jobs: Submissions) -> Rules:
        """Return each job's limit."""
        earlier = jobs.time_outs(self.judged_until_s)
        enough_s = np.ceil(MARGIN * earlier.needed_s / HOUR_S) * HOUR_S
        limit_s = np.minimum(enough_s, np.maximum(earlier.limit_s, earlier.needed_s))
        chosen = (2 * earlier.redone > earlier.count) & (limit_s > jobs.limit_s)
        return Rules(limit_s=np.where(chosen, limit_s, 0)) if chosen.any() else Rules()
