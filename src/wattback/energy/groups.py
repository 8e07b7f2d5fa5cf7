"""Which of cluster.toml's [[nodes]] entries describes each node, and when."""

import itertools
from collections import defaultdict
from collections.abc import Iterable
from zoneinfo import ZoneInfo

from wattback.core.database import connect, literal
from wattback.core.errors import InputError
from wattback.energy.config import Config, NodeGroup
from wattback.history import hostlist
from wattback.history.node_names import NameMatcher, NamePeriod
from wattback.history.spans import NEVER_US

_UTC = ZoneInfo("UTC")


def groups_by_node(config: Config, logged: Iterable[str] = ()) -> dict[str, NodeGroup]:
    """Return each node's entry, under the long or short name that the log has for it.

    Where a name passed from one node to another, the latest has the name itself, and each earlier
    one has its last date too, as in `cn01 (until 2024-02-01)`.
    """
    matcher = NameMatcher(logged)
    entries = _entries_by_name(config)
    groups: dict[str, NodeGroup] = {}
    # A long name's own entry beats one that reaches it through the short name.
    for name in sorted(entries, key=lambda name: "." in name):
        for spelling in matcher.of(name):
            groups |= dict(zip(_names(spelling, entries[name]), entries[name], strict=True))
    return groups


def name_periods(config: Config, tz: ZoneInfo) -> dict[str, list[NamePeriod]]:
    """Return the nodes that held each name in turn, for the names that more than one has held."""
    if not any(group.until for group in config.nodes):
        return {}
    found = {}
    for name, entries in _entries_by_name(config).items():
        if len(entries) > 1:
            changes = (entry.life_us(tz)[1] or 0 for entry in entries[:-1])
            spans = itertools.pairwise([-NEVER_US, *changes, NEVER_US])
            found[name] = list(map(NamePeriod, _names(name, entries), spans))
    return found


def _names(name: str, entries: list[NodeGroup]) -> list[str]:
    """Return a name for each entry: the last keeps `name`, and the others add their last date."""
    return [*(f"{name} (until {entry.until})" for entry in entries[:-1]), name]


def _entries_by_name(config: Config) -> dict[str, list[NodeGroup]]:
    """Return the entries that hold each name, the earliest first."""
    if not config.nodes:
        return {}
    lists = ", ".join(f"({literal(group.names.strip())}, 'cluster.toml')" for group in config.nodes)
    with connect() as db:
        hostlist.expand(db, f"FROM (VALUES {lists}) AS lists(hostlist, place)")
        hosts = dict(db.execute("SELECT hostlist, nodes FROM hostlists").fetchall())
    entries: dict[str, list[NodeGroup]] = defaultdict(list)
    for group in sorted(config.nodes, key=lambda group: group.life_us(_UTC)[0] or -NEVER_US):
        if group.names.strip() not in hosts:
            raise InputError(
                f"cluster.toml: {group.names!r} is no host list. Write cn[01-64],gpu1."
            )
        for name in hosts[group.names.strip()]:
            if entries[name] and not _ends_before(entries[name][-1], group):
                raise InputError(
                    f"cluster.toml: {name} is in two [[nodes]] entries. Keep one, or give them "
                    "`since` and `until` dates that do not overlap."
                )
            entries[name].append(group)
    return entries


def _ends_before(earlier: NodeGroup, later: NodeGroup) -> bool:
    until_us, since_us = earlier.life_us(_UTC)[1], later.life_us(_UTC)[0]
    return until_us is not None and since_us is not None and until_us <= since_us
