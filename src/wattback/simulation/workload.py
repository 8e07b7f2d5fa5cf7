"""A History as the kernel's arrays: its attempts, its nodes, and their outages."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from wattback.core.arrays import Flags, Floats, Ints, Records
from wattback.core.spells import Spells
from wattback.core.units import DAY_US
from wattback.history.history import History, Span
from wattback.history.schema import OUTAGE_KINDS, OUTCOMES
from wattback.ledger.doubts import DoubtfulIdle
from wattback.ledger.extent import Extent
from wattback.ledger.fleet import Fleet, Node
from wattback.ledger.settings import Settings
from wattback.ledger.window import Window
from wattback.policy.view import Site
from wattback.readers.slurm.limits import SlurmLimits
from wattback.simulation import mapped
from wattback.simulation.site_rules.record import SiteRules
from wattback.simulation.site_rules.submitters import Submitters

if TYPE_CHECKING:
    from wattback.simulation.run import Trace


@dataclass(frozen=True, eq=False)
class Outages:
    """The times at which nodes were out of service.

    `kind` is a place in OUTAGE_KINDS, or past them while a node is not in the cluster.
    """

    spells: Spells
    kind: Ints


@dataclass(frozen=True, eq=False)
class Workload:
    """A History that is ready to replay. Its times are microseconds after `origin_us`.

    Arrays that are not marked otherwise have one element for each task.
    """

    history: History
    settings: Settings
    window: Window
    extent: Extent  # of the log
    last_submit_us: int  # in epoch microseconds
    fleet: Fleet
    members: tuple[Node, ...]  # the nodes to replay on
    site: Site  # the same nodes, as policies see them
    origin_us: int  # in epoch microseconds
    attempts: Ints  # each task's `attempt` in the History
    jobs: Ints  # shared by the tasks of one array, chain of retries or crash loop
    restarts: Ints  # how often each task's id had been restarted when it began
    unclaimed: Flags  # interrupted and retried, but not shown to have begun again from nothing
    saved_work: Flags  # the log records work that its checkpoints saved
    tasks: Records  # ATTEMPT, of kernel.records
    logged: Records  # LOGGED_NODE
    parts: Records  # PART
    nodes: Records  # NODE_ROW
    families: Records  # FAMILY
    eligible: Flags  # whether each family may use each group of nodes
    watts: Floats  # each task's, with the idle power of its share
    useful: Flags  # whether the ledger counts its end as completed
    metered_part: Flags  # it has a reading, and only part of a node
    unfit: Flags  # too few of its nodes can hold it
    queues: tuple[str, ...]  # the name of each queue
    outages: Outages
    inferred_failures: Spells  # failures of nodes that only the jobs show
    node_caused_crashes: Spells  # the instants at which a bad node crashed a job
    suspects: tuple[DoubtfulIdle, ...]  # the idle time that is doubtful
    submitters: Submitters
    clusters: frozenset[str]  # the names that the log gives its cluster
    slurm_limits: SlurmLimits | None = None
    site_rules: SiteRules = field(default_factory=SiteRules)  # which only rescheduling follows
    taken_out: Spells | None = None  # when a rule took nodes out; they are among the `outages` too
    requests: Records | None = None  # REQUEST, of simulation.requests, if a rule changed any
    by_model: bool = False  # whether a rule has the model replace every reading
    as_it_ran: "Trace | None" = None  # the baseline, which `run.prepare` has had to replay
    # What is worked out from the History only when it is needed, by the function that does so.
    derived: dict[object, Any] = field(default_factory=dict)
    # Those of `layout.py`. They depend on the tasks and the rules, so `replace` does not copy them.
    layouts: dict[object, Any] = field(default_factory=dict, init=False)
    _columns: dict[str, Records] = field(default_factory=dict, init=False)

    def with_baseline(self, trace: "Trace") -> "Workload":
        """Return the same workload, which keeps this run of it and what was worked out for that."""
        workload = replace(self, as_it_ran=trace)
        workload.layouts.update(self.layouts)
        workload._columns.update(self._columns)
        return workload

    def column(self, name: str) -> Records:
        """Return a read-only copy of one field of the tasks, which is far quicker to go through."""
        if name not in self._columns:
            values = mapped.moved(mapped.column(self.tasks, name))
            values.flags.writeable = False
            self._columns[name] = values
        return self._columns[name]

    @property
    def node_us(self) -> Floats:
        """Each task's size times its logged length."""
        return np.asarray(self.column("size") * (self.column("end") - self.column("start")))

    @property
    def named(self) -> bool:
        """Whether the log names the nodes of any job."""
        return bool(len(self.logged))

    @property
    def has_states(self) -> bool:
        """Whether the log says how jobs ended."""
        tasks = self.tasks
        ended = tasks["outcome"][
            ~tasks["never_started"] & (tasks["outcome"] != OUTCOMES.index("running"))
        ]
        return not len(ended) or bool((ended != OUTCOMES.index("unknown")).any())

    def node_days(self, span: Span) -> float:
        """Return the count of nodes times the days in the span."""
        return len(self.members) * (span[1] - span[0]) / DAY_US

    @property
    def saves_power(self) -> bool:
        """Whether the site switched nodes off itself."""
        return bool((self.outages.kind == OUTAGE_KINDS.index("off")).any())

    @property
    def covered(self) -> list[Span]:
        """The spans of the window in which the log shows all that ran."""
        return self.window.covered
