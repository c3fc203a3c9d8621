"""A BE pod that grows fast on a node that online pods have filled, and the other way round."""

import contextlib
import itertools
import os
import signal
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from bench import growing_service, rig
from bench.benchmark import Benchmark, percentile
from bench.programs.grower import touched
from bench.rig import MIB
from lab import names, workloads
from lab.agents import Agent
from lab.api import Json
from lab.errors import LabError
from lab.kernel import Cgroup
from lab.layout import run_dir
from lab.node import Node
from lab.story import Figure, Say

_PLAIN, _STUBBORN, _BUDGET, _API_DOWN = _CASES = (
    "plain",
    "ignores SIGTERM",
    "disruption budget",
    "API server down",
)
_BASELINE = "without Pumice"
# Without Pumice the cache is the victim: it has no request, and the BE pod never gets as large.
_ONLINE = {"cache": (1400, {}), "service": (800, {"memory": "850Mi"})}
_RESERVE_BYTES = 256 * MIB  # the default, on a node of this size
_MOST_BYTES = 2048 * MIB  # over twice what is free
_SAMPLE_S, _TIMEOUT_S = 0.01, 30


@dataclass(frozen=True)
class Settings:
    tries: int = 4  # Under each policy, like the next.
    service_tries: int = 8  # One of each case.
    baseline_tries: int = 3
    megabytes_per_s: int = 500
    hold_s: int = 5  # for how long a pod that cannot be evicted is watched


class _Sample(NamedTuple):
    at_s: float
    available_bytes: int
    grower_bytes: int


class _OnlinePods:
    def __init__(self, node: Node) -> None:
        self._node = node
        node.cluster.remove_workloads()
        self._pods = [self._start(name, *size) for name, size in _ONLINE.items()]
        cgroups = (node.cgroup(pod, "main") for pod in self._pods)
        self._processes = [(cgroup, rig.processes(cgroup)) for cgroup in cgroups]

    def lost_a_process(self) -> bool:
        return any(rig.processes(cgroup) != pids for cgroup, pids in self._processes)

    def are_unharmed(self) -> bool:
        running = all(rig.is_undisturbed(self._node, pod) for pod in self._pods)
        return running and not self.lost_a_process()

    def _start(self, name: str, mebibytes: int, requests: dict[str, str]) -> Json:
        script = workloads.hold_memory(mebibytes)
        pod = self._node.start(
            workloads.pod(name, script, level="LS", requests=requests, tolerations=rig.TOLERATIONS)
        )
        cgroup = rig.quiet(self._node.cgroup(pod))
        self._node.cluster.wait_until(
            lambda: cgroup.memory_bytes() >= mebibytes * MIB, 120, f"{name} to fill"
        )
        return pod


@contextlib.contextmanager
def _api_server_stopped() -> Iterator[None]:
    pid = int((run_dir() / "kube-apiserver.pid").read_text())
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def _samples(everything: Cgroup, grower: Cgroup, allocatable_bytes: int) -> Iterator[_Sample]:
    started_at = time.monotonic()
    while (at_s := time.monotonic() - started_at) < _TIMEOUT_S:
        grower_bytes = 0
        with contextlib.suppress(LabError):  # It has gone.
            grower_bytes = grower.memory_bytes()
        yield _Sample(at_s, allocatable_bytes - everything.working_set_bytes(), grower_bytes)
        time.sleep(_SAMPLE_S)


def _try(node: Node, online: _OnlinePods, case: str, settings: Settings) -> Json:
    cluster = node.cluster
    arguments = (settings.megabytes_per_s * 10**6, _MOST_BYTES, int(case == _STUBBORN))
    spec = {"restartPolicy": "Never", "tolerations": rig.TOLERATIONS}
    if case == _BUDGET:
        cluster.apply(workloads.disruption_budget("grower", 1))
    pod = node.start(rig.python_pod(node, "grower", "grower", *arguments, level="BE", **spec))
    cgroups = rig.quiet(node.pods_cgroup()), rig.quiet(node.cgroup(pod))
    container, allocatable_bytes = node.cgroup(pod, "main"), node.allocatable("memory") or 0
    # A virtual machine is slow to hand out a page for the first time.
    touched(allocatable_bytes - cgroups[0].working_set_bytes()).close()

    samples, entered_at_s, ended_at_s = [], None, None
    hold_s = settings.hold_s if case in (_BUDGET, _API_DOWN) else _TIMEOUT_S
    with _api_server_stopped() if case == _API_DOWN else contextlib.nullcontext():
        rig.connect(pod).close()
        for sample in _samples(*cgroups, allocatable_bytes):
            samples.append(sample)
            if entered_at_s is None and sample.available_bytes < _RESERVE_BYTES:
                entered_at_s = sample.at_s
            if not rig.processes(container):
                ended_at_s = sample.at_s
                break
            if online.lost_a_process() or sample.at_s > (entered_at_s or _TIMEOUT_S) + hold_s:
                break
    if entered_at_s is None:
        raise LabError(f"the BE pod never reached the reserve\n{cluster.describe()}")
    is_spared = case == _BUDGET and rig.is_undisturbed(node, pod)
    cluster.delete("Pod", "grower", grace_s=1)
    cluster.delete("PodDisruptionBudget", "grower")
    cluster.wait_until(lambda: not cluster.find("Pod", "grower"), 60, "the BE pod to go")
    return {
        "case": case,
        "unharmed": online.are_unharmed(),
        "spared": is_spared,
        "ended_after_s": None if ended_at_s is None else ended_at_s - entered_at_s,
        **_summary(samples, entered_at_s),
        "samples": samples,
    }


