"""Merges two Histories, so that what both hold counts once."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

from wattback.database import Connection, connect, literal, scalar
from wattback.history import schema
from wattback.history.exports import exports_of
from wattback.history.history import FileRead, History, Origin, write_table
from wattback.readers import repeats
from wattback.readers.intake import EVER_US
from wattback.readers.pbs import joining

_SMALL_BYTES = 8 << 20
_CONTENT = ", ".join(f'"{name}"' for name in schema.ATTEMPTS if name not in {"attempt", "chain"})
_SETTLED = ("state", "outcome", "submit_us", "eligible_us", "end_us", "run_s")
# A node that left may join again under its name.
_LIFE = {
    "joined_us": "least(new.joined_us, old.joined_us)",
    "left_us": """CASE WHEN new.joined_us > old.left_us THEN new.left_us
                       WHEN old.joined_us > new.left_us THEN old.left_us
                       ELSE coalesce(new.left_us, old.left_us) END""",
}
_NODE_FACTS = ", ".join(
    f"{_LIFE.get(name, f'coalesce(new.{name}, old.{name})')} AS {name}"
    for name in schema.NODES
    if name != "node"
)
_TABLES = {
    "nodes": f"SELECT node, {_NODE_FACTS} FROM old_nodes old FULL JOIN new_nodes new USING (node)",
    # An outage that was open, or has been given a new end, takes its later record.
    "outages": """
        SELECT * EXCLUDE (later) FROM (
            SELECT *, false AS later FROM old_outages UNION ALL SELECT *, true FROM new_outages)
        QUALIFY rank() OVER (PARTITION BY node, start_us, kind
                             ORDER BY end_us IS NULL, later DESC) = 1""",
    "problems": "FROM old_problems UNION FROM new_problems",
}


def merge(old: History, new: History, folder: Path) -> History:
    """A History in `folder` that reuses those of `old`'s files which do not change."""
    folder.mkdir()
    with connect(folder) as db:
        for side, history in (("old", old), ("new", new)):
            for table in history.files:
                db.execute(f"CREATE VIEW {side}_{table} AS {history.query(table)}")
        files = {"attempts": _merge_attempts(db, old, new, folder)}
        for table, query in _TABLES.items():
            files[table] = (folder / f"{table}.parquet",)
            write_table(db, table, f"FROM ({query}) ORDER BY ALL", files[table][0])
    return History(files, _merge_origins(old, new))


def _merge_attempts(db: Connection, old: History, new: History, folder: Path) -> tuple[Path, ...]:
    first = scalar(db, "SELECT coalesce(max(attempt) + 1, 0) FROM old_attempts")
    unnamed = f"""SELECT attempt AS id, *, nodes AS place, hash({_CONTENT}) AS content,
                         attempt >= {first} AS origin
                  FROM together WHERE (job IS NULL OR coalesce(submit_us, start_us) IS NULL)"""
    db.execute(f"""
        CREATE VIEW arrivals AS
        SELECT * REPLACE ({first} + attempt AS attempt, chain + {first} AS chain) FROM new_attempts;
        CREATE VIEW together AS FROM old_attempts UNION ALL FROM arrivals;
        CREATE TABLE met AS
        SELECT attempt AS id, *, array_to_string(nodes, ',') AS place FROM together
        WHERE job IS NOT NULL AND hash(job, task) IN (
            SELECT hash(job, task) FROM arrivals
            INTERSECT SELECT hash(job, task) FROM old_attempts);
        CREATE TABLE dropped AS {repeats.duplicates("FROM met")};
        INSERT INTO dropped {repeats.unnamed_duplicates(unnamed)};
        INSERT INTO dropped {repeats.unnamed_outdated(f"{unnamed} AND job IS NULL", "dropped")};
        -- Where two imports tell one run's end differently, the later had more of the log.
        INSERT INTO dropped
        SELECT id FROM met WHERE start_us NOTNULL AND id NOT IN (FROM dropped)
        QUALIFY rank() OVER (PARTITION BY cluster, job, task, "user", start_us, place
                             ORDER BY state IS NOT DISTINCT FROM 'RUNNING', id < {first}) > 1;
        CREATE TABLE settled AS SELECT id, {", ".join(_SETTLED)} FROM met LIMIT 0;
        {joining.SETTLE if joining.applies(old.origin, new.origin) else ""};
        CREATE TABLE relinked AS
        SELECT id, min(met.chain) OVER (PARTITION BY found.chain) AS new_chain
        FROM ({repeats.chains("FROM met WHERE id NOT IN (FROM dropped)")}) found JOIN met USING (id)
        QUALIFY new_chain <> met.chain
    """)

    def rewritten(source: str, name: str) -> Path:
        changes = ", ".join(f"coalesce(s.{column}, a.{column}) AS {column}" for column in _SETTLED)
        query = f"""SELECT a.* REPLACE (coalesce(new_chain, chain) AS chain, {changes})
                    FROM {source} a LEFT JOIN relinked r ON r.id = attempt
                    LEFT JOIN settled s ON s.id = attempt WHERE attempt NOT IN (FROM dropped)"""
        write_table(db, "attempts", query, folder / name)
        return folder / name

    # Small files are gathered up, so that years of nightly imports do not leave thousands.
    small = [path for path in old.files["attempts"] if path.stat().st_size < _SMALL_BYTES]
    files = []
    for number, path in enumerate(p for p in old.files["attempts"] if p not in small):
        source = f"read_parquet({literal(str(path))})"
        touched = """attempt IN (FROM dropped UNION ALL SELECT id FROM relinked
                                 UNION ALL SELECT id FROM settled)"""
        changes = scalar(db, f"SELECT 1 FROM {source} WHERE {touched} LIMIT 1")
        files.append(rewritten(source, f"old-{number}.parquet") if changes else path)
    gathered = f"FROM read_parquet({literal(list(map(str, small)))}) UNION ALL " if small else ""
    return (*files, rewritten(f"({gathered}FROM arrivals)", "new.parquet"))


def _merge_origins(old_history: History, new_history: History) -> Origin:
    old, new = old_history.origin, new_history.origin
    files = tuple(dict.fromkeys((*old.files, *new.files)))
    blind = tuple(dict.fromkeys((*old.blind, *new.blind)))
    # Both watched a cluster for a time, and say when they did not: each fills in for the other.
    if all(any(end == EVER_US for _, end in origin.blind) for origin in (old, new)):
        shared = ((max(a, c), min(b, d)) for a, b in old.blind for c, d in new.blind)
        blind = tuple(sorted({(start, end) for start, end in shared if start < end}))
        rows: Counter[tuple[str, str]] = Counter()
        for file in (*old.files, *new.files):
            rows[file.name, file.format] += file.rows
        files = tuple(FileRead(*source, count) for source, count in rows.items())
    return replace(
        old,
        files=files,
        assumptions=tuple(dict.fromkeys((*old.assumptions, *new.assumptions))),
        warnings=tuple(dict.fromkeys((*old.warnings, *new.warnings))),
        blind=blind,
        partial=old.partial or new.partial,
        generated=old.generated or new.generated,
        exports=tuple(dict.fromkeys((*exports_of(old_history), *exports_of(new_history)))),
    )
