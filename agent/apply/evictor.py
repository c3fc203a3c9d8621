"""Evicts pods through the Eviction API, which enforces disruption budgets."""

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
from kube.client import Api, ApiError

# For this long an evicted pod may still look alive in the watch.
_WATCH_LAG_S = 120
# An emergency waits this long for one answer, and then asks about the next pod as well.
_PATIENCE_S = 0.3
# Emergency orders come several times a second, which is too often to ask about a refused pod.
_ASK_AGAIN_S = 1
# A refusal that takes this long could use up every order's time, so that pod's turn comes last.
_SLOW_REFUSAL_S = 1
# How the server words the verdict of a webhook or a policy, which may come with any status.
_DENIED = re.compile(r"admission webhook .* denied the request|AdmissionPolicy .* denied request")


class _Refusal(NamedTuple):
    at: float
    took_s: float


class _Request(NamedTuple):
    sent_at: float
    is_granted: Future[bool]


class Evictor:
    """One thread may carry out ordinary orders while another carries out emergency ones."""

    def __init__(self, api: Api, audit: Audit, rate: TokenBucket) -> None:
        self._rate = rate
        self._limited_at = -math.inf
        self._api = api
        self._audit = audit
        self._lock = threading.Lock()
        self._evicted: dict[str, tuple[float, int]] = {}  # When, and with what grace.
        self._refusals: dict[str, _Refusal] = {}
        self._unanswered: dict[str, _Request] = {}  # Of emergencies.

    def carry_out(self, order: EvictionOrder, still_wanted: Callable[[], bool]) -> None:
        """Raises ApiError if the server is in trouble, since no other candidate would do better."""
        horizon = time.monotonic() - _WATCH_LAG_S
        with self._lock:
            self._evicted = {uid: each for uid, each in self._evicted.items() if each[0] > horizon}
            self._refusals = {uid: r for uid, r in self._refusals.items() if r.at > horizon}
            slow = {uid for uid, each in self._refusals.items() if each.took_s >= _SLOW_REFUSAL_S}
        granted: set[Victim] = set()
        for victim in sorted(order.candidates, key=lambda each: each.reference.uid in slow):
            # Counted anew each time, as a late answer or the other thread may have added to it.
            freed = sum(v.frees for v in order.candidates if v in granted or self._is_evicted(v))
            if (order.needed is not None and freed >= order.needed) or not still_wanted():
                return
            if self._is_evicted(victim):
                continue
            if not (order.is_emergency or self._rate.has_room()):
                self._defer(victim, order)
                return
            if (self._evict_urgently if order.is_emergency else self._evict)(victim, order):
                granted.add(victim)

    def _evict_urgently(self, victim: Victim, order: EvictionOrder) -> bool:
        """False also if the answer takes too long. The request then goes on by itself."""
        uid, now = victim.reference.uid, time.monotonic()
        if (refusal := self._refusals.get(uid)) and now - refusal.at < _ASK_AGAIN_S:
            return False
        self._unanswered = {u: r for u, r in self._unanswered.items() if not r.is_granted.done()}
        if (request := self._unanswered.get(uid)) is None:
            request = self._unanswered[uid] = _Request(now, self._send(victim, order))
        answered, _ = wait([request.is_granted], max(0, request.sent_at + _PATIENCE_S - now))
        return bool(answered) and request.is_granted.result()

    def _send(self, victim: Victim, order: EvictionOrder) -> Future[bool]:
        is_granted = Future[bool]()

        def send() -> None:
            try:
                is_granted.set_result(self._evict(victim, order))
            except Exception as error:
                is_granted.set_exception(error)

        # An executor's thread would keep the agent from exiting until the answer has come.
        threading.Thread(target=send, name="eviction", daemon=True).start()
        return is_granted

    def _defer(self, victim: Victim, order: EvictionOrder) -> None:
        self._audit.tell(replace(_write(victim, order), result=Result.DEFERRED))
        earlier_at, self._limited_at = self._limited_at, time.monotonic()
        if self._limited_at - earlier_at > _WATCH_LAG_S:
            why = f"--max-evictions-per-minute is {self._rate.per_minute}"
            self._audit.tell(Statement(None, "further evictions wait", why, Importance.WARNING))

    def _is_evicted(self, victim: Victim) -> bool:
        """Evicting a pod again shortens its grace period."""
        earlier = self._evicted.get(victim.reference.uid)
        return earlier is not None and earlier[1] <= victim.grace_period_s

    def _evict(self, victim: Victim, order: EvictionOrder) -> bool:
        pod = victim.reference
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name, "namespace": pod.namespace},
            "deleteOptions": {
                "gracePeriodSeconds": victim.grace_period_s,
                "preconditions": {"uid": pod.uid},
            },
        }
        path = f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}/eviction"
        sent_at = time.monotonic()
        try:
            evicted = self._audit.change(
                _write(victim, order), lambda: self._api.create(path, eviction)
            )
        except ApiError as error:
            if _is_gone(error):
                return True
            now, is_first = time.monotonic(), pod.uid not in self._refusals
            with self._lock:
                self._refusals[pod.uid] = _Refusal(now, now - sent_at)
            if _is_server_trouble(error):
                raise
            if is_first:
                what, kind = f"the eviction was refused: {error}", Kind.EVICTION_REFUSED
                self._audit.tell(Statement(pod, what, order.cause, Importance.WARNING, kind=kind))
            return False
        if evicted:
            if not order.is_emergency:
                self._rate.take()
            with self._lock:
                self._evicted[pod.uid] = time.monotonic(), victim.grace_period_s
            message = order.cause.event_message
            self._audit.tell(
                Statement(pod, message, "", Importance.QUIET, event=EventReason.EVICTED)
            )
            self._audit.tell(_details(victim, order))
        return True


def _write(victim: Victim, order: EvictionOrder) -> Statement:
    what = f"evict with {victim.grace_period_s} s of grace"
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
