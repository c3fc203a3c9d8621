"""Each source against a server on loopback. The real Prometheus and agent are in tests/lab."""

import contextlib
import json
import socket
import statistics
import threading
import time

import pytest
from msgspec.structs import replace

from extender.sources.agents import Agents, AgentsWithFallback
from extender.sources.hosts import Hosts
from extender.sources.load_watcher import LoadWatcher
from extender.sources.metrics_server import MetricsServer
from extender.sources.model import SourceError, Stat
from extender.sources.window import Windows
from kube.sources.credentials import Token
from kube.sources.endpoint import Endpoint
from kube.sources.prometheus import PromQl, samples_of, vector_of
from lab.standins import load_watcher, signalfx
from lab.standins.server import Reply, StandIn
from tests.unit.extender.test_source_choice import facts, source_from

GIB = 2**30


class Canned(StandIn):
    def __init__(self, body=b"", status=200, headers=()):
        super().__init__()
        self.reply = Reply(body, status, headers)

    def answer(self, request):
        return self.reply


def test_a_redirect_is_not_followed():
    with (
        Canned().serving() as elsewhere,
        Canned(status=302, headers=(("Location", elsewhere.url),)).serving() as server,
    ):
        with pytest.raises(SourceError, match="HTTP 302: redirects are not followed"):
            Endpoint(server.url, token=Token("secret")).get("/")
        assert not elsewhere.requests


def test_an_error_is_one_short_line_without_the_token():
    with Canned(b"bad\x1b[2J\ntoken secret " + b"x" * 9000, 401).serving() as server:
        endpoint = Endpoint(server.url, token=Token("secret"))
        with pytest.raises(SourceError, match=r"HTTP 401: bad\\x1b\[2J token \[token\] x{9,200}$"):
            endpoint.get("/")
    assert "secret" not in repr(endpoint)


def test_an_answer_is_limited_in_size():
    with Canned(b"x" * 1001).serving() as server:
        assert len(Endpoint(server.url, max_bytes=1001).get("/")) == 1001
        with pytest.raises(SourceError, match="larger than 1000 bytes"):
            Endpoint(server.url, max_bytes=1000).get("/")


def test_an_answer_that_drips_is_given_up():
    def drip():
        with contextlib.suppress(OSError), listener.accept()[0] as connection:
            connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            while True:
                connection.sendall(b" ")
                time.sleep(0.02)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=drip, daemon=True).start()
        endpoint = Endpoint(f"http://127.0.0.1:{listener.getsockname()[1]}", timeout_s=0.2)
        with pytest.raises(SourceError, match=r"no full answer within 0\.2 s"):
            endpoint.get("/")


def test_an_instant_query_keeps_its_text_and_drops_what_is_no_number():
    result = [{"metric": {"n": v}, "value": [7, v]} for v in ("NaN", "+Inf", "1.5")]
    with Canned({"data": {"resultType": "vector", "result": result}}).serving() as server:
        query = 'a{b="c&d=%41;#é"} + 1'
        (answer,) = PromQl(Endpoint(server.url)).ask_all([query])
        (sample,) = samples_of(vector_of(answer))
        assert (sample.labels, sample.evaluated_at, sample.value) == ({"n": "1.5"}, 7, 1.5)
        assert server.requests[0].query["query"] == query


def test_prometheus_is_asked_what_load_watcher_asks():
    with Canned(status=503).serving() as server:
        with pytest.raises(SourceError, match=r"cpu query .*HTTP 503; the memory query"):
            source_from(type="Prometheus", address=server.url).fetch(facts("n"))
        assert {request.query["query"] for request in server.requests} >= {
            f"{function}_over_time(instance:node_{series}:ratio[15m])"
            for function in ("avg", "stddev")
            for series in ("cpu", "memory_utilisation")
        }


