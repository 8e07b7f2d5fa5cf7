"""Puts together jobs that should end together, so that nodes empty sooner."""

from dataclasses import dataclass
from typing import ClassVar

from pydantic import Field

from wattback.levers import Candidate, Candidates, Lever, Options, Reason, Search
from wattback.levers.candidates import NO_NAMES
from wattback.levers.packing.instructions import instructions
from wattback.policy.protocol import AnyPolicy
from wattback.policy.rules import Placement, Rules, Submissions

NO_SHARING = Reason("jobs do not share nodes")
_SHAREABLE_SIZE = 0.5  # in nodes' worth


@dataclass(frozen=True)
class Packing:
    """Places each job by the rule of `policy.placement`, which is also `place`'s default."""

    title: ClassVar[str] = "packing by lifetime"

    def scheduling_rules(self, jobs: Submissions) -> Rules:
        """Return the placement rule, for every job."""
        return Rules(placement=Placement.BY_LIFETIME)


class PackingOptions(Options):
    """Whether to pack jobs."""

    pack: bool = Field(
        False,
        description="Fill busy nodes first, grouping jobs that should end at about the same time.",
    )


class PackingLever(Lever):
    """Packing saves little until emptied nodes are switched off, so it pays beside that."""

    kind = "packing"
    title = "Filling busy nodes first"
    options = PackingOptions
    search_order = (70,)
    pays_beside = ("power",)

    def policies(self, options: PackingOptions, others: tuple[AnyPolicy, ...]) -> list[AnyPolicy]:
        return [Packing()] if options.pack else []

    def candidates(self, search: Search, plan: Candidates) -> list[Candidate] | Reason:
        tasks = search.workload.tasks
        if not search.workload.named:
            return NO_NAMES
        if not (tasks["size"][~tasks["never_started"]] <= _SHAREABLE_SIZE).any():
            return NO_SHARING
        from wattback.simulation import node_memory

        of_memory = tuple(node_memory.assumptions(search.workload))
        return [Candidate(self.kind, (Packing(),), instructions(search.scheduler, of_memory))]


LEVER = PackingLever()
