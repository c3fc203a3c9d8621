"""All that the checks know. None stands for what could not be found out."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import IntEnum, StrEnum
from typing import NamedTuple

from agent.model.node import NodeView
from agent.model.snapshot import Amounts
from agent.model.workload import Workload
from agent.policy.options import Options
from cgroups.knobs import Knob
from cgroups.layout import Layout


class Capability(IntEnum):
    DAC_OVERRIDE = 1
    KILL = 5
    NET_ADMIN = 12
    SYS_PTRACE = 19
    SYS_ADMIN = 21
    SYS_NICE = 23
    BPF = 39


class Presence(StrEnum):
    """Says whether the kernel has a module."""

    PRESENT = "present"
    LOADABLE = "loadable"
    MISSING = "missing"
    UNKNOWN = "unknown"


class Permission(NamedTuple):
    verb: str
    resource: str  # As kubectl writes it: pods, pods/eviction or pods.metrics.k8s.io.

    def __str__(self) -> str:
        return f"{self.verb} {self.resource}"


@dataclass(frozen=True)
class WebhookFacts:
    namespace: str
    trusted_until: datetime | None  # By the API server.
    replicas: tuple[int, int] | None  # Ready, and wanted.
    converts: bool | None


@dataclass(frozen=True)
class NeighbourFacts:
    """The autoscalers and queues that this account can see."""

    autoscaler_arguments: tuple[str, ...] | None = None  # Of cluster-autoscaler.
    batch_priority: int | None = None  # Of converted pods.
    consolidate_after: str | None = None  # Of this node's NodePool in Karpenter.
    kueue_config: str | None = None


@dataclass(frozen=True)
class ClusterFacts:
    unreachable: str | None = None
    user: str | None = None
    permissions: Mapping[Permission, bool] = field(default_factory=dict)
    # By resource: the answer to a dry run of the agent's patch, or None if it was admitted.
    refusals: Mapping[str, str | None] = field(default_factory=dict)
    errors: Mapping[str, str] = field(default_factory=dict)  # Why a resource could not be listed.
    node: NodeView | None = None
    pods: tuple[Workload, ...] | None = None
    configmap: Mapping[str, str] | None = None  # Its data, if it exists and could be read.
    webhook: WebhookFacts | None = None
    neighbours: NeighbourFacts = NeighbourFacts()


@dataclass(frozen=True)
class CgroupFacts:
    layout: Layout
    knobs: frozenset[Knob] = frozenset(Knob)
    read_only: tuple[str, ...] = ()
    has_idle: bool = True
    release: tuple[int, int] = (6, 12)
    why_untunable: str = ""  # Read only if the host's scheduler is to be tuned.
    has_thread_times: bool = True
    can_reclaim: bool = True
    honours_disk_weight: bool = True
    shows_processes: bool = True
    misplaced_pods: frozenset[str] = frozenset()  # UIDs.
    shielded_pods: tuple[str, ...] = ()  # BE pods that a security module lets it send no signal.
    read_failures: Mapping[str, str] = field(default_factory=dict)  # By resource.
    least_online_use: Amounts = field(default_factory=dict)  # Over the seconds of measuring.


@dataclass(frozen=True)
class Veth:
    name: str
    addresses: frozenset[str] | None
    foreign: str | None = None  # What another owner has on it.
    is_rated: bool = False  # What is on it is the CNI's enforcement of an egress bandwidth.


@dataclass(frozen=True)
class NetworkFacts:
    uplinks: tuple[str, ...]
    speed_mbps: int | None = None
    hidden_uplinks: tuple[str, ...] = ()  # Those that /sys does not show.
    taken_names: tuple[str, ...] = ()  # Devices that have an IFB's name and are none.
    veths: tuple[Veth, ...] = ()
    blindness: str | None = None  # Why the uplinks can't be showing pods' traffic.
    other_wires: tuple[str, ...] = ()


@dataclass(frozen=True)
class StateFacts:
    path: str
    exists: bool = True
    problem: str | None = None
    set_aside: tuple[str, ...] = ()
    last_good_config: str | None = None
    last_good_labels: Mapping[str, str] = field(default_factory=dict)  # The node's, back then.


@dataclass(frozen=True)
class Facts:
    at: datetime
    node_name: str
    namespace: str
    pod_name: str
    options: Options
    cluster: ClusterFacts
    cgroups: CgroupFacts | str  # Or why they can't be read, like the network.
    network: NetworkFacts | str
    state: StateFacts
    capabilities: frozenset[Capability]
    has_seccomp: bool
    shaping_modules: Mapping[str, Presence]
    selinux_type: str | None = None  # Of this process, where SELinux labels it.
