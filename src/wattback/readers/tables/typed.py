"""Loads a file into the SQL table `typed`, with one typed column for each that a reader knows."""

from collections.abc import Container, Iterator, Sequence

import pyarrow as pa

from wattback.core.database import literal, run_on, scalar
from wattback.core.errors import InputError
from wattback.readers.intake import Intake, ReadOptions
from wattback.readers.source import Source
from wattback.readers.tables import quick
from wattback.readers.tables.columns import MISSING, Column, key, vocabulary
from wattback.readers.tables.header import Layout, find_layout
from wattback.readers.tables.rows import read_rows
from wattback.readers.tables.spelling import Spelling, find_spelling, plausible

_TYPES = {"text": "VARCHAR", "time": "BIGINT"}


def header_score(columns: tuple[Column, ...], source: Source, options: ReadOptions) -> int:
    """Return how well the file's header fits these columns, or 0 if it does not."""
    layout = find_layout(source, columns, options)
    return layout.score if layout else 0


def layout_of(
    source: Source,
    columns: tuple[Column, ...],
    options: ReadOptions,
    headerless: Sequence[Sequence[str]] = (),
) -> Layout:
    """Return the file's layout as `find_layout` does, but refuse a file that has none."""
    layout = find_layout(source, columns, options, headerless)
    if layout and layout.kept:
        _check_renames(source, layout, columns, options)
        return layout
    names = ", ".join(column.name for column in columns if column.vital)
    remedy = "Add a header, or name its columns with --columns."
    if options.columns:
        remedy = f"Its rows do not have the {len(options.columns)} values that --columns names."
    raise InputError(f"{source.name}: no header with columns such as {names}. {remedy}")


def _check_renames(
    source: Source, layout: Layout, columns: tuple[Column, ...], options: ReadOptions
) -> None:
    """Refuse a rename to a column that the file lacks, which would quietly do nothing."""
    known, headers = vocabulary(columns), set(map(key, layout.headers))
    for ours, theirs in options.renames.items():
        if key(ours) in known and key(theirs) not in headers and not source.in_folder:
            raise InputError(
                f"{source.name}: no column {theirs!r}, which --columns names. "
                f"It has {', '.join(layout.headers[:40])}."
            )


def require(source: Source, present: set[str], *needs: Sequence[str], remedy: str) -> None:
    """Refuse a file unless it meets one choice of each need. `a+b` is a choice of two columns."""
    lacking = [
        " or ".join(choice.replace("+", " with ") for choice in need)
        for need in needs
        if not any(set(choice.split("+")) <= present for choice in need)
    ]
    if lacking:
        raise InputError(f"{source.name}: missing columns: {'; and '.join(lacking)}. {remedy}")


def load(source: Source, layout: Layout, columns: tuple[Column, ...], intake: Intake) -> None:
    """Load one file into `typed`, and record the values that cannot be read as problems."""
    load_all([(source, layout)], columns, intake)


def load_all(
    files: Sequence[tuple[Source, Layout]], columns: tuple[Column, ...], intake: Intake
) -> None:
    """Load files that keep the same columns. `record` numbers the rows of them all."""
    present = _begin([source for source, _ in files], files[0][1].kept, columns, intake)
    for part, (source, layout) in enumerate(files, 1):
        headers = {name: layout.headers[i].strip() for name, i in layout.kept.items()}
        blocks = read_rows(source, layout, intake)
        _append(source, part, blocks, headers, present, intake, layout.separator)
    _record_problems(intake)


def load_blocks(
    source: Source,
    blocks: Iterator[pa.Table],
    headers: dict[str, str],
    columns: tuple[Column, ...],
    intake: Intake,
    separator: str = ",",
) -> None:
    """Load blocks of text columns, whose own names in the file are `headers`."""
    present = _begin([source], headers, columns, intake)
    _append(source, 1, blocks, headers, present, intake, separator)
    _record_problems(intake)


def _begin(
    sources: Sequence[Source], names: Container[str], columns: tuple[Column, ...], intake: Intake
) -> list[Column]:
    """Make the empty table and its views, and give the columns that it stores."""
    types = {c: _TYPES.get(c.kind, "DOUBLE") for c in columns if c.kept}
    present = [column for column in types if column.name in names]
    stored = "".join(f'"{c.name}" {types[c]}, ' for c in present)
    absent = "".join(
        f', CAST(NULL AS {types[c]}) AS "{c.name}"' for c in types if c.name not in names
    )
    files = [source.name for source in sources]
    file = f"{literal(files)}[part]" if len(files) > 1 else literal(files[0])
    intake.db.execute(f"""
        CREATE OR REPLACE TABLE parsed (line BIGINT, {stored} odd VARCHAR, fatal BOOLEAN, part INT);
        CREATE OR REPLACE VIEW placed AS
        SELECT {file} AS file, rowid AS record, * EXCLUDE (part) FROM parsed;
        CREATE OR REPLACE VIEW typed AS
        SELECT * EXCLUDE (odd, fatal) {absent} FROM placed WHERE fatal IS NOT TRUE
    """)
    return present


