"""Measured CPU time for Google's attempts, from task usage."""

from collections.abc import Iterable

import pyarrow as pa

from wattback import progress
from wattback.database import literal
from wattback.history.history import write_table
from wattback.readers.google.pairing import TASK_BITS
from wattback.readers.intake import Intake

_VALID = f"""coalesce("end" >= start AND rate >= 0 AND job BETWEEN 0 AND {2 ** (62 - TASK_BITS)}
             AND task BETWEEN 0 AND {2**TASK_BITS - 1} AND machine BETWEEN 0 AND 9e15, false)"""
_BATCH_ROWS = 2_000_000


def add_usage(blocks: Iterable[tuple[str, pa.Table]], intake: Intake, first_file: int) -> None:
    """Give each attempt its task's mean CPU rate on that machine."""
    db = intake.db
    sums = intake.folder / "usage"
    sums.mkdir()
    for number, batch in enumerate(_batches(blocks)):
        db.register("usage", batch)
        intake.flag("usage", "rejected", "a value is missing or out of range", f"NOT {_VALID}")
        db.execute(f"""
            COPY (SELECT (CAST(job AS BIGINT) << {TASK_BITS}) + CAST(task AS BIGINT) AS chain,
                         CAST(machine AS BIGINT) AS machine_id,
                         sum(rate * ("end" - start)) AS used, sum("end" - start) AS span
                  FROM usage WHERE {_VALID} GROUP BY ALL ORDER BY chain)
            TO {literal(str(sums / f"{number}.parquet"))}""")
        db.unregister("usage")
    if not any(sums.iterdir()):
        return
    for path in intake.attempt_files[first_file:]:
        progress.tell("Matching usage to tasks")
        before = path.rename(path.with_suffix(".before"))
        attempts = f"read_parquet({literal(str(before))})"
        query = f"""
            SELECT a.* REPLACE (used / nullif(span, 0) * run_s AS cpu_used_s) FROM {attempts} a
            LEFT JOIN (SELECT chain, machine_id, sum(used) AS used, sum(span) AS span
                       FROM read_parquet({literal(str(sums / "*.parquet"))})
                       WHERE chain IN (SELECT chain FROM {attempts}) GROUP BY ALL) u
            ON u.chain = a.chain AND machine_id = CAST(nodes[1] AS BIGINT)"""
        write_table(db, "attempts", query, path)
        before.unlink()
    intake.assumptions.append(
        "Attempts of one task on one machine share that task's mean measured CPU rate there."
    )


def _batches(blocks: Iterable[tuple[str, pa.Table]]) -> Iterable[pa.Table]:
    batch: list[pa.Table] = []
    for name, block in blocks:
        file = pa.DictionaryArray.from_arrays(
            pa.repeat(pa.scalar(0, pa.int8()), len(block)), [name]
        )
        batch.append(block.append_column("file", file))
        if sum(map(len, batch)) >= _BATCH_ROWS:
            yield pa.concat_tables(batch)
            batch = []
    if batch:
        yield pa.concat_tables(batch)
