"""Recognises each file's format, and reads a set of files into one History."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from wattback.core import limits, progress
from wattback.core.database import connect
from wattback.core.errors import InputError
from wattback.history.history import History, write_table
from wattback.readers import guess, plain, plugins
from wattback.readers.assembly import jobs, machines
from wattback.readers.gridengine import accounting as gridengine
from wattback.readers.intake import CERTAIN, Format, Intake, NearMiss, ReadOptions
from wattback.readers.kubernetes import listing
from wattback.readers.lsf import accounting as lsf
from wattback.readers.pbs import accounting
from wattback.readers.slurm import (
    as_json,
    database_table,
    events,
    jobcomp,
    nodes,
    reconcile,
    sacct,
    sonar,
    sonar_json,
)
from wattback.readers.source import Source, find_sources
from wattback.readers.traces import alibaba, avt, fta, lanl, swf
from wattback.readers.traces.google import trace2011, trace2019

# Where two score alike, the first wins.
OUTAGE_FORMATS = (
    *(plain.OUTAGES, events.EVENTS, events.RESERVATIONS, lanl.FORMAT, fta.FORMAT),
    *(trace2011.FORMAT, trace2019.FORMAT, avt.FORMAT),
)
FORMATS = (
    *(listing.FORMAT, accounting.FORMAT, lsf.FORMAT, gridengine.FORMAT),
    *(swf.FORMAT, *OUTAGE_FORMATS, alibaba.FORMAT),
    *(jobcomp.FORMAT, database_table.FORMAT, sonar_json.FORMAT),
    *(nodes.SCONTROL, nodes.SINFO, as_json.FORMAT, sonar.FORMAT, sacct.FORMAT, plain.JOBS),
)
_NOT_LOGS = {".md", ".rst", ".toml", ".html", ".py", ".sh"}


def read(
    names: Sequence[str | Path],
    outages: Sequence[str | Path],
    options: ReadOptions,
    folder: Path,
) -> History:
    """Read logs into a History whose files lie in `folder`."""
    with connect(folder) as db:
        intake = Intake(db, folder, options)
        formats: dict[str, str] = {}
        for_outages = replace(options, format=None, columns=(), renames={})
        faults: list[str] = []
        added = plugins.find({format_.name for format_ in FORMATS}, faults)
        for paths, choices, chosen in (
            (names, (*FORMATS, *added), options),
            (outages, (*OUTAGE_FORMATS, *added), for_outages),
        ):
            intake.options = chosen
            sources = [s for s in find_sources(paths, folder) if s.name not in formats]
            try:
                groups = _by_format(sources, choices, intake)
            except InputError as error:
                # A broken plug-in may be why the format is not known.
                raise InputError(" ".join(dict.fromkeys([str(error), *faults]))) from None
            for format_, group in groups.items():
                progress.tell(f"Reading {group[0].name}")
                format_.read(group, intake)
                formats |= {source.name: format_.name for source in group}
        intake.warnings += faults
        return _finish(intake, formats)


def gather(
    name: str, format_: str, fill: Callable[[Intake], None], options: ReadOptions, folder: Path
) -> History:
    """Return a History of the rows that `fill` gets from the server `name`, in `folder`."""
    with connect(folder) as db:
        intake = Intake(db, folder, options)
        fill(intake)
        return _finish(intake, {name: format_})


def _by_format(
    sources: Sequence[Source], choices: Sequence[Format], intake: Intake
) -> dict[Format, list[Source]]:
    """Return the files grouped by format.

    A file that no format can read is refused, unless it came with a folder that has others to read.
    """
    groups: dict[Format, list[Source]] = {}
    passed_over: dict[Source, Format | None] = {}
    options = intake.options
    for source in sources:
        if source.in_folder and source.path.suffix.lower() in _NOT_LOGS:
            continue
        format_ = _format_of(source, choices, options)
        if source.in_folder and not (format_ and guess.has_needs(format_, source, options)):
            passed_over[source] = format_
        elif format_:
            groups.setdefault(format_, []).append(source)
        else:
            raise _unrecognised(source, options)
    if passed_over and not groups:
        # With nothing else to read, the nearest format says what a file lacks.
        for source, format_ in passed_over.items():
            if format_:
                return {format_: [source]}
        raise _unrecognised(next(iter(passed_over)), options)
    for source, format_ in passed_over.items():
        reason = "empty, or not a log that we know"
        if format_:
            reason = f"it lacks columns that the format {format_.name} needs"
        elif miss := _near_miss(source, options):
            reason = miss.reason
        intake.add_records(
            "problem_rows", [{"file": source.name, "action": "unread", "reason": reason}]
        )
    for format_, group in groups.items():
        for source in group:
            intake.warnings += guess.warnings(format_, source, options)
    return groups


def _format_of(source: Source, choices: Sequence[Format], options: ReadOptions) -> Format | None:
    """Return the format that --format names, or else the one that fits best, or None."""
    if not source.head.strip() or _is_binary(source):
        return None
    if options.format:
        named = {format_.name: format_ for format_ in choices}.get(options.format.lower())
        if not named:
            names = ", ".join(sorted(format_.name for format_ in choices))
            raise InputError(f"--format {options.format} is not known. Choose from {names}.")
        return named if not source.in_folder or named.recognise(source, options) else None
    scores = {}
    for format_ in choices:
        scores[format_] = format_.recognise(source, options)
        # A format that claims a file which it cannot read gives way to any other.
        if scores[format_] and format_.can_read and not format_.can_read(source):
            scores[format_] = 1
        if scores[format_] >= CERTAIN:
            break
    return guess.best(source, scores, options)


def _near_miss(source: Source, options: ReadOptions) -> NearMiss | None:
    misses = (format_.near_miss(source, options) for format_ in FORMATS if format_.near_miss)
    return next(filter(None, misses), None)


def _is_binary(source: Source) -> bool:
    """Return whether the file is neither Parquet nor text: over 5% of its start is zero bytes."""
    start = source.head[:1000]
    return not source.is_parquet and start.count("\0") > len(start) / 20


def _unrecognised(source: Source, options: ReadOptions) -> InputError:
    """Return the refusal of a file that no format claims, with the likeliest cause."""
    if not source.head.strip():
        return InputError(f"{source.name}: the file is empty. Did the export fail?")
    if source.path.suffix.lower() == ".toml":
        return InputError(f"{source.name}: not a log. If it describes nodes, give it as --cluster.")
    if _is_binary(source) or source.head.startswith("PK"):
        return InputError(
            f"{source.name}: not UTF-8 text. Unpack an archive; save a workbook or a UTF-16 file "
            "as CSV (UTF-8)."
        )
    if max(map(len, source.head.split("\n"))) > limits.LINE_BYTES:
        return source.too_long(source.head.count("\n") + 1)
    if miss := _near_miss(source, options):
        return InputError(f"{source.name}: {miss.refusal}")
    remedy = "If it has no header, name its columns with --columns JobID,State,…"
    if options.columns:
        remedy = f"Its rows do not have the {len(options.columns)} values that --columns names."
    return InputError(
        f"{source.name}: not a log that we know. Missing columns: a job log needs a header with "
        "Start, End, State and AllocCPUS or NodeList (sacct), or start, end and cpus (a plain "
        f"table); outages need node, start and end. {remedy}"
    )


def _finish(intake: Intake, formats: dict[str, str]) -> History:
    """Check the staged rows, and write them as a History's tables."""
    reconcile.finish(intake)
    jobs.finish(intake)
    queries = machines.finish(intake) | {"problems": "FROM problem_rows ORDER BY file, line"}
    _refuse_unusable(intake, formats)
    files = {"attempts": tuple(intake.attempt_files)}
    for table, query in queries.items():
        files[table] = (intake.folder / f"{table}.parquet",)
        write_table(intake.db, table, query, files[table][0])
    return History(files, intake.origin(formats))


def _refuse_unusable(intake: Intake, formats: dict[str, str]) -> None:
    """Refuse a file in which no row can be read, so that it is not taken for an empty cluster."""
    rejected = intake.db.execute("""
        SELECT file, count(DISTINCT line), min({'line': line, 'reason': reason, 'value': value})
        FROM problem_rows WHERE action = 'rejected' GROUP BY file
    """).fetchall()
    for file, count, first in rejected:
        if count >= intake.rows[file]:
            value = f" ({first['value']!r})" if first["value"] else ""
            raise InputError(
                f"{file}, line {first['line']}: {first['reason']}{value}, and no other row can be "
                f"used either. Check its columns, which were read as the format {formats[file]}."
            )
