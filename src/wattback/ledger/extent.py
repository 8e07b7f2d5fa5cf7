"""What a History holds, counted before anything is priced.

The ledger reads these counts to leave out the SQL that a log has no use for, and to say what it
had to assume.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Extent:
    """Counts and times of a History's attempts. A time is None if no attempt has one."""

    row_count: int
    last_attempt: int  # the highest row number
    placements: int  # pairs of an attempt that ran and one of its nodes
    clusters: int  # distinct names
    priorities: int  # distinct values

    # Each of these counts attempts.
    ran: int
    running: int  # at the end of the log
    timed: int  # with a start time
    named: int  # that ran, and name their nodes
    metered: int  # with a meter reading
    multi_node: int  # that name more than one node
    exclusive: int  # that held whole nodes, whatever they asked for
    checkpointed: int
    gpu_jobs: int  # that held at least one GPU
    waiting_arrays: int  # rows that stand for an array's tasks which never started
    with_cpus: int  # with a count of CPUs or of CPU-seconds
    with_cpu_time: int
    with_gpus: int  # with a count of GPUs, even of zero
    with_gpu_load: int
    with_gpu_slices: int
    with_node_count: int
    with_node_sizes: int  # with the CPUs or GPUs that they held on each node
    with_waits: int  # with the time at which they became free to start

    first_start_us: int | None
    last_start_us: int | None
    last_end_us: int | None
    longest_us: int | None  # the longest time from a start to its end

    @property
    def span_us(self) -> tuple[int, int] | None:
        """The first start and the last end, or None if the log has no times."""
        if self.first_start_us is None or self.last_end_us is None:
            return None
        return self.first_start_us, self.last_end_us


@dataclass(frozen=True)
class OutageExtent:
    """Counts and times of a History's outages. A time is None if no outage has one."""

    row_count: int
    failures: int
    switch_offs: int
    first_us: int | None
    first_end_us: int | None
    last_us: int | None  # the last start or end

    @property
    def span_us(self) -> tuple[int, int] | None:
        """The first and the last time on record, or None if there are no outages."""
        if self.first_us is None or self.last_us is None:
            return None
        return self.first_us, self.last_us
