"""Watches a Kubernetes cluster into a stored History."""

import threading
import time
from contextlib import closing
from datetime import timedelta
from pathlib import Path

from wattback.commands import options
from wattback.commands.options import File
from wattback.core import progress, units
from wattback.core.errors import InputError
from wattback.history import store
from wattback.readers.importing import importer

_MAX_DURATION_S = 366 * units.DAY_S


def record(
    output: File,
    *,
    kubeconfig: File | None = None,
    every: str | timedelta = "5m",
    duration: str | timedelta | None = None,
    stop: threading.Event | None = None,
) -> importer.Stored:
    """Add what pods and nodes do to the History in the folder `output`, `every` so often.

    It goes on for `duration`, or until `stop` is set, and returns what the last write stored.
    """
    from wattback.readers.kubernetes.api import Api, ApiError
    from wattback.readers.kubernetes.recorder import Recorder

    every_s = _seconds("--every", every)
    end_s = time.monotonic() + (float("inf") if duration is None else _seconds("--for", duration))
    stop = stop or threading.Event()
    with closing(Api(kubeconfig)) as api:
        with store.locked(Path(output), write=True):  # a folder that will not do is refused now
            store.read(Path(output))
        recorder = Recorder(api)
        try:
            try:
                recorder.start()
            except ApiError as error:
                raise InputError(f"{error} It needs to list and watch pods and nodes.") from None
            last, number = False, None
            while True:
                with options.scratch() as folder:
                    stored = importer.extend(Path(output), recorder.take(folder), folder, number)
                number = stored.number  # the whole recording is one import
                if last:
                    return stored
                state = f"Trying again: {recorder.fault}" if recorder.fault else "Recording"
                progress.tell(f"{output} holds {stored.attempts:,} runs. {state}")
                left_s = end_s - time.monotonic()
                last = stop.wait(max(0, min(every_s, left_s))) or left_s <= every_s
        finally:
            recorder.stop()


def _seconds(option: str, value: str | timedelta) -> float:
    seconds = value.total_seconds() if isinstance(value, timedelta) else units.duration_s(value)
    if seconds is None or not 1 <= seconds <= _MAX_DURATION_S:
        raise InputError(f"{option} {value} is no duration from 1s to a year. Write it like 5m.")
    return seconds
