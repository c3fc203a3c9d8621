"""The extender's metric sources against a real Prometheus, agent and API server."""

import json
import time

import pytest

from extender.nodes import NodeFacts
from extender.sources.model import SourceError
from kube.client import Api
from kube.listing import read_list
from kube.objects import Node
from lab import prometheus, workloads
from lab.standins.certificate import Certificate
from lab.standins.metrics_server import MetricsServer
from lab.waiting import wait_until
from tests.unit.extender.test_source_choice import facts, source_from

CPU, MEMORY = "instance:node_cpu:ratio", "instance:node_memory_utilisation:ratio"
SCRAPE_S = 10


def real_nodes(api):
    return {n.name: n for n in read_list(api, "/api/v1/nodes", Node, {}, NodeFacts.of).items}


def history(series):
    """Each series has values that take turns, and ends so many seconds after now."""
    now = int(time.time())
    lines = (
        f"{name} {values[step % len(values)]} {at}\n"
        for name, (values, end_s) in series.items()
        for step, at in enumerate(range(now - 1200, now + end_s + 1, SCRAPE_S))
    )
    return "".join(lines) + "# EOF\n"


def test_prometheus(tmp_path):
    """One test, since a server is slow to start."""
    series = {
        f'{CPU}{{instance="swings"}}': ([0.2, 0.4], 600),
        f'{CPU}{{instance="by-port:9100"}}': ([0.5], 600),
        f'{CPU}{{instance="[fd00::7]:9100"}}': ([0.6], 600),
        f'{CPU}{{instance="paused"}}': ([0.1], -200),
        f'{CPU}{{instance="stopped"}}': ([0.1], -400),
        f'{CPU}{{instance="half"}}': ([0.1], -400),
        f'{CPU}{{instance="nan"}}': (["NaN"], 600),
        f'{CPU}{{instance="moved",pod="a"}}': ([0.9], -100),
        f'{CPU}{{instance="moved",pod="b"}}': ([0.3], 600),
        f'{MEMORY}{{instance="swings"}}': ([0.7], 600),
        f'{MEMORY}{{instance="half"}}': ([0.7], 600),
        'idle{node="swings"}': ([0.25], 600),
        'idle{node="stopped"}': ([0.25], -400),
    }
    names = ("swings", "by-port", "paused", "stopped", "half", "nan", "moved", "absent")
    nodes = facts(*names) | facts("by-address", address="fd00::7")
    certificate = Certificate.made_in(tmp_path)
    files = {"cert_file": str(certificate.file), "key_file": str(certificate.key_file)}
    written_at = time.time()
    with prometheus.running(
        history=history(series), web_config={"tls_server_config": files}
    ) as server:
        untrusted = ("--metric-provider=Prometheus", f"--metric-provider-address={server.url}")
        trusted = (*untrusted, f"--metric-provider-ca-file={certificate.file}")

        found = source_from(*trusted).fetch(nodes)
        readings = found.readings
        assert (readings.keys(), found.problems) == (nodes.keys() - {"nan", "absent"}, ())
        cpu = readings["swings"].cpu
        assert round(cpu.now) in (20, 40)
        assert (cpu.mean, cpu.deviation) == pytest.approx((30, 10), abs=0.5)
        assert readings["swings"].memory.mean == pytest.approx(70)
        assert readings["swings"].sampled_at > written_at - 60
        for name, percent in (("by-port", 50), ("by-address", 60), ("moved", 30)):
            assert (readings[name].cpu.now, readings[name].memory) == (pytest.approx(percent), None)

        # The mean still answers for a series that has stopped, but its time gives it away.
        assert readings["paused"].sampled_at < written_at - 190
        assert readings["stopped"].sampled_at < written_at - 390
        assert readings["stopped"].cpu.now == pytest.approx(10)
        assert (readings["half"].cpu, readings["half"].memory.now) == (None, pytest.approx(70))

        own = ("--prometheus-cpu-query=1 - idle # busy", "--prometheus-node-label=node")
        found = source_from(*trusted, *own).fetch(nodes)
        cpu = found.readings["swings"].cpu
        assert (cpu.now, cpu.mean, cpu.deviation) == pytest.approx((75, 75, 0))
        assert found.readings["stopped"].sampled_at < written_at - 90
        assert found.problems == (
            f"the memory query `{MEMORY}` gave no series with the label node",
        )

        for query, cause in (("missing", "gave nothing"), ("sum(", "parse error"), ("1", "scalar")):
            found = source_from(*trusted, f"--prometheus-cpu-query={query}").fetch(nodes)
            assert found.readings["swings"].cpu is None
            assert found.readings["swings"].memory.now == pytest.approx(70)
            (problem,) = found.problems
            assert f"the cpu query `{query}`" in problem
            assert cause in problem

        with pytest.raises(SourceError, match="certificate verify failed"):
            source_from(*untrusted).fetch(nodes)
        insecure = source_from(*untrusted, "--metric-provider-insecure-skip-verify")
        assert "swings" in insecure.fetch(nodes).readings


