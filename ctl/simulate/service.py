"""The one service of the simulated node that is rolled out. The others are only their sum."""

from itertools import count

from agent.model.names import MEMORY
from agent.model.snapshot import OnlineMemory
from agent.model.workload import Workload
from agent.policy.options import Options
from cgroups.model import MemoryUse
from ctl.simulate.events import Phase
from kube.objects import (
    Container,
    ContainerState,
    ContainerStatus,
    Metadata,
    Owner,
    Pod,
    PodSpec,
    PodStatus,
    Resources,
    Running,
)


class Service:
    def __init__(self, request_bytes: int, options: Options) -> None:
        self._request_bytes, self._options, self._numbers = request_bytes, options, count()
        self.pods: tuple[Workload, ...] = (self._replica(),) if request_bytes else ()
        self.reading = OnlineMemory()
        self.use: dict[str, MemoryUse] = {}  # What the agent reads only while a pod is new.

    def enter(self, now: float, phase: Phase, each_bytes: int) -> int:
        """Returns how much more memory it holds than one replica does."""
        if phase is Phase.REPLICA_STARTS and len(self.pods) == 1:
            self.pods += (self._replica(),)
        elif phase not in (Phase.REPLICA_STARTS, Phase.BOTH_REPLICAS):
            self.pods = self.pods[-1:]
        started = self.pods[:1] if phase is Phase.REPLICA_STARTS else self.pods
        held = {pod.uid: each_bytes for pod in started}
        if held != self.reading.held:
            self.reading = OnlineMemory(now, held)
        sizes = {pod.uid: held.get(pod.uid, 0) for pod in self.pods if len(self.pods) > 1}
        self.use = {uid: MemoryUse(size, size, 0) for uid, size in sizes.items()}
        return each_bytes * max(0, len(held) - 1)

    def _replica(self) -> Workload:
        name = f"service-{next(self._numbers)}"
        owner = Owner("ReplicaSet", "service", "service", controller=True)
        spec = PodSpec([Container("main", Resources({MEMORY: str(self._request_bytes)}))])
        runs = ContainerStatus(True, "main", name, ContainerState(Running()))
        status = PodStatus("Running", container_statuses=[runs])
        pod = Pod(Metadata(name, uid=name, owner_references=(owner,)), spec, status)
        return Workload.of(pod, self._options.batch_names)
