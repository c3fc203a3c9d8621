"""Evicts pods through the Eviction API, which enforces disruption budgets. Deletes killed ones."""

import math
import re
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import NamedTuple

from msgspec.structs import replace

from agent.apply.audit import Audit
from agent.apply.token_bucket import TokenBucket
from agent.model.names import CPU
from agent.model.plan import EvictionOrder, Victim
from agent.model.statement import EventReason, Importance, Result, Statement, Target
from agent.model.story import Kind
from agent.model.wording import amount
from kube import jobs
from kube.client import Api, ApiError
from kube.objects import Reference

# For this long an evicted pod may still look alive in the watch.
_WATCH_LAG_S = 120
# An emergency waits this long for one answer. If more must go, it then asks about the next pod.
_PATIENCE_S = 0.3
# Emergency orders come several times a second, which is too often to ask about a refused pod.
_ASK_AGAIN_S = 1
# A refusal that takes this long could use up every order's time, so that pod's turn comes last.
_SLOW_REFUSAL_S = 1
# How the server words the verdict of a webhook or a policy, which may come with any status.
_DENIED = re.compile(r"admission webhook .* denied the request|AdmissionPolicy .* denied request")


class _Request(NamedTuple):
    """A killed pod's deletion is a request of its own, which waits for no earlier eviction."""

    uid: str
    is_deletion: bool

    @classmethod
    def about(cls, victim: Victim) -> "_Request":
        return cls(victim.reference.uid, victim.is_killed)


class _Refusal(NamedTuple):
    at: float
    took_s: float


class Evictor:
    """One thread may carry out ordinary orders while another carries out emergency ones."""

    def __init__(self, api: Api, audit: Audit, rate: TokenBucket) -> None:
        self._rate = rate
        self._limited_at = -math.inf
        self._api = api
        self._audit = audit
        self._lock = threading.Lock()
        self._recounting = threading.Lock()  # Held across a request.
        self._evicted: dict[str, tuple[float, int]] = {}  # When, and with what grace.
        self._refusals: dict[_Request, _Refusal] = {}
        self._unanswered: set[_Request] = set()

    def carry_out(self, order: EvictionOrder, still_wanted: Callable[[], bool]) -> None:
        """Raises ApiError if the server is in trouble, since no other candidate would do better."""
        horizon = time.monotonic() - _WATCH_LAG_S
        with self._lock:
            self._evicted = {uid: each for uid, each in self._evicted.items() if each[0] > horizon}
            self._refusals = {key: r for key, r in self._refusals.items() if r.at > horizon}
        rehearsed: set[Victim] = set()
        for victim in sorted(order.candidates, key=self._turn):
            with self._lock:
                # Counted anew each time, as a late answer or the other thread may have changed it.
                going = rehearsed | {each for each in order.candidates if self._is_going(each)}
                is_enough = order.needed is not None and sum(v.frees for v in going) >= order.needed
                if is_enough or not still_wanted():
                    return
                if victim in going or (order.is_emergency and self._was_just_refused(victim)):
                    continue
                has_turn = order.is_emergency or self._rate.has_room()
                if has_turn:
                    self._unanswered.add(_Request.about(victim))
            if not has_turn:
                self._defer(victim, order)
                return
            answer = self._send(victim, order)
            if wait([answer], _PATIENCE_S if order.is_emergency else None).done:
                answer.result()
            if self._audit.dry_run:
                rehearsed.add(victim)

    def recount(self, pod: Reference) -> None:
        """Lets its Job count a pod again, unless that is being evicted after all."""
        with self._recounting:
            requests = _Request(pod.uid, False), _Request(pod.uid, True)
            if self._unanswered.isdisjoint(requests) and pod.uid not in self._evicted:
                told = Statement(
                    pod, "have its Job count it again", "it has stayed", target=Target.POD
                )
                self._patch(told, lambda: jobs.count_again(self._api, pod))

    def _turn(self, victim: Victim) -> tuple[bool, bool]:
        """A pod that was already evicted with a longer grace is hurried before another goes."""
        uid, refusal = victim.reference.uid, self._refusals.get(_Request.about(victim))
        return uid not in self._evicted, refusal is not None and refusal.took_s >= _SLOW_REFUSAL_S

    def _is_going(self, victim: Victim) -> bool:
        """A request counts until it is refused. Evicting a pod again shortens its grace period."""
        return _Request.about(victim) in self._unanswered or self._was_evicted(victim)

    def _was_evicted(self, victim: Victim) -> bool:
        earlier = self._evicted.get(victim.reference.uid)
        return earlier is not None and earlier[1] <= victim.grace_period_s

    def _was_just_refused(self, victim: Victim) -> bool:
        refusal = self._refusals.get(_Request.about(victim))
        return refusal is not None and time.monotonic() - refusal.at < _ASK_AGAIN_S

    def _send(self, victim: Victim, order: EvictionOrder) -> Future[None]:
        answer = Future[None]()

        def send() -> None:
            try:
                try:
                    self._evict(victim, order)
                finally:
                    with self._lock:
                        self._unanswered.discard(_Request.about(victim))
            except Exception as error:
                answer.set_exception(error)
            else:
                answer.set_result(None)

        # An executor's thread would keep the agent from exiting until the answer has come.
        threading.Thread(target=send, name="eviction", daemon=True).start()
        return answer

    def _defer(self, victim: Victim, order: EvictionOrder) -> None:
        self._audit.tell(replace(_write(victim, order), result=Result.DEFERRED))
        earlier_at, self._limited_at = self._limited_at, time.monotonic()
        if self._limited_at - earlier_at > _WATCH_LAG_S:
            why = f"--max-evictions-per-minute is {self._rate.per_minute}"
            self._audit.tell(Statement(None, "further evictions wait", why, Importance.WARNING))

    def _evict(self, victim: Victim, order: EvictionOrder) -> None:
        pod, sent_at = victim.reference, time.monotonic()
        try:
            is_new = self._audit.change(_write(victim, order), lambda: self._ask(victim, order))
        except ApiError as error:
            if not _is_gone(error):
                self._note_refusal(victim, order, error, sent_at)
                return
            is_new = False
        if not self._audit.dry_run:
            with self._lock:
                # A slow eviction can be granted after the pod's deletion.
                is_new = is_new and not self._was_evicted(victim)
                self._evicted[pod.uid] = time.monotonic(), victim.grace_period_s
        if is_new:
            if not order.is_emergency:
                self._rate.take()
            message = order.cause.event_message
            self._audit.tell(
                Statement(pod, message, "", Importance.QUIET, event=EventReason.EVICTED)
            )
            self._audit.tell(_details(victim, order))

    def _ask(self, victim: Victim, order: EvictionOrder) -> None:
        pod = victim.reference
        path, eviction = f"{jobs.path_of(pod)}/eviction", jobs.eviction(pod, victim.grace_period_s)
        if victim.spares_job:
            if _Request.about(victim) in self._refusals and not order.is_emergency:
                # A budget can refuse for hours, and the pod is to count meanwhile.
                self._api.create(f"{path}?dryRun=All", eviction)
            with self._recounting:
                pass  # A recount that is under way must land first, and no later one is sent.
            what = "have its Job not count it"
            told = Statement(pod, what, "it is being evicted", Importance.QUIET, Target.POD)
            self._patch(told, lambda: jobs.uncount(self._api, pod), order.is_emergency)
        if victim.is_killed:
            self._api.delete(jobs.path_of(pod), eviction["deleteOptions"])
        else:
            self._api.create(path, eviction)

    def _patch(self, told: Statement, send: Callable[[], None], is_urgent: bool = False) -> None:
        """A pod that may not be patched is still evicted, since services come before Jobs."""
        try:
            self._audit.change(told, send)
        except ApiError as error:
            if _is_server_trouble(error) and not is_urgent:
                raise
            if error.status not in (404, 409, 422):  # Those mean that it is going anyway.
                what = f"cannot {told.what}: {error}"
                self._audit.tell(
                    Statement(told.subject, what, "", Importance.WARNING, kind=Kind.WARNING)
                )

    def _note_refusal(
        self, victim: Victim, order: EvictionOrder, error: ApiError, sent_at: float
    ) -> None:
        pod, request = victim.reference, _Request.about(victim)
        now, is_first = time.monotonic(), request not in self._refusals
        with self._lock:
            self._refusals[request] = _Refusal(now, now - sent_at)
        if _is_server_trouble(error):
            raise error
        if is_first:
            what, kind = f"the eviction was refused: {error}", Kind.EVICTION_REFUSED
            self._audit.tell(Statement(pod, what, order.cause, Importance.WARNING, kind=kind))


