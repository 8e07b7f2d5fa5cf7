"""Stored Histories as sources, and as the target of an import."""

from collections.abc import Sequence
from dataclasses import InitVar, dataclass
from pathlib import Path

import pyarrow.parquet as pq

from wattback import progress
from wattback.errors import InputError
from wattback.history import store as stores
from wattback.history.history import History
from wattback.readers import formats
from wattback.readers.intake import ReadOptions
from wattback.readers.merging import merge
from wattback.readers.pbs import joining


@dataclass(frozen=True)
class Stored:
    """What a store holds after an import.

    Of the `rows` read, `repaired` and `rejected` were odd. Of the job records in them, `added`
    are new, and `known` repeated or replaced a stored one. `stale` jobs were running in an earlier
    import, and are not in this one. It can be given wherever the store's path can.
    """

    format: int
    attempts: int
    nodes: int
    outages: int
    rows: int
    repaired: int
    rejected: int
    added: int
    known: int
    stale: int
    _folder: InitVar[str] = ""  # no field, and so no key in the JSON

    def __post_init__(self, folder: str) -> None:
        object.__setattr__(self, "_folder", folder)

    def __fspath__(self) -> str:
        return str(vars(self)["_folder"])


def load(
    names: Sequence[str | Path], outages: Sequence[str | Path], options: ReadOptions, folder: Path
) -> History:
    """Read logs and stored Histories into one History, whose files lie in `folder`."""
    stored = [Path(name) for name in names if stores.is_store(Path(name))]
    logs = [name for name in names if Path(name) not in stored]
    histories = [_opened(path, folder / f"store-{n}") for n, path in enumerate(stored)]
    if logs or outages or not stored:
        histories.append(formats.read(logs, outages, options, folder))
    history = histories[0]
    for number, later in enumerate(histories[1:]):
        history = merge(history, later, folder / f"merged-{number}")
    return history


def _opened(path: Path, scratch: Path) -> History:
    with stores.locked(path, write=False):
        if history := stores.read(path):
            return stores.snapshot(history, scratch)
    raise InputError(f"{path}: nothing is stored yet: the first import did not finish.")


def extend(store: Path, history: History, scratch: Path) -> Stored:
    """Add a History to the store, which is made if need be. Imports wait for one another."""
    with stores.locked(store, write=True):
        before = stores.read(store)
        progress.tell(f"Storing in {store}")
        had = _rows(before, "attempts") if before else 0
        after = merge(before, history, scratch / "extended") if before else history
        counts = {table: _rows(after, table) for table in ("attempts", "nodes", "outages")}
        carried = before and joining.applies(before.origin, history.origin)
        stale = _stale(after, history) if before and not carried else 0
        stores.write(store, after)
    odd = pq.read_table(list(history.files["problems"]), columns=["action", "file", "line"])
    actions = odd.group_by(odd.column_names).aggregate([])["action"].value_counts().to_pylist()
    problems = {row["values"]: row["counts"] for row in actions}
    added = max(0, counts["attempts"] - had)
    return Stored(
        format=stores.FORMAT_VERSION,
        **counts,
        rows=sum(file.rows for file in history.origin.files),
        repaired=problems.get("repaired", 0),
        rejected=problems.get("rejected", 0),
        added=added,
        known=_rows(history, "attempts") - added,
        stale=stale,
        _folder=str(store.absolute()),
    )


def _stale(after: History, new: History) -> int:
    def running(history: History) -> int:
        files = list(history.files["attempts"])
        return len(pq.read_table(files, columns=["ran"], filters=[("outcome", "=", "running")]))

    return max(0, running(after) - running(new))


def _rows(history: History, table: str) -> int:
    return sum(pq.read_metadata(path).num_rows for path in history.files[table])
