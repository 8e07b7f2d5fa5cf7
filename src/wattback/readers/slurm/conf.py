"""The lines of `slurm.conf`, with continued lines joined and included files put in their place."""

import glob
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from wattback.core.errors import InputError
from wattback.readers.source import Source

MAX_INCLUDES = 1_000
MAX_INCLUDE_DEPTH = 32
_INCLUDE = re.compile(r'(?im)^[ \t]*include[ \t]+"?([^\s"#]+)"?[ \t]*(#.*)?$')
_CLUSTER = re.compile(r'(?i)\s*ClusterName\s*=\s*"?([^\s"#]+)')
_OWN_KEYS = re.compile(r"(?im)^[ \t]*(ClusterName|SlurmctldHost|ControlMachine|PartitionName)=")


@dataclass
class Configuration:
    """The numbered `lines` of a configuration, with those of the files that it includes.

    A line of an included file has the number of the first file's `Include` line. `missing` holds
    that number and the name of each included file that was not found.
    """

    lines: list[tuple[int, str]] = field(default_factory=list)
    included: list[Path] = field(default_factory=list)
    missing: list[tuple[int, str]] = field(default_factory=list)
    cluster: str | None = None


def includes_others(source: Source) -> bool:
    """Return whether this is a Slurm configuration with an `Include` line."""
    if not _INCLUDE.search(source.head):
        return False
    return source.path.suffix == ".conf" or bool(_OWN_KEYS.search(source.head))


def read(source: Source, given: Sequence[Source]) -> Configuration:
    """Return the file's lines. `given` are the user's files, any of which it may include."""
    found = Configuration()

    def add(chain: list[Source], outer_number: int | None) -> None:
        for own_number, line in _joined_lines(chain[-1]):
            number = outer_number or own_number
            if cluster := _CLUSTER.match(line):
                found.cluster = cluster[1].lower()
            include = _INCLUDE.match(line)
            if not include:
                found.lines.append((number, line))
                continue
            name = include[1].replace("%c", found.cluster or "%c")
            paths = _find(name, [source.path.parent, chain[-1].path.parent], given)
            if not paths:
                found.missing.append((number, name))
            for path in paths:
                found.included.append(path.resolve())
                _check_depth(path, chain, own_number, len(found.included))
                add([*chain, Source(path, str(path))], number)

    add([source], None)
    return found


def _check_depth(path: Path, chain: Sequence[Source], line: int, count: int) -> None:
    """Refuse an `Include` that makes a loop, or that goes past the limits."""
    place = f"{chain[-1].name}, line {line}"
    if any(path.samefile(source.path) for source in chain):
        raise InputError(f"{place}: including {path} makes a loop. Remove that line.")
    if count > MAX_INCLUDES or len(chain) > MAX_INCLUDE_DEPTH:
        raise InputError(
            f"{place}: past the limit of {MAX_INCLUDES:,} included files, {MAX_INCLUDE_DEPTH} "
            "deep. Give the output of `scontrol show node`."
        )


def _find(name: str, folders: Sequence[Path], given: Sequence[Source]) -> list[Path]:
    """Return the files that an `Include` names.

    Slurm looks in slurm.conf's folder. A copy of that folder keeps absolute paths that no longer
    lead anywhere, so ever shorter ends of the path are tried there too.
    """
    if "\0" in name:
        return []
    parts = Path(name).parts
    endings = [Path(*parts[first:]) for first in range(len(parts))]
    for ending in endings:
        for folder in folders:
            # Path.glob takes no absolute pattern.
            matches = glob.glob(str(ending), root_dir=folder)  # noqa: PTH207
            if files := sorted(folder / match for match in matches if (folder / match).is_file()):
                return files
    return [source.path for source in given if source.path.name == Path(name).name][:1]


def _joined_lines(source: Source) -> Iterator[tuple[int, str]]:
    """Yield lines with their numbers. One that ends in a backslash goes on in the next."""
    start = 0
    pieces: list[str] = []
    for number, line in source.lines():
        # In scontrol's output, a backslash can only be the end of some text.
        if pieces and line.startswith("NodeName="):
            yield start, "".join(pieces)
            pieces = []
        if not pieces:
            start = number
        setting = line.partition("#")[0].rstrip()
        if setting.endswith("\\") and not setting.endswith("\\\\"):
            pieces.append(setting[:-1])
        else:
            yield start, "".join([*pieces, line])
            pieces = []
    if pieces:
        yield start, "".join(pieces)
