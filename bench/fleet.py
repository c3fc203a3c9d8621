"""How long `pumice fleet` takes on a large cluster, through the real API server's proxy."""

import copy
import json
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from bench.benchmark import Benchmark
from bench.programs import many_agents
from lab import names
from lab.agents import Agent
from lab.api import Json
from lab.boot import daemons
from lab.cluster import Cluster
from lab.commands import run
from lab.daemonset import base_objects
from lab.scheduling import hollow_node
from lab.story import Figure, Say

_FIRST_PORT = 20_000
# kubelet lists up to 50 images, which are most of a real Node's size.
_IMAGES = [
    {"names": [f"registry.example/team/app-{n}@sha256:{n:064}", f"app-{n}:1.0"], "sizeBytes": n + 1}
    for n in range(50)
]


@dataclass(frozen=True)
class Settings:
    nodes: int = 5000
    turns: int = 5


def _add(cluster: Cluster, template: Json, address: str, number: int) -> None:
    name = many_agents.node_name(number)
    labels = {names.OVERSUBSCRIPTION_LABEL: "true"}
    cluster.request("POST", "/api/v1/nodes", hollow_node(name, labels=labels, images=_IMAGES))
    pod = copy.deepcopy(template)
    pod["metadata"]["name"], pod["spec"]["nodeName"] = name, name
    pod["spec"]["containers"][0]["ports"][0]["containerPort"] = _FIRST_PORT + number
    cluster.request("POST", f"/api/v1/namespaces/{names.NAMESPACE}/pods", pod)
    status = {"podIP": address, "conditions": [{"type": "Ready", "status": "True"}]}
    cluster.patch("Pod", name, {"status": status}, names.NAMESPACE, subresource="status")


def _timed(*command: str) -> tuple[float, float, str]:
    def cpu_s() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    started_at, cpu_before_s = time.monotonic(), cpu_s()
    output = run(*command, timeout_s=120)
    return time.monotonic() - started_at, cpu_s() - cpu_before_s, output


def _survey(*flags: str) -> Json:
    took_s, cpu_s, output = _timed(sys.executable, "-m", "ctl", "fleet", "--json", *flags)
    answered = sum(node["reachable"] for node in json.loads(output)["nodes"])
    return {"s": took_s, "cpu_s": cpu_s, "answered": answered}


def _measure(agent: Agent, settings: Settings, say: Say) -> Json:
    cluster, address = agent.node.cluster, agent.node.address()
    base = {each["kind"]: each for each in reversed(base_objects(cluster))}
    template = base["DaemonSet"]["spec"]["template"]
    del template["spec"]["priorityClassName"]
    cluster.apply(base["ServiceAccount"])
    for program in ("kube-controller-manager", "kube-scheduler"):  # They would evict the pods.
        daemons.stop(program)
    say(f"Adding {settings.nodes} nodes, each with an agent's pod")
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: _add(cluster, template, address, n), range(settings.nodes)))
    stand_in = [sys.executable, "-m", many_agents.__name__, address]
    stand_in += [str(_FIRST_PORT), str(settings.nodes)]
    where, turns = f"--kubeconfig={cluster.kubeconfig}", []
    with subprocess.Popen(stand_in, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as agents:
        assert agents.stdout and agents.stdout.readline()
        time.sleep(10)
        for _ in range(settings.turns):
            listing_s = _timed("kubectl", "get", "nodes", where)[0]
            default, patient = _survey(where), _survey(where, "--timeout=60")
            turns.append({"default": default, "patient": patient, "kubectl": {"s": listing_s}})
            say(str(turns[-1]))
    silent = sum(map(many_agents.is_silent, range(settings.nodes)))
    return {"turns": turns, "answering": settings.nodes - silent}


def _figures(raw: Json) -> Iterator[Figure]:
    def each(command: str, key: str) -> list[float]:
        return [turn[command][key] for turn in raw["turns"]]

    for command, title in (("default", "pumice fleet"), ("patient", "With --timeout=60")):
        unheard = raw["answering"] - min(each(command, "answered"))
        yield Figure(f"{title}, the slowest turn", max(each(command, "s")), "s", high=10)
        yield Figure("  the median", statistics.median(each(command, "s")), "s")
        yield Figure("  its own CPU time", statistics.median(each(command, "cpu_s")), "s")
        yield Figure("  healthy agents left unheard, at most", unheard, high=0)
    yield Figure("kubectl get nodes, the median", statistics.median(each("kubectl", "s")), "s")


BENCHMARK = Benchmark("fleet", Settings(), Settings(nodes=200, turns=2), _measure, _figures)
