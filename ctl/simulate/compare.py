"""Replays each node's trace under the policies that are compared, and adds the nodes up."""

import math
import operator
from collections.abc import Callable, Collection, Sequence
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
    batch_cores: float | None = None,
) -> Comparison:
    """Replays the chosen policy, and the other policies and the bounds if they are asked for.

    `batch_cores` is the batch work that there is for all nodes. None is no end of it.
    """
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
    sizes = [node.cores or scenario.cores for node in nodes]

    def replayed(names: Collection[str], demands: Sequence[float]) -> list[dict[str, Outcome]]:
        tasks = [
            partial(_run, node.trace, replace(its, cores=cores, demand_percent=demand), how, is_one)
            for node, cores, demand in zip(nodes, sizes, demands, strict=True)
            for its, how in map(runs.__getitem__, names)
        ]
        results = iter(workers.run_all("Replaying", tasks))
        return [{name: next(results) for name in names} for _ in nodes]

    is_one, demands = len(nodes) == 1, [math.inf] * len(nodes)
    if batch_cores is None:
        by_node = replayed(runs, demands)
    else:  # The scheduler gives the most work to the nodes that can take the most.
        able = [1.0] if is_one else [o[chosen].batch_percent for o in replayed([chosen], demands)]
        total = sum(map(operator.mul, able, sizes)) or math.inf
        by_node = replayed(runs, [100 * batch_cores * each / total for each in able])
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
