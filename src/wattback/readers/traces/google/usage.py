"""Measured CPU time for Google's attempts, from task usage."""

import shutil
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from wattback.core import progress
from wattback.core.database import literal
from wattback.history.history import write_arrow
from wattback.readers.intake import Intake
from wattback.readers.traces.google.pairing import TASK_BITS

_VALID = f"""coalesce("end" >= start AND rate BETWEEN 0 AND 1e6 AND "end" - start < 1e15
             AND job BETWEEN 0 AND {2 ** (62 - TASK_BITS)}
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
                  FROM usage WHERE {_VALID} GROUP BY ALL)
            TO {literal(str(sums / f"{number}.parquet"))}""")
        db.unregister("usage")
    if not any(sums.iterdir()):
        return
    progress.tell("Matching usage to tasks")
    files = intake.attempt_files[first_file:]
    # One join for the whole trace, in order of attempt, so that each file reads only its own part.
    db.execute(f"""
        CREATE TABLE rates AS
        SELECT attempt, rate
        FROM (SELECT attempt, chain, CAST(nodes[1] AS BIGINT) AS machine_id
              FROM read_parquet({literal(list(map(str, files)))}))
        JOIN (SELECT chain, machine_id, sum(used) / nullif(sum(span), 0) AS rate
              FROM read_parquet({literal(str(sums / "*.parquet"))}) GROUP BY ALL)
            USING (chain, machine_id)
        ORDER BY attempt""")
    shutil.rmtree(sums)
    for path in files:
        attempts = pq.read_table(path, read_dictionary=["job", "task", "user", "state", "outcome"])
        if len(attempts):
            ids = attempts["attempt"].to_numpy()
            own = db.sql(
                f"FROM rates WHERE attempt BETWEEN {ids[0]} AND {ids[-1]}"
            ).to_arrow_table()
            rate = np.full(len(ids), np.nan)
            rate[own["attempt"].to_numpy() - ids[0]] = own["rate"].to_numpy()
            used_s = pa.array(rate * attempts["run_s"].to_numpy(), from_pandas=True)
            table = attempts.drop_columns("cpu_used_s").append_column("cpu_used_s", used_s)
            write_arrow("attempts", [table], path)
    db.execute("DROP TABLE rates")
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