def test_metrics_server_behind_the_api_server(node):
    api = Api.connect(str(node.cluster.kubeconfig), "test")
    source, nodes = source_from(api=api), real_nodes(api)
    millicores, memory_bytes = nodes[node.name].capacity
    with pytest.raises(SourceError, match="is metrics-server installed"):
        source.fetch(nodes)

    with MetricsServer().registered(node.cluster) as server:
        now = int(time.time())
        for at, tenths in ((now - 60, 2), (now - 60, 2), (now, 6)):
            cpu = f"{millicores * tenths * 100_000}n"
            server.set(node.name, at, cpu=cpu, memory=f"{memory_bytes // 4096}Ki")
            reading = source.fetch(nodes).readings[node.name]
        assert reading.sampled_at == now
        assert (reading.cpu.now, reading.cpu.mean, reading.cpu.deviation) == (60, 40, 20)
        assert reading.memory.now == pytest.approx(25, abs=0.01)
        # Kubernetes' own client takes the stand-in for the real thing.
        assert f"{millicores * 6 // 10}m" in node.cluster.kubectl("top", "node")

    assert node.cluster.find("APIService", "v1beta1.metrics.k8s.io") is None


def test_the_agent_tells_online_load_from_batch_load(node, agent):
    cluster, mib = node.cluster, 2**20
    api = Api.connect(str(cluster.kubeconfig), "test")
    node.label({"volcano.sh/oversubscription": "true"})
    cluster.configure({"globalConfig": {"overSubscriptionConfig": {"sampleInterval": 1}}})
    for name, level, millicores, mebibytes in (("web", "LS", 100, 40), ("job", "BE", 300, 120)):
        script = f"({workloads.hold_memory(mebibytes)}) & {workloads.spin()}"
        limits = {"cpu": f"{millicores}m"}
        node.apply(workloads.pod(name, script, level=level, limits=limits))
    for name in ("web", "job"):
        cluster.wait_running(name)
    agent.start()
    source = source_from("--metric-provider=Pumice")
    last = []

    def reading_if(holds):
        nodes = real_nodes(api)
        try:
            last[:] = [source.fetch(nodes).readings[node.name]]
        except SourceError as error:
            last[:] = [error]
            return None
        return last[0] if holds(last[0], *nodes[node.name].capacity) else None

    def are_told_apart(reading, millicores, memory_bytes):
        online_cpu, cpu = (s.now * millicores / 100 for s in (reading.online_cpu, reading.cpu))
        online, total = (
            s.now * memory_bytes / 100 for s in (reading.online_memory, reading.memory)
        )
        # A crowded machine gives the pods less than their limits, but never more for long.
        return (
            5 < online_cpu < 160
            and 5 < cpu - online_cpu < 400
            and online > 35 * mib
            and 100 * mib < total - online < 250 * mib
        )

    reading = wait_until(lambda: reading_if(are_told_apart), 120, "both loads", lambda: last)
    assert 0 < reading.memory_room < 100 - reading.memory.now
    assert 0 < reading.cpu_room < 100 - reading.cpu.now
    assert json.loads(agent.get("/load")[1]).keys() == {"version", "node", "age_s", "cpu", "memory"}

    # In a pause nothing is evicted, so nothing gives way.
    cluster.configure({"globalConfig": {"modeConfig": {"pause": True}}})
    reading = wait_until(
        lambda: reading_if(lambda each, *_: each.memory_room is None), 60, "a pause", lambda: last
    )
    assert reading.online_memory.now == reading.memory.now
    assert reading.online_cpu.now == reading.cpu.now
