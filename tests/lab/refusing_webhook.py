"""An admission webhook that refuses the eviction of one pod, as operators of databases do."""

import base64
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from lab.standins.certificate import Certificate

_KIND, _NAME = "ValidatingWebhookConfiguration", "refusals.example.com"


@contextmanager
def refusing(cluster, folder, pod_name, status):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            request = review.pop("request")
            review["response"] = {"uid": request["uid"], "allowed": request["name"] != pod_name}
            review["response"]["status"] = {"code": status, "message": "not now"}
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(review).encode())

    certificate = Certificate.made_in(folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = certificate.server_context().wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            cluster.apply(_configuration(server.server_port, certificate))
            yield
        finally:
            cluster.delete(_KIND, _NAME)
            server.shutdown()


def _configuration(port, certificate):
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"]}
    webhook = {
        "name": _NAME,
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "rules": [{**rule, "resources": ["pods/eviction"]}],
        "clientConfig": {
            "url": f"https://127.0.0.1:{port}/",
            "caBundle": base64.b64encode(certificate.file.read_bytes()).decode(),
        },
    }
    return {
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": _KIND,
        "metadata": {"name": _NAME},
        "webhooks": [webhook],
    }
