"""What the readers that call a server share."""

from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

from wattback.core.errors import InputError


@contextmanager
def needed() -> Iterator[None]:
    """Goes around imports from the extra `kubernetes`."""
    try:
        yield
    except ImportError as error:
        raise InputError(
            f"This needs the extra `kubernetes`, since {error.name} is not installed. In "
            "wattback's folder, run: pip install '.[kubernetes]'"
        ) from None


def without_secrets(url: str) -> str:
    """An address without its user, password and query."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}".rstrip("/")
