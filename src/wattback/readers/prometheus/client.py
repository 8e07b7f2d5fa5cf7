"""Asks Prometheus one query at a time, each over a span that it can answer."""

import json
import os
import re
import ssl
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import numpy as np
import pyarrow as pa

from wattback.core.errors import InputError
from wattback.readers import servers

with servers.needing_extra():
    import httpx2

TOKEN_VARIABLE = "WATTBACK_PROMETHEUS_TOKEN"
MAX_POINTS = 11_000  # of one series in one reply: Prometheus's own limit
REPLY_BYTES = 24 << 20
_ANSWER_S = 150  # Prometheus gives up on a query after 120
_PAUSES_S = (0.5, 2.0, 8.0)


class Query(NamedTuple):
    """A question for Prometheus. `text` gives its PromQL for the span from one time to another.

    With a `step_s` it is asked at each step of the span, `late` steps afterwards, and its points
    are dated as if it had not been. Otherwise it is asked once, at the span's end.
    """

    labels: Sequence[str]
    text: Callable[[int, int], str]
    step_s: int | None = None
    late: int = 0


class _TooLargeError(Exception):
    """The query was too large to answer, and a shorter span may work."""


class _TemporaryError(Exception):
    """The request failed, and another try may work after at least `pause_s`."""

    def __init__(self, message: str, pause_s: float = 0.0) -> None:
        super().__init__(message)
        self.pause_s = pause_s


