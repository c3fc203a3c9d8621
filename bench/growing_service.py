"""A service that takes the memory it requested, on a node where batch work holds much of it."""

import contextlib
import itertools
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from bench import rig
from bench.benchmark import percentile
from bench.programs.grower import touched
from bench.rig import MIB
from lab import names, workloads
from lab.agents import Agent
from lab.api import Json
from lab.errors import LabError
from lab.kernel import Cgroup
from lab.node import Node
from lab.story import Figure, Say

_REQUEST_MIB, _TOUCHED_MIB, _BATCH_MIB, _SMALL_PODS = 2500, 2400, 1150, 8
_TIMEOUT_S = 30


class Case(NamedTuple):
    qos_class: str
    holder: str  # of the batch memory
    age: str  # A "new" service is bound after the batch work, and a "running" one before.

    def __str__(self) -> str:
        return f"{self.qos_class}, {self.age}, beside {self.holder} memory"


CASES = [
    Case(qos_class, holder, age)
    for age, holder, qos_class in itertools.product(
        ("new", "running"), ("tmpfs", "anonymous"), ("Guaranteed", "Burstable")
    )
]


def measure(agent: Agent, tries: int, bytes_per_s: int, say: Say) -> list[Json]:
    """Tries each policy with the default configuration, and each time with a new agent."""
    results = []
    cases = list(itertools.islice(itertools.cycle(CASES), tries))
    for policy, case in itertools.product(rig.POLICIES, cases):
        _clear(agent)
        agent.node.label({names.OVERSUBSCRIPTION_LABEL: "true"})
        agent.start(f"--oversubscription-policy={policy}")
        results.append(_try(agent.node, case, bytes_per_s, say) | {"policy": policy})
    _clear(agent)
    return results


def baseline(agent: Agent, tries: int, bytes_per_s: int, say: Say) -> list[Json]:
    """The batch resources are published by hand."""
    _clear(agent)
    agent.node.publish(workloads.batch(2000, "2Gi"))
    return [_try(agent.node, CASES[0], bytes_per_s, say) for _ in range(tries)]


def figures(tries: list[Json], without: list[Json], megabytes_per_s: int) -> Iterator[Figure]:
    def survivors(what: str, among: list[Json], all_must: bool = True) -> Figure:
        count = len(among)
        low, high = (count, count) if all_must else (0, count - 1)
        return Figure(what, sum(each["lives"] for each in among), f"of {count} tries", low, high)

    yield survivors("A growing service got its memory", tries)
    for policy in rig.POLICIES:
        yield survivors(f"  under {policy}", [each for each in tries if each["policy"] == policy])
    for case in dict.fromkeys(each["case"] for each in tries):
        yield survivors(f"  {case}", [each for each in tries if each["case"] == case])
    yield survivors("  without Pumice", without, all_must=False)
    rates = [each["megabytes_per_s"] for each in tries]
    yield Figure("Its growth, median", percentile(rates, 50), "MB/s", low=0.9 * megabytes_per_s)
    yield Figure("  slowest try", min(rates), "MB/s")
    lowest = min(each["lowest_available_mib"] for each in tries)
    yield Figure("Lowest available memory meanwhile", lowest, "MiB")


def _clear(agent: Agent) -> None:
    if agent.running():
        agent.kill()
    agent.node.cluster.reset()
    agent.node.reset()


def _try(node: Node, case: Case, bytes_per_s: int, say: Say) -> Json:
    cluster, everything = node.cluster, rig.quiet(node.pods_cgroup())
    size = {"memory": f"{_REQUEST_MIB}Mi", "cpu": "1500m"}
    arguments = (bytes_per_s, _TOUCHED_MIB * MIB, 0)
    manifest = rig.python_pod(
        node,
        "service",
        "grower",
        *arguments,
        requests=size,
        limits=size if case.qos_class == "Guaranteed" else None,
        restartPolicy="Never",
        tolerations=rig.TOLERATIONS,
    )
    if case.age == "running":
        node.start(manifest)
    for pod in _batch_pods(case.holder):
        node.apply(pod)
    cluster.wait_until(
        lambda: everything.working_set_bytes() > _BATCH_MIB * MIB, 120, "the batch memory"
    )
    # A virtual machine is slow to hand out a page for the first time.
    touched(_TOUCHED_MIB * MIB).close()
    service = node.start(manifest)
    container = rig.quiet(node.cgroup(service, "main"))
    if case.qos_class == "Burstable":
        _score_as_on_a_machine_of_the_nodes_size(node, container)

    allocatable, held, lowest = node.allocatable("memory") or 0, 0, 2**63
    rig.connect(service).close()
    started_at = time.monotonic()
    while held < _TOUCHED_MIB * MIB and rig.processes(container):
        if time.monotonic() - started_at > _TIMEOUT_S:
            raise LabError(f"the service neither filled nor died\n{cluster.describe()}")
        time.sleep(0.01)
        with contextlib.suppress(LabError):  # It has been killed.
            held = max(held, container.memory_bytes())
        lowest = min(lowest, allocatable - everything.working_set_bytes())
    rate = held / (time.monotonic() - started_at) / 1e6
    time.sleep(2)  # for kubelet to evict it, if it is going to
    lives = bool(rig.processes(container)) and rig.is_undisturbed(node, service)
    cluster.remove_workloads()
    outcome = "lives" if lives else "KILLED"
    say(f"{case}: {outcome}; {rate:.0f} MB/s, down to {lowest // MIB} MiB available")
    return {
        "case": str(case),
        "lives": lives,
        "megabytes_per_s": rate,
        "lowest_available_mib": lowest / MIB,
    }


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
    for pid in rig.processes(container):
        Path(f"/proc/{pid}/oom_score_adj").write_text(str(score))