@pytest.mark.parametrize("provider", ["Prometheus", "SignalFx", "watcher"])
@pytest.mark.parametrize(
    "body",
    [b"", b"<html>", b"[]", b"{}", b'{"data":"\xff"}', b'{"x":' + b"[" * 100_000],
    ids=lambda body: repr(body[:12]),
)
def test_an_answer_in_another_format_is_named(provider, body):
    with Canned(body).serving() as server:
        if provider == "watcher":
            source = source_from(watcher=server.url)
        else:
            source = source_from(type=provider, address=server.url, token="t")
        with pytest.raises(SourceError, match="the answer is not "):
            source.fetch(facts("n"))


@pytest.mark.parametrize(
    ("label", "node"),
    [
        ("a", "a"),
        ("A:9100", "a"),
        ("a.example.com:9100", "a"),
        ("b", "b.east"),
        ("b.west", None),
        ("c", None),
        ("10.0.0.1:9100", "d"),
        ("10.0.0.9", None),
        ("[fd00::1]:9100", "e"),
        ("fd00::1", "e"),
        ("10.0.0.2", None),
        ("", None),
    ],
)
def test_which_node_a_host_is(label, node):
    nodes = facts("a", "b.east", "c.east", "c.west", "10") | facts("f", "g", address="10.0.0.2")
    nodes |= facts("d", address="10.0.0.1") | facts("e", address="fd00::1")
    assert Hosts(nodes).node_of(label) == node


def test_a_window_holds_distinct_and_recent_samples():
    windows = Windows(900)
    for at, value in ((0, 99), (600, 10), (600, 10), (600, 10), (700, None), (800, 20)):
        windows.add("n", at, [value, 1])
    stat, unknown = windows.add("n", 1000, [60, None])
    assert (stat.now, stat.mean, unknown) == (60, 30, None)
    assert stat.deviation == pytest.approx(statistics.pstdev([10, 20, 60]))
    # After a clock is set back, samples from the future do not stay.
    assert windows.add("n", 5, [7, 7])[0] == Stat(7, 7, 0)


def test_frequent_samples_still_span_the_window():
    windows = Windows(900)
    for at in range(3000):
        (stat,) = windows.add("n", at, [at])
    assert stat.mean == pytest.approx(3000 - 450, abs=15)
    assert len(windows._rows["n"]) == 2 * 60


class Listing:
    """In place of the API server."""

    def __init__(self, **usages):
        self.at, self.usages = "2024-01-01T00:00:00Z", usages

    def get_in_pieces(self, _path):
        items = [
            {"metadata": {"name": name}, "timestamp": self.at, "usage": usage}
            for name, usage in self.usages.items()
        ]
        yield json.dumps({"items": items}).encode()


def test_metrics_server_with_odd_entries():
    api = Listing(a={"cpu": "1"}, b={"cpu": "much", "memory": "2Gi"}, c={}, d={"cpu": "1"}, e=None)
    nodes = facts("a", "b", "c", "d", "e")
    nodes["d"] = replace(nodes["d"], capacity=(0, 0))
    readings = MetricsServer(api, 900).fetch(nodes).readings
    assert {name: (each.cpu, each.memory) for name, each in readings.items()} == {
        "a": (Stat(25, 25), None),
        "b": (None, Stat(25, 25)),
    }
    assert readings["a"].sampled_at == 1_704_067_200


def test_a_node_that_went_comes_back_without_its_past():
    api = Listing(a={"cpu": "1"}, b={"cpu": "1"})
    source = MetricsServer(api, 900)
    source.fetch(facts("a", "b"))
    assert source.fetch(facts("b")).readings.keys() == {"b"}
    api.at, api.usages = "2024-01-01T00:01:00Z", {"a": {"cpu": "3"}, "b": {"cpu": "3"}}
    readings = source.fetch(facts("a", "b")).readings
    assert (readings["a"].cpu, readings["b"].cpu) == (Stat(75, 75, 0), Stat(75, 50, 25))


