"""Chooses among the formats that claim a file. Tables share column names, so several may."""

import re
from collections.abc import Mapping

from wattback.core.errors import InputError
from wattback.readers import plain
from wattback.readers.intake import CERTAIN, Format, ReadOptions
from wattback.readers.slurm import sacct
from wattback.readers.source import Source
from wattback.readers.tables.columns import Column
from wattback.readers.tables.header import find_layout

# The columns of each format that change the energy, or how it is split.
_PLAIN_FIGURES = set(
    "cpus gpus node_count nodes state memory_gb energy_j watts_per_node cpu_used_s gpu_load "
    "saved_s checkpoint_s".split()
)
_SACCT_FIGURES = set(
    "AllocCPUS AllocTRES AllocGRES ReqMem TotalCPU UserCPU Suspended ConsumedEnergyRaw "
    "ConsumedEnergy".split()
)


def best(source: Source, scores: Mapping[Format, int], options: ReadOptions) -> Format | None:
    """Return the format with the highest score among those that can read the file.

    The plain job table wins instead if that format would ignore some of its figures.
    """
    claims = sorted((f for f in scores if scores[f]), key=lambda f: -scores[f])
    if not claims or scores[claims[0]] >= CERTAIN:
        return claims[0] if claims else None
    usable = [format_ for format_ in claims if has_needs(format_, source, options)]
    if plain.JOBS not in usable or not usable[0].columns:
        return (usable or claims)[0]
    if sacct.FORMAT in usable:
        return _sacct_or_plain(source, options)
    return plain.JOBS if _ignored(usable[0], source, options) - {"state"} else usable[0]


def has_needs(format_: Format, source: Source, options: ReadOptions) -> bool:
    """Return whether the file has the columns, or the list, without which the format refuses it."""
    if format_.can_read:
        return format_.can_read(source)
    present = {column.name for column in _known(format_, source, options).values()}
    return all(any(set(choice.split("+")) <= present for choice in need) for need in format_.needs)


def _ignored(format_: Format, source: Source, options: ReadOptions) -> set[str]:
    """Return the figures of a plain job table that the file has, and this format would not read."""
    return _only(plain.JOBS, format_, source, options) & _PLAIN_FIGURES


def warnings(format_: Format, source: Source, options: ReadOptions) -> list[str]:
    """Return a warning if the file is read as sacct's, though it has a plain table's figures."""
    if format_ is not sacct.FORMAT:
        return []
    names = ", ".join(sorted(_ignored(format_, source, options)))
    return [f"A file is read as sacct's, so without its {names}."] if names else []


def _sacct_or_plain(source: Source, options: ReadOptions) -> Format:
    """Return the one of the two formats that reads all the file's figures, or refuse it."""
    only_plain = _ignored(sacct.FORMAT, source, options)
    if not only_plain:
        return sacct.FORMAT
    only_sacct = _only(sacct.FORMAT, plain.JOBS, source, options) & _SACCT_FIGURES
    if re.search(r"\d\.(batch|extern)\b", source.head):
        only_sacct.add("job steps")
    if only_sacct:
        raise InputError(
            f"{source.name}: it mixes sacct's {', '.join(sorted(only_sacct))} with a plain table's "
            f"{', '.join(sorted(only_plain))}, and no format reads both. Choose --format sacct or "
            "--format jobs."
        )
    return plain.JOBS


def _only(one: Format, other: Format, source: Source, options: ReadOptions) -> set[str]:
    """Return the columns that `one` reads and `other` does not know, even as a second copy."""
    shared = _known(other, source, options)
    return {c.name for i, c in _known(one, source, options).items() if c.kept and i not in shared}


def _known(format_: Format, source: Source, options: ReadOptions) -> dict[int, Column]:
    """Return the format's columns that the file has, by their position in it."""
    if not format_.columns:
        return {}
    layout = find_layout(source, format_.columns, options, format_.headerless)
    return {i: column for i, column in enumerate(layout.columns) if column.name} if layout else {}
