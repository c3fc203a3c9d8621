"""Replays each node's trace under the policies that are compared, and adds the nodes up."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import NamedTuple

import msgspec

from agent.config.sections import POLICIES, Config
from agent.policy.options import Options
from ctl.simulate import workers
from ctl.simulate.model import Node, Outcome, Scenario, Trace, summed
from ctl.simulate.oracle import oracle
from ctl.simulate.replay import replay

CONFIGURED, ALL_IDLE, ORACLE = "configured", f"{POLICIES[0]}-100", "oracle"


class Comparison(NamedTuple):
    chosen: str  # What the agent would run.
    outcomes: dict[str, Outcome]  # By policy, of all nodes together.
    by_node: list[dict[str, Outcome]]


def compare(
    nodes: Sequence[Node],
    scenario: Scenario,
    options: Options,
    with_others: bool,
    with_bounds: bool,
) -> Comparison:
    """Replays the chosen policy, and the other policies and the bounds if they are asked for."""
    times_s = {time_s for node in nodes for time_s in node.trace.times_s}
    named = {scenario.config_at(time_s).oversubscription.policy for time_s in times_s}
    in_force = {policy or options.policy for policy in named}
    chosen = min(in_force) if len(in_force) == 1 else CONFIGURED
    free = scenario
    if any(named):  # A policy in the configuration would override the one that is compared.
        free = replace(scenario, config_at=partial(_without_policy, scenario.config_at))
    runs: dict[str, tuple[Scenario, Options | None]] = {
        policy: (free, replace(options, policy=policy))
        for policy in POLICIES
        if with_others or policy == chosen
    }
    if chosen == CONFIGURED:
        runs[CONFIGURED] = scenario, options
    if with_bounds:
        runs[ALL_IDLE] = free, replace(options, policy=POLICIES[0], ratio_percent=100)
        runs[ORACLE] = scenario, None
    tasks = [
        partial(_run, node.trace, replace(its, cores=node.cores or its.cores), how, len(nodes) == 1)
        for node in nodes
        for its, how in runs.values()
    ]
    results = iter(workers.run_all("Replaying", tasks))
    by_node = [{name: next(results) for name in runs} for _ in nodes]
    outcomes = {name: summed([each[name] for each in by_node]) for name in runs}
    return Comparison(chosen, outcomes, by_node)


def _run(trace: Trace, scenario: Scenario, options: Options | None, is_drawn: bool) -> Outcome:
    outcome = replay(trace, scenario, options) if options else oracle(trace, scenario)
    return outcome if is_drawn else replace(outcome, timeline=[])


def _without_policy(config_at: Callable[[float], Config], time_s: float) -> Config:
    return _unnamed(config_at(time_s))


@lru_cache(maxsize=256)
def _unnamed(config: Config) -> Config:
    unnamed = msgspec.structs.replace(
        config.oversubscription, policy=Config().oversubscription.policy
    )
    return msgspec.structs.replace(config, oversubscription=unnamed)
