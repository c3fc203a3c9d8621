"""A stream of ordinary Jobs under `prefer`, beside a service that is rolled out each minute.

The service requests 1300Mi and uses 150, except in one peak. The same stream runs with no Pumice,
and then with no rollout, since the Jobs request the room that a new replica would need.
"""

import contextlib
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from agent.policy.options import Options
from bench import rig
from bench.benchmark import Benchmark
from ctl.simulate import events
from ctl.simulate.model import Outcome, Scenario, Trace
from ctl.simulate.replay import replay
from lab import names, webhook, workloads
from lab.agents import Agent
from lab.api import Json
from lab.errors import LabError
from lab.node import Node
from lab.release import Release
from lab.story import Figure, Say

NO_PUMICE, PUMICE = "no Pumice", "README's install"
SERVICE_MIB, USUAL_MIB, JOB_MIB = 1300, 150, 270
ROLLOUT_EVERY_S, PEAK_S, JOB_EVERY_S, JOB_CPU_S, JOB_SLEEP_S = 60, 43, 8, 4, 40
_FALLBACK_S, _ROLLOUT_S = 120, 4
_NODE_MIB, _PEAK_MIB, _JOB_MILLICORES = 3072, SERVICE_MIB - USUAL_MIB - 50, 100


@dataclass(frozen=True)
class Settings:
    minutes: int = 6


def service() -> Json:
    """It takes nearly all of its request while the file /tmp/peak exists."""
    peak = workloads.grow_memory(_PEAK_MIB).replace(
        workloads.IDLE, "while [ -e /tmp/peak ]; do sleep 1; done"
    )
    script = (
        f"{workloads.hold_memory(USUAL_MIB)} & "
        f"while :; do until [ -e /tmp/peak ]; do sleep 0.5; done; {peak}; done"
    )
    requests = {"cpu": "200m", "memory": f"{SERVICE_MIB}Mi"}
    return workloads.deployment(workloads.pod("service", script, requests=requests))


@contextlib.contextmanager
def peak(node: Node) -> Iterator[None]:
    pod = max(
        node.cluster.pods("service", "Running"), key=lambda p: p["metadata"]["creationTimestamp"]
    )
    node.cluster.exec(pod, "touch /tmp/peak")
    yield
    if not rig.is_undisturbed(node, pod):
        raise LabError(f"the service did not live through its peak\n{node.cluster.describe()}")
    node.cluster.exec(pod, "rm /tmp/peak")


def _peak_from_s(minutes: int) -> int:
    return minutes // 2 * ROLLOUT_EVERY_S + 12


def _job(number: int) -> Json:
    work = workloads.spikes(JOB_CPU_S * 250, JOB_SLEEP_S * 250)
    script = f"{workloads.hold_memory(JOB_MIB - 15)} & " + work.replace(
        "while :; do sleep", "for _ in 1 2 3 4; do sleep"
    )
    requests = {"cpu": f"{_JOB_MILLICORES}m", "memory": f"{JOB_MIB}Mi"}
    pod = workloads.pod(f"job-{number}", script, requests=requests)
    return workloads.job(pod, backoffLimit=0)


def _follow_pods(node: Node, pods: dict[str, Json], stop: threading.Event) -> None:
    """Keeps the last that was seen of each Job's pod, since an evicted one is soon gone."""
    while not stop.wait(1):
        listed = node.cluster.objects("Pod")
        for uid in pods.keys() - {pod["metadata"]["uid"] for pod in listed}:
            pods[uid].setdefault("left_at", time.time())
        for pod in listed:
            own = pod["metadata"]
            if own["labels"]["app"] != "service":
                seen = pods.setdefault(own["uid"], {"job": own["labels"]["app"], "cpu_s": 0})
                seen |= {"phase": pod["status"]["phase"], "started": pod["status"].get("startTime")}
                seen["is_converted"] = webhook.is_converted(pod)
                if "deletionTimestamp" in own:
                    seen.setdefault("left_at", time.time())
                if seen["phase"] == "Running":
                    with contextlib.suppress(LabError, OSError):
                        seen["cpu_s"] = rig.quiet(node.cgroup(pod)).cpu_used_us() / 1e6


def _stream(node: Node, settings: Settings, rolls_out: bool, say: Say) -> Json:
    cluster, total_s = node.cluster, settings.minutes * 60
    peak_from_s = _peak_from_s(settings.minutes)
    time.sleep(15)
    online_percent = (
        100 * node.pods_cgroup().working_set_bytes() / (node.allocatable("memory") or 1)
    )
    pods, created_at, stop = dict[str, Json](), {}, threading.Event()
    with contextlib.ExitStack() as stack, contextlib.ExitStack() as peaking:
        (follower := threading.Thread(target=_follow_pods, args=(node, pods, stop))).start()
        stack.callback(follower.join)
        stack.callback(stop.set)
        started_at = time.time()
        for second in range(total_s):
            time.sleep(max(0, started_at + second - time.time()))
            if second % JOB_EVERY_S == 0:
                created_at[f"job-{second}"] = time.time()
                node.apply(_job(second))
            if rolls_out and second and second % ROLLOUT_EVERY_S == 0:
                say(f"rollout {second // ROLLOUT_EVERY_S}")
                cluster.kubectl("rollout", "restart", "deployment/service")
            if second == peak_from_s:
                peaking.enter_context(peak(node))
            elif second == peak_from_s + PEAK_S:
                peaking.close()

        def ends() -> list[Json] | None:
            found = [job["status"] for job in cluster.objects("Job")]
            return found if all(each.get("conditions") for each in found) else None

        statuses = cluster.wait_until(ends, total_s, "the last Job")
        time.sleep(2)
    starts = cluster.objects("Event", fields="reason=Started")
    started = {
        name for each in starts if (name := each["involvedObject"]["name"]).startswith("service-")
    }
    cluster.reset()
    return {
        "created_at": created_at,
        "pods": list(pods.values()),
        "online_percent": online_percent,
        "new_replicas": len(started) - 1,
        "minutes": settings.minutes,
        "completed": sum(each.get("succeeded", 0) for each in statuses),
        "peak": [started_at + peak_from_s, started_at + peak_from_s + PEAK_S + 2],
    }


