"""The growing service of `memory` under `fill`, on the VM's node with cgroup v2 and systemd."""

from collections.abc import Iterator
from dataclasses import dataclass

from bench import growing_service
from bench.benchmark import Benchmark
from lab.agents import Agent
from lab.api import Json
from lab.story import Figure, Say


@dataclass(frozen=True)
class Settings:
    tries: int = 4  # Of the cases with a Burstable service.
    baseline_tries: int = 1
    megabytes_per_s: int = 500  # An emulated CPU does not reach it.


def _measure(agent: Agent, settings: Settings, say: Say) -> Json:
    node, bytes_per_s = agent.node, settings.megabytes_per_s * 10**6
    cases = [case for case in reversed(growing_service.CASES) if case.qos_class == "Burstable"]
    return {
        "services": growing_service.measure(
            node, ["fill"], cases[: settings.tries], bytes_per_s, say
        ),
        "without": growing_service.baseline(node, settings.baseline_tries, bytes_per_s, say),
    }


def _figures(raw: Json) -> Iterator[Figure]:
    return growing_service.figures(raw["services"], raw["without"])


BENCHMARK = Benchmark("memory_vm", Settings(), Settings(tries=1), _measure, _figures, needs_vm=True)
