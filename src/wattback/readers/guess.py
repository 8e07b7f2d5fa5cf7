"""Chooses among the formats that claim a file. Tables share column names, so several may."""

import re
from collections.abc import Mapping, Sequence

from wattback.core.errors import InputError
from wattback.readers import plain
from wattback.readers.intake import CERTAIN, Format, ReadOptions
from wattback.readers.slurm import as_json, sacct, sacct_columns
from wattback.readers.source import Source
from wattback.readers.tables.columns import Column
from wattback.readers.tables.header import find_layout

_COLUMNS: Mapping[Format, tuple[Column, ...]] = {
    plain.JOBS: plain.JOB_COLUMNS,
    plain.OUTAGES: plain.OUTAGE_COLUMNS,
    sacct.FORMAT: sacct_columns.COLUMNS,
}
_NEEDS: Mapping[Format, Sequence[Sequence[str]]] = {
    plain.JOBS: plain.JOB_NEEDS,
    plain.OUTAGES: plain.OUTAGE_NEEDS,
    sacct.FORMAT: [(*need, *sacct.READINGS) for need in sacct.NEEDS],
}
# Columns without which the energy, or its split, would be another.
_PLAIN_FIGURES = set(
    "cpus gpus node_count nodes state memory_gb energy_j watts_per_node cpu_used_s gpu_load "
    "saved_s checkpoint_s".split()
)
_SACCT_FIGURES = set(
    "AllocCPUS AllocTRES AllocGRES ReqMem TotalCPU UserCPU Suspended ConsumedEnergyRaw "
    "ConsumedEnergy".split()
)


def best(source: Source, scores: Mapping[Format, int], options: ReadOptions) -> Format | None:
    """The highest score that can be read, unless it would ignore a plain job table's figures."""
    claims = sorted((f for f in scores if scores[f]), key=lambda f: -scores[f])
    if not claims or scores[claims[0]] >= CERTAIN:
        return claims[0] if claims else None
    able = [format_ for format_ in claims if has_needs(format_, source, options)]
    if plain.JOBS not in able or able[0] not in _COLUMNS:
        return (able or claims)[0]
    if sacct.FORMAT in able:
        return _sacct_or_plain(source, options)
    return plain.JOBS if ignored(able[0], source, options) - {"state"} else able[0]


def has_needs(format_: Format, source: Source, options: ReadOptions) -> bool:
    """Whether the file has the columns, or the list, without which the format refuses it."""
    if format_ is as_json.FORMAT:
        return as_json.listed(source) is not None
    present = {column.name for column in _known(format_, source, options).values()}
    return all(
        any(set(choice.split("+")) <= present for choice in need)
        for need in _NEEDS.get(format_, ())
    )


def ignored(format_: Format, source: Source, options: ReadOptions) -> set[str]:
    """The figures of a plain job table that the file has, and this format would not read."""
    return _only(plain.JOBS, format_, source, options) & _PLAIN_FIGURES


def _sacct_or_plain(source: Source, options: ReadOptions) -> Format:
    ours = ignored(sacct.FORMAT, source, options)
    if not ours:
        return sacct.FORMAT
    theirs = _only(sacct.FORMAT, plain.JOBS, source, options) & _SACCT_FIGURES
    if re.search(r"\d\.(batch|extern)\b", source.head):
        theirs.add("job steps")
    if theirs:
        raise InputError(
            f"{source.name}: it mixes sacct's {', '.join(sorted(theirs))} with a plain table's "
            f"{', '.join(sorted(ours))}, and no format reads both. Choose --format sacct or "
            "--format jobs."
        )
    return plain.JOBS


def _only(one: Format, other: Format, source: Source, options: ReadOptions) -> set[str]:
    """The columns that one format reads and the other does not know, even as a second copy."""
    shared = _known(other, source, options)
    return {c.name for i, c in _known(one, source, options).items() if c.kept and i not in shared}


def _known(format_: Format, source: Source, options: ReadOptions) -> dict[int, Column]:
    if format_ not in _COLUMNS:
        return {}
    headerless = sacct_columns.HEADERLESS if format_ is sacct.FORMAT else ()
    layout = find_layout(source, _COLUMNS[format_], options, headerless)
    return {i: column for i, column in enumerate(layout.columns) if column.name} if layout else {}