class Prometheus:
    """A connection to one server. Any bearer token comes from TOKEN_VARIABLE."""

    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url.strip())
            usable = parts.scheme in {"http", "https"} and parts.hostname and parts.port != 0
            address = httpx2.URL(url.strip())
        except (ValueError, httpx2.InvalidURL):
            usable = False
        if not usable:
            raise InputError("--prometheus needs an address like http://localhost:9090.")
        self.name = servers.without_secrets(url.strip())
        self._token = os.environ.get(TOKEN_VARIABLE, "").strip().removeprefix("Bearer ")
        if not re.fullmatch(r"[!-~]*", self._token):
            raise InputError(f"{TOKEN_VARIABLE} has a character that no token may. Set it again.")
        # An address copied from the browser ends in the name of a page.
        root = re.sub(r"(/graph|/query|/api/v1(/query(_range)?)?)?/*$", "", address.path, count=1)
        self._http = httpx2.Client(
            base_url=address.copy_with(path=f"{root}/api/v1", query=None, fragment=None),
            headers={"Authorization": f"Bearer {self._token}"} if self._token else {},
            timeout=httpx2.Timeout(_ANSWER_S, connect=10),
            verify=ssl.create_default_context(),
        )
        self.partial: list[tuple[int, int]] = []  # spans of which it said that it lacks some

    def close(self) -> None:
        """Close the open connections. No query may follow."""
        self._http.close()

    def pages(
        self, query: Query, since_s: int, until_s: int, span_s: int, grain_s: int
    ) -> Iterator[pa.Table]:
        """Yield tables of the labels, `since`, `t` and `value` of each point after `since_s`.

        Each covers a whole number of `grain_s`. A span that is too large to answer is halved.
        """
        span_s = min(span_s, MAX_POINTS * (query.step_s or span_s))
        while since_s < until_s:
            end_s = min(until_s, since_s + max(1, span_s // grain_s) * grain_s)
            try:
                series = self._series(query, since_s, end_s)
            except _TooLargeError as error:
                if end_s - since_s <= grain_s:
                    raise self._failure(f"cannot answer for even {grain_s} s: {error}") from None
                span_s = (end_s - since_s) // 2
                continue
            try:
                table = _table(series, query, since_s)
            except (AttributeError, KeyError, TypeError, ValueError, pa.ArrowException):
                raise self._failure("sent series that are malformed") from None
            del series
            yield table
            since_s = end_s

    def _series(self, query: Query, since_s: int, until_s: int) -> list[Any]:
        """Return the series for one span, trying again after a failure or a partial reply."""
        form: dict[str, object] = {"query": query.text(since_s, until_s), "time": until_s}
        if step_s := query.step_s:
            late_s = query.late * step_s
            del form["time"]
            form |= {"start": since_s + step_s + late_s, "end": until_s + late_s, "step": step_s}
        pauses = iter(_PAUSES_S)
        again = not self.partial
        while True:
            try:
                series, whole = self._ask("query_range" if step_s else "query", form)
            except _TemporaryError as error:
                if (pause_s := next(pauses, None)) is None:
                    raise self._failure(str(error)) from None
                time.sleep(max(pause_s, error.pause_s))
                continue
            if whole or not again:
                self.partial += [] if whole else [(since_s, until_s)]
                return series
            again = False

    def _ask(self, path: str, form: dict[str, object]) -> tuple[list[Any], bool]:
        """Return the series, and whether they are all that there are."""
        body = bytearray()
        try:
            with self._http.stream("GET", path, params=form) as reply:  # type: ignore[arg-type]
                for chunk in reply.iter_bytes():
                    body += chunk
                    if len(body) > REPLY_BYTES:
                        raise _TooLargeError(f"its reply is over {REPLY_BYTES >> 20} MB")
        except httpx2.ReadTimeout:
            raise _TooLargeError(f"no answer in {_ANSWER_S} s") from None
        except httpx2.ConnectError as error:
            if "CERTIFICATE" in str(error):
                raise self._failure(f"{error}. Name its authority in SSL_CERT_FILE") from None
            raise _TemporaryError(f"cannot be reached ({error}). Check the address") from None
        except httpx2.HTTPError as error:
            raise _TemporaryError(f"broke off its reply ({error}). Try later") from None
        try:
            answer = json.loads(body)
        except (ValueError, RecursionError):
            answer = None
        if not isinstance(answer, dict):
            if reply.is_success and body.startswith(b"{"):
                raise _TemporaryError("broke off its reply. Try later")
            answer = {}
        data = answer.get("data")
        if not reply.is_success or not isinstance(data, dict) or "result" not in data:
            raise self._refusal(reply, str(answer.get("error") or "")[:300])
        warnings = [w for w in answer.get("warnings") or () if not str(w).startswith("PromQL")]
        return data["result"] or [], not (warnings or answer.get("isPartial"))

    def _refusal(self, reply: httpx2.Response, server_error: str) -> Exception:
        """Return the error for a failed reply. Its type says whether and how to try again."""
        status = reply.status_code
        if status in {401, 403}:
            remedy = "Check" if self._token else "Put a bearer token in"
            return self._failure(f"refused us ({status}). {remedy} {TOKEN_VARIABLE}")
        # A rate limit's words are much like those for a query that is too large.
        too_much = status == 504 or re.search(
            "too many|exceed|limit|timed out|timeout", server_error
        )
        if too_much and status != 429:
            return _TooLargeError(server_error or "it timed out")
        if status == 429 or status >= 500:
            message = f"answered {status} {server_error}".strip() + ". Try later"
            return _TemporaryError(message, servers.retry_after_s(reply.headers))
        if server_error:
            return self._failure(f"answered {status}: {server_error}")
        moved = "a redirect, which is not followed" if 300 <= status < 400 else "no Prometheus API"
        return self._failure(f"answered {status} with {moved}. Give the address before /api/v1")

    def _failure(self, text: str) -> InputError:
        """Return a final error that names the server, and hides the token."""
        return InputError(f"{self.name}: {text.replace(self._token or chr(0), '***')}.")


def _table(series: list[Any], query: Query, since_s: int) -> pa.Table:
    """Return a row for each finite point of the series, with its labels."""
    points = [one["values"] if query.step_s else [one["value"]] for one in series]
    rows = np.repeat(np.arange(len(series)), np.array(list(map(len, points)), int))
    t, value = np.array([point for own in points for point in own], float).reshape(-1, 2).T
    labels = {
        label: pa.array([one["metric"].get(label, "") for one in series], pa.string()).take(rows)
        for label in query.labels
    }
    t = t - query.late * (query.step_s or 0)
    table = pa.table({**labels, "since": np.full(len(t), since_s), "t": t, "value": value})
    return table.filter(np.isfinite(value))
