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
_FIRST_S = 86_400


class Importer:
    """An import can take minutes and much memory, and the loop must not wait for it."""

    def __init__(
        self,
        state: Path,
        store: os.PathLike[str] | str | None,
        complain: Callable[[str, str], None],
    ) -> None:
        self._store, self._complain = store or state / "history", complain
        self._tried, self._done = state / "import-tried", state / "import-done"
        self._running: tuple[subprocess.Popen[bytes], IO[bytes]] | None = None

    def tend(self, now_s: float) -> None:
        """Start an import if one is due."""
        if self._running:
            if self._running[0].poll() is not None:
                self.finish(wait=True)
        elif not 0 <= now_s - _read(self._tried, 0) < EVERY_S:
            private.write_text(self._tried, str(int(now_s)))
            since_s = _read(self._done, int(now_s) - _FIRST_S) - _OVERLAP_S
            options = ["--slurm", "--since", str(since_s), "--output", str(self._store)]
            said = tempfile.TemporaryFile()  # noqa: SIM115 (`finish` closes it)
            command = [sys.executable, "-P", "-m", "wattback", "import", *options]
            self._running = subprocess.Popen(command, stdout=said, stderr=said), said

    def finish(self, wait: bool) -> None:
        """Wait for the import, or stop it: the store is replaced whole or not at all."""
        if not self._running:
            return
        (process, said), self._running = self._running, None
        with said:
            if not wait:
                process.send_signal(signal.SIGINT)
            if process.wait() == 0:
                private.write_text(self._done, self._tried.read_text())
                self._complain("history", "")
            elif wait:
                said.seek(0)
                cause = said.read().decode(errors="replace").strip().rpartition("wattback: ")[2]
                self._complain("history", f"the History was not extended: {cause}")


def _read(file: Path, default: int) -> int:
    try:
        return int(file.read_text())
    except (OSError, ValueError):
        return default
