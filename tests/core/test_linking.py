from numba.core.codegen import JITCodeLibrary

from wattback.core.jit import inner, jit, linking


@inner
def doubled(value):
    return 2 * value


def test_numba_still_has_the_private_methods_that_we_override():
    overridden = [name for name in vars(linking._UnoptimisedLibrary) if not name.startswith("__")]
    assert {"_optimize_final_module", "_get_module_for_linking"} <= set(overridden)
    assert [name for name in overridden if not hasattr(JITCodeLibrary, name)] == []


def test_an_inner_function_is_left_for_its_caller_to_build(monkeypatch):
    monkeypatch.setattr("wattback.core.jit.cache.folder", lambda: None)  # so that it is compiled
    assert jit(lambda value: doubled(value) + 1)(20) == 41
    (compiled,) = doubled.overloads.values()
    assert isinstance(compiled.library, linking._UnoptimisedLibrary)
