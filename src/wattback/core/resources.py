"""How much of the machine to take. A login node has many cores, and lets each user have little."""

import ctypes
import math
import os
import resource
from collections.abc import Iterator
from pathlib import Path

from wattback.core.errors import InputError

# Each thread needs its own working memory, so a login node's 128 would not fit.
MAX_THREADS = 4
_BLAS_VARIABLES = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
_PROC, _CGROUPS = Path("/proc"), Path("/sys/fs/cgroup")
_M_ARENA_MAX = -8  # from glibc's malloc.h
_STACK_BYTES = 2 * 2**20  # what glibc gives a thread under `ulimit -s unlimited`


def threads() -> int:
    """Return how many threads a library may work with: WATTBACK_THREADS, or a few of the cores."""
    wanted = os.environ.get("WATTBACK_THREADS")
    if not wanted:
        return min(MAX_THREADS, _cores())
    if not wanted.isdecimal() or len(wanted) > 3 or int(wanted) == 0:
        raise InputError(f"WATTBACK_THREADS={wanted} is no number from 1 to 999. Write it like 4.")
    return int(wanted)


def address_space_is_limited() -> bool:
    """Return whether `ulimit -v` or `-d` is set, under which reserved memory counts as used."""
    limits = (resource.RLIMIT_AS, resource.RLIMIT_DATA)
    return any(resource.getrlimit(limit)[0] != resource.RLIM_INFINITY for limit in limits)


def address_space_bytes() -> float:
    """Return the limit of `ulimit -v`, under which mapped files count too; infinite if none."""
    return _limit_bytes(resource.RLIMIT_AS)


def memory_bytes() -> float:
    """Return the memory that this process may use, with what it has.

    That is the least of what the machine has free, its control groups' limits and `ulimit -d`.
    """
    free_kb = _numbers(_PROC / "meminfo").get("MemAvailable:")
    own_kb = _numbers(_PROC / "self/status").get("RssAnon:", 0)
    whole = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    machine = whole if free_kb is None else 1024 * (free_kb + own_kb)
    return min(machine, _limit_bytes(resource.RLIMIT_DATA), *_group_limits_bytes())


def _limit_bytes(limit: int) -> float:
    value = resource.getrlimit(limit)[0]
    return math.inf if value == resource.RLIM_INFINITY else value


def _group_limits_bytes() -> Iterator[int]:
    """Yield the memory limit of this process's control group, and of each one above it."""
    for line in _text(_PROC / "self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        root = _CGROUPS / "memory" if controllers else _CGROUPS  # version 1, or version 2
        names = ("memory.limit_in_bytes",) if controllers else ("memory.max", "memory.high")
        group = Path(path.lstrip("/"))
        limits = (_text(root / each / name) for each in (group, *group.parents) for name in names)
        yield from (int(text) for text in limits if text.strip().isdecimal())


def _numbers(path: Path) -> dict[str, int]:
    lines = (line.split() for line in _text(path).splitlines())
    return {words[0]: int(words[1]) for words in lines if words[1:] and words[1].isdecimal()}


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="replace")
    except OSError:  # not Linux, or no such controller
        return ""


def limit_libraries() -> None:
    """Keep this process's libraries from taking threads and memory for every core.

    They read these settings as they load, so call this before importing NumPy or Arrow. Only the
    command line does: a program that imports wattback decides for itself.
    """
    os.environ["OMP_NUM_THREADS"] = str(threads())  # for Arrow and scikit-learn
    # Our matrices are small, and NumPy and SciPy each reserve 40 MB for a thread.
    os.environ.update(dict.fromkeys(_BLAS_VARIABLES, "1"))
    if address_space_is_limited():
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # its own reserves 1 GB
        _limit_reservations_of_threads()


def trim_heap() -> None:
    """Give the free parts of glibc's heaps back to the system. Elsewhere, do nothing."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def _limit_reservations_of_threads() -> None:
    """Cap what glibc reserves for threads: a heap of 64 MB each, and a stack of `ulimit -s`."""
    libc = ctypes.CDLL(None)
    if not hasattr(libc, "gnu_get_libc_version"):
        return
    libc.mallopt(_M_ARENA_MAX, MAX_THREADS)
    attributes = (ctypes.c_long * 32)()  # room for a pthread_attr_t, which is at most 64 bytes
    libc.pthread_attr_init(attributes)
    libc.pthread_attr_setstacksize(attributes, ctypes.c_size_t(_STACK_BYTES))
    libc.pthread_setattr_default_np(attributes)
    libc.pthread_attr_destroy(attributes)


def _cores() -> int:
    """Return the cores that this process may use, which inside a job are fewer than the node's."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
