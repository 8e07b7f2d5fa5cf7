"""Lets compiled functions share a named tuple of arrays through one pointer.

Numba passes such a tuple by value, as seven words an array. For the replay kernel, that would
be most of the code to compile.
"""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate
from numba.extending import infer_getattr, intrinsic, lower_getattr_generic, models, register_model


class Reference(types.Type):
    """The Numba type of a pointer to a named tuple. Its attributes are the tuple's fields."""

    def __init__(self, target: Any) -> None:
        self.target = target
        super().__init__(f"Reference({target.instance_class.__name__})")

    @property
    def key(self) -> Any:
        """What Numba compares to tell two such types apart."""
        return self.target


@register_model(Reference)
class _Model(models.PrimitiveModel):
    """Stores a `Reference` as a plain pointer."""

    def __init__(self, manager: Any, reference: Reference) -> None:
        pointer = manager.lookup(reference.target).get_value_type().as_pointer()
        super().__init__(manager, reference, pointer)


@infer_getattr
class _Fields(AttributeTemplate):
    """Tells Numba the type of each field behind a `Reference`."""

    key = Reference

    def generic_resolve(self, reference: Reference, name: str) -> Any:
        return dict(zip(reference.target.fields, reference.target.types, strict=True)).get(name)


@lower_getattr_generic(Reference)
def _field(context: Any, builder: Any, reference: Reference, pointer: Any, name: str) -> Any:
    """Emit the code that loads one field through the pointer."""
    index = reference.target.fields.index(name)
    return builder.load(cgutils.gep_inbounds(builder, pointer, 0, index))


@intrinsic
def by_reference(context: Any, target: Any) -> Any:
    """Return a pointer to a named tuple, to pass to `inner` functions.

    It is valid only until the compiled function that called this returns.
    """

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return cgutils.alloca_once_value(builder, values[0])

    return Reference(target)(target), build
