"""Withdraws the offer of a node whose agent is down, since nobody would set a new pod's limits.

The offer goes to zero. At what is sold already, each pod that ended would make room for another.
"""

import asyncio
import logging
from collections.abc import Sequence
from typing import NamedTuple

from kube.client import Api, ApiError
from kube.logs import FailureLog
from kube.names import AGENT_NAME, MANAGED_LABEL, NAME_LABEL
from kube.objects import Node, Pod
from kube.requests import declared

log = logging.getLogger(__name__)

# A new agent publishes its offer a moment before its pod is ready.
_PATIENCE_S = 10
_AT_ONCE = 4


class _Offer(NamedTuple):
    node_name: str
    resources: tuple[str, ...]  # Those over zero.


class Watchdog:
    """Only the event loop uses it. Every replica does the same, which does no harm."""

    def __init__(self, api: Api, namespace: str, batch_names: Sequence[str]) -> None:
        self._api, self._namespace, self._batch_names = api, namespace, batch_names
        self._offers: dict[str, _Offer] = {}  # By the Node's UID.
        self._served: dict[str, str] = {}  # Node names, by the UID of a ready agent's pod.
        self._stale_since: dict[_Offer, float] = {}
        self._failures = FailureLog(log, every_s=60)

    def offer_of(self, node: Node) -> _Offer | None:
        sold = tuple(name for name in self._batch_names if declared(node.status.capacity, name))
        is_ours = sold and MANAGED_LABEL in node.metadata.labels
        return _Offer(node.metadata.name, sold) if is_ours else None

    def node_served_by(self, pod: Pod) -> str | None:
        own = pod.metadata
        if (own.namespace, own.labels.get(NAME_LABEL)) != (self._namespace, AGENT_NAME):
            return None
        # The control plane clears Ready after an outage of its own. This one is kubelet's alone.
        found = {each.type: each.status for each in pod.status.conditions}
        return pod.spec.node_name if found.get("ContainersReady") == "True" else None

    def set_offer(self, uid: str, offer: _Offer | None) -> None:
        self._offers.pop(uid, None)
        self._offers |= {uid: offer} if offer else {}

    def set_agent(self, uid: str, node_name: str | None) -> None:
        self._served.pop(uid, None)
        self._served |= {uid: node_name} if node_name else {}

    async def check(self, now: float, is_current: bool) -> None:
        served = set(self._served.values())
        stale = (each for each in self._offers.values() if each.node_name not in served)
        self._stale_since = {o: self._stale_since.get(o, now) for o in stale if is_current}
        due = [offer for offer, since in self._stale_since.items() if now - since >= _PATIENCE_S]
        for start in range(0, len(due), _AT_ONCE):
            some = due[start : start + _AT_ONCE]
            await asyncio.gather(*(asyncio.to_thread(self._withdraw, each) for each in some))
        for offer in due:
            del self._stale_since[offer]

    def _withdraw(self, offer: _Offer) -> None:
        zeros = dict.fromkeys(offer.resources, "0")
        patch = {"status": {"capacity": zeros, "allocatable": zeros}}
        try:
            self._api.merge_patch(f"/api/v1/nodes/{offer.node_name}/status", patch)
        except ApiError as error:
            self._failures.warn(f"cannot withdraw the offer of node {offer.node_name}: {error}")
        else:
            log.warning(
                "withdrew the offer of node %s, as no agent is ready there", offer.node_name
            )
