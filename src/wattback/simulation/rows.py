"""Fetches a History's attempts in the order of submission, in as little memory as they allow."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wattback.core.arrays import Ints
from wattback.ledger.engine import DuckDB
from wattback.ledger.lines import CODE
from wattback.simulation import mapped

# Jobs that never started are in the queue too: a policy must not learn that all there will start.
_JOB = 'CASE WHEN job IS NULL THEN hash(attempt) ELSE hash(cluster, job, "user") END'
# Orders jobs submitted at one instant. The log's own order would tell of their starts or ends.
_TIE = "hash(job, task)"
_TASKS = f"""
SELECT job AS id, task, attempt, chain, {_JOB} AS job, {_TIE} AS tie, "user", name, queue,
       CASE WHEN eligible_us > submit_us THEN greatest(0, least(eligible_us, start_us) - submit_us)
       END AS hold_us,
       account, priority, CAST(cause AS TINYINT) AS cause, CAST(line AS TINYINT) AS line,
       false AS never_started, start_us, end_us,
       least(coalesce(submit_us, start_us), start_us) AS submit_us, limit_s, node_count, nodes,
       continued, exclusive, saved_s, node_cpus, node_gpus, cpus, gpus,
       CASE WHEN cpu_held_s IS NULL THEN memory_bytes END AS memory_bytes,
       CASE WHEN end_us > start_us THEN least(1e0, run_s * 1e6 / (end_us - start_us)) END AS awake,
       energy_j * 1e6 / nullif(end_us - start_us, 0) AS metered_w
FROM classified WHERE start_us NOTNULL
UNION ALL BY NAME
SELECT job AS id, task, attempt, {_JOB} AS job, {_TIE} AS tie, "user", name, queue, account,
       priority, true AS never_started, end_us AS start_us, end_us, submit_us, limit_s,
       node_count, cpus, gpus, memory_bytes, exclusive
FROM attempts WHERE NOT ran AND end_us > submit_us"""
# Tasks are sorted as a scheduler numbers them, so that no result depends on the order of the rows.
# Only the keys are sorted, since whole rows would not fit in DuckDB's memory.
_ORDER = (
    f"SELECT attempt FROM ({_TASKS}) ORDER BY submit_us, length(id), id, task, start_us, attempt"
)
_UNSORTED = f"SELECT * EXCLUDE (id, task) FROM ({_TASKS})"
_OUTLINE = f"SELECT min(submit_us), bool_or(cause = {CODE['failed']}) FROM ({_TASKS})"


def outline(engine: DuckDB) -> tuple[int, bool]:
    """Return the first submission, and whether any job crashed."""
    first_us, has_crashes = (column[0].as_py() for column in engine.fetch(_OUTLINE).columns)
    return first_us, bool(has_crashes)


class Rows:
    """The columns of the tasks, each of which is sorted only when it is asked for.

    The engine must have the view `classified`. `names` are those of the nodes.
    """

    def __init__(self, engine: DuckDB, names: pa.Array) -> None:
        self.attempts: Ints = engine.fetch(_ORDER)["attempt"].to_numpy()
        self._table, self._names = mapped.table(engine.batches(_UNSORTED), len(self)), names
        row_of = np.empty(self.attempts.max() + 1, np.int32)
        row_of[self._table["attempt"].to_numpy()] = np.arange(len(self))
        self._order = pa.array(row_of[self.attempts])

    def __len__(self) -> int:
        return len(self.attempts)

    def __getitem__(self, name: str) -> pa.Array:
        """Return a column in the order of submission. `nodes` are places among the names."""
        column = self._table[name]
        if name == "nodes":
            column = pa.chunked_array(map(self._places, column.chunks))
        if column.null_count == len(column):
            return pa.nulls(len(column), column.type)
        joined = column.combine_chunks()
        mapped.release()
        return joined.take(self._order)

    def _places(self, nodes: pa.ListArray) -> pa.ListArray:
        places = pc.index_in(nodes.values, self._names)
        return pa.ListArray.from_arrays(nodes.offsets, places, mask=nodes.is_null())
