"""What an LSF job's ending means, as SQL over `status` (jStatus) and `exit_info`."""

from wattback.core.database import literal

_EXIT, _DONE = 0x20, 0x40  # JOB_STAT_EXIT and JOB_STAT_DONE. Other bits tell of post-execution.
# The TERM_ constants of lsbatch.h, in the order of their numbers from 1. 0 gives no reason.
_REASONS = (
    ("PREEMPT", "preempted"),
    ("WINDOW", "preempted"),
    ("LOAD", "preempted"),
    ("OTHER", "failed"),
    ("RUNLIMIT", "timed_out"),
    ("DEADLINE", "timed_out"),
    ("PROCESSLIMIT", "failed"),
    ("FORCE_OWNER", "cancelled"),
    ("FORCE_ADMIN", "cancelled"),
    ("REQUEUE_OWNER", "preempted"),
    ("REQUEUE_ADMIN", "preempted"),
    ("CPULIMIT", "timed_out"),
    ("CHKPNT", "cancelled"),
    ("OWNER", "cancelled"),
    ("ADMIN", "cancelled"),
    ("MEMLIMIT", "out_of_memory"),
    ("EXTERNAL_SIGNAL", "failed"),
    ("RMS", "failed"),
    ("ZOMBIE", "node_failure"),
    ("SWAP", "out_of_memory"),
    ("THREADLIMIT", "failed"),
    ("SLURM", "node_failure"),
    ("BUCKET_KILL", "cancelled"),
    ("CTRL_PID", "failed"),
    ("CWD_NOTEXIST", "failed"),
    ("REMOVE_HUNG_JOB", "node_failure"),
    ("ORPHAN_SYSTEM", "cancelled"),
    ("PRE_EXEC_FAIL", "failed"),
    ("DATA", "failed"),
    ("MC_RECALL", "preempted"),
    ("RC_RECLAIM", "preempted"),
)


def _by_ending(done: str, reasons: list[str], exited: str, other: str) -> str:
    """Return SQL that gives one of these words, by how the job ended."""
    return f"""CASE WHEN status & {_DONE} > 0 THEN '{done}'
        WHEN exit_info BETWEEN 1 AND {len(reasons)} THEN ({literal(reasons)})[exit_info]
        WHEN status & {_EXIT} > 0 THEN '{exited}' ELSE '{other}' END"""


STATE = _by_ending("DONE", [f"TERM_{name}" for name, _ in _REASONS], "EXIT", "UNKNOWN")
OUTCOME = _by_ending("completed", [outcome for _, outcome in _REASONS], "failed", "unknown")
