"""Azure's 2017 VM arrivals, as Huawei Cloud's researchers processed them: four files.

Each line of the flavours is a time and the VMs that came then, with `|` after each tenant's. The
lifetimes mirror it, as U (ended) or C (outlived the trace) and a bin. Two maps give the flavours'
sizes and the bins' seconds.
"""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wattback.core.errors import InputError
from wattback.core.units import GIB, SECOND_US
from wattback.readers.intake import Intake, ReadOptions
from wattback.readers.source import Source

_STEP_S = 300
_LINES = {
    "lifetimes": r"(\d{1,11}) ((?:[UC]\d{1,4}|\|)(?:,(?:[UC]\d{1,4}|\|))*)",
    "flavours": r"(\d{1,11}) ([a-z]+(?:,(?:[a-z]+|\|))+)",
    "flavour map": r"(\d{1,6}(?:\.\d+)?,\d{1,6}(?:\.\d+)?) ([a-z]+)",
    "interval map": r"(\d{1,11}) (\d{1,4})",
}


def _part(source: Source) -> str | None:
    """Return which of the trace's four files this is, to judge by its first line."""
    first = source.head.lstrip().partition("\n")[0].strip()
    return next((part for part, line in _LINES.items() if re.fullmatch(line, first)), None)


def recognise(source: Source, options: ReadOptions) -> bool:
    """Return whether the file is the trace's flavours or its lifetimes."""
    return _part(source) in {"lifetimes", "flavours"} and "|" in source.head


def read(sources: Sequence[Source], intake: Intake) -> tuple[pa.Table, Sequence[Source]]:
    """Return the VMs as attempts, and the files that were used."""
    files: dict[str, Source] = {}
    for source in sources:
        if (part := _part(source)) and files.setdefault(part, source) is not source:
            raise InputError(
                f"{source.name}: a second file of {part}. Name one trace's four files."
            )
    if lacking := [part for part in _LINES if part not in files]:
        raise InputError(
            f"{sources[0].name}: Azure's trace has four files, and these lack the "
            f"{' and the '.join(lacking)}. Name the folder that holds them all."
        )
    rows = {part: _rows(files[part], part) for part in _LINES}
    sizes = {name: size.split(",") for _, size, name in rows["flavour map"]}
    upper_s = {
        int(bin_): int(s) for _, s, bin_ in sorted(rows["interval map"], key=lambda r: int(r[1]))
    }
    lines, times, _ = zip(*rows["flavours"], strict=True)
    flavours, lives = (
        pc.split_pattern(pa.array([row[2] for row in rows[part]]), ",")
        for part in ("flavours", "lifetimes")
    )
    row = pc.list_parent_indices(flavours).to_numpy()
    flavours, lives = flavours.flatten(), lives.flatten()
    bar = pc.equal(flavours, "|")
    if times != tuple(r[1] for r in rows["lifetimes"]) or not bar.equals(pc.equal(lives, "|")):
        raise InputError(
            f"{files['lifetimes'].name}: its times and VMs are not those of "
            f"{files['flavours'].name}. Give the two files of one trace."
        )
    is_vm = ~bar.to_numpy(zero_copy_only=False)
    tenant = (np.cumsum(~is_vm) + row)[is_vm]
    row, flavours, lives = row[is_vm], flavours.filter(is_vm), lives.filter(is_vm)

    def looked_up(keys: pa.Array, known: Sequence[object], part: str, where: str) -> np.ndarray:
        found = pc.index_in(keys, pa.array(known))
        if (odd := pc.index(found.is_null(), True).as_py()) >= 0:
            raise InputError(
                f"{files[part].name}, line {lines[row[odd]]}: {keys[odd].as_py()!r} is not in "
                f"{files[where].name}. Give the map of this trace."
            )
        return np.asarray(found)

    flavour = looked_up(flavours, list(sizes), "flavours", "flavour map")
    bins = pc.utf8_slice_codeunits(lives, 1).cast(pa.int64())
    run_s = np.array([*upper_s.values()])[looked_up(bins, [*upper_s], "lifetimes", "interval map")]
    start_s = np.array(times, np.int64)[row]
    last_s = start_s.max() + _STEP_S
    running = pc.starts_with(lives, "C").to_numpy(zero_copy_only=False)
    end_s = np.where(running, last_s, np.minimum(start_s + run_s, last_s))
    cpus, memory_gb = np.array([*sizes.values()], float)[flavour].T
    intake.rows.update({files[part].name: len(rows[part]) for part in _LINES})
    intake.assumptions.append(
        "Azure's lifetimes are binned: each is taken at its bin's upper edge, and cut at the "
        "trace's end. VMs that came before the trace are absent. A tenant is known only within "
        "the five minutes in which its VMs arrive."
    )
    columns = {
        "user": pa.array(tenant).cast(pa.string()),
        "name": flavours,
        "outcome": pc.if_else(pa.array(running), "running", "unknown"),
        "start_us": start_s * SECOND_US,
        "end_us": end_s * SECOND_US,
        "cpus": cpus,
        "memory_bytes": memory_gb * GIB,
    }
    return pa.table(columns), list(files.values())


def _rows(source: Source, part: str) -> list[tuple[int, str, str]]:
    """Return each line's number and two fields. A time at which no VM came is passed over."""
    rows = []
    for line, text in source.lines():
        if found := re.fullmatch(_LINES[part], text.strip()):
            rows.append((line, found[1], found[2]))
        elif not re.fullmatch(r"\d*", text.strip()):
            raise InputError(
                f"{source.name}, line {line}: not a line of Azure's {part}. Copy it again."
            )
    return rows
