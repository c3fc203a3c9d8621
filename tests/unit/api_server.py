"""A small API server on loopback that pages its lists, and plays prepared watch events."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit


class ApiServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.objects = {}  # Encoded, by resource.
        self.events = []  # For the next watch, as (type, encoded object).
        self.requests = []  # As (target, headers).

    def handle_error(self, *_):
        """A client may hang up on a page that is too large."""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers))
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        self.send_response(200)
        self.end_headers()
        if "watch" in query:
            events, self.server.events = self.server.events, []
            for kind, body in events:
                self.wfile.write(b'{"type": "%b", "object": %b}\n' % (kind.encode(), body))
            return
        objects = self.server.objects.get(url.path.rpartition("/")[2], [])
        start = int(query.get("continue", 0))
        end = start + int(query.get("limit", len(objects)))
        metadata = {"resourceVersion": "1", "continue": str(end) if end < len(objects) else ""}
        self.wfile.write(b'{"metadata": %b, "items": [' % json.dumps(metadata).encode())
        for number, body in enumerate(objects[start:end]):
            self.wfile.write(b"," * bool(number))
            self.wfile.write(body)
        self.wfile.write(b"]}")

    def log_message(self, *_):
        """Requests are recorded instead."""


@contextlib.contextmanager
def serving(tls=None):
    with ApiServer() as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
            server.url = server.url.replace("http", "https")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def kubeconfig(directory, **cluster):
    config = {
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": "token"}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    (path := directory / "kubeconfig").write_text(json.dumps(config))
    return str(path)
