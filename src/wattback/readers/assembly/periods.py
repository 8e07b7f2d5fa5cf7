"""Records the period that each file of jobs saw, and where its unreadable rows may have run."""

from dataclasses import replace

import numpy as np

from wattback.core.database import literal
from wattback.history import exports, spans
from wattback.history.history import Export, Span
from wattback.readers.intake import Intake

NO_JOB = "it has no time and no state, so it is no job"
# Unreadable rows that are a smaller share of the jobs around them hide too little to matter.
_NOTABLE_SHARE = 0.01
# A file whose times follow its line numbers this closely places a row between its neighbours.
_SORTED_CORRELATION = 0.9
_LONG_RUN_QUANTILE = 0.95


def record(intake: Intake) -> None:
    """Add an export for each file. Call it while overlapping files still have all their rows."""
    if exports.recorded_period(intake.blind):
        return
    found = exports.find_exports(intake.db, "SELECT file, start_us, end_us FROM job_rows")
    damaged = intake.db.execute(f"""
        SELECT file, list(DISTINCT line) FROM problem_rows
        WHERE action = 'rejected' AND line IS NOT NULL AND reason <> {literal(NO_JOB)}
        GROUP BY file""").fetchall()
    for file, lines in damaged:
        if file in found:
            gaps = _gaps(intake, file, np.array(lines), found[file])
            found[file] = replace(found[file], gaps=gaps)
    intake.exports += found.values()


def _gaps(intake: Intake, file: str, rejected: np.ndarray, export: Export) -> tuple[Span, ...]:
    """Return the spans in which the rejected lines may have run, to judge by the other rows."""
    rows = intake.db.execute(f"""
        SELECT line, start_us, end_us FROM job_rows
        WHERE file = {literal(file)} AND start_us IS NOT NULL AND end_us IS NOT NULL
        ORDER BY line""").fetchnumpy()
    line, start_us, end_us = (np.asarray(rows[name]) for name in ("line", "start_us", "end_us"))
    if _follows(line, start_us) or _follows(line, end_us):
        long_run_us = int(np.quantile(end_us - start_us, _LONG_RUN_QUANTILE))
        after = np.searchsorted(line, rejected)
        neighbours = np.array([after - 1, after]).clip(0, len(line) - 1)
        earliest = np.minimum(start_us, end_us - long_run_us)[neighbours].min(axis=0)
        latest = np.maximum(end_us, start_us + long_run_us)[neighbours].max(axis=0)
    else:
        earliest = np.full(len(rejected), export.since_us - export.lead_in_us)
        latest = np.full(len(rejected), export.until_us + export.tail_us)
    gaps = np.array(spans.union(zip(earliest.tolist(), latest.tolist(), strict=True)))

    def count_within(times_us: np.ndarray) -> np.ndarray:
        ordered = np.sort(times_us)
        return np.searchsorted(ordered, gaps[:, 1], "right") - np.searchsorted(ordered, gaps[:, 0])

    notable = count_within(earliest) >= _NOTABLE_SHARE * count_within(start_us)
    return tuple((start, end) for start, end in gaps[notable].tolist())


def _follows(line: np.ndarray, times_us: np.ndarray) -> bool:
    """Return whether the times rise, or fall, with the line numbers."""
    if not np.ptp(line) or not np.ptp(times_us):
        return False
    return bool(abs(np.corrcoef(line, times_us)[0, 1]) >= _SORTED_CORRELATION)
