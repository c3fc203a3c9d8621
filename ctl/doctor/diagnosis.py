"""Runs every check on the facts, and gives each feature its verdict."""

from dataclasses import dataclass

from agent.model.mode import Mode
from agent.policy import modes
from agent.policy.options import Feature
from ctl.doctor import (
    check_cluster,
    check_config,
    check_host,
    check_mode,
    check_neighbours,
    check_network,
    check_webhook,
)
from ctl.doctor.facts import Facts
from ctl.doctor.findings import Finding, Verdict, worst
from ctl.doctor.switches import Position, Switch, switch_of


@dataclass(frozen=True)
class FeatureReport:
    name: Feature
    state: Position
    why: str
    verdict: Verdict | None  # None if a flag or the configuration has it off.


@dataclass(frozen=True)
class Diagnosis:
    node: str
    mode: Mode
    policy: str
    features: tuple[FeatureReport, ...]
    findings: tuple[Finding, ...]

    @property
    def failing(self) -> list[Feature]:
        return [
            f.name for f in self.features if f.state is Position.ON and f.verdict is Verdict.FAILS
        ]

    @property
    def cannot_run(self) -> bool:
        return any(f.verdict is Verdict.FAILS and not f.features for f in self.findings)

    @property
    def ok(self) -> bool:
        return not (self.failing or self.cannot_run)


def diagnose(facts: Facts) -> Diagnosis:
    config, is_configured, about_config = check_config.in_force(facts)
    mode = check_mode.in_force(facts, config, is_configured)
    switches = {f: switch_of(f, facts.options, config, facts.cluster.node) for f in Feature}
    possible = {f for f, switch in switches.items() if switch.position is not Position.OFF}
    # Their verdicts stay, to show what will work once the agent acts again.
    if mode is Mode.CLEANING_UP:
        switches |= dict.fromkeys(possible, Switch(Position.OFF, "an uninstall has begun"))
    elif not is_configured:
        switches |= dict.fromkeys(possible, Switch(Position.OFF, "no configuration was valid"))
    policy, _ = modes.chosen(facts.options, config)
    everything = (
        *check_cluster.check(facts),
        *about_config,
        *check_mode.check(facts, config, mode),
        *check_config.check(facts, config, possible),
        *check_host.check(facts, config),
        *check_network.check(facts, config.network_qos),
        *check_webhook.check(facts),
        *check_neighbours.check(facts, policy),
    )
    findings = tuple(f for f in everything if not f.features or possible.intersection(f.features))
    features = tuple(
        FeatureReport(
            feature,
            switch.position,
            switch.why,
            worst(f for f in findings if feature in f.features) if feature in possible else None,
        )
        for feature, switch in switches.items()
    )
    return Diagnosis(facts.node_name, mode, policy.name, features, findings)
