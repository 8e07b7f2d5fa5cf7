"""The site's commands that switch a node off and on."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress

from wattback.core.errors import InputError
from wattback.live.adapter import Finding

TIMEOUT_S = 60
_SSH_ERROR = 255
_HUNG_UP = re.compile(r"closed by remote host|^Connection to \S+ closed|client_loop: ")


class Command:
    """Run without a shell. A node's name takes the place of `{node}`, or else comes last.

    With `may_hang_up`, it is no failure if the node goes down under an ssh session.
    """

    def __init__(self, option: str, text: str | None, may_hang_up: bool = False) -> None:
        self.option, self._may_hang_up = option, may_hang_up
        try:
            self.words = shlex.split(text or "")
        except ValueError as error:
            raise InputError(f"{option}: {error}. Quote it as for a shell.") from None
        if self.words and not any("{node}" in word for word in self.words):
            self.words.append("{node}")

    def check(self, needed: bool) -> Finding:
        if not self.words:
            mend = f"Give {self.option} COMMAND, in which {{node}} stands for the node's name."
            return Finding(f"Without {self.option}, no node is switched off.", mend, needed)
        if not shutil.which(self.words[0]):
            mend = "Give its full path, and make it executable."
            return Finding(f"{self.option}: {self.words[0]} was not found.", mend, True)
        return Finding(f"{self.option} runs {self.words[0]}.")

    def run(self, node: str) -> str:
        """Why it failed, or nothing. Its words are not repeated: they may hold a password."""
        if not self.words or not re.fullmatch(r"[a-z0-9][a-z0-9.-]*", node):
            return f"{self.option} is not given, or this is no node's name"
        words = [word.replace("{node}", node) for word in self.words]
        with tempfile.TemporaryFile() as said:
            try:
                process = subprocess.Popen(
                    words,
                    stdin=subprocess.DEVNULL,
                    stdout=said,
                    stderr=said,
                    start_new_session=True,
                )
                status = process.wait(TIMEOUT_S)
            except OSError as error:
                return f"{self.option} could not be run: {error.strerror}"
            except subprocess.TimeoutExpired:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
                return f"{self.option} did not end in {TIMEOUT_S} s"
            said.seek(max(0, said.seek(0, os.SEEK_END) - 200))
            last = said.read().decode(errors="replace").strip().rpartition("\n")[2]
        if self._may_hang_up and status == _SSH_ERROR and _HUNG_UP.search(last):
            return ""
        return f"{self.option} ended with status {status}: {last}".strip(": ") if status else ""
