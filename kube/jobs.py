"""Ends a Job's pod without the Job counting it, as either a failure or a success.

A Job counts only the pods that have its finalizer. Its controller takes that off a pod which it no
longer wants, and so does Pumice. The Job then starts another pod, with no back-off.
"""

from collections.abc import Mapping
from typing import Any

import msgspec

from kube.client import Api, ApiError
from kube.names import JOB_FINALIZER, UNCOUNTED, UNCOUNTED_ANNOTATION
from kube.objects import Metadata, Reference
from kube.selectors import LabelSelector


class _JobSpec(msgspec.Struct, rename="camel"):
    selector: LabelSelector
    pod_failure_policy: dict[str, Any] = {}


class _Job(msgspec.Struct):
    spec: _JobSpec


def path_of(pod: Reference) -> str:
    return f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}"


def eviction(pod: Reference, grace_s: int) -> dict[str, Any]:
    return {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": pod.name, "namespace": pod.namespace},
        "deleteOptions": {"gracePeriodSeconds": grace_s, "preconditions": {"uid": pod.uid}},
    }


def uncount(api: Api, pod: Reference) -> None:
    """The annotation tells the pod's agent to undo this, if the pod does not go after all."""
    removal = {"$deleteFromPrimitiveList/finalizers": [JOB_FINALIZER]}
    _patch(api, pod, {**removal, "annotations": {UNCOUNTED_ANNOTATION: UNCOUNTED}})


def count_again(api: Api, pod: Reference) -> None:
    _patch(api, pod, {"finalizers": [JOB_FINALIZER], "annotations": {UNCOUNTED_ANNOTATION: None}})


def release(api: Api, pod: Metadata) -> None:
    """Hides a terminating pod from its Job's podFailurePolicy, which sees uncounted pods too.

    The pod loses the labels that the Job selects it by. If it lost its owner instead, the Job's
    controller would not be told, and would wait for ever for the pod to end.
    """
    if not (owner := pod.controller):
        return
    try:
        found = api.get(f"/apis/batch/v1/namespaces/{pod.namespace}/jobs/{owner.name}")
    except ApiError as error:
        if error.status == 404:
            return
        raise
    spec = msgspec.json.decode(found, type=_Job).spec
    keys = {each.key for each in spec.selector.requirements}
    if spec.pod_failure_policy and (labels := dict.fromkeys(keys & pod.labels.keys())):
        _patch(api, pod.reference("Pod"), {"labels": labels})


def _patch(api: Api, pod: Reference, metadata: Mapping[str, Any]) -> None:
    # A UID can't be changed, so this fails on a later pod of the same name.
    api.strategic_patch(path_of(pod), {"metadata": {"uid": pod.uid, **metadata}})
