"""Recognises each file's format, and reads a set of files into one History."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from wattback import limits, progress
from wattback.database import connect
from wattback.errors import InputError
from wattback.history.history import FileRead, History, Origin, write_table
from wattback.readers import jobs, machines, plain
from wattback.readers.google import trace2011
from wattback.readers.intake import Format, Intake, ReadOptions
from wattback.readers.slurm import as_json, events, nodes, sacct, sonar
from wattback.readers.source import Source, find_sources

# Where two score alike, the first wins.
OUTAGE_FORMATS = (plain.OUTAGES, events.EVENTS, events.RESERVATIONS, trace2011.FORMAT)
FORMATS = (
    *OUTAGE_FORMATS,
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
        for paths, choices, chosen in (
            (names, FORMATS, options),
            (outages, OUTAGE_FORMATS, for_outages),
        ):
            intake.options = chosen
            sources = [s for s in find_sources(paths, folder) if s.name not in formats]
            for format_, group in _by_format(sources, choices, intake).items():
                progress.tell(f"Reading {group[0].name}")
                format_.read(group, intake)
                formats |= {source.name: format_.name for source in group}
        return _finish(intake, formats)


def _by_format(
    sources: Sequence[Source], choices: Sequence[Format], intake: Intake
) -> dict[Format, list[Source]]:
    groups: dict[Format, list[Source]] = {}
    passed_over = []
    for source in sources:
        if source.in_folder and source.path.suffix.lower() in _NOT_LOGS:
            continue
        if format_ := _format_of(source, choices, intake.options):
            groups.setdefault(format_, []).append(source)
        elif source.in_folder:
            passed_over.append(source)
        else:
            raise _unrecognised(source, intake.options)
    if passed_over and not groups:
        raise _unrecognised(passed_over[0], intake.options)
    for source in passed_over:
        problem = {"action": "unread", "reason": "empty, or not a log that we know"}
        intake.add_records("problem_rows", [{"file": source.name, **problem}])
    return groups


def _format_of(source: Source, choices: Sequence[Format], options: ReadOptions) -> Format | None:
    if not source.head.strip() or _is_binary(source):
        return None
    scores = {format_: format_.recognise(source, options) for format_ in choices}
    best = max(scores, key=lambda format_: scores[format_])
    if options.format:
        named = {format_.name: format_ for format_ in choices}.get(options.format.lower())
        if not named:
            names = ", ".join(sorted(format_.name for format_ in choices))
            raise InputError(f"--format {options.format} is not known. Choose from {names}.")
        return named if scores[named] or not source.in_folder else None
    return best if scores[best] else None


def _is_binary(source: Source) -> bool:
    return (
        not source.is_parquet and source.head[:1000].count("\0") > min(len(source.head), 1000) / 20
    )


def _unrecognised(source: Source, options: ReadOptions) -> InputError:
    if not source.head.strip():
        return InputError(f"{source.name}: the file is empty. Did the export fail?")
    if _is_binary(source) or source.head.startswith("PK"):
        return InputError(
            f"{source.name}: not UTF-8 text. Unpack an archive; save a workbook or a UTF-16 file "
            "as CSV (UTF-8)."
        )
    if max(map(len, source.head.split("\n"))) > limits.LINE_BYTES:
        return source.too_long(source.head.count("\n") + 1)
    mend = "If it has no header, name its columns with --columns JobID,State,…"
    if options.columns:
        mend = f"Its rows do not have the {len(options.columns)} values that --columns names."
    return InputError(
        f"{source.name}: not a log that we know. Missing columns: a job log needs a header with "
        "Start, End, State and AllocCPUS or NodeList (sacct), or start, end and cpus (a plain "
        f"table); outages need node, start and end. {mend}"
    )


def _finish(intake: Intake, formats: dict[str, str]) -> History:
    jobs.finish(intake)
    queries = machines.finish(intake) | {"problems": "FROM problem_rows ORDER BY file, line"}
    _refuse_unusable(intake)
    files = {"attempts": tuple(intake.attempt_files)}
    for table, query in queries.items():
        files[table] = (intake.folder / f"{table}.parquet",)
        write_table(intake.db, table, query, files[table][0])
    origin = Origin(
        files=tuple(
            FileRead(name, format_, intake.rows[name]) for name, format_ in formats.items()
        ),
        assumptions=tuple(dict.fromkeys(intake.assumptions)),
        warnings=tuple(dict.fromkeys(intake.warnings)),
        blind=tuple(intake.blind),
        partial=intake.partial,
    )
    return History(files, origin)


def _refuse_unusable(intake: Intake) -> None:
    """A file in which no row can be read is an error, and not an empty cluster."""
    rejected = intake.db.execute("""
        SELECT file, count(DISTINCT line), min({'line': line, 'reason': reason, 'value': value})
        FROM problem_rows WHERE action = 'rejected' GROUP BY file
    """).fetchall()
    for file, count, first in rejected:
        if count >= intake.rows[file]:
            value = f" ({first['value']!r})" if first["value"] else ""
            raise InputError(
                f"{file}, line {first['line']}: {first['reason']}{value}, and no other row can be "
                "used either. Check the columns against the header."
            )
