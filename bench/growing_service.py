"""A service that computes while it takes its memory, on a node where batch work holds it."""

import contextlib
import itertools
import math
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from bench import rig
from bench.benchmark import percentile
from bench.programs.grower import touched
from bench.rig import MIB
from lab import names, workloads
from lab.api import Json
from lab.daemonset import DaemonSetAgent
from lab.errors import LabError
from lab.kernel import Cgroup
from lab.machine import LocalMachine
from lab.node import Node
from lab.story import Figure, Say

_REQUEST_MIB, _BATCH_MIB, _SMALL_PODS = 2500, 1150, 8
_TWO_RESERVES_MIB = 512  # What the agent is to leave available, on a node of this size.
_THREADS = 8
_TIMEOUT_S = 300  # An emulated node is slow.


class Case(NamedTuple):
    qos_class: str
    holder: str  # of the batch memory
    age: str  # A "new" service is bound after the batch work, and a "running" one before.

    @property
    def touched_mib(self) -> int:
        """One that takes less leaves a choice of how many pods go."""
        return 2000 if self[:2] == ("Burstable", "anonymous") else 2400

    def __str__(self) -> str:
        return f"{self.qos_class}, {self.age}, beside {self.holder} memory"


CASES = [
    Case(qos_class, holder, age)
    for age, holder, qos_class in itertools.product(
        ("new", "running"), ("tmpfs", "anonymous"), ("Guaranteed", "Burstable")
    )
]


def measure(
    node: Node, policies: Sequence[str], cases: Sequence[Case], bytes_per_s: int, say: Say
) -> list[Json]:
    """Tries each policy with the default configuration, and each time with a new DaemonSet."""
    results, agent = [], DaemonSetAgent(node)
    try:
        for policy, case in itertools.product(policies, cases):
            _clear(agent)
            if case.age == "running":  # First, or its request is charged as a new pod's.
                node.start(_service(node, case, bytes_per_s), _TIMEOUT_S)
            node.label({names.OVERSUBSCRIPTION_LABEL: "true"})
            agent.start(f"--oversubscription-policy={policy}")
            results.append(_try(node, case, bytes_per_s, say) | {"policy": policy})
            if not results[-1]["lives"]:
                say(agent.log())
    finally:
        _clear(agent)
    return results


def baseline(node: Node, tries: int, bytes_per_s: int, say: Say) -> list[Json]:
    """The batch resources are published by hand."""
    node.cluster.reset()
    node.reset()
    node.publish(workloads.batch(2000, "2Gi"))
    return [_try(node, CASES[0], bytes_per_s, say) for _ in range(tries)]


def figures(
    tries: list[Json], without: list[Json], least_rate: float = -math.inf
) -> Iterator[Figure]:
    def survivors(what: str, among: list[Json], all_must: bool = True) -> Figure:
        count = len(among)
        low, high = (count, count) if all_must else (0, count - 1)
        return Figure(what, sum(each["lives"] for each in among), f"of {count} tries", low, high)

    yield survivors("A growing service got its memory", tries)
    for policy in dict.fromkeys(each["policy"] for each in tries):
        yield survivors(f"  under {policy}", [each for each in tries if each["policy"] == policy])
    for case in dict.fromkeys(each["case"] for each in tries):
        yield survivors(f"  {case}", [each for each in tries if each["case"] == case])
    yield survivors("  without Pumice", without, all_must=False)
    for age in dict.fromkeys(each["age"] for each in tries):
        own = [each for each in tries if each["age"] == age]
        yield Figure(f"Batch pods that went for a {age} service", sum(e["went"] for e in own), "")
        yield Figure("  the fewest that would have done", sum(e["fewest"] for e in own), "")
    rates = [each["megabytes_per_s"] for each in tries]
    yield Figure("Its growth, median", percentile(rates, 50), "MB/s", low=least_rate)
    yield Figure("  slowest try", min(rates), "MB/s")
    lowest = min(each["lowest_available_mib"] for each in tries)
    yield Figure("Lowest available memory meanwhile", lowest, "MiB")


def _clear(agent: DaemonSetAgent) -> None:
    agent.reset()
    agent.node.cluster.reset()
    agent.node.reset()


def _service(node: Node, case: Case, bytes_per_s: int) -> Json:
    """Its threads compute in a container of their own, so that they don't slow its growth."""
    size, other = {"memory": f"{_REQUEST_MIB}Mi", "cpu": "800m"}, {"memory": "16Mi", "cpu": "1"}
    is_guaranteed = case.qos_class == "Guaranteed"
    pod = rig.python_pod(
        node,
        "service",
        "grower",
        *(bytes_per_s, case.touched_mib * MIB, 0),
        requests=size,
        limits=size if is_guaranteed else None,
        restartPolicy="Never",
        tolerations=rig.TOLERATIONS,
    )
    script = f"until [ -e /tmp/go ]; do sleep 0.1; done; {workloads.spin(_THREADS)}"
    limits = other if is_guaranteed else None
    pod["spec"]["containers"].append(
        workloads.container("computes", script, requests=other, limits=limits)
    )
    return pod


