"""Reviews the updates of batch pods."""

import asyncio

from admission import endings
from admission.protocol import Handling, Request, Verdict, patch_between
from kube import jobs
from kube.client import Api
from kube.conversion.model import Surroundings
from kube.conversion.record import record_in
from kube.conversion.shape import checked
from kube.conversion.update import still_converted
from kube.names import JOB_FINALIZER, UNCOUNTED_ANNOTATION


async def review(api: Api, request: Request, around: Surroundings) -> Verdict:
    assert request.object and request.old_object
    for each in (request.object, request.old_object):
        each.get("metadata", {}).pop("managedFields", None)
    (wanted, pod), (stored, before) = checked(request.object), checked(request.old_object)
    own, may_write = pod.metadata, not request.dry_run
    was_uncounted = UNCOUNTED_ANNOTATION in before.metadata.annotations
    has_gone = was_uncounted and own.deletion_timestamp and pod.status.phase == "Failed"
    if request.sub_resource and has_gone and may_write:
        # kubelet's update may not change labels. After this patch the API server tries it again.
        await asyncio.to_thread(jobs.release, api, own)
        return Verdict(Handling.UNCOUNTED)
    if not record_in(before.metadata.annotations):
        return Verdict(Handling.NOT_SELECTED)
    if not request.sub_resource:
        if UNCOUNTED_ANNOTATION in own.annotations and not was_uncounted and may_write:
            await endings.start_stand_in(api, own)
        patch = tuple(patch_between(wanted, still_converted(stored, wanted, around)))
        return Verdict(Handling.KEPT if patch else Handling.NOT_SELECTED, patch=patch)
    is_counted = JOB_FINALIZER in own.finalizers
    if is_counted and endings.ends_for_being_batch(pod, around.batch_names.values()):
        if may_write:
            await endings.start_stand_in(api, own)
        return endings.uncounting(wanted)
    return Verdict(Handling.NOT_SELECTED)
