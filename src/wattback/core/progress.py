"""Lets long work say what it is doing, without printing anything itself."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from wattback.core import parallel

_listener: ContextVar[Callable[[str], None] | None] = ContextVar("listener", default=None)


def tell(step: str) -> None:
    """Pass a short description of the current step to the listener, if there is one.

    A thread whose work is no longer wanted ends here.
    """
    parallel.stop_if_asked()
    if listener := _listener.get():
        listener(step)


@contextmanager
def listening(listener: Callable[[str], None]) -> Iterator[None]:
    """Send each step that `tell` reports within this block to `listener`."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
