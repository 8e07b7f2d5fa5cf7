"""How much of the machine to take. A login node has many cores, and lets each user have little."""

import os

from wattback.errors import InputError

# Each thread needs its own working memory, so a login node's 128 would not fit.
MOST_THREADS = 4


def threads() -> int:
    """Return how many threads a library may work with: WATTBACK_THREADS, or a few of the cores."""
    wanted = os.environ.get("WATTBACK_THREADS")
    if not wanted:
        return min(MOST_THREADS, _cores())
    if not wanted.isdecimal() or len(wanted) > 3 or int(wanted) == 0:
        raise InputError(f"WATTBACK_THREADS={wanted} is no number from 1 to 999. Write it like 4.")
    return int(wanted)


def _cores() -> int:
    """Return the cores that this process may use, which inside a job are fewer than the node's."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
