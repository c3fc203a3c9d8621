"""Labels the pods on cards or tiles that telemetry wants cleared, for a descheduler to evict."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field

from extender.gpu.binder import Offload
from extender.gpu.grant import shares_of
from extender.gpu.inventory import DESCHEDULE_LABEL, Holding, Inventory
from extender.gpu.pods import Pods
from kube.client import ApiError
from kube.logs import FailureLog

log = logging.getLogger(__name__)


@dataclass
class Descheduling:
    _inventory: Inventory
    _pods: Pods
    _offload: Offload
    _is_active: Callable[[], bool]
    _failures: FailureLog = field(default_factory=lambda: FailureLog(log))

    async def step(self) -> None:
        """Mends the pods of the nodes that changed. On a standby those add up until it leads."""
        inventory, failed, failure = self._inventory, set(), ""
        while inventory.changed_nodes and self._is_active():
            node = inventory.changed_nodes.pop()
            try:
                for holding in list(inventory.holdings(node).values()):
                    await self._mend(holding)
            except ApiError as error:
                failed.add(node)
                failure = str(error)
        inventory.changed_nodes |= failed
        if failure:
            self._failures.warn(f"cannot set {DESCHEDULE_LABEL}, and will retry: {failure}")
        else:
            self._failures.clear()

    async def _mend(self, holding: Holding) -> None:
        node = self._inventory.nodes.get(holding.node)
        used = {
            each
            for share in shares_of(holding.grant)
            for each in (share.card, *((share.card, tile) for tile in share.tiles))
        }
        is_wanted = node is not None and not used.isdisjoint(node.cards.descheduled)
        if is_wanted != holding.is_labelled:
            await self._offload(self._pods.label, holding.pod, is_wanted)
            what, state = ("set", "is") if is_wanted else ("removed", "is no longer")
            why = f"its card {state} to be cleared"
            log.info("%s %s on %s, because %s", what, DESCHEDULE_LABEL, holding.pod, why)
