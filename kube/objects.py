"""The fields of API objects that Pumice reads. Decoding skips all others, secrets included."""

from typing import Any

import msgspec


class _Fields(msgspec.Struct, rename="camel", frozen=True):
    pass


class Owner(_Fields, frozen=True):
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool | None = None


class Metadata(_Fields, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None
    deletion_grace_period_seconds: int | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: tuple[Owner, ...] = ()
    finalizers: tuple[str, ...] = ()

    @property
    def controller(self) -> Owner | None:
        return next((each for each in self.owner_references if each.controller), None)

    def reference(self, kind: str) -> "Reference":
        return Reference(kind, self.name, self.namespace, self.uid)


class Object(_Fields, frozen=True):
    metadata: Metadata = Metadata()


class Resources(_Fields, frozen=True):
    requests: dict[str, str] = {}
    limits: dict[str, str] = {}


class Probe(_Fields, frozen=True):
    timeout_seconds: int = 1


class Container(_Fields, frozen=True):
    name: str = ""
    resources: Resources = Resources()
    restart_policy: str | None = None
    restart_policy_rules: list[Any] = []
    liveness_probe: Probe | None = None
    startup_probe: Probe | None = None


class Toleration(_Fields, frozen=True):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""


class PodSpec(_Fields, frozen=True):
    containers: list[Container] = []
    init_containers: list[Container] = []
    overhead: dict[str, str] = {}
    resources: Resources = Resources()
    node_name: str = ""
    priority: int = 0
    priority_class_name: str = ""
    restart_policy: str = "Always"
    host_network: bool = False
    termination_grace_period_seconds: int = 30
    tolerations: tuple[Toleration, ...] = ()
    readiness_gates: tuple[_Fields, ...] = ()


class Termination(_Fields, frozen=True):
    exit_code: int = 0


class Running(_Fields, frozen=True):
    started_at: str | None = None


class ContainerState(_Fields, frozen=True):
    running: Running | None = None
    terminated: Termination | None = None


class ContainerStatus(_Fields, frozen=True):
    started: bool = False
    name: str = ""
    container_id: str = msgspec.field(default="", name="containerID")
    state: ContainerState = ContainerState()
    resources: Resources | None = None

    @property
    def runtime_id(self) -> str:
        """The ID without its `containerd://` or other scheme; empty until the container exists."""
        return self.container_id.rpartition("://")[2]


class Condition(_Fields, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: str | None = None


class PodIP(_Fields, frozen=True):
    ip: str = ""


class PodStatus(_Fields, frozen=True):
    phase: str = "Pending"
    reason: str = ""
    message: str = ""
    qos_class: str = ""
    conditions: list[Condition] = []
    container_statuses: list[ContainerStatus] = []
    init_container_statuses: list[ContainerStatus] = []
    pod_ips: list[PodIP] = msgspec.field(default_factory=list, name="podIPs")
    resize: str = ""
    start_time: str | None = None


class Pod(Object, frozen=True):
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()

    def status_of(self, container: Container) -> ContainerStatus:
        statuses = (*self.status.container_statuses, *self.status.init_container_statuses)
        return next((s for s in statuses if s.name == container.name), ContainerStatus())

    @property
    def is_preempted(self) -> bool:
        found = ((each.type, each.status, each.reason) for each in self.status.conditions)
        return ("DisruptionTarget", "True", "PreemptionByScheduler") in found

    @property
    def is_evicted_for_memory(self) -> bool:
        """By kubelet. Only a condition says so if the pod exits with 0."""
        status = self.status
        messages = [
            *([status.message] if status.reason == "Evicted" else []),
            *(each.message for each in status.conditions if each.reason == "TerminationByKubelet"),
        ]
        return any(each.startswith("The node was low on resource: memory") for each in messages)

    @property
    def all_containers(self) -> list[Container]:
        return [*self.spec.init_containers, *self.spec.containers]


class NodeSpec(_Fields, frozen=True):
    # Kept whole, because a patch has to send other owners' taints back unchanged.
    taints: list[dict[str, Any]] = []
    unschedulable: bool = False


class NodeAddress(_Fields, frozen=True):
    type: str = ""
    address: str = ""


class NodeInfo(_Fields, frozen=True):
    kubelet_version: str = ""


class NodeStatus(_Fields, frozen=True):
    node_info: NodeInfo = NodeInfo()
    addresses: list[NodeAddress] = []
    capacity: dict[str, str] = {}
    allocatable: dict[str, str] = {}


class Node(Object, frozen=True):
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()


class ConfigMap(Object, frozen=True):
    data: dict[str, str] = {}


class Reference(_Fields, frozen=True):
    """Names the object that an event is about."""

    kind: str
    name: str
    namespace: str = ""
    uid: str = ""

    @property
    def path(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name

    def __str__(self) -> str:
        return f"{self.kind.lower()} {self.path}"
