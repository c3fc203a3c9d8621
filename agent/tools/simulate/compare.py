"""Replays one trace under each of the policies that are compared."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from typing import NamedTuple

import msgspec

from agent.config.sections import Config, Policy
from agent.policy.options import Options
from agent.tools.simulate.model import Outcome, Scenario, Trace
from agent.tools.simulate.oracle import oracle
from agent.tools.simulate.replay import replay

CONFIGURED, EXTEND_100, ORACLE = "configured", "extend-100", "oracle"


class Comparison(NamedTuple):
    chosen: str  # What the agent would run.
    outcomes: dict[str, Outcome]


def compare(
    trace: Trace,
    scenario: Scenario,
    options: Options,
    with_bounds: bool,
    on_progress: Callable[[str, float], None] = lambda _name, _done: None,
) -> Comparison:
    """`on_progress` gets the policy at work, and how much of the whole is done, from 0 to 1."""
    named = {scenario.config_at(time_s).oversubscription.policy for time_s in trace.times_s}
    in_force = {str(policy or options.policy) for policy in named}
    chosen = min(in_force) if len(in_force) == 1 else CONFIGURED
    free = replace(scenario, config_at=lambda time_s: _without_policy(scenario.config_at(time_s)))
    free = free if any(named) else scenario
    runs = {str(policy): (free, replace(options, policy=policy)) for policy in Policy}
    if chosen == CONFIGURED:
        runs[CONFIGURED] = scenario, options
    if with_bounds:
        runs[EXTEND_100] = free, replace(options, policy=Policy.EXTEND, ratio_percent=100)

    def report(name: str, done: float) -> None:
        on_progress(name, (len(outcomes) + done) / len(runs))

    outcomes: dict[str, Outcome] = {}
    for name, (its_scenario, its_options) in runs.items():
        outcomes[name] = replay(trace, its_scenario, its_options, partial(report, name))
    if with_bounds:
        on_progress(ORACLE, 1)
        outcomes[ORACLE] = oracle(trace, scenario)
    return Comparison(chosen, outcomes)


@lru_cache(maxsize=256)
def _without_policy(config: Config) -> Config:
    """A policy in the configuration would override the one that is to be compared."""
    unnamed = msgspec.structs.replace(
        config.oversubscription, policy=Config().oversubscription.policy
    )
    return msgspec.structs.replace(config, oversubscription=unnamed)
