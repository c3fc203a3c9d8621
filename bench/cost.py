"""What the agent costs a full node and the API server, at rest and when it starts."""

import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass

from bench import footprint
from bench.api_meter import ApiMeter
from bench.benchmark import Benchmark
from bench.network import wait_until_shaped
from bench.rig import quiet
from lab import names, workloads
from lab.agents import Agent
from lab.api import Json
from lab.errors import LabError
from lab.kernel import Cgroup
from lab.layout import LINK_MBPS
from lab.story import Figure, Say

SHIPPED_CONFIG: Json = {"globalConfig": {}}
_LIMIT = workloads.batch(15, "16Mi")


@dataclass(frozen=True)
class Settings:
    pods: int = 110  # half of them BE
    settle_s: int = 110  # The offer looks back 100 s.
    rest_s: int = 120
    starts: int = 5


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
    return raw | {"requests": requests, "starts_s": starts_s, "bare_start_s": bare_start_s}


def _figures(raw: Json) -> Iterator[Figure]:
    agent, bare = raw["agent"], raw["bare loop"]
    yield Figure("The agent's CPU", agent["cpu_percent"], "% of a core", high=1)
    yield Figure("  the bare loop's", bare["cpu_percent"], "% of a core")
    yield Figure("The agent's memory", agent["resident_mib"], "MiB", high=72)
    yield Figure("  the bare loop's", bare["resident_mib"], "MiB")
    yield Figure("Start to first enforcement, longest", max(raw["starts_s"]), "s", high=2)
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
    Settings(pods=10, settle_s=5, rest_s=10, starts=2),
    _measure,
    _figures,
)
