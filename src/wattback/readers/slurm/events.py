"""Outages, from `sacctmgr show event` and from reservations."""

import re
from collections.abc import Sequence

import pyarrow as pa

from wattback.core.database import scalar
from wattback.readers.intake import CERTAIN, Format, Intake, ReadOptions
from wattback.readers.source import Source
from wattback.readers.tables import typed
from wattback.readers.tables.columns import Column, key
from wattback.readers.tables.header import find_layout

_SHARED = (
    Column("NodeName", aliases=("Nodes",), vital=True),
    Column("TimeStart", "time", ("Start", "StartTime"), vital=True),
    Column("TimeEnd", "time", ("End", "EndTime"), vital=True),
    *(Column(name, kept=False) for name in ("Cluster", "TRES")),
)
EVENT_COLUMNS = (
    *_SHARED,
    Column("State", vital=True, shape=r"[A-Za-z_+*~#!%$@^-]+"),
    Column("Reason", free_text=True),
    Column("StateRaw", "number"),
    *(Column(name, kept=False) for name in ("User", "Duration")),
)
RESERVATION_COLUMNS = (
    *_SHARED,
    Column("Name", aliases=("ReservationName",)),
    Column("Flags"),
    Column("UnusedWall", kept=False),
)
# Slurm marks a state with one sign: ~ powered down, # powering up, % powering down. Maintenance
# and reboots take the sign's place. Then StateRaw's bits tell the power state, or else the reason.
# A node can be down and powered down at once, and is then in two outages.
_KINDS = r"""list_distinct([
    CASE WHEN regexp_matches(word, '~|POWERED_D|^FUTU?R') OR bits & (1 << 12) > 0 THEN 'off'
         WHEN regexp_matches(word, '#|POWERING_UP|\^|REBOOT_ISSUED') OR bits & (1 << 14) > 0
             THEN 'starting'
         WHEN regexp_matches(word, '%|POWE?RING_D') OR bits & (1 << 18) > 0 THEN 'stopping'
         WHEN bits IS NULL AND regexp_matches(word, '^(MAINT|BOOT|INVAL)|[$@]')
              AND regexp_matches(Reason, '^(Powered down|ResumeTimeout reached)') THEN 'off' END,
    CASE WHEN regexp_matches(word, '(^|\+)(DOWN|FAIL)') THEN 'failure'
         WHEN regexp_matches(word, 'DRAIN|DRNG|MAINT|REBOOT|INVAL|^BOOT\*?$|\$|@')
             THEN 'maintenance'
         WHEN regexp_matches(word, '^(RESV|RESERVED)') THEN 'reserved' END])"""
# What `reconcile` needs to know of each event, once the jobs are read.
_EVENT_FACTS = r"""
    SELECT file, line, NodeName AS node, TimeStart AS start_us, nullif(TimeEnd, 0) AS end_us,
           regexp_matches(word, '^FUTU?R') AS is_future, list_contains(kinds, 'off') AS is_off,
           is_off AND contains(word, 'DRAIN') AND NOT list_contains(kinds, 'failure')
               AS is_drained_and_off
    FROM events"""


def recognise_events(source: Source, options: ReadOptions) -> int:
    """Return the score of a header that has both NodeName and State, or else 0."""
    return _score(source, EVENT_COLUMNS, options, {"nodename", "state"})


def recognise_reservations(source: Source, options: ReadOptions) -> int:
    """Claim scontrol's reservations, or return the score of sacctmgr's header for them."""
    if re.match(r"\s*ReservationName=", source.head):
        return CERTAIN
    return _score(source, RESERVATION_COLUMNS, options, {"name", "timestart"})


def _score(
    source: Source, columns: tuple[Column, ...], options: ReadOptions, needed_keys: set[str]
) -> int:
    layout = find_layout(source, columns, options)
    return layout.score if layout and needed_keys <= set(map(key, layout.headers)) else 0


