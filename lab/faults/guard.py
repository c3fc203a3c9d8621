"""What must hold through every fault, checked from outside the agent."""

import math
import threading
from collections.abc import Iterator, Sequence

from lab import names
from lab.agents import Agent
from lab.api import Json
from lab.commands import run
from lab.errors import LabError
from lab.kernel import Cgroup
from lab.layout import REMOTE_NAMESPACE

SERVICE_PORT = 8080
SERVE = f"echo ok >/tmp/index.html; httpd -f -p {SERVICE_PORT} -h /tmp"
_ROUND_S = 0.5


class Guard:
    """Make it before the agent starts: what the online pods have then is the least they may."""

    def __init__(self, agent: Agent, online_pods: Sequence[Json], sold_percent: int) -> None:
        self._agent, self._node, self._pods = agent, agent.node, online_pods
        self._most_on_offer = (self._node.allocatable("cpu") or 0) * sold_percent // 100
        self._cgroups = [self._node.pods_cgroup()]
        self._cgroups += [self._node.cgroup(p, part) for p in online_pods for part in ("", "main")]
        self._at_first = [_allowance(cgroup) for cgroup in self._cgroups]
        self._lock = threading.Lock()
        self._expects_agent = False
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self.others_marks: frozenset[str] = frozenset()  # Each a label, a taint and a resource.
        self.expects_api = True
        self.rounds = 0
        self.violations: list[str] = []

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join()

    def expect_agent(self, is_expected: bool) -> None:
        with self._lock:
            self._expects_agent = is_expected

    def check(self) -> None:
        for check in (self._kernel, self._traffic, self._liveness, self._objects):
            found: list[str] = []
            try:
                found.extend(check())  # What came before an error is kept.
            except LabError as error:
                found.append(str(error))
            self.violations += [each for each in found if each not in self.violations]
        self.rounds += 1

    def changed_cgroups(self) -> list[str]:
        pairs = zip(self._cgroups, self._at_first, strict=True)
        return [cgroup.path for cgroup, at_first in pairs if _allowance(cgroup) != at_first]

    def _run(self) -> None:
        while not self._stopping.wait(_ROUND_S):
            self.check()

    def _kernel(self) -> Iterator[str]:
        for cgroup, at_first in zip(self._cgroups, self._at_first, strict=True):
            for what, amount in _allowance(cgroup).items():
                if amount < at_first[what]:
                    yield f"the {what} of {cgroup.path} fell from {at_first[what]} to {amount}"

    def _traffic(self) -> Iterator[str]:
        for pod in self._pods:
            if not answers(pod):
                yield f"the online pod {pod['metadata']['name']} gave a wrong answer"

    def _liveness(self) -> Iterator[str]:
        with self._lock:
            if self._expects_agent and (answer := self._agent.healthz())[0] != 200:
                yield f"/healthz answered {answer}"

    def _objects(self) -> Iterator[str]:
        cluster, marks, expected_api = self._node.cluster, self.others_marks, self.expects_api
        try:
            node = cluster.find("Node", self._node.name)
            pods = {pod["metadata"]["uid"]: pod for pod in cluster.pods(phase="Running")}
        except LabError:
            if expected_api and self.expects_api:
                raise
            return
        for pod in self._pods:
            now = pods.get(pod["metadata"]["uid"])
            if not now or any(each["restartCount"] for each in now["status"]["containerStatuses"]):
                yield f"the online pod {pod['metadata']['name']} was evicted or restarted"
        if node is None:
            return
        taints = [taint["key"] for taint in node["spec"].get("taints", [])]
        labels, capacity = node["metadata"]["labels"], node["status"]["capacity"]
        for kind, keys in (("taint", taints), ("label", labels), ("resource", capacity)):
            yield from (f"the {kind} {key} was lost" for key in marks.difference(keys))
        offer = capacity.get(names.BATCH_CPU, "0")
        if int(offer.replace("k", "000")) > self._most_on_offer:
            yield f"{offer} millicores were on offer"


def answers(pod: Json) -> bool:
    """Whether the remote host gets the page of a pod that runs SERVE; LabError without one."""
    fetch = ("ip", "netns", "exec", REMOTE_NAMESPACE, "busybox", "wget", "-Y", "off", "-qO-")
    return run(*fetch, f"http://{pod['status']['podIP']}:{SERVICE_PORT}/", timeout_s=20) == "ok\n"


def _allowance(cgroup: Cgroup) -> dict[str, float]:
    return {
        "CPU quota": cgroup.quota_us() or math.inf,
        "CPU weight": cgroup.cpu_weight(),
        "CPU burst": cgroup.burst_us(),
        "memory limit": cgroup.memory_limit_bytes() or math.inf,
    }
