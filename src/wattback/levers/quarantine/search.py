"""The quarantine to advise."""

import numpy as np

from wattback.core.units import DAY_S
from wattback.levers.candidates import (
    NO_NAMES,
    NO_STATES,
    Candidate,
    Reason,
    Search,
)
from wattback.levers.quarantine.instructions import instructions
from wattback.levers.quarantine.policy import Quarantine
from wattback.simulation.kernel import records as k

NO_BAD_NODE = Reason("no node stood out for failing jobs")
_SETTINGS = ((12, 7), (12, 30), (18, 7))  # the evidence needed, and the days in quarantine


def candidates(search: Search) -> list[Candidate] | Reason:
    """Return the quarantine that spares most, if some node fails its jobs."""
    workload, scheduler = search.workload, search.scheduler
    if not workload.named:
        return NO_NAMES
    if not workload.has_states:
        return NO_STATES
    if not np.isin(workload.tasks["end_cause"], (k.BY_NODE_FAILURE, k.BY_BAD_NODE)).any():
        return NO_BAD_NODE
    tried = (Quarantine(evidence, days * DAY_S) for evidence, days in _SETTINGS)
    best = max(tried, key=lambda policy: search.spared_j(policy).sum())
    candidate = Candidate(
        "quarantine",
        (best,),
        instructions([], best.for_s, scheduler),
        live=best,
        summary_with_nodes=lambda names: instructions(names, best.for_s, scheduler).summary,
    )
    return [candidate]
