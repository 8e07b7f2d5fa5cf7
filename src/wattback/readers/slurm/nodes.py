"""The inventory, from `scontrol show node`, `slurm.conf` or `sinfo --Node`."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

import pyarrow as pa

from wattback.readers.intake import CERTAIN, Format, Intake, ReadOptions
from wattback.readers.slurm import tres
from wattback.readers.source import Source
from wattback.readers.tables import typed
from wattback.readers.tables.columns import Column
from wattback.readers.tables.layout import find_layout

COLUMNS = (
    Column("nodename", aliases=("NODELIST", "HOSTNAMES"), vital=True),
    Column("cputot", "number", ("CPUS",)),
    Column("realmemory", "number", ("MEMORY",)),
    Column("threadspercore", "number", ("THREADS",)),
    *(Column(name, "number") for name in ("boards", "sockets", "corespersocket")),
    Column("gres"),
    Column("S:C:T"),
    Column("REASON", free=True, kept=False),
    *(Column(name, kept=False) for name in ("NODES", "PARTITION", "STATE", "TMP_DISK", "WEIGHT")),
)
_NAMES = [column.name for column in COLUMNS if column.kept]
_START = re.compile(r"(?im)^\s*NodeName=")


def recognise_scontrol(source: Source, _: ReadOptions) -> int:
    return CERTAIN if _START.search(source.head) else 0


def recognise_sinfo(source: Source, options: ReadOptions) -> int:
    layout = find_layout(source, COLUMNS, options)
    return layout.score if layout and {"nodename", "realmemory"} <= set(layout.kept) else 0


def read_scontrol(sources: Sequence[Source], intake: Intake) -> None:
    for source in sources:
        add_nodes(source, _records(source), intake)


def read_sinfo(sources: Sequence[Source], intake: Intake) -> None:
    for source in sources:
        typed.load(source, typed.layout_of(source, COLUMNS, intake.options), COLUMNS, intake)
        _add_typed(intake)


def add_nodes(
    source: Source, records: Iterable[tuple[int, Mapping[str, object]]], intake: Intake
) -> None:
    """Add nodes given as line numbers and scontrol's fields, in lower case."""
    rows = [
        {"line": line} | {name: str(fields.get(name) or "") for name in _NAMES}
        for line, fields in records
    ]
    intake.rows[source.name] += len(rows)
    blocks = iter([pa.Table.from_pylist(rows)] if rows else [])
    typed.load_blocks(source, blocks, {name: name for name in _NAMES}, COLUMNS, intake)
    _add_typed(intake)


def _records(source: Source) -> Iterator[tuple[int, Mapping[str, object]]]:
    """Each node's fields. The first of a name counts: a Reason may hold `CPUTot=x` too."""
    found: list[tuple[int, dict[str, str]]] = []
    inside = False
    for first, data in source.blocks():
        for number, line in enumerate(data.decode().split("\n"), first):
            if _START.match(line):
                found.append((number, {}))
            inside = bool(_START.match(line)) or (inside and (line[:1].isspace() or not line))
            if inside:
                facts = re.split(r"#(?!\d)|\b(?:Reason|Comment|Extra)=", line, maxsplit=1)[0]
                for name, value in re.findall(r"(?<!\S)(\w+)=(\S*)", facts):
                    name = "cputot" if name.lower() == "cpus" else name.lower()
                    found[-1][1].setdefault(name, value)
    defaults: dict[str, str] = {}
    for number, fields in found:
        if fields.get("nodename", "").upper() == "DEFAULT":
            defaults |= fields
        else:
            yield number, defaults | fields


def _add_typed(intake: Intake) -> None:
    tres.define(intake.db)
    intake.add(
        "node_rows",
        """SELECT file, line, nodename AS hostlist,
                  nullif(TRY_CAST(coalesce(threadspercore,
                                           TRY_CAST(split_part("S:C:T", ':', 3) AS DOUBLE))
                                  AS INTEGER), 0) AS threads_per_core,
                  nullif(coalesce(cputot, coalesce(boards, 1) * sockets * corespersocket
                                          * coalesce(threadspercore, 1)), 0) AS cpus,
                  CASE WHEN realmemory > 1 THEN realmemory * 1048576 END AS memory_bytes,
                  tres_gpus(gres_as_tres(gres)) AS gpus,
                  tres_gpu_model(gres_as_tres(gres)) AS gpu_model
           FROM typed""",
    )


SCONTROL = Format("scontrol", recognise_scontrol, read_scontrol)
SINFO = Format("sinfo", recognise_sinfo, read_sinfo)
