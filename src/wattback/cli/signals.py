"""Turns Ctrl-C, `kill` and a closed terminal into an exit that removes scratch files."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_AGAIN_S = 0.05


def stop_event() -> threading.Event:
    """Return an event that Ctrl-C and `kill` set from now on, in place of ending the process."""
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        # In a thread, since the handler may interrupt the event's own `wait`.
        signal.signal(number, lambda *_: threading.Thread(target=stop.set).start())
    return stop


@contextmanager
def stopping() -> Iterator[None]:
    """Exit with 128 plus the signal's number, whichever error a library makes of the interrupt."""
    caught: list[int] = []

    def interrupt(number: int, _: object) -> None:
        caught.append(number)
        raise KeyboardInterrupt

    def raise_again(dropped: Any) -> None:
        # Python drops an error in a finaliser or a callback from C, and the compiler runs many.
        if caught and dropped.exc_type is KeyboardInterrupt:
            threading.Timer(_AGAIN_S, signal.raise_signal, caught[:1]).start()
        elif not caught:
            sys.__unraisablehook__(dropped)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, interrupt)
    sys.unraisablehook = raise_again
    try:
        yield
    finally:
        if caught:
            sys.exit(128 + caught[0])
