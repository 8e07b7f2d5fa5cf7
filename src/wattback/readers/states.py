"""What schedulers' words for the end of a job mean."""

from wattback.core.database import Connection, literal
from wattback.history.schema import OUTCOMES

_WORDS = {
    "completed": "COMPLETE CD SUCCESS SUCCEEDED FINISHED PASS",
    "failed": "F FAIL FAILURE ERROR",
    "out_of_memory": "OOM OOMKILLED OUTOFMEMORY",
    "node_failure": "NODE_FAIL NF BOOT_FAIL BF",
    "preempted": "PR REQUEUED RQ REQUEUE_HOLD REQUEUE_FED SPECIAL_EXIT EVICTED",
    "timed_out": "TIMEOUT TIME_OUT TO DEADLINE DL",
    "cancelled": "CANCELED CA KILLED REVOKED RV",
    "running": "SUSPENDED RESIZING COMPLETING CONFIGURING",
    "pending": "PENDING PD QUEUED",
}
_OUTCOME_OF_WORD = {outcome.upper(): outcome for outcome in OUTCOMES} | {
    word: outcome for outcome, words in _WORDS.items() for word in words.split()
}


def outcome_of(state: str | None) -> str:
    """Return the outcome for a state word.

    A word that is cut short with `+` counts only if it can have one meaning.
    """
    if state and state.endswith("+"):
        meanings = {
            outcome for word, outcome in _OUTCOME_OF_WORD.items() if word.startswith(state[:-1])
        }
        return meanings.pop() if len(meanings) == 1 else "unknown"
    return _OUTCOME_OF_WORD.get(state or "", "unknown")


def outcomes(db: Connection, word: str, rows: str) -> str:
    """Return SQL for the outcome of the column `word`, given the values that it has in `rows`."""
    words: dict[str, list[str]] = {}
    for (state,) in db.execute(f"SELECT DISTINCT {word} FROM {rows}").fetchall():
        words.setdefault(outcome_of(state), []).append(state)
    words.pop("unknown", None)
    cases = "".join(
        f" WHEN {word} IN ({', '.join(map(literal, group))}) THEN '{outcome}'"
        for outcome, group in words.items()
    )
    return f"CASE{cases} ELSE 'unknown' END" if cases else "'unknown'"


def words_for(*outcomes: str) -> tuple[str, ...]:
    """Return the state words that mean one of these outcomes."""
    return tuple(word for word, outcome in _OUTCOME_OF_WORD.items() if outcome in outcomes)


def state_word(text: str) -> str:
    """Return SQL that spells a state as one word in capitals, without who cancelled the job."""
    bare = rf"regexp_replace(upper({text}), '\x1b\[[\d;]*M| BY? ?\d*\+?$| \+$', '', 'g')"
    nameless = rf"regexp_replace({bare}, '(?s)^(CANCELL?ED)\s+BY\b.*', '\1')"
    return f"""CASE WHEN {text} IN ('COMPLETED', 'FAILED') THEN {text}
                    ELSE regexp_replace({nameless}, '[ -]+', '_', 'g') END"""
