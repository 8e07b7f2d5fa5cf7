"""SWIM's samples of MapReduce jobs. They hold bytes and no run times, so VMs are modelled."""

import re
from collections.abc import Sequence

import pyarrow as pa

from wattback.core.units import GIB
from wattback.readers import plain
from wattback.readers.intake import Intake, ReadOptions
from wattback.readers.source import Source
from wattback.readers.tables import typed
from wattback.readers.tables.columns import Column
from wattback.readers.tables.header import find_layout

_NUMBERS = ("submit_s", "gap_s", "input_bytes", "shuffle_bytes", "output_bytes")
_COLUMNS = (Column("job"), *(Column(name, "number", vital=True) for name in _NUMBERS))
_ROW = r'[\s"]*job\d+([\s",;]+[-+\d.eE]+){5,30}[\s",;]*'
# The trace has no VMs or run times. These four are our own assumptions, and are not measured.
_BYTES_A_VM = 16e9
_MAX_VMS = 200
_BYTES_A_SECOND = 50e6  # for each VM
_START_S = 60


def recognise(source: Source, options: ReadOptions) -> bool:
    """Return whether most of the first lines are a job's name and numbers, with no header."""
    lines = source.head.strip().split("\n", 20)[:20]
    rows = [line for line in lines if re.fullmatch(_ROW, line)]
    return 2 * len(rows) > len(lines) and not find_layout(source, plain.JOB_COLUMNS, options)


def read(sources: Sequence[Source], intake: Intake) -> pa.Table:
    """Return each job's VMs as attempts. For a job that reads, shuffles and writes `bytes`:

        vms = min(_MAX_VMS, 1 + floor(bytes / _BYTES_A_VM))

        run_s = _START_S + bytes / vms / _BYTES_A_SECOND

    This gives a workload of the trace's shape. It does not estimate the jobs' real run times.
    """
    tables = []
    for source in sources:
        layout = typed.layout_of(source, _COLUMNS, intake.options, [[c.name for c in _COLUMNS]])
        typed.load(source, layout, _COLUMNS, intake)
        odd = f"(submit_s BETWEEN 0 AND 1e9 AND least({', '.join(_NUMBERS)}) >= 0"
        odd += " AND input_bytes + shuffle_bytes + output_bytes < 1e17 AND job NOT ILIKE 'total%')"
        odd += " IS NOT TRUE"
        intake.flag("typed", "rejected", "it is a total, or a value is missing or negative", odd)
        query = f"""
            SELECT job, job AS "user", 4e0 AS cpus,
                   CASE WHEN shuffle_bytes > 0 THEN 16e0 ELSE 8e0 END * {GIB} AS memory_bytes,
                   'class ' || ceil(log10(bytes + 1)) AS name,
                   CAST(submit_s * 1e6 AS BIGINT) AS start_us,
                   start_us + 1000000 * CAST({_START_S} + bytes / vms / {_BYTES_A_SECOND} AS BIGINT)
                       AS end_us
            FROM (SELECT *, unnest(range(vms)) FROM (
                SELECT *, input_bytes + shuffle_bytes + output_bytes AS bytes,
                       CAST(least({_MAX_VMS}, 1 + floor(bytes / {_BYTES_A_VM})) AS BIGINT) AS vms
                FROM typed WHERE NOT ({odd})))
            ORDER BY line"""
        tables.append(intake.db.sql(query).to_arrow_table())
    intake.assumptions.append(
        f"SWIM gives bytes and no run times, so VMs are modelled: one for each "
        f"{_BYTES_A_VM / 1e9:g} GB read, shuffled or written, up to {_MAX_VMS}, with 4 CPUs and "
        f"8 GB (16 GB if the job shuffles), at {_BYTES_A_SECOND / 1e6:g} MB/s after {_START_S} s "
        "to start. Several files run side by side."
    )
    return pa.concat_tables(tables)
