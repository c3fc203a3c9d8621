"""Ends a Job's pod without the Job counting it, as either a failure or a success.

A Job counts only the pods that have its finalizer. Its controller takes that off a pod which it no
longer wants, and so does Pumice. The Job then starts another pod, with no back-off.
"""

import hashlib
import time
from collections.abc import Mapping
from typing import Any

import msgspec

from kube.client import Api, ApiError, read_object
from kube.names import JOB_FINALIZER, UNCOUNTED, UNCOUNTED_ANNOTATION, pod_name_prefix
from kube.objects import Metadata, Reference
from kube.selectors import LabelSelector

_SAME_NAME_FOR_S = 60


class _Template(msgspec.Struct):
    metadata: Metadata
    spec: dict[str, Any]


class _JobSpec(msgspec.Struct, rename="camel"):
    selector: LabelSelector
    template: _Template
    completions: int | None = None
    pod_failure_policy: dict[str, Any] = {}


class _Job(msgspec.Struct):
    metadata: Metadata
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
    if (job := _job_of(api, pod)) and job.spec.pod_failure_policy:
        keys = {each.key for each in job.spec.selector.requirements}
        if labels := dict.fromkeys(keys & pod.labels.keys()):
            _patch(api, pod.reference("Pod"), {"labels": labels})


def start_stand_in(api: Api, pod: Metadata) -> None:
    """Makes the next pod of a work queue, which is a Job without `completions`.

    Once one of its pods has succeeded, such a Job starts no more, and is complete when none runs.
    Until then, its controller deletes this pod if it turns out to be one too many.
    """
    job = _job_of(api, pod)
    if not job or job.spec.completions is not None or job.metadata.deletion_timestamp:
        return
    own, template = job.metadata, job.spec.template
    # An update can be reviewed several times, and one name makes one pod of that.
    digest = hashlib.sha256(f"{pod.uid} {time.time() // _SAME_NAME_FOR_S}".encode()).hexdigest()
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": own.name, "uid": own.uid}
    metadata = {
        "name": pod_name_prefix(own.name) + digest[:5],
        "labels": template.metadata.labels,
        "annotations": template.metadata.annotations,
        "ownerReferences": [owner | {"controller": True}],
        "finalizers": [*template.metadata.finalizers, JOB_FINALIZER],
    }
    manifest = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template.spec}
    try:
        api.create(f"/api/v1/namespaces/{pod.namespace}/pods", manifest)
    except ApiError as error:
        if error.status != 409:
            raise


def _job_of(api: Api, pod: Metadata) -> _Job | None:
    if not (owner := pod.controller) or owner.kind != "Job":
        return None
    job = read_object(api, f"/apis/batch/v1/namespaces/{pod.namespace}/jobs/{owner.name}", _Job)
    return job if job and job.metadata.uid == owner.uid else None


def _patch(api: Api, pod: Reference, metadata: Mapping[str, Any]) -> None:
    # A UID can't be changed, so this fails on a later pod of the same name.
    api.strategic_patch(path_of(pod), {"metadata": {"uid": pod.uid, **metadata}})
