"""How large a log can be replayed here, and by how many threads at once."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow.parquet as pq

from wattback.core import limits, resources
from wattback.core.database import connect
from wattback.core.errors import InputError
from wattback.history import cut
from wattback.history.history import History, Span
from wattback.history.spans import ALWAYS
from wattback.ledger.engine import DuckDB
from wattback.ledger.pricing import survey, window_of
from wattback.ledger.settings import Settings
from wattback.readers.slurm.limits import SlurmLimits
from wattback.simulation.run import prepare
from wattback.simulation.workload import Workload

ALWAYS_ALLOWED = 100_000  # jobs: these take less than the program itself does
MIN_JOBS_FOR_THREADS = 500_000  # below this, threads cost more memory and CPU than they are worth
_NODES_PER_JOB = 10  # a job takes as much again for each ten nodes that it ran on
_CUT = (
    "The log is too large to replay whole here, so only the jobs of the period were read. Retries "
    "and failures outside it are not seen."
)


@dataclass(frozen=True)
class Need:
    """The bytes that some work takes of one resource."""

    fixed: float
    per_job: float

    def jobs_in(self, size: float) -> float:
        """Return how many jobs fit in this many bytes."""
        return (size - self.fixed) / self.per_job

    def of(self, jobs: float) -> float:
        """Return the bytes that this many jobs take."""
        return self.fixed + self.per_job * jobs


@dataclass(frozen=True)
class Needs:
    """What some work takes of memory, of address space, and of the disk in TMPDIR."""

    memory: Need
    addresses: Need
    disk: Need


# These are our estimates, from what was measured at 200,000 and 2 million jobs, with a margin.
REPLAY = Needs(Need(0.8e9, 350), Need(1.9e9, 1_200), Need(0, 1_500))
SEARCH = Needs(Need(1.5e9, 600), Need(2.2e9, 3_000), Need(0, 3_000))
_THREAD = Needs(Need(0.7e9, 300), Need(1.2e9, 1_200), Need(0, 1_500))  # each one after the first


def _available() -> dict[str, tuple[float, str]]:
    """Return the bytes that there are for each field of `Needs`, and what they are in words."""
    return {
        "memory": (resources.memory_bytes(), "of memory that it may use"),
        "addresses": (resources.address_space_bytes(), "that `ulimit -v` allows"),
        "disk": (shutil.disk_usage(tempfile.gettempdir()).free, "that is free in TMPDIR"),
    }


def most_jobs(needs: Needs) -> tuple[int, str]:
    """Return how many jobs can be replayed here, and the words for what sets that."""
    found = [(float(limits.REPLAYED_JOBS), "on any machine")]
    for name, (size, words) in _available().items():
        fitting = max(ALWAYS_ALLOWED, getattr(needs, name).jobs_in(size))
        found.append((fitting, f"in the {size / 1e9:,.1f} GB {words}"))
    count, words = min(found)
    return int(float(f"{count:.2g}")), words


def threads(history: History, settings: Settings) -> int:
    """Return how many threads may search at once: one for each core, as far as memory allows."""
    if _values(history) < MIN_JOBS_FOR_THREADS:
        return 1
    jobs = _counted(history, _asked(settings) if _needs_cut(history, SEARCH) else ALWAYS)[1]
    more = min(
        (size - getattr(SEARCH, name).of(jobs)) / getattr(_THREAD, name).of(jobs)
        for name, (size, _) in _available().items()
    )
    return int(max(1, min(resources.threads(), 1 + more)))


def check(history: History, settings: Settings, needs: Needs) -> None:
    """Raise `InputError` if the period has too many jobs to replay here."""
    if not _needs_cut(history, needs):
        return
    (most, where), (jobs, weighted) = most_jobs(needs), _counted(history, _asked(settings))
    if weighted > most:
        what = "This log" if _asked(settings) == ALWAYS else "This period"
        like_these = int(float(f"{most * jobs / weighted:.2g}"))
        raise InputError(
            f"{what} has {jobs:,} jobs, and wattback can replay about {like_these:,} {where}. "
            "Choose a shorter period with --since and --until."
        )


@contextmanager
def prepared(
    history: History, settings: Settings, slurm_limits: SlurmLimits | None, needs: Needs
) -> Iterator[Workload]:
    """Yield a History's workload. If that would be too large, it has only the period's jobs.

    Raises `InputError` if those are too many as well.
    """
    if not _needs_cut(history, needs):
        yield prepare(history, settings, slurm_limits)
        return
    check(history, settings, needs)
    with tempfile.TemporaryDirectory(prefix="wattback-") as scratch:
        folder = Path(scratch)
        with closing(DuckDB(history, folder)) as engine:
            queries, fleet = survey(engine, settings)
            covered = window_of(queries, history.origin, settings).covered
        part = cut.during(history, _asked(settings), covered, folder)
        origin = replace(part.origin, warnings=(*part.origin.warnings, _CUT))
        yield prepare(replace(part, origin=origin), settings, slurm_limits, fleet)


def _needs_cut(history: History, needs: Needs) -> bool:
    most = most_jobs(needs)[0]
    # The files' footers count every job and node, which for most logs is enough.
    return _values(history) > most and _counted(history, ALWAYS)[1] > most


def _asked(settings: Settings) -> Span:
    since, until = settings.since_us, settings.until_us
    return ALWAYS[0] if since is None else since, ALWAYS[1] if until is None else until


def _values(history: History) -> int:
    """Return the length of the longest column of the attempts, with its lists laid end to end."""
    footers = map(pq.read_metadata, history.files["attempts"])
    groups = (footer.row_group(n) for footer in footers for n in range(footer.num_row_groups))
    return sum(max(g.column(n).num_values for n in range(g.num_columns)) for g in groups)


def _counted(history: History, span: Span) -> tuple[int, float]:
    """Return the attempts in a span, and how many on one node each would take as much room."""
    with connect() as db:
        history.attach(db)
        query = "SELECT count(*), coalesce(sum(greatest(0, len(nodes) - 1)), 0) FROM attempts"
        ((jobs, more_nodes),) = db.execute(f"{query} WHERE {cut.in_span(span)}").fetchall()
    return jobs, jobs + more_nodes / _NODES_PER_JOB
