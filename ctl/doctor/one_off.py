"""Runs doctor on a node, in a pod like the agent's, and removes all that it made for that."""

import contextlib
import copy
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import Any, NamedTuple

import yaml

from agent.model.names import AGENT_SELECTOR, DOCTOR_NAME, FLAGS_FROM_VARIABLE, NAME_LABEL
from ctl.remote.cluster import RemoteError, found, listed
from kube.client import Api, ApiError
from kube.objects import Object

Json = dict[str, Any]

_POLL_S = 0.3
_HOPELESS = ("ErrImageNeverPull", "ImagePullBackOff", "InvalidImageName", "CreateContainer")
_ONLY_FOR_THE_AGENT = ("affinity", "nodeSelector", "priorityClassName", "priority")
_ONLY_FOR_ITS_CONTAINER = ("ports", "startupProbe", "readinessProbe", "livenessProbe", "resources")
_RBAC = "/apis/rbac.authorization.k8s.io/v1"
_PATHS = {
    "Namespace": "/api/v1/namespaces",
    "ServiceAccount": "/api/v1/namespaces/{}/serviceaccounts",
    "Pod": "/api/v1/namespaces/{}/pods",
    "ClusterRole": f"{_RBAC}/clusterroles",
    "ClusterRoleBinding": f"{_RBAC}/clusterrolebindings",
    "Role": _RBAC + "/namespaces/{}/roles",
    "RoleBinding": _RBAC + "/namespaces/{}/rolebindings",
}


@dataclass(frozen=True)
class Visit:
    node: str
    namespace: str
    flags: Sequence[str]  # For doctor, after the agent's.
    image: str | None
    pull_secrets: Sequence[str]
    api_server: tuple[str, int] | None
    timeout_s: int
    columns: int


class Finished(NamedTuple):
    exit_code: int
    output: str


def run(api: Api, visit: Visit, say: Callable[[str], None]) -> Finished:
    if found(api, f"/api/v1/nodes/{visit.node}", Object) is None:
        raise RemoteError(f"there is no node {visit.node}")
    name, namespace = f"{DOCTOR_NAME}-{secrets.token_hex(3)}", visit.namespace
    path = f"/apis/apps/v1/namespaces/{namespace}/daemonsets"
    if installed := listed(api, path, Json, {"labelSelector": AGENT_SELECTOR}):
        needs, daemonset, flags_from = [], installed[0], "those of the installed agent"
    elif visit.image:
        if found(api, f"/api/v1/namespaces/{namespace}", Object) is None:
            namespace = name  # One that is still being deleted would hold up the install.
        *needs, daemonset = _before_install(name, namespace)
        flags_from = "the chart's defaults, since Pumice is not installed"
    else:
        raise RemoteError(
            f"Pumice is not installed in {namespace}. Name its image with --image, or its "
            "namespace with --namespace"
        )
    pod = _pod(daemonset["spec"]["template"]["spec"], name, namespace, visit, flags_from)
    with contextlib.ExitStack() as made:
        for manifest in (*needs, pod):
            path = made.enter_context(_existing(api, manifest, namespace, say))
        say(f"Waiting for the pod {namespace}/{name} on {visit.node}")
        exit_code = _wait(api, path, visit.timeout_s)
        try:
            return Finished(exit_code, api.get(f"{path}/log").decode(errors="replace"))
        except ApiError as error:
            raise RemoteError(f"cannot read the pod's log: {error}") from error


def _before_install(name: str, namespace: str) -> list[Json]:
    """The agent's account and DaemonSet, under a name that an install would not meet."""
    text = files(__package__).joinpath("agent.yaml").read_text()
    *needs, daemonset = yaml.safe_load_all(text)
    for manifest in needs:
        manifest["metadata"] = {"name": name}
        if "roleRef" in manifest:
            manifest["roleRef"]["name"] = name
            manifest["subjects"][0] |= {"name": name, "namespace": namespace}
    daemonset["spec"]["template"]["spec"]["serviceAccountName"] = name
    if namespace == name:
        labels = {"pod-security.kubernetes.io/enforce": "privileged"}
        needs.insert(0, {"kind": "Namespace", "metadata": {"name": name, "labels": labels}})
    return [*needs, daemonset]


