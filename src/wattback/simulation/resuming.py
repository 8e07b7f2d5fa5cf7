"""Tells from a log whether interrupted jobs began again from nothing, or resumed their work.

A retry that begins again lasts as long as the whole work, so it is never shorter than a run before
it. One that resumes lasts what is left, so it is the runs together that have the usual length.
"""

from collections.abc import Mapping

import numpy as np

from wattback.core.arrays import Flags, Floats, Ints, Records
from wattback.simulation.kernel import records as k
from wattback.simulation.sorting import by_group, numbered

_ALIKE = 0.1  # run times within this share of each other count as the same
# If jobs resumed from points spread evenly over their work, half of the retries would be shorter
# than the run before. So five in a row that are not would happen by chance 3% of the time.
_ENOUGH_CHAINS = 5
_RESUMED_SHARE = 0.1  # of a group's interrupted time, above which the group counts as resuming
_GROUPS = (("queue", "user", "name"), ("queue", "user"), ("queue",), ())  # narrowest first


def began_again(tasks: Records, final: Ints, saved: Flags) -> Flags:
    """Return for each task whether the log shows that its chain's last run did all of the work.

    `final` is that last run, and `saved` marks runs for which the log records saved work. A chain
    is judged by its own lengths, or else by the narrowest group of like jobs that can tell.
    """
    interrupted = np.flatnonzero(final != np.arange(len(tasks)))
    verdict = np.zeros(len(tasks), bool)
    if not len(interrupted):
        return verdict
    lasted = (tasks["end"] - tasks["start"]).astype(float)
    ends, chain = np.unique(final[interrupted], return_inverse=True)
    last, lost = lasted[ends], np.bincount(chain, lasted[interrupted]).astype(float)
    longest = np.zeros(len(ends))
    np.maximum.at(longest, chain, lasted[interrupted])
    usual = _usual_length(tasks, lasted, ends)
    last_off, total_off = np.abs(last - usual), np.abs(last + lost - usual)
    # Only a run that completed shows the length of the work.
    completed = tasks["outcome"][ends] == k.COMPLETED
    adds_up = (total_off <= _ALIKE * usual) & (last_off > _ALIKE * usual)
    resumed = completed & (adds_up | (last < (1 - _ALIKE) * longest))
    resumed |= np.bincount(chain, saved[interrupted]) > 0
    again = completed & ~resumed & (last_off <= _ALIKE * usual) & (total_off > _ALIKE * usual)

    undecided = ~resumed & ~again
    for fields in _GROUPS:
        group = groups_of(tasks[ends], fields)
        resumes, enough = _of_groups(group, completed | resumed, resumed, last, lost)
        again |= undecided & enough & ~resumes
        undecided &= ~(enough | resumes)
    verdict[interrupted] = again[chain]
    return verdict


def _of_groups(
    group: Ints, telling: Flags, resumed: Flags, last: Floats, lost: Floats
) -> tuple[Flags, Flags]:
    """Return for each chain whether its group resumes, and whether it has enough chains to tell."""

    def total(values: Floats | Flags) -> Floats:
        return np.asarray(np.bincount(group, values * telling)[group], float)

    count = total(telling)

    def variance(values: Floats) -> Floats:
        return total((values - total(values) / count.clip(1)) ** 2)

    enough = count >= _ENOUGH_CHAINS
    often_resumed = total(lost * resumed) > _RESUMED_SHARE * total(lost)
    # The more was done before, the shorter the retry: the sums vary far less than the retries.
    steady_sums = variance(last + lost) < variance(last) / 2
    return often_resumed | (enough & steady_sums), enough


def _usual_length(tasks: Records, lasted: Floats, ends: Ints) -> Floats:
    """Return for each of `ends` the median length of like jobs that completed at the first try.

    It is NaN where there are none, or where their middle half is not of one length.
    """
    clean = (tasks["outcome"] == k.COMPLETED) & ~tasks["never_started"] & (tasks["retry"] < 0)
    clean[tasks["retry"][tasks["retry"] >= 0]] = False
    rows = np.flatnonzero(clean & np.isin(tasks["name"], tasks["name"][ends]))
    both = np.concatenate([ends, rows])
    group = groups_of({name: tasks[name][both] for name in _GROUPS[0]}, _GROUPS[0])
    wanted, group = group[: len(ends)], group[len(ends) :]
    is_wanted = np.isin(group, wanted)
    rows, group = rows[is_wanted], group[is_wanted]
    order = np.argsort(lasted[rows])
    order = order[by_group(group[order])]
    first, stop = (np.searchsorted(group[order], wanted, side) for side in ("left", "right"))
    lengths, quarter = np.append(lasted[rows][order], np.nan), (stop - first) // 4
    low, median, high = lengths[
        np.array([first + quarter, (first + stop) // 2, stop - 1 - quarter])
    ]
    return np.where((stop > first) & (high - low <= 2 * _ALIKE * median), median, np.nan)


def groups_of(tasks: Records | Mapping[str, Ints], fields: tuple[str, ...]) -> Ints:
    """Return a number for each task, shared by those that agree in these fields."""
    count = len(tasks) if isinstance(tasks, np.ndarray) else len(tasks[fields[0]])
    group = np.zeros(count, np.int64)
    for field in fields:
        codes = tasks[field].astype(np.int64) + 1
        group = numbered(group * (codes.max() + 1) + codes)[1]
    return group
