"""Keeps compiled code where a read-only install can write, and never lets it go stale.

Numba notices a change only in a function's own file. Here the cache's folder is named for that
file and for each of ours that it imports compiled functions, classes or modules from.
"""

import contextlib
import hashlib
import os
import sys
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import numba
import platformdirs
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys


class _Cache(FunctionCache):
    def load_overload(self, signature: Any, context: Any) -> Any:
        """Numba would first import all that it can compile, and SciPy: half a second."""
        rtsys.initialize(context)
        return super().load_overload(signature, _Ready(context))


class _Ready:
    """A compiler's context that needs no refreshing."""

    def __init__(self, context: Any) -> None:
        self._context = context

    def refresh(self) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)


def enable(compiled: Any) -> None:
    home = os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("wattback")
    usual = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(Path(home, _digest(compiled.__module__)))
    with contextlib.suppress(RuntimeError):  # nowhere to write: compile at each start
        compiled._cache = _Cache(compiled.py_func)
    numba.config.CACHE_DIR = usual


@cache
def _digest(module: str) -> str:
    found, unread = {module}, [module]
    while unread:
        for value in list(vars(sys.modules[unread.pop()]).values()):
            name = value.__name__ if isinstance(value, ModuleType) else _home(value)
            if name.startswith("wattback.") and name not in found and _compiles(name):
                found.add(name)
                unread.append(name)
    texts = (Path(sys.modules[name].__file__ or "").read_bytes() for name in sorted(found))
    return hashlib.sha256(b"".join(texts)).hexdigest()[:16]


def _home(value: object) -> str:
    return str(getattr(value, "__module__", "")) if callable(value) else ""


def _compiles(module: str) -> bool:
    """Whether a module holds compiled code, or the layout of the arrays that such code reads."""
    return module.endswith((".records", ".arrays")) or not {"jit", "inner", "inlined"}.isdisjoint(
        vars(sys.modules[module])
    )
