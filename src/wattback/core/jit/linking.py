"""Optimises an `inner` function only as a part of the function that Python calls.

Numba optimises every function together with all that it calls, and makes machine code of each.
For the replay kernel, nine calls deep, that doubles the time to compile.

This is the one module that overrides Numba's private methods. Check them in Numba's
`core/codegen.py` before raising its upper bound in pyproject.toml.
"""

from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _UnoptimisedLibrary(JITCodeLibrary):
    """A function's LLVM code, which is neither optimised nor built until a caller links it."""

    def _optimize_final_module(self) -> None:
        """Keep a copy for callers, and leave this one nothing to make machine code of."""
        self._for_callers = self._final_module.clone()
        pairs = zip(self._final_module.functions, self._for_callers.functions, strict=True)
        for own, copy in pairs:
            if not own.is_declaration:
                own.linkage, copy.linkage = "available_externally", "linkonce_odr"

    def _get_module_for_linking(self) -> Any:
        """Return the copy that was kept for callers."""
        self._ensure_finalized()
        return self._for_callers


class InnerCompiler(Compiler):
    """Numba's compiler, for functions that only compiled code calls."""

    def define_pipelines(self) -> Any:
        """Return Numba's usual passes, having given them an unoptimised library to fill."""
        state = self.state
        state.library = _UnoptimisedLibrary(state.targetctx.codegen(), state.func_id.func_qualname)
        return super().define_pipelines()
