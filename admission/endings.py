"""Keeps a Job going, with nothing counted, when its pod ends for being batch work."""

import asyncio
import logging
from collections.abc import Collection

from admission.protocol import Handling, Verdict, patch_between
from kube import jobs
from kube.client import Api, ApiError
from kube.conversion.model import Json
from kube.names import JOB_FINALIZER, UNCOUNTED, UNCOUNTED_ANNOTATION
from kube.objects import Metadata, Pod

log = logging.getLogger(__name__)

# A review that times out is lost with its patch, so it waits only so long for a stand-in.
_STAND_IN_WITHIN_S = 1.5


def ends_for_being_batch(pod: Pod, batch_names: Collection[str]) -> bool:
    """It is the first to be preempted, or evicted by kubelet for memory. And offers can fall.

    cluster-autoscaler deletes a node with such pods on it, and they are then collected as garbage.
    """
    return (
        any(each.reason == "DeletionByPodGC" for each in pod.status.conditions)
        or pod.is_evicted_for_memory
        or pod.is_preempted
        or pod.status.reason in (f"OutOf{name}" for name in batch_names)
    )


def uncounting(pod: Json) -> Verdict:
    metadata = pod["metadata"]
    finalizers = [each for each in metadata["finalizers"] if each != JOB_FINALIZER]
    annotations = metadata.get("annotations", {}) | {UNCOUNTED_ANNOTATION: UNCOUNTED}
    changed = pod | {"metadata": metadata | {"finalizers": finalizers, "annotations": annotations}}
    return Verdict(Handling.UNCOUNTED, patch=tuple(patch_between(pod, changed)))


async def start_stand_in(api: Api, pod: Metadata) -> None:
    """Runs before the pod is seen to go, or its Job could complete in between."""

    def start() -> None:
        try:
            jobs.start_stand_in(api, pod)
        except ApiError as error:
            log.warning("cannot start a pod in place of %s: %s", pod.reference("Pod"), error)

    started = asyncio.get_running_loop().run_in_executor(None, start)
    await asyncio.wait([started], timeout=_STAND_IN_WITHIN_S)
