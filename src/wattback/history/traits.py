"""What a log's format implies for the figures, beyond the rows that were read from it.

A store keeps only the name of each file's format, so the traits are looked up by that name. Code
outside the readers asks `Origin.traits`, and names no format.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Traits:
    """What is true of a format, or of at least one file of a History."""

    # Names such as "slurm" or "lsf", in the order of the files. Empty if no format tells.
    schedulers: tuple[str, ...] = ()
    # A site may leave GPUs out of its accounting, so a log without any says nothing of them.
    may_omit_gpus: bool = False
    # An export may clip a run to its own period, as `sacct --truncate` does.
    may_clip_runs: bool = False
    # It logs each event as it happens, so a run lasts until a later record ends it.
    logs_events: bool = False
    # Its GPU load is a mean over the run. Slurm's is a peak.
    has_mean_gpu_load: bool = False
    # It lists the sessions in which hosts were up, so a host's last end is a failure too.
    lists_sessions: bool = False


_SLURM = Traits(("slurm",), may_omit_gpus=True)
_SLURM_JOBS = replace(_SLURM, may_clip_runs=True)
_SLURM_NODES = Traits(("slurm",))
_KUBERNETES = Traits(("kubernetes",))
_BY_NAME = {
    "sacct": _SLURM_JOBS,
    "slurm-json": _SLURM_JOBS,
    "slurm-jobcomp": _SLURM_JOBS,
    "slurmdbd": _SLURM_JOBS,
    "sonar": _SLURM_JOBS,
    "sonar-json": _SLURM_JOBS,
    "scontrol": _SLURM_NODES,
    "sinfo": _SLURM_NODES,
    "prometheus": replace(_KUBERNETES, has_mean_gpu_load=True),
    "pbs": Traits(("pbs",), logs_events=True),
    "lsf": Traits(("lsf",)),
    "sge": Traits(("sge",)),
    "avt": Traits(lists_sessions=True),
}
# Any other format, such as `slurm-events` or a plug-in's, may begin with its scheduler's name.
_BY_PREFIX = {
    "slurm": _SLURM,
    "sacct": _SLURM,
    "kubernetes": _KUBERNETES,
    "pbs": Traits(("pbs",)),
}


def traits_of(formats: Iterable[str]) -> Traits:
    """Return the traits that any of the formats with these names has."""
    each = [_of_format(name) for name in dict.fromkeys(formats)]
    return Traits(
        schedulers=tuple(dict.fromkeys(name for one in each for name in one.schedulers)),
        may_omit_gpus=any(one.may_omit_gpus for one in each),
        may_clip_runs=any(one.may_clip_runs for one in each),
        logs_events=any(one.logs_events for one in each),
        has_mean_gpu_load=any(one.has_mean_gpu_load for one in each),
        lists_sessions=any(one.lists_sessions for one in each),
    )


def _of_format(name: str) -> Traits:
    by_prefix = (traits for prefix, traits in _BY_PREFIX.items() if name.startswith(prefix))
    return _BY_NAME.get(name) or next(by_prefix, Traits())
