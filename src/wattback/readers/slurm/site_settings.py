"""What advice must know of a site's Slurm: its release, and the settings that it would replace."""

import re
from collections.abc import Mapping

_RELEASE = re.compile(r"\d\d\.\d\d(?:\.\d\d?)?", re.ASCII)
_KEPT = (
    "PrologSlurmctld",
    "ResumeProgram",
    "ResumeRate",
    "ResumeTimeout",
    "ReturnToService",
    "SuspendExcNodes",
    "SuspendExcParts",
    "SuspendExcStates",
    "SuspendProgram",
    "SuspendRate",
    "SuspendTimeout",
)


def newest_release(*versions: object) -> str | None:
    """Return the newest of the releases named, or None. Nodes may lag behind their controller."""
    matches = (_RELEASE.match(str(version)) for version in versions)
    releases = (match[0] for match in matches if match)
    return max(releases, key=lambda text: [int(part) for part in text.split(".")], default=None)


def kept_settings(config: Mapping[str, str]) -> tuple[tuple[str, str], ...] | None:
    """Return those settings of `scontrol show config` that are set; None if it printed none.

    A setting that is given several times has one value a line.
    """
    if "SLURM_VERSION" not in config:
        return None
    found: dict[str, list[str]] = {}
    for label, value in config.items():
        name = label.partition("[")[0]  # from 24.05, several prologs are numbered
        if name in _KEPT and value not in ("", "(null)"):
            found.setdefault(name, []).append(value)
    return tuple((name, "\n".join(values)) for name, values in found.items())
