"""The tail latency of real services beside real batch work, and what that work gets done."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median

from bench import debian_pods, rig
from bench.benchmark import Benchmark, percentile
from bench.debian_pods import BATCH_WORK, LIMITS, SERVICES, Service
from bench.latency_stage import Serving, SetUp, Stage
from lab import workloads
from lab.agents import Agent
from lab.api import Json
from lab.node import Node
from lab.story import Figure, Say

# Two turns of one set-up differ by about this much on a quiet machine.
_MOST_PAIRED_RATIO = 1.1


@dataclass(frozen=True)
class Settings:
    rounds: int = 5
    turn_s: int = 4  # for all services together


def _serve(node: Node, number: int, service: Service, stack: contextlib.ExitStack) -> Serving:
    fields = {"level": "LS", "requests": {"cpu": "200m"}}
    pod = node.start(
        debian_pods.pod(f"service-{number}", service.script, debian_pods.root(), **fields)
    )
    client = stack.enter_context(debian_pods.connect(pod))
    return Serving(service, pod, rig.quiet(node.cgroup(pod)), client, service.request(client))


def _start_batch(node: Node, kind: str) -> Json:
    limits = workloads.batch(LIMITS.get(kind))
    node.publish(limits)
    pod = node.start(
        debian_pods.pod("batch", BATCH_WORK[kind], debian_pods.root(), level="BE", limits=limits)
    )
    node.cluster.wait_until(lambda: debian_pods.work_done(pod), 60, f"{kind} to do some work")
    return pod


def _measure(agent: Agent, settings: Settings, say: Say) -> Json:
    node, raw = agent.node, {}
    with contextlib.ExitStack() as stack:
        services = [_serve(node, *each, stack) for each in enumerate(SERVICES)]
        os.sync()  # Or what was just installed is written out during the first round.
        for kind in BATCH_WORK:
            stage = Stage(agent, services, _start_batch(node, kind), LIMITS.get(kind))
            turns: Json = {set_up: [] for set_up in SetUp}
            for number in range(settings.rounds):
                # The two that are compared are neighbours, and take turns in going first.
                pair = (SetUp.NO_AGENT, SetUp.DEFAULT)
                for set_up in (SetUp.SOLO, *(reversed(pair) if number % 2 else pair)):
                    turns[set_up].append(turn := stage.turn(set_up, settings.turn_s))
                    tails = ", ".join(f"{_p99_ms([turn], s):.2f}" for s in SERVICES)
                    say(f"{kind}, round {number + 1}, {set_up}: p99 {tails} ms")
            raw[kind] = turns
            node.cluster.delete("Pod", "batch", grace_s=1)
            node.cluster.wait_until(lambda: not node.cluster.find("Pod", "batch"), 60, "it to go")
    return raw


def _latencies_us(turns: list[Json], service: Service) -> list[int]:
    return [us for turn in turns for us in turn["services"][service.name]["latencies_us"]]


def _p99_ms(turns: list[Json], service: Service) -> float:
    return percentile(_latencies_us(turns, service), 99) / 1000


def _total(turns: list[Json], key: str) -> float:
    return float(sum(each[key] for turn in turns for each in turn["services"].values()))


def _cpu_per_request_us(turns: list[Json], service: Service) -> float:
    used_us = sum(turn["services"][service.name]["service_us"] for turn in turns)
    return float(used_us / len(_latencies_us(turns, service)))


def _figures(raw: Json) -> Iterator[Figure]:
    for kind, turns in raw.items():
        for service in SERVICES:
            yield from _tails(kind, service, turns)
        for set_up in list(SetUp)[1:]:
            yield from _harvest(kind, set_up, turns)


def _tails(kind: str, service: Service, turns: Json) -> Iterator[Figure]:
    """Of all rounds' requests together, and then round by round against no agent."""
    solo, own = turns[SetUp.SOLO], turns[SetUp.DEFAULT]
    solo_ms = _p99_ms(solo, service)
    yield Figure(f"{service.name} beside {kind}, p99: solo", solo_ms, "ms")
    for set_up in (SetUp.NO_AGENT, SetUp.DEFAULT):
        yield Figure(f"  {set_up}", _p99_ms(turns[set_up], service) / solo_ms, "x solo")
    ratios = [
        _p99_ms([ours], service) / _p99_ms([theirs], service)
        for ours, theirs in zip(own, turns[SetUp.NO_AGENT], strict=True)
    ]
    unit = f"x no agent ({min(ratios):.2f} to {max(ratios):.2f})"
    yield Figure("    median of the pairs", median(ratios), unit, high=_MOST_PAIRED_RATIO)
    slower = _cpu_per_request_us(own, service) / _cpu_per_request_us(solo, service)
    yield Figure("    its CPU time for a request", slower, "x solo")


def _harvest(kind: str, set_up: SetUp, turns: Json) -> Iterator[Figure]:
    own, base = turns[set_up], turns[SetUp.NO_AGENT]
    is_default, seconds = set_up is SetUp.DEFAULT, _total(own, "seconds")
    busy = 100 - 100 * _total(own, "idle_s") / seconds / (os.cpu_count() or 1)
    yield Figure(f"{kind}, {set_up}: node busy", busy, "%")
    for key, what in (("batch_done", "work done"), ("batch_us", "CPU time")):
        if set_up is not SetUp.NO_AGENT:
            share = 100 * _total(own, key) / seconds / (_total(base, key) / _total(base, "seconds"))
            yield Figure(f"  batch {what}", share, "% of that with no agent")
    if is_default:
        backed_off = sum(bool(turn["cpus_taken"]) for turn in own)
        yield Figure("  turns with a core taken", backed_off, f"of {len(own)}")


BENCHMARK = Benchmark(
    "latency",
    Settings(),
    Settings(rounds=1, turn_s=2),
    _measure,
    _figures,
    prepare=debian_pods.root,
)
