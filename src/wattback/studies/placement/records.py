"""The arrays of the online simulation. Sizes and room are shares of the largest machine."""

from typing import NamedTuple

import numpy as np

from wattback.core.arrays import Floats, Ints, Records

FIRST_FIT, BEST_FIT, PREDICTED, KNOWN = range(4)
CURVE_STEPS = 20


def _record(sizes: str, real: str, whole: str, curves: str = "") -> np.dtype[np.void]:
    kinds = ((sizes, "3f8"), (real, "f8"), (whole, "i8"), (curves, f"{CURVE_STEPS + 1}f8"))
    return np.dtype([(name, kind) for names, kind in kinds for name in names.split()], align=True)


# `group` is shared by VMs that a tenant starts at once, and `together` is their share of a machine.
# `wide` is shared by the parts of a job on several machines, and `only` is the kind that a VM is
# tied to; both are -1 for none. `teaches` is 0 if the predictor must not learn from its end.
# `left_s` and `stays` (beyond the horizon) are predictions, which stand until `due_s`.
VM = _record(
    "size",
    "start_s end_s limit_s together left_s stays due_s",
    "user name group wide only teaches ended machine first_machine next previous",
)
# `per_unit` is 1 / capacity, or 0 where there is none of a resource or no known limit.
# `place` is in the list of busy machines with room, or -1. `gone_s` is when its VMs should be
# gone, and `empties` the chance that they are within the horizon. `group` and `wide` are those of
# the last VM that it took.
HOST = _record("room per_unit", "gone_s empties due_s tried_s", "kind vms first place group wide")
# In the order to open them. No machine of a kind is asleep below the number `lowest`.
# `power` is its curve at even steps of the CPUs held, in a unit that makes the steepest kind's mean
# slope 1 for a unit of size.
KIND = _record("room per_unit", "", "machines busy lowest", curves="power")
MOVE = _record("", "time_s", "vm source target")
# `least` is the smallest size of any VM in each resource. Of the `pairs` of neighbours in the log
# that have ended, `alike` ran about as long: [0] across groups, and [1] within one. `cursor` is
# the place among machines with room of the one that was chosen last.
STATE = _record(
    "least demand scarcity pairs alike", "now_s move_s", "rule hosts busy roomy cursor moves"
)


class Cloud(NamedTuple):
    vms: Records
    hosts: Records
    kinds: Records
    roomy: Ints
    model: Floats
    moves: Records
    state: Records
