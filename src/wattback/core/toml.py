"""Reads a TOML file that a user wrote."""

import tomllib
from pathlib import Path
from typing import Any

from wattback.core import limits
from wattback.core.errors import InputError


def read_toml(path: str | Path) -> dict[str, Any]:
    """Return the file's document. Raises `InputError`, which names the file and the cause."""
    try:
        if Path(path).stat().st_size > limits.CONFIG_BYTES:
            raise InputError(f"{path}: larger than {limits.CONFIG_BYTES >> 20} MB, the limit.")
        return tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: not UTF-8, as TOML must be. Save it so.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid TOML: {error}.") from None
