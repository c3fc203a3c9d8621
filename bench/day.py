"""A day in miniature, under each policy: a night, a CPU peak with a rollout, and a memory peak.

The service is two replicas of Redis. Beside it is an endless queue of Jobs that compress data.
"""

import contextlib
import os
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from statistics import geometric_mean, median
from typing import ClassVar

from bench import debian_pods, rig, steal
from bench.benchmark import Benchmark, percentile
from bench.control_plane import control_plane_last
from bench.open_loop import Client, Request
from lab import names, workloads
from lab.agents import Agent
from lab.api import Json
from lab.errors import LabError
from lab.node import Node
from lab.story import Figure, Say

SOLO, NO_AGENT, FILL = "solo", "no agent", "fill"
_POLICIES = ("extend", "peak", FILL)
_ROLLOUT = "rollout"
_REPLICAS, _REQUEST_US = 2, 2000
_QUIET_INTERVAL_US, _PEAK_INTERVAL_US = 11_300, 3100
_WARM_UP_S = 5
_BASE_MIB, _PEAK_MIB = 100, 400
# Two short days of one set-up differ by about this much.
_MOST_P99_RATIO = 1.25
_MOST_WHOLE_P99_RATIO = 2  # One bad second can decide that of a whole day.
_JOB_MILLICORES, _JOB_MIB, _QUEUED_JOBS = 400, 100, 6


@dataclass(frozen=True)
class Settings:
    phase_s: int = 20


