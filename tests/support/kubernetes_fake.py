"""A small API server, for what a real one will not do on demand, and for sizes past its reach."""

import json
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from tests.support.kubernetes_cluster import write_kubeconfig


class Fake:
    """Lists and watches pods and nodes. Watches from before `oldest` have expired."""

    def __init__(self):
        self.items = {"pods": {}, "nodes": {}}
        self.events, self.oldest, self.lists = [], 0, 0
        self.up = True
        self.changed = threading.Condition()

    def put(self, item, kind="MODIFIED"):
        with self.changed:
            version = {"resourceVersion": str(len(self.events) + 1)}
            item = item | {"metadata": item["metadata"] | version}
            resource, name = f"{item['kind'].lower()}s", item["metadata"]["name"]
            self.items[resource][name] = text = json.dumps(item, ensure_ascii=False)
            if kind == "DELETED":
                del self.items[resource][name]
            self.events.append((resource, f'{{"type":"{kind}","object":{text}}}\n'))
            self.changed.notify_all()

    def set_up(self, up, expire=False):
        with self.changed:
            self.up, self.oldest = up, len(self.events) if expire else self.oldest
            self.changed.notify_all()

    def answer(self, resource, query):
        if resource == "apis":
            yield '{"groups": []}'
            return
        if "watch" not in query:
            first, limit = int(query.get("continue", 0)), int(query["limit"])
            with self.changed:
                items, self.lists = list(self.items[resource].values()), self.lists + (not first)
                more = str(first + limit) if first + limit < len(items) else ""
                meta = json.dumps({"resourceVersion": str(len(self.events)), "continue": more})
            yield f'{{"metadata":{meta},"items":[{",".join(items[first : first + limit])}]}}'
            return
        sent = int(query["resourceVersion"])
        if sent < self.oldest:
            yield (
                json.dumps({"type": "ERROR", "object": {"code": 410, "message": "too old"}}) + "\n"
            )
            return
        end_s = time.monotonic() + int(query["timeoutSeconds"])
        while (left_s := end_s - time.monotonic()) > 0:
            with self.changed:
                self.changed.wait_for(lambda n=sent: len(self.events) > n or not self.up, left_s)
                if not self.up:
                    return
                news, sent = self.events[sent:], len(self.events)
            yield "".join(text for own, text in news if own == resource)


@contextmanager
def running_fake(folder):
    """Yields the server, and its kubeconfig."""
    fake = Fake()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            url, up = urlsplit(self.path), fake.up
            with suppress(ConnectionError):
                self.send_response(200 if up else 503)
                self.end_headers()
                resource = url.path.rpartition("/")[2]
                for text in fake.answer(resource, dict(parse_qsl(url.query))) if up else ():
                    self.wfile.write(text.encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = {"server": f"http://127.0.0.1:{server.server_port}"}
        try:
            yield fake, write_kubeconfig(folder / "kubeconfig", address, "testonly")
        finally:
            fake.set_up(False)
            server.shutdown()
