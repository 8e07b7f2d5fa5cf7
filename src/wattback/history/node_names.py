"""Gives each node one name: its long and short host names are one, and two clusters' are two."""

import itertools
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from wattback.core.database import Connection, connect, run_on, scalar
from wattback.core.errors import InputError
from wattback.history.history import History, Span, write_table
from wattback.history.spans import ALWAYS

_ADDRESS = re.compile(r"[\d.]+")
_USES = """
    SELECT node, cluster, min(start_us), max(end_us)
    FROM (SELECT unnest(nodes) AS node, cluster, start_us, end_us FROM attempts) GROUP BY ALL"""
# Each list keeps its order, since `node_cpus` and `node_gpus` follow it.
_RENAMED_ATTEMPTS = """
    WITH places AS (
        SELECT attempt, cluster, start_us, unnest(nodes) AS node,
               generate_subscripts(nodes, 1) AS place FROM attempts
    ), lists AS (
        SELECT attempt, list(coalesce(name, places.node) ORDER BY place) AS renamed
        FROM places LEFT JOIN renames r
            ON r.node = places.node AND r.cluster IS NOT DISTINCT FROM places.cluster
            AND coalesce(start_us, r.until_us - 1) BETWEEN r.since_us AND r.until_us - 1
        GROUP BY attempt
    )
    SELECT attempts.* REPLACE (renamed AS nodes) FROM attempts LEFT JOIN lists USING (attempt)
    ORDER BY attempt"""


class NamePeriod(NamedTuple):
    """The name that a node goes by in a span of time."""

    name: str
    span: Span


def short(name: str) -> str:
    """Return a host name without its domain. An IP address has none."""
    return name if _ADDRESS.fullmatch(name) else name.partition(".")[0]


class NameMatcher:
    """Matches long and short host names with the known names that they stand for."""

    def __init__(self, known: Iterable[str]) -> None:
        self._known = set(known)
        self._by_short: dict[str, list[str]] = defaultdict(list)
        for name in sorted(self._known):
            self._by_short[short(name)].append(name)

    def of(self, name: str) -> list[str]:
        """Return the known names for `name`, or itself if there is none.

        A short name stands for each of its long ones. Two long names are never the same node.
        """
        if name in self._known:
            return [name]
        if short(name) == name:
            return self._by_short.get(name) or [name]
        return [short(name)] if short(name) in self._known else [name]


def with_unique_names(
    history: History, name_periods: Mapping[str, Sequence[NamePeriod]], folder: Path
) -> History:
    """Return the History with one name for each node, in files in `folder` where it changes.

    The jobs' spelling wins, since the scheduler knows a node by it. A name that two clusters used
    at the same time becomes `name.cluster`. `name_periods` has the names that passed from one node
    to another.
    """
    folder.mkdir()
    with connect(folder) as db:
        history.attach(db)
        if not name_periods and not _may_clash(db):
            return history
        uses = db.execute(_USES).fetchall()
        listed = {t: _names(db, t) for t in ("nodes", "outages")}
        in_jobs = _job_names(uses, [*listed["nodes"], *listed["outages"]])
        # Nodes that ran no job keep the inventory's names.
        known = NameMatcher(in_jobs.values())
        known = NameMatcher([*in_jobs.values(), *(n for m in listed["nodes"] for n in known.of(m))])
        _refuse_ambiguous(listed["outages"], known)
        files = dict(history.files)

        def rewrite(
            table: str, names: Mapping[tuple[str, str | None], list[str]], sql: str
        ) -> None:
            rows = [
                {"node": node, "cluster": cluster, "name": period.name}
                | {"since_us": period.span[0], "until_us": period.span[1]}
                for (node, cluster), new_names in names.items()
                for name in new_names
                for period in _periods_of(name, name_periods)
            ]
            if any(row["name"] != row["node"] for row in rows):
                renames = "SELECT * REPLACE (cluster::VARCHAR AS cluster) FROM block"
                run_on(
                    db, pa.Table.from_pylist(rows), f"CREATE OR REPLACE TABLE renames AS {renames}"
                )
                files[table] = (folder / f"{table}.parquet",)
                write_table(db, table, sql, files[table][0])

        rewrite("attempts", {use: [name] for use, name in in_jobs.items()}, _RENAMED_ATTEMPTS)
        for table, sql in (("nodes", _RENAMED_NODES), ("outages", _RENAMED_OUTAGES)):
            rewrite(table, {(node, None): known.of(node) for node in listed[table]}, sql)
    return replace(history, files=files)


