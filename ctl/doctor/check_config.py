"""Finds the configuration that an agent would run on, and holds it against measured use."""

from collections.abc import Iterator, Set
from datetime import datetime
from typing import NamedTuple

from agent.config.document import parse
from agent.config.sections import RESOURCES, Config
from agent.model.names import CONFIGMAP_KEY, CONFIGMAP_NAME, CPU
from agent.observe.configuration import Configuration
from agent.policy import modes
from agent.policy.options import Feature
from agent.policy.overrides import with_annotations
from agent.policy.pressure.state import Threshold
from agent.store.last_config import LastConfig
from ctl.doctor.facts import ClusterFacts, Facts, StateFacts
from ctl.doctor.findings import Finding, Verdict
from kube.objects import ConfigMap

_HARVESTING = (Feature.OVERSUBSCRIPTION, Feature.EVICTION)
_CORRECT = "Correct the ConfigMap; pumice config check FILE tests it"


class InForce(NamedTuple):
    config: Config  # With the node's annotations. The defaults stand in if none was ever valid.
    is_valid: bool
    findings: list[Finding]


def in_force(facts: Facts) -> InForce:
    valid, findings = merged(facts.cluster, facts.state, facts.namespace, facts.at)
    config = valid or Config()
    if node := facts.cluster.node:
        config, problems = with_annotations(config, node.annotations)
        fix = "Correct or remove the annotation"
        findings += [Finding("annotations", Verdict.WARNING, text, fix) for text in problems]
    policy, why = modes.chosen(facts.options, config)
    if why:
        fix = f"Turn that on, or choose {policy.name}"
        findings.append(Finding("policy", Verdict.PARTLY, why, fix, (Feature.OVERSUBSCRIPTION,)))
    return InForce(config, valid is not None, findings)


def merged(
    cluster: ClusterFacts, state: StateFacts, namespace: str, at: datetime
) -> tuple[Config | None, list[Finding]]:
    """Has the agent's own reader choose between the ConfigMap and the last good configuration."""
    name, kept = f"{namespace}/{CONFIGMAP_NAME}", LastConfig(None)
    if state.last_good_config is not None:
        kept.keep(state.last_good_config, state.last_good_labels)
    reader, labels = Configuration(kept), cluster.node.labels if cluster.node else {}
    configmap = None if cluster.configmap is None else ConfigMap(data=dict(cluster.configmap))
    config = reader.current(configmap, labels, at.timestamp())
    if cluster.unreachable or "configmaps" in cluster.errors:
        basis = "the agent's last good configuration" if config and reader.error else "the defaults"
        detail = f"The ConfigMap cannot be read, so this report assumes {basis}"
        return config or Config(), [Finding("config", Verdict.UNKNOWN, detail)]
    if config is None:
        detail = f"{name} cannot be used, so the agent only observes: {reader.error}"
        return None, [Finding("config", Verdict.FAILS, detail, _CORRECT)]
    if reader.error:
        detail = f"{name} cannot be used, so the agent keeps the last good one: {reader.error}"
        fix = _CORRECT if configmap else "Create it again. An empty globalConfig gives the defaults"
        return config, [Finding("config", Verdict.WARNING, detail, fix)]
    if configmap is None:
        detail = f"There is no ConfigMap {name}, so an agent starts with the defaults"
        return config, [Finding("config", Verdict.WORKS, detail)]
    warnings = parse(configmap.data[CONFIGMAP_KEY]).warnings
    findings = [Finding("config", Verdict.WARNING, warning, _CORRECT) for warning in warnings]
    return config, [Finding("config", Verdict.WORKS, f"{name} is valid"), *findings]


def check(facts: Facts, config: Config, possible: Set[Feature]) -> Iterator[Finding]:
    """Judges the features in `possible`, which are on once the node is labelled."""
    percents, (policy, _) = _online_percents(facts), modes.chosen(facts.options, config)
    if Feature.EVICTION in possible:
        for resource, percent in percents.items():
            detail, fix = policy.advice(config, resource, percent)
            verdict = Verdict.PARTLY if fix else Verdict.WORKS
            yield Finding("watermarks", verdict, detail, fix, _HARVESTING)
    elif Feature.OVERSUBSCRIPTION in possible:
        detail = "Eviction is off, so what is offered is never taken back under pressure"
        fix = "Add Eviction to --supported-features"
        yield Finding("watermarks", Verdict.WARNING, detail, fix, (Feature.OVERSUBSCRIPTION,))
    if not config.oversubscription.resources:
        detail = "overSubscriptionTypes names neither cpu nor memory, so nothing is offered"
        fix = "Set it to cpu,memory, or set overSubscriptionConfig.enable: false"
        yield Finding("config", Verdict.FAILS, detail, fix, (Feature.OVERSUBSCRIPTION,))
    yield from _throttle(config, policy.thresholds(config).get(CPU), percents.get(CPU))


def _online_percents(facts: Facts) -> dict[str, int]:
    if isinstance(facts.cgroups, str) or facts.cluster.node is None:
        return {}
    used, allocatable = facts.cgroups.least_online_use, facts.cluster.node.allocatable
    return {
        r: used[r] * 100 // allocatable[r] for r in RESOURCES if r in used and allocatable.get(r)
    }


def _throttle(
    config: Config, evicts: Threshold | None, online_percent: int | None
) -> Iterator[Finding]:
    threshold = config.cpu_throttling.threshold_percent
    features = (Feature.CPU_THROTTLE,)
    if evicts and threshold > (high := evicts.high):
        detail = (
            f"The throttle lets BE pods fill the CPU to {threshold}%, past the high watermark "
            f"of {high}%, and only online use counts for eviction"
        )
        fix = f"Set cpuThrottlingThreshold to {high} or less"
        yield Finding("throttle", Verdict.WARNING, detail, fix, features)
    if online_percent is not None and online_percent >= threshold:
        detail = (
            f"Online cpu use is {online_percent}%, at or over the throttle's threshold of "
            f"{threshold}%: BE pods get only minPodMillicores"
        )
        fix = "If that use is normal, raise cpuThrottlingThreshold above it"
        yield Finding("throttle", Verdict.PARTLY, detail, fix, features)
