"""A stand-in for the API server, with as much as one agent asks for: its Node and its pods."""

import json
import queue
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qs, urlsplit

Json = dict[str, Any]


class Api(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.lock = threading.RLock()
        self.objects: dict[tuple[str, str], Json] = {}  # By resource and name.
        self.watches: list[tuple[str, queue.SimpleQueue[bytes]]] = []
        self.history: list[tuple[str, bytes]] = []  # A resource version counts these events.
        threading.Thread(target=self.serve_forever, args=(3600,), daemon=True).start()

    @property
    def kubeconfig(self) -> str:
        cluster = {"server": f"http://127.0.0.1:{self.server_port}"}
        config = {
            "clusters": [{"name": "guest", "cluster": cluster}],
            "contexts": [{"name": "guest", "context": {"cluster": "guest"}}],
            "current-context": "guest",
        }
        return json.dumps(config)

    def put(self, resource: str, item: Json) -> None:
        with self.lock:
            self.objects[resource, item["metadata"]["name"]] = item
            self._announce(resource, "MODIFIED", item)

    def delete(self, resource: str, name: str) -> None:
        with self.lock:
            self._announce(resource, "DELETED", self.objects.pop((resource, name)))

    def _announce(self, resource: str, kind: str, item: Json) -> None:
        item["metadata"]["resourceVersion"] = str(len(self.history) + 1)
        line = f"{json.dumps({'type': kind, 'object': item})}\n".encode()
        self.history.append((resource, line))
        for watched, lines in self.watches:
            if watched == resource:
                lines.put(line)


class _Handler(BaseHTTPRequestHandler):
    server: Api
    protocol_version = "HTTP/1.1"

    def do_GET(self) -> None:
        url, api = urlsplit(self.path), self.server
        resource, query = url.path.rpartition("/")[2], parse_qs(url.query)
        if "watch" in query:
            self._watch(resource, int(query["resourceVersion"][0]))
        with api.lock:
            items = [each for (kind, _), each in api.objects.items() if kind == resource]
            self._answer({"metadata": {"resourceVersion": str(len(api.history))}, "items": items})

    def do_PATCH(self) -> None:
        resource, name = self.path.split("/")[3:5]
        patch = self._body()
        with self.server.lock:
            item = _merged(self.server.objects.get((resource, name)), patch)
            if resource == "nodes":
                self.server.put(resource, item)
            self._answer(item)

    def do_POST(self) -> None:
        """Events are taken, and dropped."""
        self._answer(self._body())

    def log_message(self, *_: Any) -> None:
        """The console is for results."""

    def _watch(self, resource: str, version: int) -> None:
        lines = queue.SimpleQueue[bytes]()
        with self.server.lock:
            for kind, line in self.server.history[version:]:
                if kind == resource:
                    lines.put(line)
            self.server.watches.append((resource, lines))
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        while line := lines.get():
            self.wfile.write(b"%x\r\n%b\r\n" % (len(line), line))

    def _body(self) -> Json:
        body: Json = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        return body

    def _answer(self, body: Json) -> None:
        encoded = json.dumps(body).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(encoded)))
        self.end_headers()
        self.wfile.write(encoded)


def _merged(old: Any, patch: Any) -> Any:
    """As a JSON merge patch does it."""
    if not isinstance(patch, dict):
        return patch
    old = old if isinstance(old, dict) else {}
    merged = old | {key: _merged(old.get(key), value) for key, value in patch.items()}
    return {key: value for key, value in merged.items() if value is not None}
