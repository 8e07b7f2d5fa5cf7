"""The inventory, from `scontrol show node`, `slurm.conf` or `sinfo --Node`."""

import re
from collections.abc import Iterable, Mapping, Sequence

import pyarrow as pa

from wattback.core.errors import InputError
from wattback.energy.catalogue import processors
from wattback.readers.intake import CERTAIN, Format, Intake, ReadOptions
from wattback.readers.slurm import conf, tres
from wattback.readers.slurm.site_settings import newest_release
from wattback.readers.source import Source
from wattback.readers.tables import typed
from wattback.readers.tables.columns import Column
from wattback.readers.tables.header import find_layout

COLUMNS = (
    Column("nodename", aliases=("NODELIST", "HOSTNAMES"), vital=True),
    Column("cputot", "number", ("CPUS",)),
    Column("realmemory", "number", ("MEMORY",)),
    Column("threadspercore", "number", ("THREADS",)),
    *(Column(name, "number") for name in ("boards", "sockets", "corespersocket")),
    Column("gres"),
    Column("features", aliases=("AVAIL_FEATURES", "AVAIL_FE")),
    Column("S:C:T"),
    Column("state"),
    Column("REASON", free_text=True, kept=False),
    *(Column(name, kept=False) for name in ("NODES", "PARTITION", "TMP_DISK", "WEIGHT")),
)
_NAMES = [column.name for column in COLUMNS if column.kept]
_START = re.compile(r"(?i)\s*NodeName=")
_SYNONYMS = {
    **{"cpus": "cputot", "procs": "cputot", "socketsperboard": "sockets"},
    **{"feature": "features", "availablefeatures": "features"},
}
# DYNAMIC_FUTURE, beside another state, marks a node that has since been put to use.
_IS_FUTURE = r"coalesce(regexp_matches(upper(state), '(^|\+)FUTU?R'), false)"


def recognise_scontrol(source: Source, _: ReadOptions) -> int:
    """Claim a file with `NodeName=` lines, or a slurm.conf that includes other files."""
    has_nodes = re.search(r"(?im)^[ \t]*NodeName=", source.head)
    return CERTAIN if has_nodes or conf.includes_others(source) else 0


def recognise_sinfo(source: Source, options: ReadOptions) -> int:
    """Return the score of a header that has node names and memory, or else 0."""
    layout = find_layout(source, COLUMNS, options)
    return layout.score if layout and {"nodename", "realmemory"} <= set(layout.kept) else 0


def read_scontrol(sources: Sequence[Source], intake: Intake) -> None:
    """Add the nodes of `scontrol show node` or slurm.conf, following any `Include` lines."""
    files = {source: conf.read(source, sources) for source in sources}
    included = {path for file in files.values() for path in file.included}
    for source, file in files.items():
        # A file that another includes has been read there, with the defaults set above it.
        if source.path.resolve() in included:
            continue
        records = _records(file.lines)
        for line, name in file.missing:
            cause = (
                f"{source.name}, line {line}: the included file {name} was not found, so any "
                "nodes in it are missing. Put it beside this file, or give the output of "
                "`scontrol show node`."
            )
            if not records:
                raise InputError(cause)
            intake.warnings.append(cause)
        add_nodes(source, records, intake)


def read_sinfo(sources: Sequence[Source], intake: Intake) -> None:
    """Add the nodes of sinfo's table, in which a row may stand for a list of them."""
    for source in sources:
        typed.load(source, typed.layout_of(source, COLUMNS, intake.options), COLUMNS, intake)
        _add_typed(intake)


def add_nodes(
    source: Source, records: Iterable[tuple[int, Mapping[str, object]]], intake: Intake
) -> None:
    """Add nodes given as line numbers and scontrol's fields, in lower case."""
    records = list(records)
    versions = {str(fields.get("version")) for _, fields in records}
    intake.slurm_release = newest_release(intake.slurm_release, *versions)
    rows = [
        {"line": line} | {name: str(fields.get(name) or "") for name in _NAMES}
        for line, fields in records
    ]
    intake.rows[source.name] += len(rows)
    blocks = iter([pa.Table.from_pylist(rows)] if rows else [])
    typed.load_blocks(source, blocks, {name: name for name in _NAMES}, COLUMNS, intake)
    _add_typed(intake)


