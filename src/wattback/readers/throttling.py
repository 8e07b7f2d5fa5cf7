"""How long a busy HTTP server has asked us to wait."""

import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime

_LONGEST_S = 120.0


def retry_after_s(headers: Mapping[str, str]) -> float:
    """Return the wait in a reply's Retry-After, which is seconds or a date, or 0 if it has none."""
    text = headers.get("Retry-After", "").strip()
    try:
        if text.isdigit():
            return min(float(text), _LONGEST_S)
        return min(max(0.0, parsedate_to_datetime(text).timestamp() - time.time()), _LONGEST_S)
    except (OverflowError, ValueError):
        return 0.0