# An inventory describes the present, so an earlier node of the same name is not in it.
_RENAMED_NODES = f"""
    SELECT nodes.* REPLACE (name AS node) FROM nodes JOIN renames USING (node)
    WHERE until_us = {ALWAYS[1]} QUALIFY row_number() OVER (PARTITION BY name ORDER BY node) = 1"""
_RENAMED_OUTAGES = """
    SELECT DISTINCT outages.* REPLACE (name AS node) FROM outages JOIN renames USING (node)
    WHERE start_us < until_us AND coalesce(end_us >= since_us, true) ORDER BY start_us, node"""


def _may_clash(db: Connection) -> bool:
    """Return whether there are two clusters, or any long host name. Most logs have neither."""
    return bool(
        scalar(
            db,
            """SELECT (SELECT min(cluster) <> max(cluster) FROM attempts)
                   OR EXISTS (FROM (SELECT unnest(nodes) AS node FROM attempts
                                    UNION ALL SELECT node FROM nodes
                                    UNION ALL SELECT node FROM outages)
                              WHERE contains(node, '.'))""",
        )
    )


def _names(db: Connection, table: str) -> list[str]:
    return [name for (name,) in db.execute(f"SELECT DISTINCT node FROM {table}").fetchall()]


def _job_names(
    uses: Sequence[tuple[str, str | None, int | None, int | None]], others: Collection[str]
) -> dict[tuple[str, str | None], str]:
    """Return the one name for each node and cluster, given its first and last use by a job."""
    long_names: dict[str, set[str]] = defaultdict(set)
    for name in (*(use[0] for use in uses), *others):
        if short(name) != name:
            long_names[short(name)].add(name)
    used = {use[0] for use in uses}
    names = {}
    periods: dict[str, dict[str, Span]] = defaultdict(dict)
    for node, cluster, first_us, last_us in uses:
        is_alias = short(node) in used and len(long_names[short(node)]) == 1
        name = names[node, cluster] = short(node) if is_alias else node
        if cluster:
            periods[name][cluster] = ALWAYS if first_us is None else (first_us, last_us or first_us)
    # Clusters that never ran at the same time are one cluster that was renamed.
    whole: dict[str, Span] = {}
    for cluster, (first_us, last_us) in (use for each in periods.values() for use in each.items()):
        since_us, until_us = whole.get(cluster, (first_us, last_us))
        whole[cluster] = (min(since_us, first_us), max(until_us, last_us))
    shared = {name for name, each in periods.items() if _overlap([whole[c] for c in each])}
    return {
        (node, cluster): f"{name}.{cluster}" if cluster and name in shared else name
        for (node, cluster), name in names.items()
    }


def _overlap(periods: list[Span]) -> bool:
    ordered = sorted(periods)
    return any(after[0] < before[1] for before, after in itertools.pairwise(ordered))


def _periods_of(
    name: str, name_periods: Mapping[str, Sequence[NamePeriod]]
) -> Sequence[NamePeriod]:
    for spelling in (name, short(name)):
        if spelling in name_periods:
            return [
                NamePeriod(period.name.replace(spelling, name, 1), period.span)
                for period in name_periods[spelling]
            ]
    return [NamePeriod(name, ALWAYS)]


def _refuse_ambiguous(in_outages: Iterable[str], known: NameMatcher) -> None:
    for name in in_outages:
        if len(candidates := known.of(name)) > 1:
            raise InputError(
                f"An outage names the node {name}, which may be {' or '.join(candidates[:3])}. "
                "Audit one cluster at a time, or give each outage the whole of one of those names."
            )