def _measure(agent: Agent, settings: Settings, say: Say) -> Json:
    node = agent.node
    say(NO_PUMICE)
    node.start(service())
    raw = {NO_PUMICE: _stream(node, settings, False, say)}
    say(PUMICE)
    node.start(service())
    prefers = webhook.labelled(node.cluster, "default", {names.BATCH_LABEL: "prefer"})
    with Release(node).as_in_the_readme(), prefers:
        return raw | {PUMICE: _stream(node, settings, True, say)}


def _waits_s(run: Json) -> dict[str, float]:
    """By Job, for how long it had no pod on a node, until the one that completed it."""
    waits_s = {job: -created_at for job, created_at in run["created_at"].items()}
    for pod in run["pods"]:
        if pod["started"]:
            started_at = datetime.fromisoformat(pod["started"]).timestamp()
            waits_s[pod["job"]] += started_at - pod.get("left_at", 0)
    return {job: max(0, each) for job, each in waits_s.items()}  # A start is in whole seconds.


def _simulated(run: Json) -> Outcome:
    """What the replay behind `pumice simulate` makes of the same node, Jobs and events."""
    total_s, percent = run["minutes"] * 60, 100 / _NODE_MIB
    changes = events.spike(_peak_from_s(run["minutes"]), PEAK_S)
    for at_s in range(ROLLOUT_EVERY_S, total_s, ROLLOUT_EVERY_S):
        changes += events.rollout(at_s, _ROLLOUT_S)
    job_percent, job_s = 100 * _JOB_MILLICORES / 2000, JOB_CPU_S + JOB_SLEEP_S
    scenario = Scenario(
        2,
        job_percent,
        job_s,
        JOB_MIB * percent,
        changes=lambda *_: sorted(changes),
        spike_percent=_PEAK_MIB * percent,
        rolled_out_percent=100 * USUAL_MIB * percent / run["online_percent"],
        demand_percent=job_percent * job_s / JOB_EVERY_S,
    )
    # It goes on until the last Job that the lab's stream makes has ended.
    trace = Trace([0, (total_s + job_s - JOB_EVERY_S / 2) / 2], [2, 2], [run["online_percent"]] * 2)
    return replay(trace, scenario, Options(policy="fill"))


def _figures(raw: Json) -> Iterator[Figure]:
    for name, run in raw.items():
        count, waits_s = len(run["created_at"]), _waits_s(run).values()
        yield Figure(f"{name}: Jobs completed, of {count}", run["completed"], low=count)
        yield Figure("  mean wait", sum(waits_s) / len(waits_s), "s")
        yield Figure("  longest wait", max(waits_s), "s")
    run, (first, last) = raw[PUMICE], raw[PUMICE]["peak"]
    lost = [pod for pod in run["pods"] if "left_at" in pod and pod["started"]]
    outside = [pod for pod in lost if not first <= pod["left_at"] <= last]
    total_s = sum(pod["cpu_s"] for pod in run["pods"])
    own, bare = _waits_s(run), _waits_s(raw[NO_PUMICE])
    longer_s = max(own[job] - bare[job] for job in own.keys() & bare.keys())
    done = (pod for pod in run["pods"] if pod["phase"] == "Succeeded" and "left_at" not in pod)
    replayed = _simulated(run)
    # As with no Pumice, a rollout waits while ordinary pods request the room for its replica.
    yield Figure("  new replicas that started", run["new_replicas"], low=run["minutes"] // 2)
    yield Figure("  Jobs completed on batch resources", sum(pod["is_converted"] for pod in done))
    yield Figure("    in the simulator", replayed.completed_jobs)
    yield Figure("  evictions in the peak", len(lost) - len(outside))
    yield Figure("    in the simulator, in all", replayed.evictions)
    yield Figure("  evictions outside it, as for a rollout", len(outside), high=0)
    yield Figure("  CPU time lost in all", 100 * sum(p["cpu_s"] for p in lost) / total_s, "%")
    yield Figure(
        "    outside the peak", 100 * sum(p["cpu_s"] for p in outside) / total_s, "%", high=2
    )
    yield Figure("  the most that a Job waited longer", longer_s, "s", high=_FALLBACK_S)


BENCHMARK = Benchmark("job_stream", Settings(), Settings(3), _measure, _figures, needs_python=True)