def _try(node: Node, case: Case, bytes_per_s: int, say: Say) -> Json:
    cluster, is_local = node.cluster, isinstance(node.machine, LocalMachine)
    everything = rig.quiet(node.pods_cgroup()) if is_local else node.pods_cgroup()
    manifest, batch = _service(node, case, bytes_per_s), _batch_pods(case.holder)
    others_bytes = everything.working_set_bytes()
    for pod in batch:
        node.apply(pod)
    cluster.wait_until(
        lambda: everything.working_set_bytes() > others_bytes + _BATCH_MIB * MIB,
        _TIMEOUT_S,
        "the batch memory",
    )
    if is_local:  # A virtual machine is slow to hand out a page for the first time.
        touched(case.touched_mib * MIB).close()
    service = node.start(manifest, _TIMEOUT_S)
    container = (
        rig.quiet(node.cgroup(service, "main")) if is_local else node.cgroup(service, "main")
    )
    if case.qos_class == "Burstable":
        _score_as_on_a_machine_of_the_nodes_size(node, container)

    allocatable, held, lowest = node.allocatable("memory") or 0, 0, 2**63
    cluster.exec(service, "touch /tmp/go", "computes")
    rig.connect(service).close()
    started_at = time.monotonic()
    while held < case.touched_mib * MIB and _processes(container):
        if time.monotonic() - started_at > _TIMEOUT_S:
            raise LabError(f"the service neither filled nor died\n{cluster.describe()}")
        time.sleep(0.01 if is_local else 0.5)
        with contextlib.suppress(LabError):  # It has been killed.
            held = max(held, container.memory_bytes())
        lowest = min(lowest, allocatable - everything.working_set_bytes())
    rate = held / (time.monotonic() - started_at) / 1e6
    time.sleep(4)  # for kubelet to evict it, if it is going to, and for the last evictions
    lives = bool(_processes(container)) and rig.is_undisturbed(node, service)
    went = sum(not rig.is_undisturbed(node, pod) for pod in batch)
    lacking_mib = (others_bytes - allocatable) / MIB + _BATCH_MIB + case.touched_mib
    fewest = min(len(batch), math.ceil((lacking_mib + _TWO_RESERVES_MIB) * len(batch) / _BATCH_MIB))
    cluster.remove_workloads()
    say(
        f"{case}: {'lives' if lives else 'KILLED'}; {rate:.0f} MB/s, down to {lowest // MIB} MiB "
        f"available; {went} pods went, where {fewest} would do"
    )
    return {
        "case": str(case),
        "age": case.age,
        "lives": lives,
        "went": went,
        "fewest": fewest,
        "megabytes_per_s": rate,
        "lowest_available_mib": lowest / MIB,
    }


def _processes(container: Cgroup) -> list[str]:
    try:
        return container.pids()
    except LabError:  # It has gone.
        return []


def _batch_pods(holder: str) -> list[Json]:
    def pod(name: str, mebibytes: int, script: str) -> Json:
        size = workloads.batch(None, f"{mebibytes + 16}Mi")
        manifest = workloads.pod(name, level="BE", limits=size, tolerations=rig.TOLERATIONS)
        # As process 1 with no handler, the shell ignores SIGTERM.
        manifest["spec"]["containers"][0] |= {"command": ["sh", "-c"], "args": [script]}
        return manifest

    if holder == "tmpfs":
        script = f"dd if=/dev/zero of=/shm/data bs=1M count={_BATCH_MIB}; {workloads.IDLE}"
        return [workloads.with_tmpfs(pod("batch", _BATCH_MIB, script))]
    each = _BATCH_MIB // _SMALL_PODS + 1
    return [pod(f"batch-{n}", each, workloads.hold_memory(each)) for n in range(_SMALL_PODS)]


def _score_as_on_a_machine_of_the_nodes_size(node: Node, container: Cgroup) -> None:
    """kubelet sets a Burstable pod's score by the machine's memory, not the node's."""
    score = 1000 - 1000 * _REQUEST_MIB * MIB // (node.pods_cgroup().memory_limit_bytes() or 1)
    for pid in _processes(container):
        node.machine.run("sh", "-c", f"echo {score} >/proc/{pid}/oom_score_adj")