def _records(lines: Iterable[tuple[int, str]]) -> list[tuple[int, Mapping[str, object]]]:
    """Return each node's fields. The first of a name counts: a Reason may hold `CPUTot=x` too."""
    found: list[tuple[int, dict[str, str]]] = []
    inside = False
    for number, line in lines:
        if _START.match(line):
            found.append((number, {}))
        inside = bool(_START.match(line)) or (inside and (line[:1].isspace() or not line))
        if inside:
            facts = re.sub(r'\bReason="[^"]*"', "", line)
            facts = re.split(r"#(?!\d)|\b(?:Reason|Comment|Extra)=", facts, maxsplit=1)[0]
            for name, value in re.findall(r"(?<!\S)(\w+)=(\S*)", facts):
                found[-1][1].setdefault(_SYNONYMS.get(name.lower(), name.lower()), value.strip('"'))
    defaults: dict[str, str] = {}
    nodes: list[tuple[int, Mapping[str, object]]] = []
    for number, fields in found:
        if fields.get("nodename", "").upper() == "DEFAULT":
            defaults |= fields
        else:
            nodes.append((number, defaults | fields))
    return nodes


def _find_processors(intake: Intake) -> None:
    """Make the table `processors`, of the processor that each list of features names."""
    lists = intake.db.execute("SELECT DISTINCT features FROM typed WHERE features <> ''").fetchall()
    intake.db.execute("CREATE OR REPLACE TABLE processors (features VARCHAR, cpu_model VARCHAR)")
    rows = ({"features": text, "cpu_model": processors.in_features(text)} for (text,) in lists)
    intake.add_records("processors", rows)


def _add_typed(intake: Intake) -> None:
    """Add node rows, and keep in `slurm_nodes` what `reconcile` needs once the jobs are read."""
    tres.define(intake.db)
    _find_processors(intake)
    rows = f"""
        SELECT file, line, nodename AS hostlist,
               nullif(TRY_CAST(coalesce(threadspercore,
                                        TRY_CAST(split_part("S:C:T", ':', 3) AS DOUBLE))
                               AS INTEGER), 0) AS threads_per_core,
               nullif(coalesce(cputot, coalesce(boards, 1) * sockets * corespersocket
                                       * coalesce(threadspercore, 1)), 0) AS cpus,
               CASE WHEN realmemory > 1 THEN realmemory * 1048576 END AS memory_bytes,
               CASE WHEN gres IS NOT NULL THEN coalesce(whole_cards(cards), 0) END AS gpus,
               gres_slices(gres) AS gpu_slices, gres_gpu_model(gres) AS gpu_model, cpu_model,
               total_cards(cards) / nullif(total_count(cards), 0) AS cards_per_gpu,
               {_IS_FUTURE} AS is_future
        FROM (SELECT *, gres_items(gres, ['gpu']) AS cards
              FROM typed LEFT JOIN processors USING (features))"""
    intake.db.execute(f"""
        CREATE OR REPLACE TABLE listed_nodes AS {rows};
        CREATE TABLE IF NOT EXISTS slurm_nodes AS FROM listed_nodes LIMIT 0;
        INSERT INTO slurm_nodes FROM listed_nodes WHERE is_future OR cards_per_gpu < 1""")
    present = "SELECT * EXCLUDE (cards_per_gpu, is_future) FROM listed_nodes WHERE NOT is_future"
    intake.add("node_rows", present)


SCONTROL = Format("scontrol", recognise_scontrol, read_scontrol)
SINFO = Format("sinfo", recognise_sinfo, read_sinfo)
