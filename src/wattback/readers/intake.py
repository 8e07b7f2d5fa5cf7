"""Where readers put what they read, and account for every row."""

import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa

from wattback.core.database import Connection, literal, run_on, scalar
from wattback.history import schema
from wattback.history.history import Export, FileRead, Origin, Span, Times, write_arrow
from wattback.history.schema import Field
from wattback.readers import zones
from wattback.readers.source import Source
from wattback.readers.tables.columns import Column

EVER_US = 2**62  # stands for "for ever" at the ends of a span
_FILE_AND_LINE = {"file": Field("VARCHAR", "the file"), "line": Field("BIGINT", "its line")}
_HOSTLIST = {"hostlist": Field("VARCHAR", "node names, as a host list")}
# Rows as a reader finds them. `assembly` checks them and fills in the rest.
STAGES: Mapping[str, Mapping[str, Field]] = {
    "job_rows": {
        **_FILE_AND_LINE,
        **{
            name: column
            for name, column in schema.ATTEMPTS.items()
            if name not in {"attempt", "chain", "began_earlier"}
        },
        **_HOSTLIST,
        "suspended_s": Field("DOUBLE", "time suspended"),
        "watts_per_node": Field("DOUBLE", "a reading as mean power"),
        "elastic": Field("BOOLEAN", "it may use more CPUs than it holds"),
    },
    "node_rows": {**_FILE_AND_LINE, **_HOSTLIST, **schema.NODES},
    "outage_rows": {**_FILE_AND_LINE, **_HOSTLIST, **schema.OUTAGES},
    "problem_rows": schema.PROBLEMS,
}


@dataclass(frozen=True)
class ReadOptions:
    """The user's answers to what a file cannot say of itself.

    `columns` names the columns of a file with no header; `renames` maps our column names to a
    file's own. `dates` and `decimal` settle spellings that the values leave open. `fetched` means
    that we ran the export ourselves. Unless `zone_given`, `timezone` is only the default.
    """

    format: str | None = None
    timezone: ZoneInfo = field(default_factory=lambda: ZoneInfo("UTC"))
    columns: tuple[str, ...] = ()
    renames: Mapping[str, str] = field(default_factory=dict)
    dates: str | None = None
    decimal: str | None = None
    fetched: bool = False
    zone_given: bool = False


