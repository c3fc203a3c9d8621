"""Reads the state of the admission webhook, and has it convert a pod that is never stored."""

import base64
import contextlib

import msgspec
from cryptography import x509
from msgspec import Struct

from agent.model.names import BATCH_LABEL, LEVEL_ANNOTATION
from ctl.doctor.facts import WebhookFacts
from kube.client import Api, ApiError
from kube.names import ADMISSION_NAME, WEBHOOK_CONFIGURATION_PATH
from kube.objects import Object

_FAILURES = (ApiError, msgspec.DecodeError)
_SIZE = {"cpu": "10m", "memory": "16Mi"}
_TRIAL_POD = {
    "metadata": {"generateName": "pumice-doctor-", "labels": {BATCH_LABEL: "always"}},
    "spec": {"containers": [{"name": "main", "image": "none", "resources": {"limits": _SIZE}}]},
}


class _Service(Struct, frozen=True):
    namespace: str = ""


class _Client(Struct, frozen=True, rename="camel"):
    ca_bundle: str = ""
    service: _Service = _Service()


class _Webhook(Struct, rename="camel"):
    client_config: _Client


class _Configuration(Struct):
    webhooks: list[_Webhook] = []


class _Replicas(Struct, frozen=True, rename="camel"):
    replicas: int = 0
    ready_replicas: int = 0


class _Deployment(Struct):
    spec: _Replicas
    status: _Replicas = _Replicas()


def read_webhook(api: Api) -> WebhookFacts | None:
    """None if it is not installed, or this account may not know."""
    try:
        found = msgspec.json.decode(api.get(WEBHOOK_CONFIGURATION_PATH), type=_Configuration)
    except _FAILURES:
        return None
    clients = [each.client_config for each in found.webhooks] or [_Client()]
    namespace, expiries = clients[0].service.namespace, []
    with contextlib.suppress(ValueError):
        bundles = (x509.load_pem_x509_certificates(base64.b64decode(c.ca_bundle)) for c in clients)
        expiries = [max(each.not_valid_after_utc for each in bundle) for bundle in bundles]
    replicas = converts = None
    with contextlib.suppress(*_FAILURES):
        path = f"/apis/apps/v1/namespaces/{namespace}/deployments/{ADMISSION_NAME}"
        deployment = msgspec.json.decode(api.get(path), type=_Deployment)
        replicas = deployment.status.ready_replicas, deployment.spec.replicas
    with contextlib.suppress(*_FAILURES):  # The agent's own account may not make pods.
        answer = api.create("/api/v1/namespaces/default/pods?dryRun=All", _TRIAL_POD)
        converts = LEVEL_ANNOTATION in msgspec.json.decode(answer, type=Object).metadata.annotations
    return WebhookFacts(namespace, min(expiries, default=None), replicas, converts)