class _Service:
    request: ClassVar[Request | None] = None  # Every day gets the same, or they could not compare.

    def __init__(self, node: Node, phase_s: int, stack: contextlib.ExitStack) -> None:
        self._node, self._stack = node, stack
        requests = {"cpu": "450m", "memory": f"{_PEAK_MIB + 20}Mi"}  # Old and new fit together.
        pod = debian_pods.pod(
            "service", debian_pods.REDIS, debian_pods.redis_root(), requests=requests
        )
        # An old replica serves on until the peak is over.
        pod["spec"]["terminationGracePeriodSeconds"] = phase_s
        pod["spec"]["containers"][0]["lifecycle"] = {
            "preStop": {"sleep": {"seconds": phase_s // 2}}
        }
        manifest = workloads.deployment(pod, _REPLICAS)
        manifest["spec"]["strategy"] = {
            "rollingUpdate": {"maxSurge": _REPLICAS, "maxUnavailable": 0}
        }
        node.start(manifest)
        self._uids: set[str] = set()
        self.connect()
        self._request = self.request or debian_pods.lua_loop(_REQUEST_US)(self._clients[0])
        _Service.request = self._request

    def connect(self) -> None:
        """To the replicas that are new since the last call."""

        def replicas() -> list[Json] | None:
            running = self._node.cluster.pods("service", "Running")
            new = [pod for pod in running if pod["metadata"]["uid"] not in self._uids]
            return new if len(new) == _REPLICAS else None

        self.pods = self._node.cluster.wait_until(replicas, 120, "the service's replicas")
        self._uids |= {pod["metadata"]["uid"] for pod in self.pods}
        self._clients: list[Client] = [
            self._stack.enter_context(debian_pods.connect(pod)) for pod in self.pods
        ]
        self.hold("base", _BASE_MIB)

    def hold(self, key: str, mebibytes: int) -> None:
        size = mebibytes * rig.MIB
        for client in self._clients:
            client.run(Request(f"SETRANGE {key} {size - 1} x\r\n".encode(), b"\r\n"), 1, 0)

    def serve(self, interval_us: int, duration_s: float) -> list[list[int]]:
        """The latencies in each second, in microseconds, but for stalls of the whole machine."""
        with steal.stalls() as stalls, ThreadPoolExecutor(_REPLICAS) as pool:
            # Not in step, so that each pair of requests meets in a different way.
            runs = [
                pool.submit(client.trace, self._request, interval_us + 37 * number, duration_s)
                for number, client in enumerate(self._clients)
            ]
        seconds: list[list[int]] = [[] for _ in range(round(duration_s))]
        for trace in (run.result() for run in runs):
            for number, (sent_at_ns, latency_us) in enumerate(trace):
                if not any(sent_at_ns in stall for stall in stalls):
                    seconds[number * len(seconds) // len(trace)].append(latency_us)
        if not any(seconds):
            raise LabError("the hypervisor kept stalling this machine, so no request was timed")
        return [second for second in seconds if second]

    def roll_out(self) -> None:
        change = {"spec": {"template": {"metadata": {"annotations": {"version": "2"}}}}}
        self._node.cluster.patch("Deployment", "service", change)


def _queue(settings: Settings) -> Json:
    limits = workloads.batch(_JOB_MILLICORES, f"{_JOB_MIB}Mi")
    # None ends before the rollout. In the peak, one container's start delays hundreds of requests
    # with or without Pumice, so chance would decide the comparison.
    least_s = _WARM_UP_S + settings.phase_s * 3 // 2 + 2
    script = (
        f"{workloads.hold_memory(_JOB_MIB * 3 // 4)} & "
        f"timeout $(({least_s} + RANDOM % {settings.phase_s})) cat /dev/urandom | gzip >/dev/null"
    )
    pod = workloads.pod("job", script, level="BE", limits=limits)
    return workloads.job(pod, completions=1000, parallelism=_QUEUED_JOBS, backoffLimit=1000)


def live_a_day(agent: Agent, policy: str, settings: Settings, say: Say) -> Json:
    """With SOLO for a policy there is no Job. With NO_AGENT the Jobs have all of the node."""
    node, cluster, phase_s = agent.node, agent.node.cluster, settings.phase_s
    phases: Json = {}

    def serve(phase: str, interval_us: int, duration_s: float) -> None:
        say(f"{policy}: the {phase}")
        started_at, idle_s = time.monotonic(), rig.idle_s()
        latencies_us = service.serve(interval_us, duration_s)
        seconds, idle_s = time.monotonic() - started_at, rig.idle_s() - idle_s
        phases[phase] = {"latencies_us": latencies_us, "seconds": seconds, "idle_s": idle_s}

    def evictions(cause: str = "") -> int:
        found = (e for e in cluster.objects("Event") if e["reason"] == "Evicted")
        return sum(
            e["involvedObject"]["uid"] not in earlier and cause in e["message"] for e in found
        )

    earlier = {each["involvedObject"].get("uid") for each in cluster.objects("Event")}
    with contextlib.ExitStack() as stack:
        service = _Service(node, phase_s, stack)
        if policy == NO_AGENT:
            node.publish(workloads.batch(node.allocatable("cpu"), "1Gi"))
        elif policy != SOLO:
            node.label({names.OVERSUBSCRIPTION_LABEL: "true"})
            agent.start(f"--oversubscription-policy={policy}")
        if policy != SOLO:
            node.apply(_queue(settings))
            service.serve(_QUIET_INTERVAL_US, _WARM_UP_S)  # The first Jobs start.
        stack.enter_context(control_plane_last())
        serve("night", _QUIET_INTERVAL_US, phase_s)
        serve("CPU peak", _PEAK_INTERVAL_US, phase_s / 2)
        service.roll_out()
        serve(_ROLLOUT, _PEAK_INTERVAL_US, phase_s / 2)
        service.connect()
        refusals = [e for pod in service.pods for e in cluster.events(pod, "FailedScheduling")]
        service.hold("peak", _PEAK_MIB - _BASE_MIB)
        serve("memory peak", _QUIET_INTERVAL_US, phase_s)
    seconds, idle_s = (sum(each[key] for each in phases.values()) for key in ("seconds", "idle_s"))
    job = cluster.find("Job", "job")
    result = {
        "phases": phases,
        "log": agent.log(),
        "busy_percent": 100 - 100 * idle_s / seconds / (os.cpu_count() or 1),
        "rollout_refusals": len(refusals),
        "evictions": evictions(),
        "cpu_evictions": evictions("cpu"),
        "completed_jobs": job["status"].get("succeeded", 0) if job else 0,
    }
    cluster.reset()
    agent.reset()
    node.reset()
    return result


def _measure(agent: Agent, settings: Settings, say: Say) -> Json:
    return {each: live_a_day(agent, each, settings, say) for each in (SOLO, NO_AGENT, *_POLICIES)}


def _p99_ms(day: Json, *phases: str) -> float:
    """By default of all but the rollout, where starting containers would hide everything else."""
    chosen = phases or day["phases"].keys() - {_ROLLOUT}
    seconds = (second for phase in chosen for second in day["phases"][phase]["latencies_us"])
    return percentile((us for second in seconds for us in second), 99) / 1000


def _usual_p99_ms(day: Json) -> float:
    """That of each phase's median second. One stall of the machine can triple a whole day's."""
    phases = (each["latencies_us"] for name, each in day["phases"].items() if name != _ROLLOUT)
    return geometric_mean(median(percentile(s, 99) for s in phase) for phase in phases) / 1000


def figures_of(policy: str, days: Json) -> list[Figure]:
    """`days` also has those of SOLO and NO_AGENT."""
    day, solo, bare = days[policy], days[SOLO], days[NO_AGENT]

    def target(**bounds: float) -> Json:
        return bounds if policy == FILL else {}

    return [
        Figure(f"{policy}: node busy", day["busy_percent"], "%", **target(low=90)),
        Figure("  the service's p99", _p99_ms(day) / _p99_ms(solo), "x solo"),
        *(
            Figure(f"    in the {phase}", _p99_ms(day, phase) / _p99_ms(solo, phase), "x solo")
            for phase in day["phases"]
        ),
        Figure(
            "  that p99",
            _p99_ms(day) / _p99_ms(bare),
            "x no agent",
            **target(high=_MOST_WHOLE_P99_RATIO),
        ),
        Figure(
            "    in a usual second",
            _usual_p99_ms(day) / _usual_p99_ms(bare),
            "x no agent",
            **target(high=_MOST_P99_RATIO),
        ),
        Figure("  new replicas that waited", day["rollout_refusals"], **target(high=0)),
        Figure("  Jobs completed", day["completed_jobs"]),
        Figure("  Jobs lost to the CPU peak", day["cpu_evictions"], **target(high=0)),
        Figure("  Jobs lost in all", day["evictions"]),
    ]


def _figures(raw: Json) -> Iterator[Figure]:
    yield Figure("solo: node busy", raw[SOLO]["busy_percent"], "%")
    yield Figure("  the service's p99", _p99_ms(raw[SOLO]), "ms")
    for policy in (NO_AGENT, *_POLICIES):
        yield from figures_of(policy, raw)


QUICK = Settings(phase_s=6)
BENCHMARK = Benchmark("day", Settings(), QUICK, _measure, _figures, prepare=debian_pods.redis_root)