def test_load_watcher():
    with load_watcher.serving() as watcher:
        source = LoadWatcher(Endpoint(watcher.url))
        with pytest.raises(SourceError, match="none of the nodes"):
            source.fetch(facts("a"))
        watcher.set("a", cpu=30, cpu_std=4)
        watcher.set("stranger", cpu=1, memory=1)
        watcher.freeze(age_s=600)
        found = source.fetch(facts("a"))
        (reading,) = found.readings.values()
        assert (reading.cpu, reading.memory) == (Stat(30, 30, 4), None)
        assert reading.sampled_at <= time.time() - 600
        assert found.problems == (f"{watcher.url} has no Memory figures",)


@pytest.mark.parametrize(
    ("entries", "stat"),
    [
        ([("Latest", 5)], Stat(5, 5)),
        ([("", 5)], Stat(5, 5)),
        ([("AVG", 5), ("", 9), ("Latest", 7)], Stat(7, 5)),
        ([("Latest", 7), ("AVG", 5)], Stat(5, 5)),
        ([("STD", 5)], None),
        ([("AVG", None), ("AVG", -50), ("AVG", 1e300)], None),
    ],
)
def test_which_of_load_watchers_entries_count(entries, stat):
    metrics = [{"type": "CPU", "operator": name, "value": value} for name, value in entries]
    node = {"metrics": [*metrics, {"type": "Memory", "operator": "AVG", "value": 1}]}
    with Canned(
        {"window": {"end": 1}, "data": {"NodeMetricsMap": {"n": node}}}
    ).serving() as server:
        assert source_from(watcher=server.url).fetch(facts("n")).readings["n"].cpu == stat


@pytest.mark.parametrize("cluster", ["prod-1", 'a" OR host:* (b)\\'])
def test_signalfx(monkeypatch, cluster):
    monkeypatch.setenv("SIGNALFX_HOST_NAME_SUFFIX", ".dc-1.example")
    monkeypatch.setenv("SIGNALFX_CLUSTER_NAME", cluster)
    with signalfx.SignalFx("secret").serving() as server:
        for host, values, age_s in (("a", [20, None, 40], 5), ("b", [9], 600), ("c", [9], 2000)):
            server.add(
                "cpu.utilization", values, age_s, host=f"{host}.dc-1.example", cluster=cluster
            )
        server.add("cpu.utilization", [99], host="a.dc-1.example", cluster="other")
        source = source_from(type="SignalFx", address=server.url, token="secret")
        nodes = facts("a", "b", "c")

        found = source.fetch(nodes)
        assert found.readings.keys() == {"a", "b"}
        assert (found.readings["a"].cpu, found.readings["a"].memory) == (Stat(40, 30, 10), None)
        assert found.readings["b"].sampled_at <= time.time() - 600
        (problem,) = found.problems
        assert problem.endswith('"memory.utilization"` gave nothing for any of the nodes')

        server.max_results = 1
        found = source.fetch(nodes)
        assert found.readings.keys() == {"a"}
        assert "was cut short" in found.problems[0]

        server.token = "new"
        with pytest.raises(SourceError, match="HTTP 401: Unauthorized"):
            source.fetch(nodes)


def load_of(name, **changes):
    cpu = {"total": 3000, "online": 1000, "room": -200}
    memory = {"total": 4 * GIB, "online": 2 * GIB, "room": None}
    return {"version": 1, "node": name, "age_s": 100, "cpu": cpu, "memory": memory, **changes}


def test_an_agents_figures_become_shares_of_capacity(monkeypatch):
    with Canned().serving() as proxy, Canned(load_of("n")).serving() as agent:
        monkeypatch.setenv("http_proxy", proxy.url)
        source = source_from("--metric-provider=Pumice", f"--agent-port={agent.port}")
        nodes = facts("n", address="127.0.0.1", has_agent=True) | facts("plain")
        source.fetch(nodes)
        agent.reply = Reply(load_of("n", age_s=50, cpu={"total": 1000, "online": 0, "room": -200}))
        found = source.fetch(nodes)
    (reading,) = found.readings.values()
    assert (reading.cpu, reading.online_cpu) == (Stat(25, 50, 25), Stat(0, 12.5, 12.5))
    assert (reading.memory.now, reading.online_memory.now) == (50, 25)
    assert (reading.cpu_room, reading.memory_room, found.problems) == (-5, None, ())
    assert reading.sampled_at <= time.time() - 50


