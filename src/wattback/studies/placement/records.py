"""The arrays of the online simulation. Sizes and room are shares of the largest machine."""

from typing import NamedTuple

import numpy as np

from wattback.core.arrays import Floats, Ints, Records
from wattback.policy import placement

# The rules. PREDICTED is that of policy.placement, and KNOWN is told each VM's true lifetime.
FIRST_FIT, BEST_FIT, PREDICTED, KNOWN = range(4)

# One node's worth of a job. A field that names a row is -1 where there is none.
VM = np.dtype(
    [
        *placement.JOB_FIELDS,
        ("end_s", "f8"),
        ("wide_job", "i8"),  # shared by the parts of a job on several machines
        ("only_kind", "i8"),  # the kind of machine that it is tied to
        ("machine", "i8"),  # where it is now
        ("first_machine", "i8"),  # where it was placed on arrival
        ("next", "i8"),  # the next older VM on its machine
        ("previous", "i8"),  # the next newer one
        ("trains_model", "?"),  # the predictor learns from its end
        ("ended", "?"),
    ],
    align=True,
)
HOST = np.dtype(
    [
        *placement.NODE_FIELDS,
        ("tried_s", "f8"),  # when migration last tried to empty it
        ("kind", "i8"),  # its row of `Cloud.kinds`
        ("vms", "i8"),  # how many it has
        ("first", "i8"),  # the newest of them
        ("place", "i8"),  # its place in `Cloud.with_room`
        ("wide_job", "i8"),  # of the last VM that it took
    ],
    align=True,
)
KIND = np.dtype(
    [
        *placement.NODE_TYPE_FIELDS,
        ("machines", "i8"),  # how many the cluster has
        ("busy", "i8"),  # how many have VMs
        ("lowest", "i8"),  # none of them with a lower number is asleep
    ],
    align=True,
)
MOVE = np.dtype(
    [
        ("time_s", "f8"),
        ("vm", "i8"),
        ("source", "i8"),  # the machine that it left
        ("target", "i8"),  # the machine that it went to
    ],
    align=True,
)
STATE = np.dtype(
    [
        *placement.CHOOSER_FIELDS,
        ("min_size", "3f8"),  # of any VM, in each resource
        ("move_s", "f8"),  # how long one move keeps its source up
        ("rule", "i8"),  # FIRST_FIT, BEST_FIT and so on
        ("busy", "i8"),  # how many machines have VMs
        ("cursor", "i8"),  # the place in `Cloud.with_room` of the machine that was chosen last
        # How many rows are used in the array of `Cloud` that has the same name.
        ("hosts", "i8"),
        ("with_room", "i8"),
        ("moves", "i8"),
    ],
    align=True,
)


class Cloud(NamedTuple):
    """The whole state of one simulation."""

    vms: Records  # VM, in order of start
    hosts: Records  # HOST
    kinds: Records  # KIND, in the order in which to open them
    with_room: Ints  # the busy machines that have room for the smallest VM
    model: Floats  # of run times, from predict.runtimes
    moves: Records  # MOVE
    state: Records  # STATE: one row
