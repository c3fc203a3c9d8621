"""How long the verbs take while telemetry policies are synced, beside one that echoes the names."""

import http.client
import json
import ssl
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass

from bench.benchmark import Benchmark
from bench.extender_rig import EchoingExtender, draw_load
from bench.extender_verbs import WARM_UP_ROUNDS, Caller, against_echo, timed
from bench.extender_verbs import Settings as CallerSettings
from lab import prometheus
from lab.agents import Agent
from lab.api import Json
from lab.errors import LabError
from lab.extender import PREFIX, Extender, free_ports
from lab.layout import run_dir
from lab.scheduling import Fleet, hollow_node
from lab.standins import load_watcher
from lab.standins.certificate import Certificate
from lab.story import Figure, Say
from lab.telemetry import crd_installed, policy, rule
from lab.tools import catalog
from lab.tools.install import install
from lab.waiting import wait_until

_SERIES = "pumice_extender_telemetry_"
_ONE_THAT_LABELS_IN = 5


@dataclass(frozen=True)
class Settings(CallerSettings):
    duration_s: int = 30
    policies: int = 50
    metrics: int = 20
    sync_period_s: int = 5


def _history(caller: Caller) -> str:
    """One series for each node, for the next quarter of an hour."""
    now, seeds = int(time.time()), {name: caller.chance.uniform(0, 100) for name in caller.names}
    lines = (
        f'seed{{instance="{name}:9100"}} {seed} {at}\n'
        for name, seed in seeds.items()
        for at in range(now - 60, now + 900, 240)
    )
    return "".join(lines) + "# EOF\n"


def _queries(settings: Settings) -> Iterator[str]:
    """Each spreads the nodes from 0 to 100 in an order of its own, and drifts by 1 in 5 minutes."""
    for number in range(settings.metrics):
        expression = f"(seed * {7 + number} + time() / 300) % 100"
        yield f"--telemetry-prometheus-query=m{number}={expression}"


def _policy(number: int, settings: Settings) -> Json:
    one, other = (f"m{(number + step) % settings.metrics}" for step in (0, 1))
    strategies: Json = {
        "dontschedule": [rule(one, "GreaterThan", 92), rule(other, "LessThan", 8)],
        "scheduleonmetric": [rule(one, "LessThan")],
    }
    if number % _ONE_THAT_LABELS_IN == 0:
        strategies["deschedule"] = [rule(one, "GreaterThan", 99)]
        strategies["labeling"] = [rule(one, "GreaterThan", 99, "state=hot")]
    return policy(f"policy-{number}", **strategies)


def _run(
    caller: Caller, extender: Extender, port: int, tls: ssl.SSLContext, settings: Settings
) -> Json:
    times_ms, replies = defaultdict[str, list[float]](list), {}
    with ExitStack() as stack:
        load, telemetry = (
            stack.enter_context(closing(http.client.HTTPSConnection("127.0.0.1", p, context=tls)))
            for p in (extender.port, port)
        )
        calls = [
            (f"{kind} {verb}", link, f"{prefix}/{verb}")
            for kind, link, prefix in (
                ("load", load, PREFIX),
                ("telemetry", telemetry, "/scheduler"),
            )
            for verb in ("filter", "prioritize")
        ]
        ends_at = time.monotonic() + settings.duration_s
        while time.monotonic() < ends_at or not times_ms:
            name = f"policy-{caller.chance.randrange(settings.policies)}"
            number, body = caller.next_request(**{"telemetry-policy": name})
            order = list(calls)
            order.insert(number % (len(calls) + 1), ("echo", load, f"{PREFIX}/echo"))
            for verb, link, path in order:
                taken_ms, replies[verb] = timed(link, path, body)
                if number >= WARM_UP_ROUNDS:
                    times_ms[verb].append(taken_ms)
    refused = json.loads(replies["telemetry filter"])["FailedNodes"]
    if not refused or len(json.loads(replies["telemetry prioritize"])) != settings.nodes:
        raise LabError("the policy was not applied to every node")
    return {"times_ms": times_ms, "refused_nodes": len(refused)}


def _measure(agent: Agent, settings: Settings, say: Say) -> Json:
    cluster, (port,) = agent.node.cluster, free_ports(1)
    certificate = Certificate.made_in(run_dir(), "telemetry")
    tls = ssl.create_default_context(cafile=certificate.file)
    tls.load_cert_chain(certificate.file, certificate.key_file)
    with ExitStack() as stack:
        fleet = stack.enter_context(Fleet(cluster))
        caller = Caller(watcher := stack.enter_context(load_watcher.serving()), settings)
        say(f"Adding {settings.nodes} nodes")
        fleet.add_nodes(hollow_node(name, "64", "256Gi") for name in caller.names)
        for name in caller.names:
            draw_load(watcher, name, caller.chance)
        server = stack.enter_context(prometheus.running(history=_history(caller)))
        stack.enter_context(crd_installed(cluster))
        for number in range(settings.policies):
            cluster.apply(_policy(number, settings))
        extender = stack.enter_context(EchoingExtender())
        extender.start_echoing(
            *(f"--watcher-address={watcher.url}", f"--telemetry-port={port}"),
            *(f"--cert={certificate.file}", f"--key={certificate.key_file}"),
            *(f"--cacert={certificate.file}", f"--syncPeriod={settings.sync_period_s}"),
            *("--telemetry-source=Prometheus", f"--telemetry-prometheus-address={server.url}"),
            *_queries(settings),
        )
        wait_until(
            lambda: extender.metric(f"{_SERIES}policies", compliance="Ok") == settings.policies,
            *(120, "every policy to have its metrics", extender.log),
        )

        def written() -> float:
            return extender.metric(f"{_SERIES}writes_total", kind="labels", result="done") or 0

        say("Asking")
        written_before = written()
        result = _run(caller, extender, port, tls, settings)
        result |= {"policies": settings.policies, "label_writes": written() - written_before}
        say("Removing the nodes")
    return result


def _figures(raw: Json) -> Iterator[Figure]:
    scene = f"{raw['refused_nodes']} refused, {raw['label_writes']:g} nodes labelled meanwhile"
    yield from against_echo(f"{raw['policies']} policies", raw["times_ms"], scene)


_QUICK = Settings(nodes=300, duration_s=2, sync_period_s=1)
BENCHMARK = Benchmark(
    "extender_telemetry",
    Settings(),
    _QUICK,
    _measure,
    _figures,
    prepare=lambda: install([catalog.PROMETHEUS]),
)