class Intake:
    """The tables that readers fill from one set of files, with an account of every row."""

    def __init__(self, db: Connection, folder: Path, options: ReadOptions) -> None:
        self.db = db
        self.folder = folder
        self.options = options
        self.rows: Counter[str] = Counter()
        self.assumptions: list[str] = []
        self.warnings: list[str] = []
        self.blind: list[Span] = []
        self.exports: list[Export] = []
        self.inventories: list[Span] = []
        self.times: Times = "fixed"
        # The files in which tables found times without a zone, and epochs or times with one.
        self.local_files: dict[str, None] = {}
        self.fixed_files: dict[str, None] = {}
        self.estimated_limits: list[str] = []  # files whose time limits are only users' estimates
        self.tables_of_jobs: list[str] = []  # files whose states are no scheduler's own
        self.partial = False
        self.slurm_release: str | None = None
        self.may_lack_reruns = False
        self.attempt_files: list[Path] = []
        self.attempt_count = 0
        self._typed_file: Path | None = None
        for name, fields in STAGES.items():
            db.execute(f"CREATE TABLE {name} ({schema.definition(fields)})")

    def add(self, stage: str, query: str) -> int:
        """Append a query's rows to one of the STAGES, by column name, and count them."""
        return int(scalar(self.db, f"INSERT INTO {stage} BY NAME {query}"))

    def add_records(self, stage: str, records: Iterable[Mapping[str, object]]) -> None:
        """Append rows, given as mappings from column to value, to the table `stage`."""
        rows = list(records)
        if rows:
            names = dict.fromkeys(name for row in rows for name in row)
            table = pa.table({name: [row.get(name) for row in rows] for name in names})
            run_on(self.db, table, f"INSERT INTO {stage} BY NAME FROM block")

    def new_typed_file(self) -> Path:
        """Return a path for the rows of the view `typed`, and delete those of the last load."""
        if self._typed_file:
            self._typed_file.unlink()
        self._typed_file = self.folder / f"typed-{uuid.uuid4().hex}.parquet"
        return self._typed_file

    def watched(self, since_us: int, until_us: int, gaps: Iterable[Span]) -> None:
        """Record that the cluster was watched from `since_us` to `until_us`, but for `gaps`."""
        self.blind += [(-EVER_US, since_us), *gaps, (until_us, EVER_US)]

    def flag(self, table: str, action: str, reason: str, where: str, value: str = "NULL") -> int:
        """Record a problem for each row of `table` that meets the SQL condition, and count them."""
        return self.add(
            "problem_rows",
            f"SELECT file, line, {literal(action)} AS action, {literal(reason)} AS reason, "
            f"CAST({value} AS VARCHAR) AS value FROM {table} WHERE {where}",
        )

    def drop(self, table: str, action: str, reason: str, where: str, value: str = "NULL") -> None:
        """Delete the rows that meet the condition, and record a problem for each as `flag` does."""
        if self.flag(table, action, reason, where, value):
            self.db.execute(f"DELETE FROM {table} WHERE {where}")

    def reject(self, table: str, reason: str, where: str, value: str = "NULL") -> None:
        """Delete the rows that meet the condition, and record them as rejected."""
        self.drop(table, "rejected", reason, where, value)

    def repair(
        self, table: str, reason: str, where: str, assignments: str, value: str = "NULL"
    ) -> None:
        """Apply the SQL `assignments` to the rows that meet the condition, and record them."""
        if self.flag(table, "repaired", reason, where, value):
            self.db.execute(f"UPDATE {table} SET {assignments} WHERE {where}")

    def settle_clock(self) -> None:
        """Set `times` from the staged rows. Refuse zoneless times beside others, given no zone."""
        timed = self.db.execute("""
            SELECT file FROM job_rows WHERE coalesce(submit_us, start_us, end_us) NOTNULL
            UNION SELECT coalesce(file, 'the trace') FROM outage_rows WHERE start_us NOTNULL
            UNION SELECT file FROM node_rows
                  WHERE file NOTNULL AND coalesce(joined_us, left_us) NOTNULL
            ORDER BY 1
        """).fetchall()
        local = [file for (file,) in timed if file in self.local_files]
        fixed = [file for (file,) in timed if file in self.fixed_files or file not in local]
        if self.attempt_count:  # a reader wrote finished attempts itself
            fixed.append("the job log")
        if local and not self.options.zone_given:
            if fixed:
                raise zones.mixed_times(local[0], "it also" if local[0] in fixed else fixed[0])
            self.times = "local"
        elif not local and not fixed:
            self.times = "none"

    def origin(self, formats: Mapping[str, str]) -> Origin:
        """Return what is known of the files that were read, given each one's format by its name."""
        return Origin(
            files=tuple(FileRead(name, kind, self.rows[name]) for name, kind in formats.items()),
            assumptions=tuple(dict.fromkeys(self.assumptions)),
            warnings=tuple(dict.fromkeys(self.warnings)),
            blind=tuple(self.blind),
            partial=self.partial,
            exports=tuple(self.exports),
            inventories=tuple(self.inventories),
            times=self.times,
            timezone=self.options.timezone.key if self.options.zone_given else None,
            slurm_release=self.slurm_release,
        )

    def write_attempts(self, parts: Iterable[pa.Table]) -> None:
        """Number the rows, and store them as one file of finished attempts."""
        path = self.folder / f"attempts-{len(self.attempt_files):05}.parquet"
        write_arrow("attempts", map(self._numbered, parts), path)
        self.attempt_files.append(path)

    def _numbered(self, part: pa.Table) -> pa.Table:
        first, self.attempt_count = self.attempt_count, self.attempt_count + len(part)
        return part.append_column("attempt", [np.arange(first, self.attempt_count)])


@dataclass(frozen=True, eq=False)
class Format:
    """A reader, with what the choice among readers needs to know of it."""

    name: str
    # Scores a file: 0 for "not mine", CERTAIN, or the score of its header.
    recognise: Callable[[Source, ReadOptions], int]
    read: Callable[[Sequence[Source], Intake], None]
    # The columns of a table that shares column names with other formats' tables.
    columns: tuple[Column, ...] = ()
    # It reads such a table only if that meets one choice of each need. `a+b` is two columns.
    needs: Sequence[Sequence[str]] = ()
    # The lists of columns that it tries on a file with no header.
    headerless: Sequence[Sequence[str]] = ()
    # For a format that claims more files than it can read: whether this one has what it needs.
    can_read: Callable[[Source], bool] | None = None
    # For a file that no format claims: why this one just fails to, or None.
    near_miss: Callable[[Source, ReadOptions], "NearMiss | None"] | None = None
    # Whether its reader takes no notice of --columns, so that a rename must be refused for it.
    ignores_renames: bool = False


@dataclass(frozen=True)
class NearMiss:
    """Why a file is almost of a format: a short `reason`, and a `refusal` with the remedy."""

    reason: str
    refusal: str


CERTAIN = 1_000_000  # the score of a file that can be of no other format