def _append(
    source: Source,
    part: int,
    blocks: Iterator[pa.Table],
    headers: dict[str, str],
    present: Sequence[Column],
    intake: Intake,
    separator: str,
) -> None:
    """Parse one file's blocks into the table `parsed`. `part` numbers the file, from 1."""
    db = intake.db
    spelling, blocks = find_spelling(blocks, present, separator, intake.options, source.name)
    expected = scalar(db, "SELECT count(*) FROM parsed")
    for block in blocks:
        expected += len(block)
        block = block.combine_chunks()  # DuckDB stores many small ones at under half the speed
        texts = {column.name: quick.trimmed(block[column.name]) for column in present}
        done = {c.name: v for c in present if (v := quick.converted(texts[c.name], c)) is not None}
        block = pa.table({"line": block["line"], **texts, **done})
        if not intake.options.zone_given:
            _record_clocks(source, block, present, spelling, intake)
        query = _parse(present, headers, spelling, block.schema)
        run_on(db, block, f"INSERT INTO parsed SELECT *, {part} FROM ({query})")
    # Rows of bare separators and repeated headers were counted before they were seen to be such.
    intake.rows[source.name] -= expected - scalar(db, "SELECT count(*) FROM parsed")


def _record_clocks(
    source: Source, block: pa.Table, columns: Sequence[Column], spelling: Spelling, intake: Intake
) -> None:
    """Note whether the file has times without a zone, and whether it has others."""
    for times in (block[column.name] for column in columns if column.kind == "time"):
        if spelling.has_local_times(times):
            intake.local_files[source.name] = None
        if spelling.has_fixed_times(times):
            intake.fixed_files[source.name] = None


def _record_problems(intake: Intake) -> None:
    intake.add(
        "problem_rows",
        """SELECT file, line, CASE WHEN fatal THEN 'rejected' ELSE 'repaired' END AS action,
                  split_part(odd, chr(10), 1) || CASE WHEN fatal THEN '' ELSE ', so left out' END
                      AS reason,
                  substr(odd, instr(odd, chr(10)) + 1, 120) AS value
           FROM placed WHERE odd IS NOT NULL""",
    )


def _parse(
    columns: Sequence[Column], headers: dict[str, str], spelling: Spelling, types: pa.Schema
) -> str:
    """Return the query that parses the text columns of `block`, and marks unreadable values."""
    values, results, faults, blanks, repeats = [], [], [], [], []
    for i, column in enumerate(columns):
        raw, arrow_type = f'"{column.name}"', types.field(column.name).type
        is_text = pa.types.is_string(arrow_type)
        text = f"nullif({raw}, '')" if is_text else f"CAST({raw} AS VARCHAR)"
        blanks.append(
            f"coalesce(trim({raw}, '-:' || chr(160)) = '', true)" if is_text else f"{raw} IS NULL"
        )
        repeats.append(
            f"{raw} IS NOT DISTINCT FROM {literal(headers[column.name])}" if is_text else "false"
        )
        if column.kind == "text" or (column.kind == "number" and not is_text):
            results.append(text if is_text else raw)
            continue
        if is_text:
            values.append(f"{spelling.read(column, raw)} AS v{i}")
        elif pa.types.is_timestamp(arrow_type):
            values.append(f"{spelling.local_us(f'CAST({raw} AS TIMESTAMP)')} AS v{i}")
        else:
            values.append(f"{raw} * 1000000 AS v{i}")
        good = plausible(column, f"v{i}")
        results.append(f"CASE WHEN {good} THEN v{i} END")
        fault = (
            f"CASE WHEN {raw} IS NULL OR {good} THEN false "
            f"ELSE NOT list_contains({literal(MISSING)}, lower(coalesce({text}, ''))) END"
        )
        reason = literal(f"{headers[column.name]} is not a {column.kind}\n")
        faults.append((not column.vital, fault, f"{reason} || {text}"))
    odd = "".join(
        f" WHEN {fault} THEN {text}" for _, fault, text in sorted(faults, key=lambda f: f[0])
    )
    fatal = " OR ".join(["false", *(fault for minor, fault, _ in faults if not minor)])
    typed = [
        f'"{name}"' for name in types.names[1:] if not pa.types.is_string(types.field(name).type)
    ]
    # A row with a number or a time in it is neither blank nor a repeated header.
    surely = f"{typed[0]} IS NOT NULL" if typed else "false"
    # OFFSET 0 keeps each value's expression from being copied to each place where it is used.
    return f"""
        SELECT line, {", ".join(results)}, CASE WHEN false THEN NULL{odd} END, {fatal}
        FROM (SELECT {", ".join(["*", *values])} FROM block
              WHERE CASE WHEN {surely} THEN true
                         ELSE NOT ({" AND ".join(blanks)}) AND NOT ({" AND ".join(repeats[:2])}) END
              OFFSET 0)"""
