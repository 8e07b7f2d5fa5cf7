"""What a PBS run's ending means, as SQL over `pbs_runs` with `deleted` and `at_limit`."""

from collections.abc import Mapping

# The two families number their own negative exit statuses differently.
_TORQUE = {"timed_out": (-11, -12), "out_of_memory": (-10,), "node_failure": (-4, -5, -6)}
_PRO = {
    "timed_out": (-28, -29),
    "out_of_memory": (-26, -27, -31),
    "node_failure": (-4, -5, -6, -14, -20),
    "preempted": (-11, -12, -15, -18),
}
_SIGNAL = 256
_KILLS = f"{_SIGNAL + 9}, {_SIGNAL + 15}"
_SHELL_KILLS = f"{128 + 9}, {128 + 15}"


def _cases(dialect: str, statuses: Mapping[str, tuple[int, ...]]) -> str:
    """Return the SQL `WHEN` clauses that map one family's exit statuses to outcomes."""
    return " ".join(
        f"WHEN {dialect} AND status IN ({', '.join(map(str, codes))}) THEN '{outcome}'"
        for outcome, codes in statuses.items()
    )


STATE = f"""CASE ending WHEN 'R' THEN 'RERUN' WHEN 'S' THEN 'RUNNING' WHEN 'Q' THEN 'QUEUED'
    WHEN 'D' THEN 'DELETED' WHEN 'lost' THEN 'MISSING'
    ELSE CASE WHEN status >= {_SIGNAL} THEN 'SIGNAL_' || (status - {_SIGNAL})
              WHEN status > 0 THEN 'EXIT_1_TO_255' WHEN status = 0 THEN 'EXIT_0'
              ELSE 'EXIT_MINUS_' || abs(status::BIGINT) END END"""

OUTCOME = f"""CASE WHEN ending = 'S' THEN 'running' WHEN ending = 'Q' THEN 'pending'
    {_cases("is_pro", _PRO)} {_cases("NOT is_pro", _TORQUE)}
    WHEN ending = 'R' THEN CASE WHEN status < 0 THEN 'failed' ELSE 'preempted' END
    WHEN ending = 'lost' THEN 'unknown'
    WHEN at_limit AND (deleted OR status IN ({_KILLS}, {_SHELL_KILLS})) THEN 'timed_out'
    WHEN ending = 'D' OR deleted OR status IN ({_KILLS}) THEN 'cancelled'
    WHEN status = 0 THEN 'completed' WHEN status NOTNULL THEN 'failed' ELSE 'unknown' END"""