def _pod(template: Json, name: str, namespace: str, visit: Visit, flags_from: str) -> Json:
    """It requests nothing and has no priority, so that it fits any node and displaces no pod."""
    spec = {k: v for k, v in copy.deepcopy(template).items() if k not in _ONLY_FOR_THE_AGENT}
    agent = spec["containers"][0]
    container = {key: each for key, each in agent.items() if key not in _ONLY_FOR_ITS_CONTAINER}
    variables = {"COLUMNS": str(visit.columns), FLAGS_FROM_VARIABLE: flags_from}
    if visit.api_server:
        host, port = visit.api_server
        variables |= {"KUBERNETES_SERVICE_HOST": host, "KUBERNETES_SERVICE_PORT": str(port)}
    kept = [each for each in container.get("env", ()) if each["name"] not in variables]
    own = (flag.replace("$", "$$") for flag in visit.flags)  # Or Kubernetes would expand $(NAME).
    # A list adds up when its flag is repeated, so the agent's make way.
    replaced = tuple(f"{flag.partition('=')[0]}=" for flag in visit.flags)
    inherited = (each for each in container.get("args", [])[1:] if not each.startswith(replaced))
    container |= {
        "name": "doctor",
        "image": visit.image or container["image"],
        "args": ["doctor", *inherited, *own],
        "env": kept + [{"name": key, "value": value} for key, value in variables.items()],
    }
    secrets_named = [{"name": each} for each in visit.pull_secrets]
    spec |= {
        "containers": [container],
        "nodeName": visit.node,
        "restartPolicy": "Never",
        "tolerations": [{"operator": "Exists"}],
        "activeDeadlineSeconds": visit.timeout_s,
        "terminationGracePeriodSeconds": 1,
        "imagePullSecrets": spec.get("imagePullSecrets", []) + secrets_named,
    }
    metadata = {"name": name, "namespace": namespace, "labels": {NAME_LABEL: DOCTOR_NAME}}
    return {"kind": "Pod", "metadata": metadata, "spec": spec}


@contextlib.contextmanager
def _existing(
    api: Api, manifest: Json, namespace: str, say: Callable[[str], None]
) -> Iterator[str]:
    kind, name = manifest["kind"], manifest["metadata"]["name"]
    path = _PATHS[kind].format(namespace)
    try:
        api.create(path, manifest)
    except ApiError as error:
        raise RemoteError(f"cannot create the {kind} {name}: {error}") from error
    try:
        yield f"{path}/{name}"
    finally:
        try:
            api.delete(f"{path}/{name}")
        except ApiError as error:
            if error.status != 404:
                say(f"The {kind} {name} is left, and should be deleted: {error}")


def _wait(api: Api, path: str, timeout_s: int) -> int:
    until, why = time.monotonic() + timeout_s, "its node has not started it"
    while time.monotonic() < until:
        if (pod := found(api, path, Json)) is None:
            raise RemoteError("the pod was deleted before it had finished")
        status = pod.get("status", {})
        state = (status.get("containerStatuses") or [{}])[0].get("state", {})
        if "terminated" in state and status.get("reason") is None:
            return int(state["terminated"]["exitCode"])
        waiting = state.get("waiting") or status
        why = ": ".join(filter(None, (waiting.get("reason"), waiting.get("message")))) or why
        if status.get("phase") == "Failed" or why.startswith(_HOPELESS):
            raise RemoteError(f"the pod cannot run: {why}")
        time.sleep(_POLL_S)
    raise RemoteError(f"the pod has not finished within {timeout_s} s: {why}")
