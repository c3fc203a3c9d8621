"""A node at work, whose desired state can be changed and compared with what it has."""

import json
import random
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from lab import names, workloads
from lab.agents import ProcessAgent
from lab.api import Json
from lab.errors import LabError
from lab.faults import mounts
from lab.faults.account import Account
from lab.faults.guard import SERVE, Guard, answers
from lab.faults.proxy import Proxy
from lab.kernel import Cgroup
from lab.machine import InProcessReads
from lab.waiting import wait_until

PATIENCE_S = 90
_BATCH_MILLICORES = 100
_BATCH_BYTES = 32 * 2**20
_IDLE_WEIGHT = 3
_STATE = "pumice.io/state"
_TYPES_ANNOTATION = "volcano.sh/oversubscription-types"


@dataclass(frozen=True)
class Settings:
    seed: int = 1
    fault_s: int = 3
    outage_s: int = 3
    kills: int = 5
    policy: str = "extend"


def batch_pod(name: str, node_name: str) -> Json:
    """It passes the scheduler by, and so the taint."""
    resources = workloads.batch(_BATCH_MILLICORES, str(_BATCH_BYTES))
    return workloads.pod(name, level="BE", limits=resources, nodeName=node_name)


class Scene:
    """Two online pods, and a batch pod whose disruption budget allows no eviction."""

    def __init__(
        self, agent: ProcessAgent, settings: Settings, flags: Sequence[str], stack: ExitStack
    ) -> None:
        self.agent, self.node, self.cluster = agent, agent.node, agent.node.cluster
        self.settings, self.flags = settings, flags
        self.random = random.Random(settings.seed)
        self.is_pressed = False
        # Under fill the offer alone keeps this batch pod away, and CPU priority has to stay on.
        self._is_filled = settings.policy == "fill"
        # It also rounds a limit up to a whole CPU.
        self.batch_quota_us = 100 * (1000 if self._is_filled else _BATCH_MILLICORES)
        self._burst_us = 1000
        # Not a TemporaryDirectory: nothing may ever delete its way through the cgroup mounts.
        self.folder = Path(tempfile.mkdtemp(prefix="faults-", dir="/run"))
        self.state_dir = stack.enter_context(mounts.small_disk(self.folder / "state"))
        self.cgroup_view = stack.enter_context(mounts.cgroup_view(self.folder / "cgroup"))
        self.proxy = Proxy(self.cluster.server)
        stack.callback(self.proxy.close)
        url = f"http://127.0.0.1:{self.proxy.server_port}"
        self.account = Account(self.cluster, self.folder, url)
        stack.callback(self.account.remove)

        online = self._start_online_pods()
        self._service = self.cgroup(online[0], "main")
        self.guard = Guard(agent, online, sold_percent=100 if self._is_filled else 60)
        self.guard.start()
        stack.callback(self.guard.stop)
        stack.callback(lambda: self.kill_agent() if agent.running() else None)
        self.node.label({names.OVERSUBSCRIPTION_LABEL: "true"})
        self.node.annotate({names.BANDWIDTH_ANNOTATION: "1000"})
        self._declare()
        self.start_agent()
        self.wait(lambda: self.node.allocatable(names.BATCH_CPU), "an offer")
        self.cluster.apply(workloads.disruption_budget("batch", 1))
        batch = self.node.start(batch_pod("batch", self.node.name), PATIENCE_S)
        self._batch_uid = batch["metadata"]["uid"]
        self.batch, self._batch_main = self.cgroup(batch), self.cgroup(batch, "main")
        self.settle()

    def cgroup(self, pod: Json, container: str = "") -> Cgroup:
        return replace(self.node.cgroup(pod, container), machine=InProcessReads())

    def wait(self, predicate: Callable[[], object], what: str) -> None:
        self.cluster.wait_until(predicate, PATIENCE_S, what)

    def start_agent(
        self,
        agent: ProcessAgent | None = None,
        env: Mapping[str, str] | None = None,
        flags: Sequence[str] | None = None,
    ) -> None:
        (agent or self.agent).start(
            f"--kubeconfig={self.account.kubeconfig}",
            f"--state-dir={self.state_dir}",
            f"--oversubscription-policy={self.settings.policy}",
            *(self.flags if flags is None else flags),
            env={"SYS_FS_PATH": str(self.folder), **(env or {})},
            wait=False,
        )

    def kill_agent(self) -> None:
        self.guard.expect_agent(False)
        if not self.agent.running():
            raise LabError(f"the agent exited by itself with {self.agent.process.returncode}")
        self.agent.kill()

    def change(self, burst: bool = True) -> None:
        """Change all three watched objects, so that cgroups, taint and offer have to follow."""
        self.is_pressed = not self.is_pressed
        self._burst_us += 10 * burst
        self._declare()
        self.lift_batch_limit()

    def add_others_mark(self) -> None:
        """A label, a taint and a resource that are not Pumice's."""
        key = f"example.com/mark-{len(self.guard.others_marks)}"
        self.node.label({key: "1"})
        self.node.publish({key: "1"})

        def taint() -> Json:
            node = self.node.get()
            taints = [*node["spec"].get("taints", []), {"key": key, "effect": "PreferNoSchedule"}]
            version = {"resourceVersion": node["metadata"]["resourceVersion"]}
            change = {"metadata": version, "spec": {"taints": taints}}
            return self.cluster.patch("Node", self.node.name, change)

        self.wait(taint, "a patch without a conflict")
        self.guard.others_marks |= {key}

    def lift_batch_limit(self) -> None:
        """As systemd does on a reload."""
        is_v1 = self.batch.version == 1
        self._batch_main.write(*(("cpu.cfs_quota_us", -1) if is_v1 else ("cpu.max", "max")))

    def has_batch_limit(self) -> bool:
        return self._batch_main.quota_us() == self.batch_quota_us

    def differences(self) -> list[str]:
        """How the node is not what the objects ask for."""
        pressed, offer = self.is_pressed, self.node.allocatable(names.BATCH_MEMORY) or 0
        running = [pod["metadata"]["uid"] for pod in self.cluster.pods("batch", "Running")]
        stored = json.loads(self.node.get()["metadata"].get("annotations", {}).get(_STATE, "{}"))
        holds = {
            "the batch pod": running == [self._batch_uid],
            "its quota": self.has_batch_limit() and self.batch.quota_us() == self.batch_quota_us,
            "its memory limit": self._batch_main.memory_limit_bytes() == _BATCH_BYTES,
            "its weight": (self.batch.cpu_weight() <= _IDLE_WEIGHT) == self._has_priority,
            "the service's burst": self._service.burst_us() == self._burst_us,
            "the pressure": bool(stored.get("pressure")) == pressed,
            "the taint": (names.EVICTING_TAINT in self.node.taints())
            == (pressed and not self._is_filled),
            "the offer": offer == _BATCH_BYTES if pressed else offer > _BATCH_BYTES,
            "the managed label": names.MANAGED_LABEL in self.node.labels(),
            "the shaper's device": names.IFB_DEVICE in self.node.interfaces(),
        }
        return [what for what, is_right in holds.items() if not is_right]

    def settle(self) -> float:
        """Wait until the node is as it should be, and return how many seconds that took."""
        started_at = time.monotonic()
        wait_until(
            lambda: not self.differences() and self.agent.healthz()[0] == 200,
            PATIENCE_S,
            "the node to be as it should",
            lambda: f"wrong: {', '.join(self.differences())}",
        )
        self.guard.expect_agent(True)
        return time.monotonic() - started_at

    def switch_off(self) -> None:
        """Whatever went before, Pumice must still be able to undo all that it did."""
        self.cluster.delete("Pod", "batch")
        self.node.label({names.OVERSUBSCRIPTION_LABEL: None})
        self.wait(lambda: names.MANAGED_LABEL not in self.node.labels(), "the agent to let go")
        left = self.guard.changed_cgroups()
        left += {names.IFB_DEVICE, names.EVICTING_TAINT} & {
            *self.node.interfaces(),
            *self.node.taints(),
        }
        if left:
            raise LabError(f"not as before the agent came: {', '.join(left)}")

    def violations(self) -> list[str]:
        self.guard.check()
        crashes = ["the agent logged a traceback"] * ("Traceback" in self.agent.log())
        return self.guard.violations + crashes

    @property
    def _has_priority(self) -> bool:
        return self.is_pressed or self._is_filled

    def _start_online_pods(self) -> list[Json]:
        limits, burst = {"cpu": "200m"}, {names.BURST_ANNOTATION: "true"}
        self.node.apply(
            workloads.pod("service", SERVE, level="LS", limits=limits, annotations=burst)
        )
        # It keeps memory use over the lowest threshold, and as a victim would free the most.
        hold = workloads.hold_memory(520 if self._is_filled else 100)
        self.node.apply(workloads.pod("plain", f"{hold} & {SERVE}"))
        pods = [self.cluster.wait_running(app, 1, PATIENCE_S)[0] for app in ("service", "plain")]
        for pod in pods:
            self.wait(partial(answers, pod), "an online pod to answer")
        return pods

    def _declare(self) -> None:
        pressed = self.is_pressed
        evicting = {
            "monitorInterval": 1,
            "highUsageCountLimit": 1,
            "evictingCPUHighWatermark": 1000,
            "evictingMemoryLowWatermark": 1 if pressed else 90,
            "evictingMemoryHighWatermark": 1 if pressed else 95,
        }
        config = {
            "evictingConfig": evicting,
            "overSubscriptionConfig": {"sampleInterval": 1},
            "cpuQosConfig": {"enable": self._has_priority},
            "fillConfig": {"memoryCeilingPercent": 10 if pressed else 85},
        }
        self.cluster.configure({"globalConfig": config})
        self.node.annotate({_TYPES_ANNOTATION: "cpu" if pressed else "cpu,memory"})
        annotations = {names.BURST_TIME_ANNOTATION: str(self._burst_us)}
        self.cluster.patch("Pod", "service", {"metadata": {"annotations": annotations}})


@contextmanager
def staged(agent: ProcessAgent, settings: Settings, flags: Sequence[str] = ()) -> Iterator[Scene]:
    """The workloads and the Node's marks are left for the caller to remove."""
    with ExitStack() as stack:
        yield Scene(agent, settings, flags, stack)
