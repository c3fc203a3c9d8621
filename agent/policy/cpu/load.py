"""How much of the CPUs that pods share is in use by online work, and by batch work."""

from typing import NamedTuple

from agent.model.names import CPU
from agent.model.snapshot import Snapshot


class Load(NamedTuple):
    """In millicores. Cores that kubelet has given to single pods are left out."""

    size: int
    online: int
    batch: int


def of(snapshot: Snapshot) -> Load | None:
    """None if a reading has failed."""
    usage, size = snapshot.usage, snapshot.node.allocatable.get(CPU, 0)
    if usage is None:
        return None
    used, batch = usage.node.get(CPU), usage.of_batch(CPU)
    if usage.has_exclusive_cores:
        used = usage.shared_millicores
        size -= sum(
            pod.cpu_request_millicores
            for pod in snapshot.roster.live_online
            if pod.qos_class == "Guaranteed"
        )
    if used is None or batch is None or size <= 0:
        return None
    return Load(size, max(0, used - batch), batch)
