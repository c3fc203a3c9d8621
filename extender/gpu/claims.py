"""Each node's record of the cards that were given out. It is written ahead of every binding.

Every write names the version that it read, so two binders never both take what is left.
"""

import hashlib
from typing import Any, Literal

import msgspec

from extender.gpu.grant import Grant
from kube.client import Api, read_object
from kube.objects import Reference

_ANNOTATION = "pumice.io/gpu-claims"
_NAME_PREFIX = "pumice-gpu-"
_LONGEST_NAME = 253


class UnreadableClaimsError(Exception):
    """Nothing can be bound to the node until someone has looked at its record."""


class Claim(msgspec.Struct, frozen=True, rename="camel"):
    namespace: str
    name: str
    # The binding holds only for this version of the pod, so any later one makes the claim void.
    resource_version: str
    grant: Grant


class _Content(msgspec.Struct):
    version: Literal[1]
    claims: dict[str, Claim]  # By pod UID.


class _Lease(msgspec.Struct):
    metadata: dict[str, Any]


class Record(msgspec.Struct):
    claims: dict[str, Claim]
    metadata: dict[str, Any] | None = None  # None if there is no Lease yet.


class ClaimStore:
    """Keeps each record on a Lease, which is cheap to write. Calls block, and raise ApiError."""

    def __init__(self, api: Api, namespace: str) -> None:
        self._api, self._namespace = api, namespace
        self._path = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"

    def read(self, node: str) -> Record:
        name = _lease_name(node)
        if (lease := read_object(self._api, f"{self._path}/{name}", _Lease)) is None:
            return Record({})
        text = lease.metadata.get("annotations", {}).get(_ANNOTATION, "")
        try:
            return Record(msgspec.json.decode(text, type=_Content).claims, lease.metadata)
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            raise UnreadableClaimsError(
                f"cannot read the Lease {self._namespace}/{name} ({error}); "
                "if it is damaged, delete it"
            ) from None

    def write(self, node: Reference, record: Record) -> None:
        """Stores the record, and fails with 409 if it has changed since it was read."""
        name, content = _lease_name(node.name), _Content(1, record.claims)
        owner = {"apiVersion": "v1", "kind": "Node", "name": node.name, "uid": node.uid}
        metadata = {**(record.metadata or {"name": name}), "ownerReferences": [owner]}
        encoded = msgspec.json.encode(content).decode()
        metadata["annotations"] = {**metadata.get("annotations", {}), _ANNOTATION: encoded}
        if record.metadata is None:
            self._api.create(self._path, {"metadata": metadata})
        else:
            self._api.replace(f"{self._path}/{name}", {"metadata": metadata})


def _lease_name(node: str) -> str:
    if len(name := _NAME_PREFIX + node) <= _LONGEST_NAME:
        return name
    return _NAME_PREFIX + hashlib.sha256(node.encode()).hexdigest()
