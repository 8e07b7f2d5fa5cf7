"""Alibaba's 2023 GPU trace: a list of pods and a list of nodes, with no placements."""

from collections.abc import Sequence

from wattback.readers.intake import CERTAIN, Format, Intake, ReadOptions
from wattback.readers.source import Source
from wattback.readers.tables import typed
from wattback.readers.tables.columns import Column
from wattback.readers.tables.header import find_layout


def _numbers(names: str) -> tuple[Column, ...]:
    return tuple(Column(name, "number", vital=True) for name in names.split())


_PODS = (
    *(Column("name"), Column("qos"), Column("pod_phase", vital=True)),
    *_numbers("cpu_milli memory_mib num_gpu gpu_milli creation_time deletion_time scheduled_time"),
)
_NODES = (Column("sn", vital=True), Column("model"), *_numbers("cpu_milli memory_mib gpu"))
_SIZE = "file, line, cpu_milli / 1000 AS cpus, nullif(memory_mib, 0) * 2 ** 20 AS memory_bytes"
_ODD = {
    _PODS: "cpu_milli IS NULL OR pod_phase IS NULL",
    _NODES: "cpu_milli IS NULL OR lower(sn) IN ('total', 'sum')",
}
_ROWS = {
    _PODS: (
        "job_rows",
        f"""SELECT {_SIZE}, name AS job, qos AS queue, upper(pod_phase) AS state,
                   CASE WHEN state = 'PENDING' AND scheduled_time NOTNULL THEN 'unknown' END
                       AS outcome,
                   num_gpu * CASE WHEN num_gpu = 1 THEN coalesce(gpu_milli / 1000, 1) ELSE 1 END
                       AS gpus, 1 AS node_count,
                   scheduled_time NOTNULL OR state IN ('RUNNING', 'SUCCEEDED', 'FAILED') IS TRUE
                       AS ran,
                   TRY_CAST(creation_time * 1e6 AS BIGINT) AS submit_us, submit_us AS eligible_us,
                   TRY_CAST(scheduled_time * 1e6 AS BIGINT) AS start_us,
                   TRY_CAST(deletion_time * 1e6 AS BIGINT) AS end_us
            FROM typed""",
    ),
    _NODES: (
        "node_rows",
        f"SELECT {_SIZE}, sn AS node, gpu AS gpus, model AS gpu_model FROM typed",
    ),
}


def recognise(source: Source, options: ReadOptions) -> int:
    """Claim a table that has `cpu_milli` with either `gpu_milli` (pods) or `sn` (nodes)."""
    return CERTAIN if _columns_of(source, options) else 0


def read(sources: Sequence[Source], intake: Intake) -> None:
    """Add the pods as jobs, and the nodes. A pod that shares a GPU holds its part of the card."""
    for source in sources:
        columns = _columns_of(source, intake.options) or _PODS
        layout = typed.layout_of(source, columns, intake.options)
        needs = ((column.name,) for column in columns if column.vital)
        typed.require(source, set(layout.kept), *needs, remedy="Use a pod list that has times.")
        typed.load(source, layout, columns, intake)
        stage, query = _ROWS[columns]
        intake.flag("typed", "rejected", "it lacks a value, or is a total", _ODD[columns])
        intake.add(stage, f"{query} WHERE ({_ODD[columns]}) IS NOT TRUE")
        if columns is _PODS:
            intake.partial = True
            intake.assumptions.append(
                "Alibaba's pods are dated from 1970, and may not be all that ran on its nodes. "
                "A pod holds its request until it is deleted; if it was still Running then, how "
                "it ended is not known."
            )


def _columns_of(source: Source, options: ReadOptions) -> tuple[Column, ...] | None:
    """Return the columns of whichever of the two lists the file is, or None."""
    for columns, own_column in ((_PODS, "gpu_milli"), (_NODES, "sn")):
        layout = find_layout(source, columns, options)
        if layout and {own_column, "cpu_milli"} <= set(layout.kept):
            return columns
    return None


FORMAT = Format("alibaba-2023", recognise, read)
