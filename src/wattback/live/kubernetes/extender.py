"""The HTTP server that kube-scheduler asks for scores. It filters out no node and binds no pod."""

import json
import re
import socket
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from wattback.core.arrays import Ints
from wattback.core.errors import InputError
from wattback.live.kubernetes.model import Pod, pod_of
from wattback.live.metrics import address_of
from wattback.readers.kubernetes.objects import MALFORMED

BODY_BYTES = 8 << 20  # etcd holds no pod over 1.5 MB, and 5,000 names are under 1.3 MB
MAX_NODES = 100_000
CONNECTIONS = 64
_IDLE_TIMEOUT_S = 120  # longer than the scheduler keeps an idle connection
_THREAD_SWITCH_S = 0.0002

Scorer = Callable[[Pod, Sequence[str]], Ints | None]


class _RefusalError(Exception):
    def __init__(self, text: str, status: HTTPStatus = HTTPStatus.BAD_REQUEST) -> None:
        super().__init__(text)
        self.status = status


class Extender(ThreadingHTTPServer):
    """A server that answers from the moment that it is made.

    If `score` returns None, it has no opinion.
    """

    request_queue_size = CONNECTIONS

    def __init__(self, address: str, score: Scorer) -> None:
        try:
            place = address_of(address)
        except InputError:
            place = None
        if not place:
            raise InputError(f"--extender {address} is no address. Write it like 127.0.0.1:18888.")
        self.address_family = socket.AF_INET6 if ":" in place[0] else socket.AF_INET
        self.score = score
        self._open: set[socket.socket] = set()
        try:
            super().__init__(place, _Handler)
        except OSError as error:
            raise InputError(f"--extender {address}: cannot listen: {error.strerror}.") from None
        # An answer waits for the interpreter several times while the loop is thinking.
        sys.setswitchinterval(min(_THREAD_SWITCH_S, sys.getswitchinterval()))
        threading.Thread(target=self.serve_forever, args=(0.1,), daemon=True).start()

    def stop(self) -> None:
        """Stop listening, and close the connections that are open."""
        self.shutdown()
        self.server_close()
        for connection in self._open.copy():
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def verify_request(self, request: Any, client_address: Any) -> bool:
        """Return whether there is room for another connection, and count it if so."""
        if room := len(self._open) < CONNECTIONS:
            self._open.add(request)
        return room

    def process_request_thread(self, request: Any, client_address: Any) -> None:
        """Serve one connection. It is no error if the scheduler drops it."""
        try:
            with suppress(ConnectionError):
                self.finish_request(request, client_address)
        finally:
            self.shutdown_request(request)
            self._open.discard(request)


class _Handler(BaseHTTPRequestHandler):
    server: Extender
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = _IDLE_TIMEOUT_S

    def do_GET(self) -> None:
        if self.path == "/healthz":
            self._send(HTTPStatus.OK, "{}")
        else:
            self._refuse(_RefusalError("POST to /prioritize.", HTTPStatus.NOT_FOUND))

    def do_POST(self) -> None:
        try:
            body = self._body()
            if self.path != "/prioritize":
                raise _RefusalError("The only verb is prioritize.", HTTPStatus.NOT_FOUND)
            pod, names = _arguments(body)
        except _RefusalError as refusal:
            self._refuse(refusal)
            return
        scores = self.server.score(pod, names)
        # Only a node of the cluster scores above 0, so the names that go back need no quoting.
        pairs = zip(names, () if scores is None else scores.tolist(), strict=False)
        hosts = ",".join([f'{{"Host":"{name}","Score":{score}}}' for name, score in pairs if score])
        self._send(HTTPStatus.OK, f"[{hosts}]")

    def _body(self) -> bytes:
        length = self.headers.get("Content-Length", "")
        if not re.fullmatch(r"[0-9]{1,18}", length):
            raise _RefusalError("Send a Content-Length.", HTTPStatus.LENGTH_REQUIRED)
        if int(length) > BODY_BYTES:
            raise _RefusalError(
                f"The request is over the limit of {BODY_BYTES >> 20} MB. Set nodeCacheCapable: "
                "true, so that only the nodes' names are sent.",
                HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
            )
        return self.rfile.read(int(length))

    def _refuse(self, refusal: _RefusalError) -> None:
        self.close_connection = True
        self._send(refusal.status, json.dumps({"Error": str(refusal)}))
        # Closing while a body is being sent would reset the connection, and lose the answer.
        with suppress(OSError):
            self.connection.shutdown(socket.SHUT_WR)
            self.connection.settimeout(1)
            for _ in range(4096):
                if not self.connection.recv(1 << 16):
                    break

    def _send(self, status: HTTPStatus, text: str) -> None:
        body = text.encode()
        closing = "Connection: close\r\n" if self.close_connection else ""
        head = (
            f"HTTP/1.1 {status.value} {status.phrase}\r\nContent-Type: application/json\r\n"
            f"Content-Length: {len(body)}\r\n{closing}\r\n"
        )
        self.wfile.write(head.encode() + body)

    def log_message(self, *_: Any) -> None:
        pass


def _arguments(body: bytes) -> tuple[Pod, list[str]]:
    """Return the pod and the names of the nodes in a request, or raise `_RefusalError`."""
    try:
        request = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise _RefusalError(f"The request is not JSON: {str(error)[:200]}.") from None
    if not isinstance(request, dict):
        raise _RefusalError("The request must be an object with Pod and NodeNames.")
    names = request.get("NodeNames")
    if not isinstance(names, list) or not set(map(type, names)) <= {str}:
        raise _RefusalError("NodeNames must be a list of names. Set nodeCacheCapable: true.")
    if len(names) > MAX_NODES:
        raise _RefusalError(
            f"NodeNames has more than {MAX_NODES:,} names, which is the limit.",
            HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
        )
    try:
        pod = pod_of(request["Pod"])
        (pod.user + pod.name).encode()
    except MALFORMED as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else str(error)[:200]
        raise _RefusalError(f"The request holds no usable Pod: {cause}.") from None
    return pod, names
