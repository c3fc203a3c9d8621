"""Writes to the Node and evicts, on its own threads so that the loop never waits for the API."""

import logging
import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from agent.apply import node_diff
from agent.apply.audit import Audit
from agent.apply.evictor import Evictor
from agent.apply.node_writer import write_node
from agent.model.node import NodeView
from agent.model.plan import EvictionOrder, NodeGoal, Plan
from kube.backoff import Backoff
from kube.client import Api, ApiError
from kube.objects import Node, Reference
from kube.watch import Watch, is_older

log = logging.getLogger(__name__)

# An order that has waited longer was based on a node that may have recovered since.
_ORDER_LIFE_S = 10
# Enough for a server that is well to take the taint, which keeps the victim's replacement away.
_EMERGENCY_HEAD_START_S = 0.05
_LONGEST_URGENT_PAUSE_S = 1


@dataclass
class _Orders:
    orders: tuple[EvictionOrder, ...]
    expires_at: float
    starts_at: float  # Or as soon as the Node has been patched.


class ApiWriter:
    """Only the latest goal counts.

    The Node, ordinary evictions and emergency evictions have a thread each, so that a slow answer
    to one holds up no other.
    """

    def __init__(
        self, api: Api, audit: Audit, evictor: Evictor, nodes: Watch[Node, NodeView]
    ) -> None:
        self._api = api
        self._audit = audit
        self._evictor = evictor
        self._nodes = nodes
        self._changed = threading.Condition()
        self._goal: NodeGoal | None = None
        self._recounts: tuple[Reference, ...] = ()
        self._behind_since: float | None = None  # While the Node is not as it should be.
        self._orders: dict[bool, _Orders] = {}  # By whether they are for an emergency.
        self.thread = threading.Thread(target=self._run, name="api writer", daemon=True)

    def submit(self, plan: Plan, writes_node: bool) -> None:
        goal, orders, may_evict = plan.node, plan.evictions, plan.may_evict
        if not writes_node:
            with self._changed:
                self._orders = self._orders if may_evict else {}
            return
        now, is_behind = time.monotonic(), bool(node_diff.patches(goal))
        with self._changed:
            self._behind_since = (self._behind_since or now) if is_behind else None
            if not (orders or may_evict):
                self._orders.clear()
            for is_emergency in {order.is_emergency for order in orders}:
                own = tuple(order for order in orders if order.is_emergency == is_emergency)
                wait_s = _EMERGENCY_HEAD_START_S if is_emergency else math.inf
                starts_at = self._behind_since + wait_s if self._behind_since else now
                self._orders[is_emergency] = _Orders(own, now + _ORDER_LIFE_S, starts_at)
            self._goal = goal if self._orders or is_behind or plan.recounts else None
            self._recounts = plan.recounts
            if self._goal:
                self._changed.notify_all()

    def _run(self) -> None:
        for name, is_emergency in (("evictor", False), ("emergency evictor", True)):
            step = partial(self._evict_next, is_emergency)
            threading.Thread(
                target=_repeat, args=(step, is_emergency), name=name, daemon=True
            ).start()
        _repeat(self._pursue_next, is_urgent=False)

    def _pursue_next(self) -> None:
        with self._changed:
            while (goal := self._goal) is None:
                self._changed.wait()
            self._goal = None
            waiting = list(self._orders.values())
        try:
            # The taint and the lower offer come first, or the victim's replacement lands here.
            if self._patch_node(goal):
                self._release(waiting)
        except ApiError as error:
            # A Node that cannot be patched is no reason to leave the services under pressure.
            if error.status not in (None, 401, 429):
                self._release(waiting)
            raise
        for pod in self._recounts:
            self._evictor.recount(pod)

    def _release(self, waiting: list[_Orders]) -> None:
        with self._changed:
            for orders in waiting:
                orders.starts_at = -math.inf
            self._changed.notify_all()

    def _patch_node(self, goal: NodeGoal) -> bool:
        """False if the goal is out of date; the tick that the change causes brings a new one."""
        version = goal.based_on.resource_version
        if any(is_older(version, node.resource_version) for node in self._nodes.items() or ()):
            return False
        return write_node(self._api, self._audit, goal, self._nodes.absorb)

    def _evict_next(self, is_emergency: bool) -> None:
        with self._changed:
            while True:
                orders = self._orders.get(is_emergency)
                wait_s = orders.starts_at - time.monotonic() if orders else math.inf
                if orders and wait_s <= 0:
                    break
                self._changed.wait(None if wait_s == math.inf else wait_s)

        def still_wanted() -> bool:
            is_latest = self._orders.get(is_emergency) is orders
            return is_latest and time.monotonic() < orders.expires_at

        try:
            for order in orders.orders:
                self._evictor.carry_out(order, still_wanted)
        finally:
            with self._changed:
                if self._orders.get(is_emergency) is orders:
                    del self._orders[is_emergency]


def _repeat(step: Callable[[], None], is_urgent: bool) -> None:
    """Takes the step for ever, with a pause after each failure."""
    backoff, is_failing = Backoff(), False
    while True:
        try:
            step()
        except ApiError as error:
            if not is_failing:
                log.warning("cannot write to the API server, and will keep trying: %s", error)
            is_failing = True
            delay_s = backoff.next_delay_s(error.retry_after_s)
            time.sleep(min(delay_s, _LONGEST_URGENT_PAUSE_S) if is_urgent else delay_s)
        except Exception:
            log.exception("a write to the API server failed, and the next will be tried")
            time.sleep(backoff.next_delay_s(0))
        else:
            is_failing = False
            backoff.reset()
