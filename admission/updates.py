"""Reviews the updates of converted pods."""

import asyncio
from collections.abc import Collection

from admission.protocol import Handling, Request, Verdict, patch_between
from kube import jobs
from kube.client import Api
from kube.conversion.model import Json, Surroundings
from kube.conversion.record import record_in
from kube.conversion.shape import checked
from kube.conversion.update import still_converted
from kube.names import JOB_FINALIZER, UNCOUNTED, UNCOUNTED_ANNOTATION
from kube.objects import Pod


async def review(api: Api, request: Request, around: Surroundings) -> Verdict:
    assert request.object and request.old_object
    for each in (request.object, request.old_object):
        each.get("metadata", {}).pop("managedFields", None)
    (wanted, pod), (stored, before) = checked(request.object), checked(request.old_object)
    if not record_in(before.metadata.annotations):
        return Verdict(Handling.NOT_SELECTED)
    if not request.sub_resource:
        patch = tuple(patch_between(wanted, still_converted(stored, wanted, around)))
        return Verdict(Handling.KEPT if patch else Handling.NOT_SELECTED, patch=patch)
    own = pod.metadata
    if JOB_FINALIZER in own.finalizers and _ends_for_being_batch(pod, around.batch_names.values()):
        return Verdict(Handling.UNCOUNTED, patch=tuple(patch_between(wanted, _uncounted(wanted))))
    is_going = UNCOUNTED_ANNOTATION in own.annotations and own.deletion_timestamp
    if is_going and pod.status.phase == "Failed" and not request.dry_run:
        # kubelet's update may not change labels. After this patch the API server tries it again.
        await asyncio.to_thread(jobs.release, api, own)
        return Verdict(Handling.UNCOUNTED)
    return Verdict(Handling.NOT_SELECTED)


def _ends_for_being_batch(pod: Pod, batch_names: Collection[str]) -> bool:
    """It is the first to be preempted, or evicted by kubelet for memory. And offers can fall.

    cluster-autoscaler deletes a node with such pods on it, and they are then collected as garbage.
    """
    if any(each.reason == "DeletionByPodGC" for each in pod.status.conditions):
        return True
    if pod.status.reason == "Evicted":
        return pod.status.message.startswith("The node was low on resource: memory")
    return pod.is_preempted or pod.status.reason in (f"OutOf{name}" for name in batch_names)


def _uncounted(pod: Json) -> Json:
    metadata = pod["metadata"]
    finalizers = [each for each in metadata["finalizers"] if each != JOB_FINALIZER]
    annotations = metadata.get("annotations", {}) | {UNCOUNTED_ANNOTATION: UNCOUNTED}
    return pod | {"metadata": metadata | {"finalizers": finalizers, "annotations": annotations}}
