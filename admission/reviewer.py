"""Decides what becomes of a new pod or Job."""

import time
from collections.abc import Awaitable, Callable, Mapping

import msgspec

from admission import quotas
from admission.cluster import Cluster
from admission.placement import PODS, PlacedPod, claim_of, unjudged_need
from admission.protocol import Handling, Request, Verdict, patch_between
from admission.settings import Settings
from kube.conversion.job import generated_labels, outlasting_evictions
from kube.conversion.model import Json, UnsafeError
from kube.conversion.pod import convert, noting_refusal, restored
from kube.conversion.record import record_in
from kube.conversion.selection import SYSTEM_NAMESPACE, BatchMode, Match, exemption, match_of
from kube.conversion.shape import checked, without_nulls
from kube.names import BATCH_LABEL
from kube.objects import Pod
from kube.requests import effective_request

# The encoded answer of the replica that keeps count of the room, unless that is this one.
PassOn = Callable[[], Awaitable[bytes | None]]


class Reviewer:
    def __init__(self, cluster: Cluster, settings: Settings) -> None:
        self._cluster, self._settings = cluster, settings

    async def review(self, request: Request, pass_on: PassOn) -> Verdict | bytes:
        kind, namespace = request.created_kind, request.namespace
        if not (kind and request.object) or namespace in (
            SYSTEM_NAMESPACE,
            self._settings.namespace,
        ):
            return Verdict(Handling.NOT_SELECTED)
        request.object.get("metadata", {}).pop("managedFields", None)  # Large, and of no use here.
        job = without_nulls(request.object) if kind == "Job" else None
        given, pod = checked(job["spec"]["template"] if job else request.object)
        labels = pod.metadata.labels
        if job:
            labels = generated_labels(job.get("metadata", {}).get("name", ""), job["spec"]) | labels
        try:
            if (match := await self._match(labels, namespace)) is None:
                return Verdict(Handling.NOT_SELECTED)
            if why := exemption(pod):
                verdict = self._ordinary(request, given, Handling.EXEMPT, why)
                return verdict if BATCH_LABEL in labels else verdict._replace(warnings=())
            if job:
                return self._job(job, given, match, namespace)
            return await self._pod(request, given, pod, match, pass_on)
        except UnsafeError as error:
            return self._ordinary(request, given, Handling.UNSAFE, str(error))

    async def _match(self, own: Mapping[str, str], namespace: str) -> Match | None:
        labels, rules = self._cluster.labels_of(namespace), self._settings.rules
        if BATCH_LABEL in own or (labels is not None and match_of(own, labels, rules)):
            return match_of(own, labels or {}, rules)
        # The API server saw a reason to call, so the namespace may have changed a moment ago.
        return match_of(own, await self._cluster.fresh_labels_of(namespace), rules)

    def _job(self, job: Json, template: Json, match: Match, namespace: str) -> Verdict:
        if not match.percent:
            return Verdict(Handling.NOT_SELECTED)
        warnings = convert(template, match, self._cluster.surroundings(namespace)).warnings
        spec, more = outlasting_evictions(job["spec"])
        patch = tuple(patch_between(job, job | {"spec": spec}))
        return Verdict(Handling.CONVERTED, match.rule, (*warnings, *more), patch)

    async def _pod(
        self, request: Request, given: Json, pod: Pod, match: Match, pass_on: PassOn
    ) -> Verdict | bytes:
        record, namespace = record_in(pod.metadata.annotations), request.namespace
        if not (record or match.takes(_identity(request, given))):
            return Verdict(Handling.NOT_SELECTED, f"{match.rule} takes only {match.percent}%")
        # kubelet fails a pod that names its node and does not fit there.
        needs_room = match.mode is BatchMode.PREFER or bool(pod.spec.node_name)
        caps, ticket = self._cluster.caps_in(namespace), ""
        if barred := next((each for each in caps if each[1:] == (PODS, 0)), None):
            why = f"the ResourceQuota {barred.quota} allows no BestEffort pod"
            return self._ordinary(request, given, Handling.OVER_QUOTA, why)
        if needs_room or caps:
            if answer := await pass_on():
                return answer
            ticket = (record and record.ticket) or request.uid
        around = self._cluster.surroundings(namespace)
        converted, warnings = convert(given, match, around, ticket)
        if ticket and (refusal := self._reserve(request, given, converted, needs_room, caps)):
            return refusal
        if self._settings.priority_class and not around.priority:
            warnings.append(f"there is no PriorityClass {self._settings.priority_class} to give it")
        patch = tuple(patch_between(given, converted))
        return Verdict(Handling.CONVERTED, match.rule, tuple(warnings), patch)

    def _reserve(
        self,
        request: Request,
        given: Json,
        converted: Json,
        needs_room: bool,
        caps: list[quotas.Cap],
    ) -> Verdict | None:
        """None if the pod may have its batch resources."""
        room, now = self._cluster.vacancies, time.monotonic()
        pod = msgspec.convert(converted, PlacedPod)
        claim = claim_of(pod, tuple(self._settings.batch_names.values()))
        assert claim, "a converted pod has a record"
        claim = claim._replace(namespace=request.namespace)
        room.lapse(now)
        if not request.dry_run:
            room.withdraw(claim.namespace, claim.ticket)  # This may be its second pass.
        binding = (each for each in caps if needs_room or each.is_ours_to_enforce)
        if why := quotas.excess(binding, claim.wish.demand, room.taken_by(claim.namespace)):
            if needs_room and not self._asks_for_batch_itself(given, request.namespace):
                return self._ordinary(request, given, Handling.OVER_QUOTA, why)
            return Verdict(Handling.OVER_QUOTA, why, is_refused=True)
        if needs_room:
            why = None
            if not self._cluster.knows_the_room:
                why = "the webhook has lost sight of the nodes or pods"
            elif not claim.node_name and (need := unjudged_need(pod)):
                why = f"it has {need}, so only the scheduler can tell where it fits"
            elif not room.fits(claim):
                why = "no node has room for it on batch resources now"
            if why:
                return self._ordinary(request, given, Handling.NO_ROOM, why)
        if not request.dry_run:
            room.promise(claim, now)
        return None

    def _asks_for_batch_itself(self, given: Json, namespace: str) -> bool:
        pod = msgspec.convert(restored(given, self._cluster.surroundings(namespace)), Pod)
        return any(effective_request(pod, name) for name in self._settings.batch_names.values())

    def _ordinary(self, request: Request, given: Json, outcome: Handling, why: str) -> Verdict:
        """A pod that an earlier pass converted goes back to what it was."""
        pod = given
        record = record_in(given.get("metadata", {}).get("annotations", {}))
        if record and request.created_kind == "Pod":
            if not request.dry_run:
                self._cluster.vacancies.withdraw(request.namespace, record.ticket)
            pod = restored(given, self._cluster.surroundings(request.namespace))
        if outcome in (Handling.NO_ROOM, Handling.OVER_QUOTA):
            pod = noting_refusal(pod, why)
        return Verdict(outcome, why, _left_alone(why), tuple(patch_between(given, pod)))


def _left_alone(why: str) -> tuple[str, ...]:
    return (f"not put on batch resources, because {why}",)


def _identity(request: Request, pod: Json) -> str:
    """The same in each pass, if it can be. A pod with no name yet has a random token volume."""
    volumes = (each.get("name", "") for each in pod["spec"].get("volumes", ()))
    token = next((name for name in volumes if name.startswith("kube-api-access-")), request.uid)
    return f"{request.namespace}/{pod.get('metadata', {}).get('name') or token}"
