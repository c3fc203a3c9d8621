"""Asks the API server what the agent would see and be allowed. Nothing is stored there."""

import contextlib
import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import msgspec

from agent.daemon.settings import Settings, SettingsError, connect
from agent.model.names import CONFIGMAP_NAME, MANAGED_LABEL, STATE_ANNOTATION, TAINT_KEY
from agent.model.node import NodeView
from agent.model.workload import Workload
from agent.observe.pod_list import list_pods
from ctl.doctor.check_cluster import NEEDED
from ctl.doctor.facts import ClusterFacts, Permission
from ctl.doctor.read_neighbours import read_neighbours
from ctl.doctor.read_webhook import read_webhook
from kube.client import Api, ApiError, Kind
from kube.listing import Item, read_list
from kube.objects import ConfigMap, Node

log = logging.getLogger(__name__)

_AUTHORIZATION, _AUTHENTICATION = "authorization.k8s.io/v1", "authentication.k8s.io/v1"
_CONFLICT_ATTEMPTS = 5
# A proxy or a wrong address can answer with anything.
_FAILURES = (ApiError, msgspec.DecodeError)


class _User(msgspec.Struct, frozen=True):
    username: str | None = None


class _ReviewStatus(msgspec.Struct, frozen=True, rename="camel"):
    allowed: bool = False
    user_info: _User = _User()


class _Review(msgspec.Struct):
    status: _ReviewStatus


class ClusterReader:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._api: Api
        self._errors: dict[str, str] = {}

    def read(self) -> ClusterFacts:
        try:
            self._api = connect(self._settings.kubeconfig)
            permissions = {permission: self._may(permission) for permission in NEEDED}
        except (SettingsError, *_FAILURES) as error:
            return ClusterFacts(unreachable=str(error))
        user = None
        with contextlib.suppress(*_FAILURES):
            user = self._review(_AUTHENTICATION, "SelfSubjectReview").user_info.username
        node, pods = self._node(), self._pods()
        namespace = f"/api/v1/namespaces/{self._settings.namespace}"
        data = self._named(namespace, "configmaps", ConfigMap, CONFIGMAP_NAME, lambda c: c.data)
        refusals = {
            resource: self._try_patch(node, resource)
            for resource in ("nodes", "nodes/status")
            if node and permissions[Permission("patch", resource)]
        }
        return ClusterFacts(
            user=user,
            permissions=permissions,
            refusals=refusals,
            errors=dict(self._errors),
            node=node,
            pods=pods,
            configmap=data,
            webhook=read_webhook(self._api),
            neighbours=read_neighbours(self._api, node.labels if node else {}),
        )

    def without_changed_pods(self, facts: ClusterFacts) -> ClusterFacts:
        """A pod that started or ended meanwhile would seem to lack its cgroup or its veth."""
        if facts.pods is None or (pods := self._pods()) is None:
            return facts
        earlier = {(pod.uid, pod.running_ids, pod.addresses) for pod in facts.pods}
        steady = (p for p in pods if (p.uid, p.running_ids, p.addresses) in earlier)
        return replace(facts, pods=tuple(pod for pod in steady if not pod.terminating))

    def _node(self) -> NodeView | None:
        return self._named("/api/v1", "nodes", Node, self._settings.node_name, NodeView.of)

    def _pods(self) -> tuple[Workload, ...] | None:
        settings = self._settings
        try:
            pods = list_pods(self._api, settings.node_name, settings.options.batch_names)
        except _FAILURES as error:
            self._errors["pods"] = str(error)
            return None
        for odd in pods.unreadable:
            log.warning("leaving a pod out of the report: %s", odd)
        return tuple(pods.items)

    def _named(
        self, base: str, resource: str, kind: type[Kind], name: str, keep: Callable[[Kind], Item]
    ) -> Item | None:
        """By a list, since the agent's role need not allow a get."""
        query = {"fieldSelector": f"metadata.name={name}"}
        try:
            found = read_list(self._api, f"{base}/{resource}", kind, query, keep)
        except _FAILURES as error:
            self._errors[resource] = str(error)
            return None
        if found.unreadable:
            self._errors[resource] = str(found.unreadable[0])
        return next(iter(found.items), None)

    def _may(self, permission: Permission) -> bool:
        kind, _, subresource = permission.resource.partition("/")
        resource, _, group = kind.partition(".")
        asked = {"group": group, "resource": resource, "subresource": subresource}
        if resource == "nodes":
            asked["name"] = self._settings.node_name
        elif resource == "configmaps":
            asked |= {"name": CONFIGMAP_NAME, "namespace": self._settings.namespace}
        spec = {"resourceAttributes": asked | {"verb": permission.verb}}
        return self._review(_AUTHORIZATION, "SelfSubjectAccessReview", spec=spec).allowed

    def _review(self, group: str, kind: str, **fields: Any) -> _ReviewStatus:
        body = {"apiVersion": group, "kind": kind, **fields}
        answer = self._api.create(f"/apis/{group}/{kind.lower()}s", body)
        return msgspec.json.decode(answer, type=_Review).status

    def _try_patch(self, node: NodeView, resource: str) -> str | None:
        """Admission policies and webhooks see a dry run as they see the agent's own patch."""
        path = f"/api/v1/nodes/{node.reference.name}{resource.removeprefix('nodes')}?dryRun=All"
        refusal = None
        for _ in range(_CONFLICT_ATTEMPTS):
            try:
                self._api.merge_patch(path, self._patch(node, resource))
            except ApiError as error:
                refusal = str(error)
                if error.status != 409:
                    break
                node = self._node() or node
            else:
                return None
        return refusal

    def _patch(self, node: NodeView, resource: str) -> dict[str, Any]:
        if resource == "nodes/status":
            offer = dict.fromkeys(self._settings.options.batch_names.values(), "1")
            return {"status": {"capacity": offer, "allocatable": offer}}
        ours = [] if node.tainted else [{"key": TAINT_KEY, "effect": "NoSchedule"}]
        metadata = {
            "resourceVersion": node.resource_version,
            "labels": {MANAGED_LABEL: "true"},
            "annotations": {STATE_ANNOTATION: "{}"},
        }
        return {"metadata": metadata, "spec": {"taints": [*node.taints, *ours]}}
