"""The long form of the fault suite: how soon after each fault the node is as it should be."""

import math
from collections.abc import Iterator
from dataclasses import replace

from bench import rig
from bench.benchmark import Benchmark
from lab.agents import Agent, ProcessAgent
from lab.api import Json
from lab.errors import LabError
from lab.faults import catalog
from lab.faults.scene import Settings, staged
from lab.story import Figure, Say

_RECOVERY_S = 10
# The lab's agents otherwise run without these two brakes.
_DEFAULT_FLAGS = ("--write-jitter=5", "--max-evictions-per-minute=6")


def _measure(agent: Agent, settings: Settings, say: Say) -> Json:
    raw = {}
    for policy in rig.POLICIES:
        say(f"Under {policy}")
        raw[policy] = _under_one_policy(agent, replace(settings, policy=policy), say)
        agent.reset()
        agent.node.cluster.reset()
        agent.node.reset()
    return raw


def _under_one_policy(agent: Agent, settings: Settings, say: Say) -> Json:
    assert isinstance(agent, ProcessAgent)
    recovery_s: dict[str, float | None] = {}
    failures = []
    with staged(agent, settings, _DEFAULT_FLAGS) as scene:
        scene.change()
        baseline_s = scene.settle()
        for fault in catalog.ALL:
            name = fault.__name__
            try:
                recovery_s[name] = catalog.play(scene, fault)
                say(f"{name}: in order after {recovery_s[name]:.1f} s")
            except LabError as error:
                recovery_s[name] = None
                say(f"{name}: {error}")
        try:
            scene.switch_off()
        except LabError as error:
            failures.append(str(error))
        violations = scene.violations()
    for each in violations + failures:
        say(each)
    return {
        "baseline_s": baseline_s,
        "recovery_s": recovery_s,
        "rounds": scene.guard.rounds,
        "violations": violations,
        "failures_to_undo": failures,
    }


def _figures(raw: Json) -> Iterator[Figure]:
    for policy, own in raw.items():
        yield from _figures_of(policy, own)


def _figures_of(policy: str, raw: Json) -> Iterator[Figure]:
    yield Figure(f"Under {policy}, the same change without a fault", raw["baseline_s"], "s")
    for name, seconds in raw["recovery_s"].items():
        yield Figure(name, math.inf if seconds is None else seconds, "s", high=_RECOVERY_S)
    unit = f"in {raw['rounds']} rounds of checks"
    yield Figure("Violations", len(raw["violations"]), unit, low=0, high=0)
    yield Figure("Failures to undo it all", len(raw["failures_to_undo"]), low=0, high=0)


BENCHMARK = Benchmark(
    "faults", Settings(fault_s=6, outage_s=120, kills=200), Settings(), _measure, _figures
)
