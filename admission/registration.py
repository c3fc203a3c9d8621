"""Tells the API server how to call the webhook: whom to trust, and at which path.

An API server shows no credential of its own by default. So the path holds a random one, which only
those can know who may read the webhook's configuration.
"""

import base64
import hmac
import re
import secrets

import msgspec

from kube.client import Api
from kube.names import WEBHOOK_CONFIGURATION_PATH

PLAIN_PATH = "/mutate"
_SECRET_PATH = re.compile(PLAIN_PATH + "/[0-9a-f]{32}")


class Registration:
    def __init__(self, api: Api, has_secret_path: bool) -> None:
        self._api, self._has_secret_path = api, has_secret_path
        self.path = "" if has_secret_path else PLAIN_PATH  # Empty until it is published.

    def admits(self, path: str) -> bool:
        return hmac.compare_digest(path.encode(errors="replace"), self.path.encode())

    def publish(self, ca_bundle: bytes = b"") -> None:
        """Raises ApiError, with 409 if another replica was first."""
        if not (ca_bundle or self._has_secret_path):
            return
        found = msgspec.json.decode(self._api.get(WEBHOOK_CONFIGURATION_PATH))
        clients = [each["clientConfig"] for each in found.get("webhooks", ())]
        before, path = msgspec.json.encode(clients), self.path
        if self._has_secret_path:
            paths = (each["service"].get("path", "") for each in clients)
            path = next(filter(_SECRET_PATH.fullmatch, paths), path)
            path = path or f"{PLAIN_PATH}/{secrets.token_hex(16)}"
        for each in clients:
            each |= {"caBundle": base64.b64encode(ca_bundle).decode()} if ca_bundle else {}
            if self._has_secret_path:
                each["service"]["path"] = path
        if msgspec.json.encode(clients) != before:
            self._api.replace(WEBHOOK_CONFIGURATION_PATH, found)
        self.path = path