def read_events(sources: Sequence[Source], intake: Intake) -> None:
    """Add an outage for each state that a node event names, such as down, drained or off."""
    for source in sources:
        _load(source, EVENT_COLUMNS, intake, "event format=NodeName,Start,End,State,Reason")
        # The cluster's own events have neither a node nor a state.
        intake.db.execute(f"""
            CREATE OR REPLACE VIEW events AS
            SELECT *, upper(State) AS word, TRY_CAST(StateRaw AS BIGINT) AS bits,
                   {_KINDS} AS kinds
            FROM typed WHERE coalesce(NodeName, State) IS NOT NULL;
            CREATE TABLE IF NOT EXISTS slurm_events AS {_EVENT_FACTS} LIMIT 0;
            INSERT INTO slurm_events {_EVENT_FACTS}
        """)
        intake.flag(
            "events", "rejected", "a node state that we do not know", "len(kinds) = 0", "State"
        )
        intake.add(
            "outage_rows",
            """SELECT file, line, NodeName AS hostlist, TimeStart AS start_us,
                      nullif(TimeEnd, 0) AS end_us, unnest(kinds) AS kind, Reason AS reason
               FROM events""",
        )


def read_reservations(sources: Sequence[Source], intake: Intake) -> None:
    """Add an outage for each reservation of nodes: `maintenance` if so flagged, else `reserved`."""
    for source in sources:
        if re.match(r"\s*ReservationName=", source.head):
            _load_scontrol(source, intake)
        else:
            _load(
                source,
                RESERVATION_COLUMNS,
                intake,
                "reservation format=Name,Start,End,NodeName,Flags",
            )
        # A reservation of licences or burst buffers holds no nodes.
        holds_nodes = "coalesce(NodeName, '(null)') <> '(null)'"
        if scalar(intake.db, f"SELECT bool_or({holds_nodes}) FROM typed"):
            intake.assumptions.append("A reservation holds the whole of each of its nodes.")
        intake.add(
            "outage_rows",
            f"""SELECT file, line, NodeName AS hostlist, TimeStart AS start_us,
                       nullif(TimeEnd, 0) AS end_us, Name AS reason,
                       CASE WHEN upper(Flags) LIKE '%MAINT%' THEN 'maintenance' ELSE 'reserved' END
                           AS kind
                FROM typed WHERE {holds_nodes}""",
        )


def _load(source: Source, columns: tuple[Column, ...], intake: Intake, command: str) -> None:
    """Load sacctmgr's table into `typed`. A refusal recommends `sacctmgr show` with `command`."""
    layout = typed.layout_of(source, columns, intake.options)
    needs = [(column.name,) for column in columns if column.vital]
    remedy = f"Export it with `sacctmgr -P show {command}`."
    typed.require(source, set(layout.kept), *needs, remedy=remedy)
    typed.load(source, layout, columns, intake)


def _load_scontrol(source: Source, intake: Intake) -> None:
    """Load the output of `scontrol show reservation` into `typed`."""
    names = {"Name": "ReservationName", "NodeName": "Nodes", "Flags": "Flags"}
    names |= {"TimeStart": "StartTime", "TimeEnd": "EndTime"}
    text = "\n".join(line for _, line in source.lines())
    rows, line = [], 1
    for record in re.split(r"(?=ReservationName=)", text):
        if fields := dict(re.findall(r"(?<!\S)(\w+)=(\S*)", record)):
            rows.append({"line": line} | {k: fields.get(v, "") for k, v in names.items()})
        line += record.count("\n")
    intake.rows[source.name] += len(rows)
    blocks = iter([pa.Table.from_pylist(rows)])
    typed.load_blocks(source, blocks, names, RESERVATION_COLUMNS, intake)


EVENTS = Format("slurm-events", recognise_events, read_events)
RESERVATIONS = Format("slurm-reservations", recognise_reservations, read_reservations)
