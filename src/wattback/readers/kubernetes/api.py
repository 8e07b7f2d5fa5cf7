"""Talks to the API server, and follows its pods and nodes."""

import json
import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from os import PathLike
from typing import Any, Protocol

from wattback.core.errors import InputError
from wattback.readers import servers
from wattback.readers.kubernetes.objects import MALFORMED, Object

with servers.needing_extra():
    import httpx2
    from lightkube import ConfigError, KubeConfig
    from lightkube.config import client_adapter

_PAGE = 500
_ANSWER_S = 30
_WATCH_S = 60  # the server ends each watch after this, which shows that it is still there
_RETRY_S = (0.2, 15.0)
_STOP_S = 5
_GONE, _TOO_MANY_REQUESTS = 410, 429
_THROTTLED_TRIES = 3
_MAX_PAUSE_S = 10.0  # within a call. A watch waits for as long as it is asked to


class ApiError(Exception):
    """The API server refused, with this `status`, or did not answer.

    `pause_s` is how long it asked us to wait before the next try.
    """

    def __init__(self, message: str, status: int | None = None, pause_s: float = 0.0) -> None:
        super().__init__(message)
        self.status, self.pause_s = status, pause_s


class Api:
    """A connection to one cluster's API server. Its calls raise `ApiError`."""

    def __init__(self, kubeconfig: str | PathLike[str] | None) -> None:
        """Connect as a kubeconfig says.

        With no file, a pod's own account is used, then $KUBECONFIG, then ~/.kube/config.
        """
        where = kubeconfig or "The kubeconfig"
        try:
            found = KubeConfig.from_file(kubeconfig) if kubeconfig else KubeConfig.from_env()
            if not (config := found.get()):
                raise ConfigError("it has no current-context")
            waits = client_adapter.ConnectionParams(timeout=httpx2.Timeout(_ANSWER_S))
            self._http = client_adapter.Client(config, waits)
        except (ConfigError, OSError) as error:
            raise InputError(f"{where}: {error}. Name a usable one with --kubeconfig.") from None
        except Exception as error:  # a parser's message may quote the line with the token
            raise InputError(
                f"{where}: not a kubeconfig ({type(error).__name__}). Try it with kubectl."
            ) from None
        self.server = servers.without_secrets(config.cluster.server)

    def close(self) -> None:
        """Close the open connections. No call may follow."""
        self._http.close()

    def call(self, method: str, path: str, body: object = None, **query: Any) -> Object:
        """Return the answer. A request that was throttled had no effect, and so is sent again."""
        for _ in range(_THROTTLED_TRIES):
            try:
                return self._call(method, path, body, query)
            except ApiError as error:
                if error.status != _TOO_MANY_REQUESTS or error.pause_s > _MAX_PAUSE_S:
                    raise
                time.sleep(error.pause_s or 1)
        return self._call(method, path, body, query)

    def _call(self, method: str, path: str, body: object, query: Mapping[str, Any]) -> Object:
        kind = "merge-patch+json" if method == "PATCH" else "json"
        headers = {"Content-Type": f"application/{kind}"}
        with self._reply(method, path, json=body, params=query, headers=headers) as reply:
            answer: Object = json.loads(reply.read())
            return answer

    def items(self, resource: str, root: str = "api/v1", **query: Any) -> Iterator[Object]:
        """Yield every object of a resource, such as `pods`, fetching a page at a time."""
        for page in self.pages(resource, root, **query):
            yield from page.get("items") or ()

    def pages(self, resource: str, root: str = "api/v1", **query: Any) -> Iterator[Object]:
        """Yield each page of a resource's list, as the server sends it."""
        token = ""
        while True:
            page = self.call(
                "GET", f"/{root}/{resource}", limit=_PAGE, **query, **{"continue": token}
            )
            yield page
            if not (token := page["metadata"].get("continue")):
                return

    @contextmanager
    def watch(self, resource: str, version: str) -> Iterator[tuple[Iterator[Object], Any]]:
        """Open a watch, and give the events after `version` with the socket that they come on."""
        query = {"watch": "1", "resourceVersion": version, "allowWatchBookmarks": "true"}
        with self._reply(
            "GET",
            f"/api/v1/{resource}",
            params=query | {"timeoutSeconds": _WATCH_S},
            timeout=httpx2.Timeout(_ANSWER_S, read=_WATCH_S + _ANSWER_S),
        ) as reply:
            connection = reply.extensions["network_stream"].get_extra_info("socket")
            yield map(json.loads, _lines(reply.iter_bytes())), connection

    @contextmanager
    def _reply(self, method: str, path: str, **options: Any) -> Iterator[httpx2.Response]:
        """Open a streamed reply, and turn every failure into an `ApiError`."""
        try:
            with self._http.stream(method, path, **options) as reply:
                if not reply.is_success:
                    body = reply.read().decode(errors="replace")
                    cause = json.loads(body).get("message") if body.startswith("{") else body
                    status = reply.status_code
                    message = f"{self.server} answered {status}: {str(cause)[:300]}"
                    raise ApiError(message, status, servers.retry_after_s(reply.headers))
                yield reply
        except httpx2.LocalProtocolError:  # its message would quote the header
            raise ApiError("The kubeconfig's token has a character that no token may.") from None
        except (
            httpx2.HTTPError,
            ssl.SSLError,
            ConfigError,
            OSError,
            json.JSONDecodeError,
        ) as error:
            raise ApiError(f"{self.server} did not answer: {error}") from None


