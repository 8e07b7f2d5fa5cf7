"""The limits on running jobs in `sacctmgr -P show assoc` and `sacctmgr -P show qos`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from wattback.core.errors import InputError
from wattback.readers.source import Source, find_sources
from wattback.readers.tables.columns import MISSING, key
from wattback.readers.tables.header import split

ASSOC_COMMAND = (
    "sacctmgr -P show assoc "
    "format=Cluster,Account,User,Partition,ParentName,GrpJobs,GrpTRES,MaxJobs,QOS,DefaultQOS"
)
QOS_COMMAND = (
    "sacctmgr -P show qos format=Name,GrpJobs,GrpTRES,MaxJobsPU,MaxTRESPU,MaxJobsPA,MaxTRESPA"
)
MAX_LINES = 1_000_000

# Whose jobs each column counts together: all under the association or QOS, or each user's or
# account's. Columns that limit one job's size, or submissions, keep no job waiting.
_SCOPES = {
    **dict.fromkeys(("grpjobs", "grptres"), "group"),
    **dict.fromkeys(("maxjobs", "maxjobspu", "maxtrespu"), "user"),
    **dict.fromkeys(("maxjobspa", "maxtrespa"), "account"),
}
_RESOURCES = {"cpu": "cpus", "gres/gpu": "gpus", "mem": "memory", "node": "nodes"}
_ALIASES = {"parname": "parentname", "defqos": "defaultqos"}
# Only a size has decimals, so that 1.500 from a spreadsheet is not taken for one and a half.
_AMOUNT = re.compile(r"(\d{1,18}(?:\.\d\d?(?=[KMGTP])|\.0)?)([KMGTP]?)", re.IGNORECASE | re.ASCII)
_SEPARATORS = "|\t;,"


class Cap(NamedTuple):
    """One limit. `scope` is group, user or account; `resource` is jobs, or one of `_RESOURCES`."""

    scope: str
    resource: str
    most: float  # memory is in GiB


@dataclass(frozen=True)
class Association:
    """An account, or with a `user` that user's use of it. Text that is not set is empty."""

    cluster: str
    account: str
    user: str
    partition: str
    parent: str
    qos: str  # the one that its jobs get unless they ask for another
    caps: tuple[Cap, ...]


@dataclass(frozen=True)
class SlurmLimits:
    """What sacctmgr printed. `unread` names the resources whose limits a replay cannot follow."""

    associations: tuple[Association, ...]
    qos: Mapping[str, tuple[Cap, ...]]
    unread: tuple[str, ...]


def read(names: Sequence[str], scratch: Path) -> SlurmLimits:
    """Return the limits in these files, each of which may hold either table or both."""
    associations: dict[tuple[str, ...], Association] = {}
    qos: dict[str, tuple[Cap, ...]] = {}
    unread: set[str] = set()
    for source in find_sources(names, scratch):
        for where, row in _rows(source):
            caps = tuple(_caps(row, where, unread))
            if caps and not row.get("account", row.get("name")):
                raise InputError(f"{where}: limits with no account or name. Export it again.")
            if "account" in row:
                found = _association(row, caps)
                associations[found.cluster, found.account, found.user, found.partition] = found
            else:
                qos[row["name"].lower()] = caps
    return SlurmLimits(tuple(associations.values()), qos, tuple(sorted(unread)))


def _rows(source: Source) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield each row's place, as messages give it, and its values by the keys of their columns."""
    columns: list[str] = []
    separator = ""
    for number, line in source.lines():
        where = f"{source.name}, line {number}"
        if number > MAX_LINES:
            raise InputError(
                f"{where}: over {MAX_LINES:,} lines, which is the limit. Export one cluster."
            )
        if header := _header(line):
            separator, columns = header
        elif columns and line.strip(f' "{_SEPARATORS}') and not line.startswith("#"):
            values = [value.strip() for value in split(line, separator, True)]
            if len(values) < len(columns) or any(values[len(columns) :]):
                raise InputError(
                    f"{where}: {len(values)} values under a header of {len(columns)}. Export it "
                    "again with sacctmgr -P."
                )
            yield where, dict(zip(columns, values, strict=False))
    if not columns:
        raise InputError(
            f"{source.name}: no header of sacctmgr's associations or QOS. Export them with "
            f"`{ASSOC_COMMAND}` and `{QOS_COMMAND}`."
        )


def _header(line: str) -> tuple[str, list[str]] | None:
    """Return the separator and the columns' keys, if this line is the header of either table."""
    if "grp" not in line.lower() and "max" not in line.lower():
        return None
    for separator in _SEPARATORS:
        columns = [key(name) for name in split(line.rstrip(separator), separator, True)]
        names_rows = "name" in columns or {"account", "user"} <= set(columns)
        if names_rows and not _SCOPES.keys().isdisjoint(columns):
            return separator, [_ALIASES.get(column, column) for column in columns]
    return None


def _association(row: Mapping[str, str], caps: tuple[Cap, ...]) -> Association:
    columns = ("cluster", "account", "user", "partition", "parentname", "defaultqos", "qos")
    cluster, account, user, partition, parent, default, allowed = (
        row.get(column, "").lower() for column in columns
    )
    only = "" if "," in allowed else allowed
    return Association(cluster, account, user, partition, parent, default or only, caps)


def _caps(row: Mapping[str, str], where: str, unread: set[str]) -> Iterator[Cap]:
    """Yield a row's limits, and add the resources that we do not follow to `unread`."""
    for column, scope in _SCOPES.items():
        text = row.get(column, "")
        if text.lower() in (*MISSING, "-1"):
            continue
        if "jobs" in column:
            yield Cap(scope, "jobs", _amount(text, "jobs", where))
            continue
        for item in text.lower().split(","):
            name, _, amount = (part.strip() for part in item.partition("="))
            most = _amount(amount or item, name, where)
            if name in _RESOURCES:
                yield Cap(scope, _RESOURCES[name], most)
            else:
                unread.add(name)


def _amount(text: str, resource: str, where: str) -> float:
    """Return a count, or memory in GiB. Slurm's suffixes go up by 1,024, and bare memory is MiB."""
    if not (found := _AMOUNT.fullmatch(text)):
        raise InputError(
            f"{where}: the limit {text!r} is not a count or a size. Export it again with "
            "sacctmgr -P."
        )
    suffix = found[2].upper() or ("M" if resource == "mem" else " ")
    return float(
        float(found[1]) * 1024 ** (" KMGTP".index(suffix) - (3 if resource == "mem" else 0))
    )
