"""Optimises an `inner` function only as a part of the function that Python calls.

Numba optimises every function together with all that it calls, and makes machine code of each.
For the replay kernel, nine calls deep, that doubles the time to compile.
"""

from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _Unbuilt(JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        """Keep a copy for callers, and leave this one nothing to make machine code of."""
        self._for_callers = self._final_module.clone()
        pairs = zip(self._final_module.functions, self._for_callers.functions, strict=True)
        for own, copy in pairs:
            if not own.is_declaration:
                own.linkage, copy.linkage = "available_externally", "linkonce_odr"

    def _get_module_for_linking(self) -> Any:
        self._ensure_finalized()
        return self._for_callers


class _ForCallers(Compiler):
    def define_pipelines(self) -> Any:
        state = self.state
        state.library = _Unbuilt(state.targetctx.codegen(), state.func_id.func_qualname)
        return super().define_pipelines()


# These two are private to Numba. A release without them compiles in its own, slower, way.
_HOOKS = ("_optimize_final_module", "_get_module_for_linking")
PIPELINE = _ForCallers if all(hasattr(JITCodeLibrary, name) for name in _HOOKS) else Compiler
