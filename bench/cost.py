"""What the agent costs a full node and the API server, at rest and when it starts."""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from bench import footprint
from bench.api_meter import ApiMeter
from bench.benchmark import Benchmark
from bench.network import wait_until_shaped
from bench.rig import quiet
from lab import names, released, workloads
from lab.agents import Agent, ProcessAgent
from lab.api import Json
from lab.errors import LabError
from lab.kernel import Cgroup
from lab.layout import LINK_MBPS
from lab.story import Figure, Say

SHIPPED_CONFIG: Json = {"globalConfig": {}}
_START_UP_S = 12
_LIMIT = workloads.batch(15, "16Mi")


@dataclass(frozen=True)
class Settings:
    pods: int = 110  # half of them BE
    settle_s: int = 110  # The offer looks back 100 s.
    rest_s: int = 120
    starts: int = 5
    turns: int = 2  # Beside the last release.
    turn_s: int = 60  # That one reads every pod again about once in this time.


def _seconds_to_enforce(agent: Agent, pod: Cgroup, *flags: str) -> float:
    """From starting the process, on a node that lost its ledger and one pod's limit."""
    agent.reset()
    name, unlimited = ("memory.limit_in_bytes", "-1") if pod.version == 1 else ("memory.max", "max")
    pod.write(name, unlimited)
    pod, started_at = quiet(pod), time.monotonic()
    agent.start(*flags, wait=False)
    while pod.memory_limit_bytes() is None:
        if time.monotonic() - started_at > 30:
            raise LabError(f"the limit was not set again:\n{agent.log()}")
        time.sleep(0.005)
    return time.monotonic() - started_at


def _beside_the_release(agent: Agent, pod: Cgroup, settings: Settings, say: Say) -> Json:
    """The start, and CPU in percent of a core, with no shaping. The two agents take turns."""
    agent.node.annotate({names.BANDWIDTH_ANNOTATION: None})
    agent.node.cluster.wait_until(
        lambda: names.IFB_DEVICE not in agent.node.interfaces(), 60, "the shaping to go"
    )
    agent.stop()
    found: dict[str, list[float]] = {"release": [], "agent": []}
    starts_s: dict[str, list[float]] = {"release": [], "agent": []}
    with tempfile.TemporaryDirectory() as folder:
        old = ProcessAgent(agent.node, released.unpack(Path(folder)))
        for name, each in (("release", old), ("agent", agent)) * settings.turns:
            starts_s[name].append(_seconds_to_enforce(each, pod))
            try:
                time.sleep(_START_UP_S)
                cost = footprint.measure(each, {name: footprint.pid_of(each)}, settings.turn_s)
            finally:
                each.stop()
            found[name].append(cost[name]["cpu_percent"])
            say(f"With no shaping, the {name} takes {found[name][-1]:.3f}% of a core")
    return {"unshaped": found, "unshaped_starts_s": starts_s}


def _measure(agent: Agent, settings: Settings, say: Say) -> Json:
    node, cluster, batch_count = agent.node, agent.node.cluster, settings.pods // 2
    meter = ApiMeter(cluster)
    flag = f"--kubeconfig={meter.kubeconfig}"
    cluster.configure(SHIPPED_CONFIG)
    node.annotate({names.BANDWIDTH_ANNOTATION: str(LINK_MBPS)})
    node.label({names.OVERSUBSCRIPTION_LABEL: "true"})
    agent.start(flag)
    say(f"Starting {settings.pods} pods")
    online = workloads.pod("online", level="LS", requests={"cpu": "10m", "memory": "16Mi"})
    batch = workloads.pod("batch", level="BE", requests=_LIMIT, limits=_LIMIT)
    node.start(workloads.deployment(batch, batch_count), timeout_s=600)
    node.start(workloads.deployment(online, settings.pods - batch_count), timeout_s=600)
    wait_until_shaped(agent, batch_count)
    settled_at = time.monotonic() + settings.settle_s
    cgroups = [node.cgroup(pod) for pod in cluster.pods("batch")]
    time.sleep(max(0, settled_at - time.monotonic()))

    say("At rest")
    meter.since_last_call()
    logged = len(agent.log().splitlines())
    raw = footprint.beside_bare_loop(agent, cgroups, settings.rest_s)
    raw |= {"rest_s": settings.rest_s, "logged": agent.log().splitlines()[logged:]}
    requests = {"at rest": meter.since_last_call()}
    say("A ConfigMap edit")
    cluster.configure(
        {"globalConfig": {"overSubscriptionConfig": {"overSubscriptionTypes": "cpu"}}}
    )
    time.sleep(5)
    requests["for a ConfigMap edit that changes the offer"] = meter.since_last_call()
    cluster.configure(SHIPPED_CONFIG)
    say("Restarts")
    starts_s = [_seconds_to_enforce(agent, cgroups[-1], flag) for _ in range(settings.starts - 1)]
    time.sleep(5)
    meter.since_last_call()
    starts_s.append(_seconds_to_enforce(agent, cgroups[-1], flag))
    time.sleep(5)
    requests["for a restart"] = meter.since_last_call()
    started_at = time.monotonic()
    subprocess.run([sys.executable, "-c", ""], check=True)
    bare_start_s = time.monotonic() - started_at
    raw |= _beside_the_release(agent, cgroups[-1], settings, say)
    return raw | {"requests": requests, "starts_s": starts_s, "bare_start_s": bare_start_s}


def _figures(raw: Json) -> Iterator[Figure]:
    agent, bare = raw["agent"], raw["bare loop"]
    yield Figure("The agent's CPU", agent["cpu_percent"], "% of a core", high=1)
    yield Figure("  the bare loop's", bare["cpu_percent"], "% of a core")
    now, before = (statistics.mean(raw["unshaped"][name]) for name in ("agent", "release"))
    yield Figure("  with no shaping", now, "% of a core")
    yield Figure("  the last release's, with no shaping", before, "% of a core")
    yield Figure("  against that release", now / before, "times", high=1)
    yield Figure("The agent's memory", agent["resident_mib"], "MiB", high=72)
    yield Figure("  the bare loop's", bare["resident_mib"], "MiB")
    yield Figure("Start to first enforcement, longest", max(raw["starts_s"]), "s", high=2)
    for name, starts_s in raw["unshaped_starts_s"].items():
        yield Figure(f"  the {name}, in turns, shortest", min(starts_s), "s")
    yield Figure("  Python's own start", raw["bare_start_s"], "s")
    yield Figure(f"Log lines in {raw['rest_s']} s at rest", len(raw["logged"]), high=0)
    for when, counts in raw["requests"].items():
        for kind, count in counts.items():
            # A watch is renewed every few minutes. A restart's lists show that the meter counts.
            high = 0 if when == "at rest" and kind != "watch" else float("inf")
            low = 3 if (when, kind) == ("for a restart", "read") else -float("inf")
            yield Figure(f"API requests {when}: {kind}", count, low=low, high=high)


BENCHMARK = Benchmark(
    "cost",
    Settings(),
    Settings(pods=10, settle_s=5, rest_s=10, starts=2, turns=1, turn_s=10),
    _measure,
    _figures,
)
