"""The GPU-aware extender, put together."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, cast

from extender.extension import INTEL_PREFIX
from extender.gpu.binder import Binder, Offload
from extender.gpu.claims import ClaimStore
from extender.gpu.descheduling import Descheduling
from extender.gpu.inventory import Inventory, gpu_node_of, holding_of
from extender.gpu.pods import Pods
from extender.gpu.verbs import GpuVerbs
from extender.gpu.wish import PREFIX, Lists
from extender.shared import Shared

_THREADS = 8
_TICK_S = 1


class GpuService:
    def __init__(
        self, shared: Shared, flags: dict[str, Any], on_refusal: Callable[[str], None]
    ) -> None:
        self.port: int = flags["gpu_port"]
        self._is_listed = False
        self._inventory = inventory = Inventory()
        shared.nodes.subscribe(gpu_node_of, inventory.store_node)
        shared.pods.subscribe(holding_of, inventory.store_pod)

        threads = ThreadPoolExecutor(_THREADS, thread_name_prefix="gpu")
        offload = cast(Offload, partial(shared.loop.run_in_executor, threads))
        lists = Lists(flags["enableallowlist"], flags["enabledenylist"])
        balanced, pods = flags["balancedresource"].removeprefix(PREFIX), Pods(shared.api)
        store = ClaimStore(shared.api, flags["gpu_claims_namespace"] or "kube-system")
        binder = Binder(inventory, store, pods, offload, lists, balanced)
        verbs = GpuVerbs(inventory, binder, lists, balanced, shared.metrics, on_refusal)
        self._descheduling = Descheduling(inventory, pods, offload, lambda: shared.is_active)
        self.routes = [
            shared.verbs.route("gpu", f"{INTEL_PREFIX}/{name}", verb, self.why_not_ready)
            for name, verb in (
                ("filter", verbs.filter),
                ("prioritize", verbs.prioritize),
                ("preempt", verbs.preempt),
                ("bind", verbs.bind),
            )
        ]
        gauge = shared.metrics.gauge
        gauge("gpu_nodes", "Nodes whose labels name cards").set_function(
            lambda: len(inventory.nodes)
        )
        gauge("gpu_pods", "Pods that hold cards").set_function(lambda: inventory.pod_count)

    async def run(self) -> None:
        self._is_listed = True
        while True:
            await self._descheduling.step()
            self._inventory.expire(time.monotonic())
            await asyncio.sleep(_TICK_S)

    def why_not_ready(self) -> str | None:
        """Cards that an earlier extender gave out are known only from the pods."""
        return None if self._is_listed else "the pods that hold cards are not listed yet"
