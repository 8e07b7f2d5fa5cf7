"""Decorators that compile functions with Numba, and keep the compiled code on disk."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import event

from wattback.core import progress
from wattback.core.jit import cache
from wattback.core.jit.linking import InnerCompiler

Function = TypeVar("Function", bound=Callable[..., Any])
# Numba compiles a function again for each plain constant, and each width of integer, passed to it.
int64: Callable[[Any], int] = np.int64  # type: ignore[assignment]

_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}
_INNER_OPTIONS = {"_nrt": False, "no_cpython_wrapper": True, "pipeline_class": InnerCompiler}


def jit(function: Function) -> Function:
    """Compile a function that Python calls, at its first call, and keep it on disk if possible."""
    return cast(Function, _compiled(function, _OPTIONS))


def jit_for_threads(function: Function) -> Function:
    """Compile a function as `jit` does, which lets other threads run while it works."""
    return cast(Function, _compiled(function, {**_OPTIONS, "nogil": True}))


def _compiled(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    folder = cache.folder()
    cached = _cached_in(folder, function, options) if folder else None
    return cached or numba.njit(**options)(function)


def inner(function: Function) -> Function:
    """Compile a function that only compiled code calls, and that makes no array or slice.

    It then counts no references, which would cost more than its work.
    """
    # Left unset, `forceinline` is taken over from the first caller, which doubles compiling.
    return cast(Function, numba.njit(**_OPTIONS, **_INNER_OPTIONS, forceinline=False)(function))


def inlined(function: Function) -> Function:
    """Compile a function as `inner` does, and build it into each of its callers."""
    return cast(Function, numba.njit(**_OPTIONS, **_INNER_OPTIONS, forceinline=True)(function))


def _cached_in(folder: Path, function: Callable[..., Any], options: dict[str, Any]) -> Any:
    """Return the function with `cache=True`, or None if Numba will not keep it in this folder."""
    usual, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder)
    try:
        compiled = numba.njit(**options, cache=True)(function)
    except RuntimeError:  # it found nowhere to write
        return None
    finally:
        numba.config.CACHE_DIR = usual  # for the other code in this program that uses Numba
    # Numba falls back on places of its own, where the code could go stale.
    return compiled if Path(compiled.stats.cache_path).is_relative_to(folder) else None


class _CompileListener(event.Listener):
    """Tells the user of a wait, and records the checksums of what Numba then saves.

    Numba has no event for saving. It saves after compiling, and before it lets go of its lock.
    """

    def __init__(self) -> None:
        self._lock_depth = 0
        self._has_compiled = False

    def on_start(self, started: event.Event) -> None:
        """Count a hold on the compiler's lock, or report that compiling has begun."""
        if started.kind == "numba:compiler_lock":
            self._lock_depth += 1
            return
        self._has_compiled = True
        if cache.folder():
            progress.tell("Compiling code on its first use. Later runs skip this")
        else:
            progress.tell("Compiling. Set NUMBA_CACHE_DIR to a folder of your own to do it once")

    def on_end(self, ended: event.Event) -> None:
        """Record the checksums when the last hold on the lock ends, if anything was compiled."""
        if ended.kind != "numba:compiler_lock":
            return
        self._lock_depth -= 1
        if self._lock_depth <= 0 and self._has_compiled:
            self._has_compiled = False
            cache.record_checksums()


_listener = _CompileListener()
event.register("numba:compile", _listener)
event.register("numba:compiler_lock", _listener)
