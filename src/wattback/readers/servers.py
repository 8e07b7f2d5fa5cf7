"""What the readers that call an HTTP server share."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from email.utils import parsedate_to_datetime
from urllib.parse import urlsplit

from wattback.core.errors import InputError

_MAX_WAIT_S = 120.0


@contextmanager
def needing_extra() -> Iterator[None]:
    """Turn a failed import from the extra `kubernetes` into advice on how to install it."""
    try:
        yield
    except ImportError as error:
        raise InputError(
            f"This needs the extra `kubernetes`, since {error.name} is not installed. In "
            "wattback's folder, run: pip install '.[kubernetes]'"
        ) from None


def without_secrets(url: str) -> str:
    """Return an address without its user, password and query."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}".rstrip("/")


def retry_after_s(headers: Mapping[str, str]) -> float:
    """Return the wait in a reply's Retry-After, which is seconds or a date, or 0 if it has none."""
    text = headers.get("Retry-After", "").strip()
    try:
        if text.isdigit():
            return min(float(text), _MAX_WAIT_S)
        return min(max(0.0, parsedate_to_datetime(text).timestamp() - time.time()), _MAX_WAIT_S)
    except (OverflowError, ValueError):
        return 0.0