def _write(victim: Victim, order: EvictionOrder) -> Statement:
    what = f"{'delete' if victim.is_killed else 'evict'} with {victim.grace_period_s} s of grace"
    return Statement(victim.reference, what, order.cause, target=Target.EVICTION)


def _details(victim: Victim, order: EvictionOrder) -> Statement:
    """A second event has the figures, since alerts match on the first one's message."""
    what = f"it was evicted with {victim.grace_period_s} s of grace"
    figures = {"grace_s": victim.grace_period_s}
    if resource := order.resource:
        what += f", to free {amount(resource, victim.frees)} of {resource}"
        unit = "millicores" if resource == CPU else "bytes"
        figures |= {f"frees_{unit}": victim.frees, f"needed_{unit}": order.needed or 0}
    return Statement(
        victim.reference,
        what,
        order.cause,
        Importance.QUIET,
        event=EventReason.EVICTION_DETAILS,
        kind=Kind.EVICTED,
        figures=figures,
        beneficiary=order.beneficiary,
    )


def _is_gone(error: ApiError) -> bool:
    """Whether the pod was deleted, or replaced by another of the same name."""
    is_missing = error.status == 404 or (error.status == 409 and "UID" in str(error))
    return is_missing and not _DENIED.search(str(error))


def _is_server_trouble(error: ApiError) -> bool:
    """Whether the answer would be the same for any pod."""
    if _DENIED.search(str(error)) or "DisruptionBudget" in error.causes:
        return False
    # A server that sheds load always says when to come back.
    is_overloaded = error.status == 429 and error.retry_after_s > 0
    return is_overloaded or error.status in (None, 401, 502, 503, 504)