def _summary(samples: list[_Sample], entered_at_s: float) -> dict[str, float]:
    peak_bytes = max(each.grower_bytes for each in samples)
    stopped = next(each for each in samples if each.grower_bytes >= peak_bytes - MIB)
    # The rate that counts is that of the last stretch before the reserve.
    approach = [
        each
        for each in samples
        if each.at_s <= entered_at_s and each.available_bytes < 2 * _RESERVE_BYTES
    ]
    first, last = approach[0], approach[-1]
    elapsed_s = max(last.at_s - first.at_s, _SAMPLE_S)
    return {
        "megabytes_per_s": (last.grower_bytes - first.grower_bytes) / elapsed_s / 1e6,
        "stopped_after_ms": 1000 * (stopped.at_s - entered_at_s),
        "lowest_available_mib": min(each.available_bytes for each in samples) / MIB,
    }


def _measure(agent: Agent, settings: Settings, say: Say) -> Json:
    node, bytes_per_s = agent.node, settings.megabytes_per_s * 10**6
    growths = list(itertools.islice(itertools.cycle(growing_service.CASES), settings.service_tries))
    services = growing_service.measure(node, rig.POLICIES, growths, bytes_per_s, say)
    # The online pods alone are over the default watermark, at which a BE pod could be evicted
    # before it grows. That leaves the fast path on its own.
    node.cluster.configure(
        {"globalConfig": {"evictingConfig": {"evictingMemoryHighWatermark": 200}}}
    )
    node.label({names.OVERSUBSCRIPTION_LABEL: "true"})
    cases = [_CASES[number % len(_CASES)] for number in range(settings.tries)]
    online, tries = None, list[Json]()
    # The baseline is last: after an eviction, kubelet reports memory pressure for minutes.
    planned = [
        *itertools.product(rig.POLICIES, cases),
        *[("", _BASELINE)] * settings.baseline_tries,
    ]
    for policy, case in planned:
        if not tries or policy != tries[-1]["policy"]:
            if agent.running():
                agent.stop()
            if policy:
                agent.start(f"--oversubscription-policy={policy}")
            online = None
        online = online or _OnlinePods(node)
        result = _try(node, online, case, settings) | {"policy": policy}
        tries.append(result)
        say(
            f"{policy} {case}: online pods {'unharmed' if result['unharmed'] else 'HARMED'}; "
            f"{result['megabytes_per_s']:.0f} MB/s for {result['stopped_after_ms']:.0f} ms into "
            f"the reserve, down to {result['lowest_available_mib']:.0f} MiB"
        )
        if not result["unharmed"]:
            online = None
    alone = growing_service.baseline(node, settings.baseline_tries, bytes_per_s, say)
    return {
        "megabytes_per_s": settings.megabytes_per_s,
        "tries": tries,
        "services": services,
        "services_without": alone,
    }


def _figures(raw: Json) -> Iterator[Figure]:
    def column(key: str, *cases: str) -> list[float]:
        return [each[key] for each in raw["tries"] if each["case"] in cases]

    def every(what: str, outcomes: list[float]) -> Figure:
        count = len(outcomes)
        return Figure(what, sum(outcomes), f"of {count} tries", low=count, high=count)

    yield every("No online pod harmed", column("unharmed", *_CASES))
    for policy in rig.POLICIES:
        own = [each["unharmed"] for each in raw["tries"] if each["policy"] == policy]
        yield every(f"  under {policy}", own)
    for case in _CASES:
        yield every(f"  {case}", column("unharmed", case))
    baseline = column("unharmed", _BASELINE)
    # Unless something is harmed without the agent, the tries with it show nothing.
    yield Figure(
        f"  {_BASELINE}", sum(baseline), f"of {len(baseline)} tries", high=len(baseline) - 1
    )
    yield every("The disruption budget held", column("spared", _BUDGET))
    rates, least = column("megabytes_per_s", *_CASES), 0.9 * raw["megabytes_per_s"]
    yield Figure("Growth, median", percentile(rates, 50), "MB/s", low=least)
    yield Figure("  slowest try", min(rates), "MB/s")
    stops_ms = column("stopped_after_ms", *_CASES)
    yield Figure("From the reserve until growth stops, longest", max(stops_ms), "ms", high=1000)
    yield Figure("  median", percentile(stops_ms, 50), "ms")
    for case in (_PLAIN, _STUBBORN):
        ends_s = [each or float("inf") for each in column("ended_after_s", case)]
        yield Figure(
            f"From the reserve until it ends, {case}, longest", percentile(ends_s, 100), "s"
        )
    yield Figure("Lowest available memory", min(column("lowest_available_mib", *_CASES)), "MiB")
    yield Figure(f"  {_BASELINE}", min(column("lowest_available_mib", _BASELINE)), "MiB")
    yield from growing_service.figures(raw["services"], raw["services_without"], least)


BENCHMARK = Benchmark(
    "memory",
    Settings(),
    Settings(tries=4, service_tries=2, baseline_tries=1, hold_s=2),
    _measure,
    _figures,
    needs_python=True,
)
