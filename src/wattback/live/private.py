"""Creates the state folder and its files so that other users cannot read them.

The mode of what exists already is left as the site set it.
"""

import os
from pathlib import Path
from typing import IO

FILE, FOLDER = 0o600, 0o700
_STATE_FOLDER = 0o711  # others cannot list it, but a collector can open the metrics by name


def make_state_folder(folder: Path) -> None:
    """Create the state folder, unless it exists, so that only its owner can list it."""
    if not folder.is_dir():
        folder.mkdir(FOLDER, parents=True, exist_ok=True)
        folder.chmod(_STATE_FOLDER)


def open_text(file: Path, mode: str) -> IO[str]:
    """Return the open file, which is created for its owner alone."""
    return open(
        file,
        mode,
        encoding="utf-8",
        errors="replace",
        opener=lambda name, flags: os.open(name, flags, FILE),
    )


def write_text(file: Path, text: str) -> None:
    """Write a small file, which is created for its owner alone."""
    with open_text(file, "w") as out:
        out.write(text)