def _lines(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Split at line feeds alone: the client's own lines also end at some letters of a text."""
    rest = b""
    for chunk in chunks:
        *whole, rest = (rest + chunk).split(b"\n")
        yield from filter(None, whole)


class Listener(Protocol):
    """What a `Follower` tells of the changes to a resource."""

    def put(self, item: Object) -> None:
        """Take an object that is new or has changed."""

    def drop(self, item: Object) -> None:
        """Take the last state of an object that was deleted."""

    def listed(self, uids: set[str], blind_since_s: float | None) -> None:
        """Take the uids of all that exist. What happened since `blind_since_s` was not seen."""


class Follower:
    """Tells a listener, under `lock`, of every change to one resource.

    A broken watch goes on from the last version seen, and loses nothing. If the server no longer
    has that version, everything is listed again.
    """

    def __init__(
        self,
        api: Api,
        resource: str,
        listener: Listener,
        lock: threading.Lock,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._api, self._resource, self._listener = api, resource, listener
        self._lock, self._clock = lock, clock
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._follow, daemon=True)
        self._connection: socket.socket | None = None
        self._version: str | None = None
        self._last_contact_s: float | None = None
        self.fault = ""  # why changes are not arriving, if they are not

    @property
    def current_s(self) -> float:
        """The moment up to which the listener knows everything."""
        return (self._last_contact_s or 0.0) if self.fault else self._clock()

    def start(self) -> None:
        """List once, raising `ApiError` if that fails, and go on watching in a thread."""
        self._list()
        self._thread.start()

    def stop(self) -> None:
        """End the watch, and wait for its thread.

        Call it before closing the `Api`: on a closed socket the thread could read another's bytes.
        """
        self._stopped.set()
        if connection := self._connection:
            with suppress(OSError):
                socket.socket.shutdown(connection, socket.SHUT_RDWR)
        if self._thread.is_alive():
            self._thread.join(_STOP_S)

    def _list(self) -> None:
        uids = set()
        try:
            for page in self._api.pages(self._resource):
                with self._lock:
                    for item in page.get("items") or ():
                        uids.add(item["metadata"]["uid"])
                        self._listener.put(item)
            version = page["metadata"]["resourceVersion"]
        except MALFORMED as error:
            raise ApiError(
                f"{self._api.server} sent no list of {self._resource}: {error!r}"
            ) from None
        with self._lock:
            self._listener.listed(uids, self._last_contact_s)
            self._version, self._last_contact_s, self.fault = version, self._clock(), ""

    def _follow(self) -> None:
        """Watch until stopped, and try again after each failure with a longer pause."""
        pause_s = _RETRY_S[0]
        while not self._stopped.is_set():
            try:
                if self._version is None:
                    self._list()
                self._watch(self._version or "")
                pause_s = _RETRY_S[0]
            except Exception as error:  # whatever it was, the thread must not end in silence
                if self._stopped.is_set():
                    return
                if isinstance(error, ApiError) and error.status == _GONE:
                    self._version = None
                self.fault = str(error) or repr(error)
                asked_s = error.pause_s if isinstance(error, ApiError) else 0
                pause_s = max(min(2 * pause_s, _RETRY_S[1]), asked_s)
            self._stopped.wait(pause_s)

    def _watch(self, version: str) -> None:
        with self._api.watch(self._resource, version) as (events, self._connection):
            if self._stopped.is_set():
                return
            self.fault = ""
            for event in events:
                self._take(event["type"], event["object"])
        self._last_contact_s = self._clock()

    def _take(self, kind: str, item: Mapping[str, Any]) -> None:
        if kind == "ERROR":
            raise ApiError(f"{self._api.server}: {item.get('message')}", item.get("code"))
        with self._lock:
            self._version, self._last_contact_s = item["metadata"]["resourceVersion"], self._clock()
            if kind == "DELETED":
                self._listener.drop(dict(item))
            elif kind != "BOOKMARK":
                self._listener.put(dict(item))
