"""Loads a file into the SQL table `typed`, with one typed column for each that a reader knows."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from wattback.database import literal, run_on, scalar
from wattback.errors import InputError
from wattback.readers.intake import Intake, ReadOptions
from wattback.readers.source import Source
from wattback.readers.tables.columns import MISSING, Column, key, vocabulary
from wattback.readers.tables.layout import Layout, find_layout
from wattback.readers.tables.rows import read_rows
from wattback.readers.tables.spelling import Spelling, find_spelling, plausible

_TYPES = {"text": "VARCHAR", "time": "BIGINT"}


def header_score(columns: tuple[Column, ...], source: Source, options: ReadOptions) -> int:
    layout = find_layout(source, columns, options)
    return layout.score if layout else 0


def layout_of(
    source: Source,
    columns: tuple[Column, ...],
    options: ReadOptions,
    headerless: Sequence[Sequence[str]] = (),
) -> Layout:
    layout = find_layout(source, columns, options, headerless)
    if layout and layout.kept:
        _check_renames(source, layout, columns, options)
        return layout
    names = ", ".join(column.name for column in columns if column.vital)
    mend = "Add a header, or name its columns with --columns."
    if options.columns:
        mend = f"Its rows do not have the {len(options.columns)} values that --columns names."
    raise InputError(f"{source.name}: no header with columns such as {names}. {mend}")


def _check_renames(
    source: Source, layout: Layout, columns: tuple[Column, ...], options: ReadOptions
) -> None:
    """A rename to a column that the file lacks would quietly do nothing."""
    known, headers = vocabulary(columns), set(map(key, layout.headers))
    for ours, theirs in options.renames.items():
        if key(ours) in known and key(theirs) not in headers and not source.in_folder:
            raise InputError(
                f"{source.name}: no column {theirs!r}, which --columns names. "
                f"It has {', '.join(layout.headers[:40])}."
            )


def require(source: Source, present: set[str], *needs: Sequence[str], mend: str) -> None:
    """Refuse a file unless it meets one choice of each need. `a+b` is a choice of two columns."""
    lacking = [
        " or ".join(choice.replace("+", " with ") for choice in need)
        for need in needs
        if not any(set(choice.split("+")) <= present for choice in need)
    ]
    if lacking:
        raise InputError(f"{source.name}: missing columns: {'; and '.join(lacking)}. {mend}")


def load(source: Source, layout: Layout, columns: tuple[Column, ...], intake: Intake) -> None:
    blocks = read_rows(source, layout, intake)
    headers = {name: layout.headers[i].strip() for name, i in layout.kept.items()}
    separator = "," if source.is_parquet else layout.separator
    load_blocks(source, blocks, headers, columns, intake, separator)


def load_blocks(
    source: Source,
    blocks: Iterator[pa.Table],
    headers: dict[str, str],
    columns: tuple[Column, ...],
    intake: Intake,
    separator: str = ",",
) -> None:
    """Parse blocks of text columns, whose own names in the file are `headers`."""
    db = intake.db
    kept = [column for column in columns if column.kept]
    present = [column for column in kept if column.name in headers]
    absent = "".join(
        f', CAST(NULL AS {_TYPES.get(c.kind, "DOUBLE")}) AS "{c.name}"'
        for c in kept
        if c.name not in headers
    )
    types = ", ".join(f'"{c.name}" {_TYPES.get(c.kind, "DOUBLE")}' for c in present)
    db.execute(f"""
        CREATE OR REPLACE TABLE parsed (line BIGINT, {types}, odd VARCHAR, fatal BOOLEAN);
        CREATE OR REPLACE VIEW typed AS
        SELECT {literal(source.name)} AS file, * EXCLUDE (odd, fatal) {absent}
        FROM parsed WHERE NOT fatal
    """)
    spelling, blocks = find_spelling(blocks, present, separator, intake.options, source.name)
    insert = f"INSERT INTO parsed {_parse(present, headers, spelling)}"
    received = 0
    for block in blocks:
        received += len(block)
        run_on(db, block, insert)
    # Rows of bare separators and repeated headers were counted before they were seen to be such.
    intake.rows[source.name] -= received - scalar(db, "SELECT count(*) FROM parsed")
    intake.add(
        "problem_rows",
        f"""SELECT {literal(source.name)} AS file, line,
                   CASE WHEN fatal THEN 'rejected' ELSE 'repaired' END AS action,
                   split_part(odd, chr(10), 1) || CASE WHEN fatal THEN '' ELSE ', so left out' END
                       AS reason,
                   substr(odd, instr(odd, chr(10)) + 1, 120) AS value
            FROM parsed WHERE odd IS NOT NULL""",
    )


def _parse(columns: Sequence[Column], headers: dict[str, str], spelling: Spelling) -> str:
    texts, values, results, faults = [], [], [], []
    for i, column in enumerate(columns):
        bare = f"""nullif(trim("{column.name}", ' ' || chr(9) || chr(0) || chr(160)), '')"""
        texts.append(f"{bare} AS t{i}")
        values.append(f"{spelling.read(column, f't{i}')} AS v{i}")
        if column.kind == "text":
            results.append(f"v{i}")
            continue
        good = plausible(column, f"v{i}")
        results.append(f"CASE WHEN {good} THEN v{i} END")
        fault = (
            f"CASE WHEN t{i} IS NULL OR {good} THEN false "
            f"ELSE NOT list_contains({literal(MISSING)}, lower(t{i})) END"
        )
        reason = literal(f"{headers[column.name]} is not a {column.kind}\n")
        faults.append((not column.vital, fault, f"{reason} || t{i}"))
    odd = "".join(f" WHEN {fault} THEN {text}" for _, fault, text in sorted(faults))
    fatal = " OR ".join(["false", *(fault for minor, fault, _ in faults if not minor)])
    filled = ", ".join(f"t{i}" for i in range(len(columns)))
    repeats = " AND ".join(
        f"t{i} IS NOT DISTINCT FROM {literal(headers[column.name])}"
        for i, column in enumerate(columns[:2])
    )
    rules = " AND ".join(f"coalesce(trim(t{i}, '-:') = '', true)" for i in range(len(columns)))
    # OFFSET 0 keeps each stage's expressions from being copied into the next.
    return f"""
        SELECT line, {", ".join(results)}, CASE WHEN false THEN NULL{odd} END, {fatal}
        FROM (SELECT *, {", ".join(values)}
              FROM (SELECT line, {", ".join(texts)} FROM block OFFSET 0)
              WHERE CASE WHEN t0 >= '0' AND t0 < ':' THEN true
                         ELSE coalesce({filled}) IS NOT NULL AND NOT ({repeats}) AND NOT ({rules})
                    END
              OFFSET 0)"""
