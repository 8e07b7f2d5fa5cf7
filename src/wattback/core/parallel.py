"""Runs independent parts of long work side by side, in threads that share their data.

Outside a `workers` block everything runs in the calling thread, in order. Inside one, calls may
nest: a thread that waits for others lends them its place, so no more than `count` ever work.
"""

import threading
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from typing import Any, Generic, TypeVar

T = TypeVar("T")
R = TypeVar("R")
_POLL_S = 0.1  # for a signal to reach the main thread, whichever thread the system gave it to

_places: ContextVar[threading.Semaphore | None] = ContextVar("places", default=None)
_stops: ContextVar[tuple[threading.Event, ...]] = ContextVar("stops", default=())


class _Stopped(BaseException):
    """Ends a thread whose work is no longer wanted."""


@contextmanager
def workers(count: int) -> Iterator[None]:
    """Let this many threads work at once within the block, the caller being one."""
    token = _places.set(threading.Semaphore(count - 1) if count > 1 else None)
    try:
        yield
    finally:
        _places.reset(token)


def is_on() -> bool:
    """Return whether work may run side by side here."""
    return _places.get() is not None


def stop_if_asked() -> None:
    """End this thread's work if that beside it has failed or been interrupted."""
    if any(stop.is_set() for stop in _stops.get()):
        raise _Stopped


def together(*calls: Callable[[], Any]) -> list[Any]:
    """Return the results of these calls, in order."""
    return each(lambda call: call(), calls)


def each(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Return the function's result for each item, in order.

    At an error or Ctrl-C the other calls are stopped, and it is raised once they have ended.
    """
    listed, places = list(items), _places.get()
    if places is None or len(listed) < 2:
        return [function(item) for item in listed]
    results: dict[int, R] = {}
    errors: dict[int, BaseException] = {}
    stop = threading.Event()

    def work(n: int, ended: threading.Event) -> None:
        _stops.set((*_stops.get(), stop))
        with places:
            try:
                stop_if_asked()
                results[n] = function(listed[n])
            except BaseException as error:
                errors[n] = error
                stop.set()
        ended.set()

    started = []
    with _lending():
        try:
            for n in range(len(listed)):
                ended = threading.Event()
                threading.Thread(target=copy_context().run, args=(work, n, ended)).start()
                started.append(ended)
            _wait_for(started)
        finally:
            stop.set()
            _wait_for(started)  # they may be using files that the caller is about to remove
    if errors:
        raise errors[min(errors, key=lambda n: (isinstance(errors[n], _Stopped), n))]
    return [results[n] for n in range(len(listed))]


def _wait_for(events: list[threading.Event]) -> None:
    for event in events:
        while not event.wait(_POLL_S):
            pass


@contextmanager
def _lending() -> Iterator[None]:
    """Let another thread work in this one's place while it waits."""
    places = _places.get()
    if places:
        places.release()
    try:
        yield
    finally:
        if places:
            places.acquire()


@contextmanager
def holding(lock: threading.Lock) -> Iterator[None]:
    """Hold a lock. While this thread waits for it, another may work."""
    if not lock.acquire(blocking=False):
        with _lending():
            lock.acquire()
    try:
        yield
    finally:
        lock.release()


class Memo(Generic[R]):
    """Keeps a result for each key. Threads that want the same one wait for the first to make it."""

    def __init__(self) -> None:
        self._results: dict[Hashable, R] = {}
        self._locks: dict[Hashable, threading.Lock] = {}
        self._guard = threading.Lock()

    def get(self, key: Hashable, make: Callable[[], R]) -> R:
        """Return the result for this key, which is made if there is none yet."""
        with self._guard:
            lock = self._locks.setdefault(key, threading.Lock())
        with holding(lock):
            if key not in self._results:
                self._results[key] = make()
            return self._results[key]

    def known(self, key: Hashable) -> R | None:
        """Return the result for this key if it has been made."""
        return self._results.get(key)
