"""Filter, prioritize, preempt and bind, by what is free on each card."""

import asyncio
import logging
from collections.abc import Callable, Collection, Mapping

from extender import preemption, protocol
from extender.decoding import BadRequestError
from extender.gpu.binder import Binder, BindError
from extender.gpu.fit import fit
from extender.gpu.grant import shares_of
from extender.gpu.inventory import Inventory
from extender.gpu.wish import Lists, NoFitError, Wish, wish_of
from extender.metrics import Metrics
from kube.objects import Pod, Reference

log = logging.getLogger(__name__)

_BIND_TIMEOUT_S = 4  # The scheduler waits 5 s by default.
_PREFERRED_SCORE = 10
_NODES_BETWEEN_PAUSES = 200


class GpuVerbs:
    def __init__(
        self,
        inventory: Inventory,
        binder: Binder,
        lists: Lists,
        balanced: str,
        metrics: Metrics,
        on_refusal: Callable[[str], None],
    ) -> None:
        """`on_refusal` gets the UID of a pod that will not be placed this time."""
        self._inventory, self._binder = inventory, binder
        self._lists, self._balanced = lists, balanced
        self._refusals = metrics.refusals.labels("gpu", "cards")
        self._binds = metrics.counter("gpu_binds", "Binds, by how they went", "result")
        for result in ("done", "failed"):
            self._binds.labels(result)
        self._on_refusal = on_refusal

    async def filter(self, body: bytes) -> bytes:
        request = protocol.read_request(body)
        outcomes = await self._fits(request.pod, dict.fromkeys(request.names, ()))
        failed = {name: outcome for name, outcome in outcomes.items() if isinstance(outcome, str)}
        self._refusals.inc(len(failed))
        if len(failed) == len(outcomes):
            self._on_refusal(request.pod.metadata.uid)
        return protocol.filter_reply(request, failed)

    async def prioritize(self, body: bytes) -> bytes:
        request = protocol.read_request(body)
        outcomes = await self._fits(request.pod, dict.fromkeys(request.names, ()))
        scores = (0 if isinstance(each, str) else each for each in outcomes.values())
        return protocol.priorities_reply(outcomes, scores)

    async def preempt(self, body: bytes) -> bytes:
        """Keeps the nodes where the pod would fit. The scheduler only adds up all their cards."""
        proposal = preemption.read_proposal(body)
        leaving = {name: victims.uids for name, victims in proposal.victims.items()}
        outcomes = await self._fits(proposal.pod, leaving)
        fitting = (name for name, outcome in outcomes.items() if not isinstance(outcome, str))
        return preemption.reply(proposal, fitting)

    async def bind(self, body: bytes) -> bytes:
        """Binds the pod. A failure is a 200 too, since the scheduler shows no other answer."""
        asked = protocol.read_bind(body)
        if not (asked.pod_name and asked.pod_namespace and asked.pod_uid and asked.node):
            raise BadRequestError("PodName, PodNamespace, PodUID and Node may not be empty")
        pod, problem = Reference("Pod", asked.pod_name, asked.pod_namespace, asked.pod_uid), ""
        try:
            async with asyncio.timeout(_BIND_TIMEOUT_S):
                await self._binder.bind(pod, asked.node)
        except BindError as error:
            problem = str(error)
        except TimeoutError:
            problem = f"the binding was not confirmed within {_BIND_TIMEOUT_S} s"
        self._binds.labels("failed" if problem else "done").inc()
        if problem:
            log.info("did not bind %s to node %s: %s", pod, asked.node, problem)
            self._on_refusal(pod.uid)
        return protocol.error_reply(problem)

    async def _fits(self, pod: Pod, leaving: Mapping[str, Collection[str]]) -> dict[str, int | str]:
        """Returns each node's score, or why the pod won't fit, once the `leaving` UIDs are gone."""
        try:
            wish = wish_of(pod, self._lists)
        except NoFitError as error:
            return dict.fromkeys(leaving, str(error))
        if not wish.wants_cards:
            return dict.fromkeys(leaving, 0)
        outcomes = {}
        for number, (name, uids) in enumerate(leaving.items(), 1):
            outcomes[name] = self._fit(wish, name, {pod.metadata.uid, *uids})
            if number % _NODES_BETWEEN_PAUSES == 0:
                await asyncio.sleep(0)  # Binds and the other extenders go on meanwhile.
        return outcomes

    def _fit(self, wish: Wish, name: str, ignored_uids: set[str]) -> int | str:
        node, holdings = self._inventory.nodes.get(name), self._inventory.holdings(name)
        held = (each.grant for uid, each in holdings.items() if uid not in ignored_uids)
        try:
            grant = fit(wish, node.cards if node else None, held, self._balanced)
        except NoFitError as error:
            return protocol.as_reason(str(error))
        assert node
        return _PREFERRED_SCORE * any(
            each.card == node.cards.preferred for each in shares_of(grant)
        )
