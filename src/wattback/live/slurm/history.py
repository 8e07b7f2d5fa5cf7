"""Extends the stored History from Slurm's accounting, in a process of its own."""

import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import IO

from wattback.live import private

EVERY_S = 3_600
_OVERLAP_S = 3_600  # slurmdbd may be behind, and records that repeat count once
_FIRST_IMPORT_S = 86_400  # how far back the first import reaches


class Importer:
    """Starts `wattback import` each hour, as a `BackgroundTask`.

    An import can take minutes and much memory, and the loop must not wait for it.
    """

    def __init__(
        self,
        state: Path,
        store: os.PathLike[str] | str | None,
        log_condition: Callable[[str, str], None],
    ) -> None:
        self._store, self._log_condition = store or state / "history", log_condition
        self._tried, self._done = state / "import-tried", state / "import-done"
        self._running: tuple[subprocess.Popen[bytes], IO[bytes]] | None = None

    def poll(self, now_s: float) -> None:
        """Start an import if one is due, or collect one that has ended."""
        if self._running:
            if self._running[0].poll() is not None:
                self.finish(wait=True)
        elif not 0 <= now_s - _read_time_s(self._tried, 0) < EVERY_S:
            private.write_text(self._tried, str(int(now_s)))
            since_s = _read_time_s(self._done, int(now_s) - _FIRST_IMPORT_S) - _OVERLAP_S
            options = ["--slurm", "--since", str(since_s), "--output", str(self._store)]
            output = tempfile.TemporaryFile()  # noqa: SIM115 (`finish` closes it)
            command = [sys.executable, "-P", "-m", "wattback", "import", *options]
            self._running = subprocess.Popen(command, stdout=output, stderr=output), output

    def finish(self, wait: bool) -> None:
        """Wait for the import, or stop it: the store is replaced whole or not at all."""
        if not self._running:
            return
        (process, output), self._running = self._running, None
        with output:
            if not wait:
                process.send_signal(signal.SIGINT)
            if process.wait() == 0:
                private.write_text(self._done, self._tried.read_text())
                self._log_condition("history", "")
            elif wait:
                output.seek(0)
                cause = output.read().decode(errors="replace").strip().rpartition("wattback: ")[2]
                self._log_condition("history", f"the History was not extended: {cause}")


def _read_time_s(file: Path, default: int) -> int:
    try:
        return int(file.read_text())
    except (OSError, ValueError):
        return default
