"""Decides what becomes of a new pod or Job."""

import time
from collections.abc import Awaitable, Callable

import msgspec
from msgspec.structs import replace

from admission import quotas, updates
from admission.cluster import Cluster
from admission.placement import PlacedPod, claim_of, unjudged_need
from admission.protocol import Handling, Request, Verdict, patch_between
from admission.settings import Settings
from kube.client import Api
from kube.conversion.job import generated_labels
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
    def __init__(self, api: Api, cluster: Cluster, settings: Settings) -> None:
        self._api, self._cluster, self._settings = api, cluster, settings
        self._batch_names = tuple(settings.batch_names.values())

    async def review(self, request: Request, pass_on: PassOn) -> Verdict | bytes:
        kind, namespace = request.created_kind, request.namespace
        if request.is_pod_update:
            return await updates.review(self._api, request, self._cluster.surroundings(namespace))
        if not (kind and request.object) or namespace in (
            SYSTEM_NAMESPACE,
            self._settings.namespace,
        ):
            return Verdict(Handling.NOT_SELECTED)
        request.object.get("metadata", {}).pop("managedFields", None)  # Large, and of no use here.
        job = without_nulls(request.object) if kind == "Job" else None
        given, pod = checked(job["spec"]["template"] if job else request.object)
        if job:
            added = generated_labels(job.get("metadata", {}).get("name", ""), job["spec"])
            pod = replace(pod, metadata=replace(pod.metadata, labels=added | pod.metadata.labels))
        try:
            verdict = await self._conversion(request, given, pod, pass_on)
        except UnsafeError as error:
            verdict = self._ordinary(request, given, Handling.UNSAFE, str(error))
        if job or isinstance(verdict, bytes) or verdict.outcome is Handling.CONVERTED:
            return verdict
        return (
            verdict if verdict.is_refused else await self._by_hand(request, given, verdict, pass_on)
        )

    async def _conversion(
        self, request: Request, given: Json, pod: Pod, pass_on: PassOn
    ) -> Verdict | bytes:
        is_job, own = request.created_kind == "Job", pod.metadata
        if (match := await self._match(pod, request.namespace, is_job)) is None:
            return Verdict(Handling.NOT_SELECTED)
        if why := exemption(pod) or match.why_not:
            verdict = self._ordinary(request, given, Handling.EXEMPT, why)
            is_expected = BATCH_LABEL in own.labels or (
                why == match.why_not and not own.owner_references
            )
            return verdict if is_expected else verdict._replace(warnings=())
        if not is_job:
            return await self._pod(request, given, match, pass_on)
        if not match.percent:
            return Verdict(Handling.NOT_SELECTED)
        # A Job stays as it is written. Its author is told what its controller would show nobody.
        warnings = convert(given, match, self._cluster.surroundings(request.namespace)).warnings
        return Verdict(Handling.CONVERTED, match.rule, tuple(warnings))

    async def _match(self, pod: Pod, namespace: str, is_template: bool) -> Match | None:
        labels, rules = self._cluster.labels_of(namespace), self._settings.rules
        found = match_of(pod, labels or {}, rules, is_template)
        if BATCH_LABEL in pod.metadata.labels or (labels is not None and found):
            return found
        if labels is not None and any(effective_request(pod, name) for name in self._batch_names):
            return None
        # The API server saw a reason to call, so the namespace may have changed a moment ago.
        return match_of(pod, await self._cluster.fresh_labels_of(namespace), rules, is_template)

    async def _pod(
        self, request: Request, given: Json, match: Match, pass_on: PassOn
    ) -> Verdict | bytes:
        pod, namespace = msgspec.convert(given, PlacedPod), request.namespace
        record = record_in(pod.metadata.annotations)
        identity = f"{namespace}/{pod.metadata.name or pod.token_volume or request.uid}"
        if not (record or match.takes(identity)):
            return Verdict(Handling.NOT_SELECTED, f"{match.rule} takes only {match.percent}%")
        fallback = self._cluster.fallback
        if match.mode is BatchMode.PREFER and (
            why := fallback.why_ordinary(pod.metadata, namespace)
        ):
            return self._ordinary(request, given, Handling.FELL_BACK, why)
        # kubelet fails a pod that names its node and does not fit there.
        needs_room = match.mode is BatchMode.PREFER or bool(pod.spec.node_name)
        around, own_quotas = (
            self._cluster.surroundings(namespace),
            self._cluster.quotas_in(namespace),
        )
        ticket = ((record and record.ticket) or request.uid) if needs_room or own_quotas else ""
        converted, warnings = convert(given, match, around, ticket)
        if ticket:
            placed = msgspec.convert(converted, PlacedPod)
            original = msgspec.convert(restored(given, around), PlacedPod) if record else pod
            if why := quotas.bar(original, placed, own_quotas):
                return self._ordinary(request, given, Handling.OVER_QUOTA, why)
            caps = quotas.caps_on(placed, own_quotas, self._batch_names)
            if (needs_room or caps) and (
                answer := await pass_on() or self._reserve(request, given, placed, needs_room, caps)
            ):
                return answer
        if self._settings.priority_class and not around.priority:
            warnings.append(f"there is no PriorityClass {self._settings.priority_class} to give it")
        patch = tuple(patch_between(given, converted))
        return Verdict(Handling.CONVERTED, match.rule, tuple(warnings), patch)

    async def _by_hand(
        self, request: Request, given: Json, verdict: Verdict, pass_on: PassOn
    ) -> Verdict | bytes:
        """Holds a pod that is not converted to the quota on any batch resources that it has."""
        if not (own_quotas := self._cluster.quotas_in(request.namespace)):
            return verdict
        is_restored = verdict.outcome is not Handling.NOT_SELECTED
        around = self._cluster.surroundings(request.namespace)
        pod = msgspec.convert(restored(given, around) if is_restored else given, PlacedPod)
        caps = quotas.caps_on(pod, own_quotas, self._batch_names)
        if not any(effective_request(pod, cap.resource) for cap in caps):
            return verdict
        return await pass_on() or self._reserve(request, given, pod, False, caps) or verdict

    def _reserve(
        self,
        request: Request,
        given: Json,
        pod: PlacedPod,
        needs_room: bool,
        caps: list[quotas.Cap],
    ) -> Verdict | None:
        """None if the pod may have its batch resources."""
        vacancies, now = self._cluster.vacancies, time.monotonic()
        claim = claim_of(pod, self._batch_names)
        assert claim, "the pod has batch resources"
        claim = claim._replace(namespace=request.namespace, ticket=claim.ticket or request.uid)
        vacancies.lapse(now)
        if not request.dry_run:
            vacancies.withdraw(claim.namespace, claim.ticket)  # This may be its second pass.
        binding = (each for each in caps if needs_room or each.is_ours_to_enforce)
        if why := quotas.excess(binding, claim.wish.demand, vacancies.taken_by(claim.namespace)):
            if needs_room:
                return self._ordinary(request, given, Handling.OVER_QUOTA, why)
            return Verdict(Handling.OVER_QUOTA, why, is_refused=True)
        if needs_room:
            should_wait = self._cluster.fallback.should_wait(pod.metadata, claim.namespace)
            why = None
            if not self._cluster.knows_the_room:
                why = "the webhook has lost sight of the nodes or pods"
            elif not claim.node_name and (need := unjudged_need(pod)):
                why = f"it has {need}, so only the scheduler can tell where it fits"
            elif not (vacancies.fits(claim) or (should_wait and not claim.node_name)):
                why = "no node has room for it on batch resources now"
            if why:
                return self._ordinary(request, given, Handling.NO_ROOM, why)
        if not request.dry_run:
            vacancies.promise(claim, now)
        return None

    def _ordinary(self, request: Request, given: Json, outcome: Handling, why: str) -> Verdict:
        """A pod that an earlier pass converted goes back to what it was."""
        pod = given
        record = record_in(given.get("metadata", {}).get("annotations", {}))
        if record and request.created_kind == "Pod":
            if not request.dry_run:
                self._cluster.vacancies.withdraw(request.namespace, record.ticket)
            pod = restored(given, self._cluster.surroundings(request.namespace))
        if outcome in (Handling.NO_ROOM, Handling.FELL_BACK, Handling.OVER_QUOTA):
            pod = noting_refusal(pod, why)
        return Verdict(outcome, why, _left_alone(why), tuple(patch_between(given, pod)))


def _left_alone(why: str) -> tuple[str, ...]:
    return (f"not put on batch resources, because {why}",)
