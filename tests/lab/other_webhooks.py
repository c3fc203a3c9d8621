"""Admission webhooks of other owners, on loopback."""

import base64
import json
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from lab.api import ApiError
from lab.standins.certificate import Certificate


@contextmanager
def refusing(cluster, folder, pod_name, status):
    """It refuses the eviction of one pod, as operators of databases do."""

    def answer(request):
        refusal = {"code": status, "message": "not now"}
        return {"allowed": request["name"] != pod_name, "status": refusal}

    def is_refused():
        path = f"/api/v1/namespaces/default/pods/{pod_name}/eviction?dryRun=All"
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod_name}}
        try:
            cluster.request("POST", path, eviction)
        except ApiError as error:
            return "not now" in str(error)
        return False

    with _serving(cluster, folder, "ValidatingWebhookConfiguration", "pods/eviction", answer):
        cluster.wait_until(is_refused, 20, "the webhook to be called")
        yield


def delaying(cluster, folder, delay_s):
    """It takes so long to allow each eviction."""

    def answer(_):
        time.sleep(delay_s)
        return {"allowed": True}

    return _serving(cluster, folder, "ValidatingWebhookConfiguration", "pods/eviction", answer)


def deriving(cluster, folder):
    """It sets a pod's memory request to half of its limit, each time that it is called."""

    def answer(request):
        limit = request["object"]["spec"]["containers"][0]["resources"].get("limits", {})
        half = f"{max(1, int(limit.get('memory', '0').removesuffix('Mi')) // 2)}Mi"
        path = "/spec/containers/0/resources/requests/memory"
        return _patching({"op": "add", "path": path, "value": half} if "memory" in limit else None)

    kind = "MutatingWebhookConfiguration"
    return _serving(cluster, folder, kind, "pods", answer, reinvocationPolicy="IfNeeded")


def injecting(cluster, folder, app, sidecar):
    """It adds a container to the pods of one app. By its name, it is called after Pumice's."""

    def answer(request):
        if request["object"]["metadata"].get("labels", {}).get("app") != app:
            return _patching(None)
        return _patching({"op": "add", "path": "/spec/containers/-", "value": sidecar})

    kind = "MutatingWebhookConfiguration"
    return _serving(cluster, folder, kind, "pods", answer, name="zzzz.example.com")


def _patching(operation):
    if operation is None:
        return {"allowed": True}
    encoded = base64.b64encode(json.dumps([operation]).encode()).decode()
    return {"allowed": True, "patchType": "JSONPatch", "patch": encoded}


@contextmanager
def _serving(cluster, folder, kind, resource, answer, name="tests.example.com", **fields):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            request = review.pop("request")
            review["response"] = {"uid": request["uid"], **answer(request)}
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(review).encode())

    certificate = Certificate.made_in(folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = certificate.server_context().wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"]}
        webhook = {
            "name": name,
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            **fields,
            "rules": [{**rule, "resources": [resource]}],
            "clientConfig": {
                "url": f"https://127.0.0.1:{server.server_port}/",
                "caBundle": base64.b64encode(certificate.file.read_bytes()).decode(),
            },
        }
        own = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": name}}
        try:
            cluster.apply(own | {"kind": kind, "webhooks": [webhook]})
            yield
        finally:
            cluster.delete(kind, name)
            server.shutdown()
