"""For how long a new pod and its containers are without their quota and memory limit."""

import math
import sys
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from bench.benchmark import Benchmark, percentile
from bench.limit_watch import LimitWatch
from bench.rig import MIB
from lab import names, workloads
from lab.agents import Agent
from lab.api import Json
from lab.daemonset import DaemonSetAgent
from lab.node import Node
from lab.story import Figure, Say

_SIZES = ((60, 40), (40, 24))  # Of each container, in millicores and MiB.
_INSTALLED, _NATIVE = "batch limits, by the DaemonSet", "native limits, by kubelet"

_Delays = list[float | None]  # Of a pod, and then of each container.


@dataclass(frozen=True)
class Settings:
    pods: int = 100  # of each kind
    at_once: int = 5
    pods_a_turn: int = 25


def _container(number: int, kind: str) -> Json:
    millicores, mebibytes = _SIZES[number]
    requests = limits = workloads.batch(millicores, f"{mebibytes}Mi")
    if kind == _NATIVE:  # Small requests leave room for the next wave.
        requests, limits = {"cpu": "10m"}, {"cpu": f"{millicores}m", "memory": f"{mebibytes}Mi"}
    return workloads.container(f"part-{number}", requests=requests, limits=limits)


def _container_ids(pod: Json) -> list[str]:
    return [each["containerID"].partition("://")[2] for each in pod["status"]["containerStatuses"]]


def _wave(node: Node, watch: LimitWatch, kind: str, numbers: range) -> list[_Delays]:
    """Start pods together. They are still being removed while the next wave starts."""
    level = "LS" if kind == _NATIVE else "BE"
    pod_names = [f"{level.lower()}-{number}" for number in numbers]
    for name in pod_names:
        pod = workloads.pod(name, level=level)
        pod["spec"]["containers"] = [_container(number, kind) for number in range(len(_SIZES))]
        node.apply(pod)
    pods = [node.cluster.wait_running(name)[0] for name in pod_names]
    delays_ms = [watch.delays_ms(pod["metadata"]["uid"], _container_ids(pod)) for pod in pods]
    for name in pod_names:
        node.cluster.delete("Pod", name, grace_s=1)
    return delays_ms


def _turn(
    agent: Agent, watch: LimitWatch, kind: str, numbers: range, at_once: int
) -> list[_Delays]:
    node = agent.node
    agent.start()
    node.cluster.wait_until(lambda: node.allocatable(names.BATCH_CPU), 60, "an offer")
    waves = (numbers[first : first + at_once] for first in range(0, len(numbers), at_once))
    delays_ms = [each for wave in waves for each in _wave(node, watch, kind, wave)]
    node.cluster.remove_workloads()
    agent.stop()
    return delays_ms


def _measure(agent: Agent, settings: Settings, say: Say) -> Json:
    node = agent.node
    node.label({names.OVERSUBSCRIPTION_LABEL: "true"})
    watch = LimitWatch(node.pods_cgroup(), [(m * 100, size * MIB) for m, size in _SIZES])
    sys.setswitchinterval(0.0002)  # The watching thread must not wait for this one.
    raw: Json = defaultdict(list)
    with ThreadPoolExecutor(1) as pool:
        installed = DaemonSetAgent(node)
        agents = {_INSTALLED: installed, _NATIVE: agent}
        watching = pool.submit(watch.run)
        try:
            for first in range(0, settings.pods, settings.pods_a_turn):
                numbers = range(first, min(first + settings.pods_a_turn, settings.pods))
                for kind, each in agents.items():
                    raw[kind] += _turn(each, watch, kind, numbers, settings.at_once)
                say(f"{numbers.stop} pods of each kind")
        finally:
            watch.stop.set()
            installed.reset()
        watching.result()
    return raw


def _figures(raw: Json) -> Iterator[Figure]:
    for kind, pods in raw.items():
        for what, part in (("pods", slice(1)), ("containers", slice(1, None))):
            measured = [each for pod in pods for each in pod[part]]
            delays_ms = [math.inf if each is None else each for each in measured]
            high = 100 if kind == _INSTALLED else math.inf
            yield Figure(f"Until {kind}, {what}: p99", percentile(delays_ms, 99), "ms", high=high)
            yield Figure("  p50", percentile(delays_ms, 50), "ms")
            yield Figure("  longest", max(delays_ms), "ms")
            unit = f"of {len(measured)} {what}"
            yield Figure("  Ready without them", measured.count(None), unit, low=0, high=0)


BENCHMARK = Benchmark("start", Settings(), Settings(pods=10), _measure, _figures, needs_python=True)
