"""Numba's compiler, as we use it: quick to compile once, and quick to start after that."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import event

from wattback.core import progress
from wattback.core.jit import cache, linking

Function = TypeVar("Function", bound=Callable[..., Any])
# Numba compiles a function again for each plain constant, and each width of integer, passed to it.
int64: Callable[[Any], int] = np.int64  # type: ignore[assignment]


def jit(function: Function) -> Function:
    """Compile a function that Python calls, at its first call, and keep it on disk."""
    compiled = numba.njit(error_model="numpy", no_cfunc_wrapper=True)(function)
    cache.enable(compiled)
    return cast(Function, compiled)


def inner(function: Function) -> Function:
    """Compile a function that only compiled code calls, and that makes no array or slice.

    It then counts no references, which would cost more than its work.
    """
    options = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    compiler = numba.njit(error_model="numpy", pipeline_class=linking.PIPELINE, **options)
    return cast(Function, compiler(function))


def inlined(function: Function) -> Function:
    """As `inner`, and built into its callers."""
    compiled = inner(function)
    compiled.targetoptions["forceinline"] = True  # type: ignore[attr-defined]
    return compiled


class _Telling(event.Listener):
    def on_start(self, _: object) -> None:
        progress.tell("Compiling, which only the first run does")

    def on_end(self, _: object) -> None:
        pass


event.register("numba:compile", _Telling())