def test_an_agent_at_an_ipv6_address():
    if not socket.has_dualstack_ipv6():
        pytest.skip("needs IPv6")
    with contextlib.ExitStack() as stack:
        try:
            agent = stack.enter_context(Canned(load_of("n")).serving(address="::1"))
        except OSError:
            pytest.skip("needs IPv6 on loopback")
        found = Agents(agent.port, 900).fetch(facts("n", address="::1", has_agent=True))
    assert found.readings["n"].cpu.now == 75


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (Reply(load_of("someone")), "the agent of another node answers at its address"),
        (
            Reply(load_of("bad", version=2)),
            "the answer is not version 1 of an agent's /load: "
            "Invalid enum value 2 - at `$.version`",
        ),
        (Reply(load_of("bad", cpu={}, memory={})), "it has no figures"),
        (Reply(b"not found", 404), "HTTP 404: not found"),
        (Reply(b" " * 5000), "the answer is larger than 4096 bytes"),
    ],
)
def test_a_bad_agent_loses_only_its_node(reply, cause):
    nodes = facts("good", address="127.0.0.1", has_agent=True)
    nodes |= facts("bad", address="127.0.0.2", has_agent=True) | facts("lost", has_agent=True)
    with (
        Canned(load_of("good")).serving() as good,
        Canned(reply.body, reply.status).serving(address="127.0.0.2", port=good.port),
    ):
        found = Agents(good.port, 900, timeout_s=30).fetch(nodes)
    assert found.readings.keys() == {"good"}
    assert set(found.problems) == {
        f"the agent on bad: {cause}",
        "the agent on lost: the node has no InternalIP",
    }


def test_agents_that_hang_cannot_use_up_every_round():
    nodes = facts(*(f"n{i:02}" for i in range(64)), address="127.0.0.2", has_agent=True)
    nodes |= facts("good", address="127.0.0.1", has_agent=True)
    with (
        Canned(load_of("good")).serving() as good,
        socket.create_server(("127.0.0.2", good.port), backlog=256),
    ):
        source = Agents(good.port, 900, timeout_s=0.5, round_s=0.4)
        with pytest.raises(SourceError, match="not asked"):
            source.fetch(nodes)
        # On a crowded machine even the good one may miss so short a time-out.
        for _ in range(20):
            with contextlib.suppress(SourceError):
                assert source.fetch(nodes).readings.keys() == {"good"}
                return
    pytest.fail("the good agent never had its turn")


def test_nodes_without_an_agent_have_the_fallback():
    api = Listing(n={"cpu": "4"}, plain={"cpu": "2"})
    nodes = facts("n", address="127.0.0.1", has_agent=True) | facts("plain")
    with Canned(load_of("n")).serving() as agent:
        flags = ("--fallback-metric-provider=metrics-server", f"--agent-port={agent.port}")
        source = source_from("--metric-provider=Pumice", *flags, api=api)
        assert isinstance(source, AgentsWithFallback)
        readings = source.fetch(nodes).readings
        assert {name: each.cpu.now for name, each in readings.items()} == {"n": 75, "plain": 50}

        api.usages = {}
        found = source.fetch(nodes)
        assert found.readings.keys() == {"n"}
        assert found.problems[0].startswith("the fallback KubernetesMetricsServer: ")

        agent.fail()
        with pytest.raises(SourceError, match=r"the agent on n: HTTP 500.*the fallback"):
            source.fetch(nodes)
