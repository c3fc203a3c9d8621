"""Under `prefer`, lets a workload run as ordinary pods once batch capacity has failed it.

Every replica sees the same pods, and so comes to the same conclusions.
"""

import asyncio
import logging
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from admission.placement import PlacedPod
from kube.client import Api, ApiError
from kube.conversion import replacement
from kube.conversion.model import Surroundings
from kube.conversion.record import record_in
from kube.conversion.selection import BatchMode
from kube.durations import in_one_unit
from kube.logs import FailureLog
from kube.objects import Metadata

log = logging.getLogger(__name__)

_REMEMBERED_S = 24 * 3600
# A controller needs a moment to make the new pod. By then every replica must have given up too.
_REPLACED_EARLY_S, _GIVEN_UP_EARLY_S = 3, 5
_AT_ONCE, _RETRY_AFTER_S = 8, 30
# Falling back during a shortage can cost the workload its other pods, so two are not yet enough.
_MOST_WAVES = 3
_SET_BACK = "its workload has been evicted from batch capacity three times in a row"


class _Converted(NamedTuple):
    workload: str
    mode: str
    created_at: float  # Unix time, like all times here.
    is_evicted: bool
    has_succeeded: bool
    waiting: Metadata | None  # Set while it has no node.


class _Setback(NamedTuple):
    waves: int  # Of evictions, since a pod of the workload last finished.
    at: float  # When the last one began.


class _Verdict(NamedTuple):
    at: float
    why: str


class Fallback:
    """Only the event loop uses it."""

    def __init__(self, api: Api, after_s: float, clock: Callable[[], float]) -> None:
        self._api, self._after_s, self._clock = api, after_s, clock
        self._pods: dict[str, _Converted] = {}  # By UID, like the next two.
        self._waiting: set[str] = set()
        self._tried_at: dict[str, float] = {}
        self._setbacks: dict[str, _Setback] = {}  # By workload, like the next two.
        self._last_evicted_at: dict[str, float] = {}
        self._verdicts: dict[str, _Verdict] = {}
        self._failures, self._swept_at = FailureLog(log, every_s=60), 0.0

    def converted(self, pod: PlacedPod) -> _Converted | None:
        own = pod.metadata
        if not (own.creation_timestamp and (record := record_in(own.annotations))):
            return None
        is_ending = own.deletion_timestamp is not None or pod.status.phase == "Failed"
        is_waiting = not (pod.spec.node_name or pod.spec.scheduling_gates or is_ending)
        disruptions = (each for each in pod.status.conditions if each.type == "DisruptionTarget")
        is_rejected = pod.status.reason.startswith("OutOf")
        return _Converted(
            _workload(own, own.namespace),
            record.mode,
            datetime.fromisoformat(own.creation_timestamp).timestamp(),
            is_ending and (is_rejected or any(each.status == "True" for each in disruptions)),
            pod.status.phase == "Succeeded" and not is_ending,
            replace(own, annotations={}) if is_waiting else None,
        )

    def store(self, uid: str, pod: _Converted | None) -> None:
        before = self._pods.pop(uid, None)
        self._waiting.discard(uid)
        if pod is None:
            self._tried_at.pop(uid, None)
            return
        self._pods[uid] = pod
        self._waiting |= {uid} if pod.waiting else set()
        if before and pod.has_succeeded and not before.has_succeeded:
            self._setbacks.pop(pod.workload, None)
        if before and pod.is_evicted and not before.is_evicted:
            now, earlier = self._clock(), self._setbacks.get(pod.workload, _Setback(0, 0))
            self._last_evicted_at[pod.workload] = now
            if pod.created_at >= int(earlier.at):  # An older pod goes in the same wave.
                self._setbacks[pod.workload] = _Setback(earlier.waves + 1, now)
                if earlier.waves + 1 >= _MOST_WAVES:
                    self._verdicts[pod.workload] = _Verdict(now, _SET_BACK)

    def why_ordinary(self, pod: Metadata, namespace: str) -> str | None:
        verdict = self._verdicts.get(_workload(pod, namespace))
        return verdict.why if verdict else None

    def should_wait(self, pod: Metadata, namespace: str) -> bool:
        """Whether it replaces an evicted pod, and so is converted even where there is no room.

        As an ordinary pod it could come straight back, and have the next batch pod evicted.
        """
        evicted_at = self._last_evicted_at.get(_workload(pod, namespace))
        return evicted_at is not None and self._clock() - evicted_at < self._after_s

    def waits_s(self, mode: str) -> Iterator[float]:
        """How long each converted pod of that mode has been without a node."""
        pods, now = (self._pods[uid] for uid in self._waiting), self._clock()
        return (max(0, now - pod.created_at) for pod in pods if pod.mode == mode)

    async def check(self, surroundings: Callable[[str], Surroundings], may_replace: bool) -> int:
        """Replaces the pods that have waited long enough, and returns how many.

        Only one replica may, since two deletions of one pod can both succeed.
        """
        now, due = self._clock(), list[Metadata]()
        why = f"a pod of its workload waited {in_one_unit(int(self._after_s))} for batch capacity"
        for uid in self._waiting:
            pod = self._pods[uid]
            left_s = pod.created_at + self._after_s - now
            if pod.mode == BatchMode.PREFER and pod.waiting and left_s <= _GIVEN_UP_EARLY_S:
                self._verdicts[pod.workload] = _Verdict(now, why)
                if (
                    may_replace
                    and left_s <= _REPLACED_EARLY_S
                    and now - self._tried_at.get(uid, 0) > _RETRY_AFTER_S
                ):
                    self._tried_at[uid] = now
                    due.append(pod.waiting)
        self._forget_old(now)
        turns = asyncio.Semaphore(_AT_ONCE)

        async def in_turn(pod: Metadata) -> bool:
            async with turns:
                return await asyncio.to_thread(self._replace, pod, surroundings(pod.namespace))

        return sum(await asyncio.gather(*map(in_turn, due)))

    def _forget_old(self, now: float) -> None:
        if now - self._swept_at >= _RETRY_AFTER_S:
            self._swept_at, since = now, now - _REMEMBERED_S
            self._verdicts = {key: each for key, each in self._verdicts.items() if each.at > since}
            latest = self._last_evicted_at.items()
            self._last_evicted_at = {key: at for key, at in latest if now - at < self._after_s}
            running = {pod.workload for pod in self._pods.values()} if self._setbacks else set()
            earlier = self._setbacks.items()
            self._setbacks = {k: each for k, each in earlier if each.at > since or k in running}

    def _replace(self, pod: Metadata, around: Surroundings) -> bool:
        path = f"{pod.namespace}/{pod.name}"
        try:
            replacement.replace(self._api, pod, around)
        except replacement.LostPodError as error:
            log.error("%s", error)
            return False
        except ApiError as error:
            if error.status not in (404, 409):  # Another replica was first.
                self._failures.warn(f"cannot replace pod {path} by an ordinary one: {error}")
            return False
        log.info("pod %s has waited too long for batch capacity, and is replaced", path)
        return True


def _workload(pod: Metadata, namespace: str) -> str:
    """A pod that has no controller is its own, unless it is one of a Spark application's."""
    name = pod.labels.get("spark-app-selector", pod.name)
    return pod.controller.uid if pod.controller else f"{namespace}/{name}"
