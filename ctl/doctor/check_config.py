"""Finds the configuration that an agent would run on, and holds it against measured use."""

from collections.abc import Iterator, Mapping, Set
from typing import NamedTuple

from agent.config.document import ConfigError, parse
from agent.config.sections import RESOURCES, Config, Policy
from agent.model.names import CONFIGMAP_KEY, CONFIGMAP_NAME, CPU, MEMORY
from agent.policy.eviction.pressure import watermarks
from agent.policy.options import Feature, policy_of
from agent.policy.overrides import with_annotations
from agent.policy.situation import with_policy
from ctl.doctor.facts import Facts
from ctl.doctor.findings import Finding, Verdict

_HARVESTING = (Feature.OVERSUBSCRIPTION, Feature.EVICTION)
_CORRECT = "Correct the ConfigMap; pumice config check FILE tests it"


class InForce(NamedTuple):
    config: Config  # With the node's annotations. The defaults stand in if none was ever valid.
    is_valid: bool
    findings: list[Finding]


def in_force(facts: Facts) -> InForce:
    valid, findings = _merged(facts)
    config = valid or Config()
    if node := facts.cluster.node:
        config, problems = with_annotations(config, node.annotations)
        fix = "Correct or remove the annotation"
        findings += [Finding("annotations", Verdict.WARNING, text, fix) for text in problems]
    config, why_not_fill = with_policy(facts.options, config)
    if why_not_fill:
        fix, features = "Turn CPU priority on, or choose peak", (Feature.OVERSUBSCRIPTION,)
        findings.append(Finding("policy", Verdict.PARTLY, why_not_fill, fix, features))
    return InForce(config, valid is not None, findings)


def _merged(facts: Facts) -> tuple[Config | None, list[Finding]]:
    cluster, name = facts.cluster, f"{facts.namespace}/{CONFIGMAP_NAME}"
    labels = cluster.node.labels if cluster.node else {}
    last_good = _last_good(facts, labels)
    if cluster.unreachable or "configmaps" in cluster.errors:
        basis = "the agent's last good configuration" if last_good else "the defaults"
        detail = f"The ConfigMap cannot be read, so this report assumes {basis}"
        return last_good or Config(), [Finding("config", Verdict.UNKNOWN, detail)]
    if cluster.configmap is None and last_good not in (None, Config()):
        detail = f"{name} was deleted, so the agent keeps the last good configuration"
        fix = "Create it again. For the defaults, give it an empty globalConfig"
        return last_good, [Finding("config", Verdict.WARNING, detail, fix)]
    if cluster.configmap is None:
        detail = f"There is no ConfigMap {name}, so an agent starts with the defaults"
        return Config(), [Finding("config", Verdict.WORKS, detail)]
    text = cluster.configmap.get(CONFIGMAP_KEY)
    result = f"it has no key {CONFIGMAP_KEY}" if text is None else _for_node(text, labels, facts)
    if not isinstance(result, str):
        config, warnings = result
        findings = [Finding("config", Verdict.WARNING, warning, _CORRECT) for warning in warnings]
        return config, [Finding("config", Verdict.WORKS, f"{name} is valid"), *findings]
    if last_good:
        detail = f"{name} is invalid, so the agent keeps the last good one: {result}"
        return last_good, [Finding("config", Verdict.WARNING, detail, _CORRECT)]
    detail = f"{name} is invalid, so the agent only observes: {result}"
    return None, [Finding("config", Verdict.FAILS, detail, _CORRECT)]


def _last_good(facts: Facts, labels: Mapping[str, str]) -> Config | None:
    """Where today's labels select an invalid entry, the agent goes by the earlier ones."""
    for chosen in (labels, facts.state.last_good_labels):
        kept = _for_node(facts.state.last_good_config or "", chosen, facts)
        if not isinstance(kept, str):
            return kept[0]
    return None


def _for_node(
    text: str, labels: Mapping[str, str], facts: Facts
) -> tuple[Config, tuple[str, ...]] | str:
    try:
        document = parse(text)
        return document.for_node(labels, facts.at.timestamp()), document.warnings
    except ConfigError as error:
        return str(error)


def check(facts: Facts, config: Config, possible: Set[Feature]) -> Iterator[Finding]:
    """`possible` are the features that are on once the node is labelled."""
    percents = _online_percents(facts)
    if Feature.EVICTION in possible:
        for resource, percent in percents.items():
            yield _watermarks(config, policy_of(facts.options, config), resource, percent)
    elif Feature.OVERSUBSCRIPTION in possible:
        detail = "Eviction is off, so what is offered is never taken back under pressure"
        fix = "Add Eviction to --supported-features"
        yield Finding("watermarks", Verdict.WARNING, detail, fix, (Feature.OVERSUBSCRIPTION,))
    if not config.oversubscription.resources:
        detail = "overSubscriptionTypes names neither cpu nor memory, so nothing is offered"
        fix = "Set it to cpu,memory, or set overSubscriptionConfig.enable: false"
        yield Finding("config", Verdict.FAILS, detail, fix, (Feature.OVERSUBSCRIPTION,))
    yield from _throttle(config, percents.get(CPU))


def _online_percents(facts: Facts) -> dict[str, int]:
    if isinstance(facts.cgroups, str) or facts.cluster.node is None:
        return {}
    used, allocatable = facts.cgroups.least_online_use, facts.cluster.node.allocatable
    return {
        r: used[r] * 100 // allocatable[r] for r in RESOURCES if r in used and allocatable.get(r)
    }


def _watermarks(config: Config, policy: Policy, resource: str, percent: int) -> Finding:
    if policy is Policy.FILL:
        return _ceiling(config, resource, percent)
    low, high = watermarks(config.evicting, resource)
    key = f"evicting{'CPU' if resource == CPU else 'Memory'}"
    use = f"Online {resource} use is {percent}%"
    if percent >= high:
        detail = f"{use}, at or over the high watermark of {high}%: every BE pod will be evicted"
        fix = f"If that use is normal, raise both {key} watermarks above it, or use another node"
    elif percent > low and policy is Policy.EXTEND:  # `peak` resumes without getting there.
        detail = (
            f"{use}, over the low watermark of {low}%: after an eviction, the taint stays for "
            "all of taintHoldSeconds, and the offer stays capped until online use itself falls"
        )
        fix = f"If that use is normal, raise {key}LowWatermark above {percent}"
    else:
        detail = f"{use}; the watermarks are {low}% and {high}%"
        return Finding("watermarks", Verdict.WORKS, detail, features=_HARVESTING)
    return Finding("watermarks", Verdict.PARTLY, detail, fix, _HARVESTING)


def _ceiling(config: Config, resource: str, percent: int) -> Finding:
    use, ceiling = f"Online {resource} use is {percent}%", config.fill.memory_ceiling_percent
    if resource == MEMORY and percent >= ceiling:
        detail = f"{use}, at or over the ceiling of fill, {ceiling}%: no memory is offered"
        fix = "If that use is normal, raise fillConfig.memoryCeilingPercent, or use another node"
        return Finding("watermarks", Verdict.PARTLY, detail, fix, _HARVESTING)
    rest = "the rest" if resource == CPU else f"memory up to {ceiling}%"
    return Finding("watermarks", Verdict.WORKS, f"{use}; fill offers {rest}", features=_HARVESTING)


def _throttle(config: Config, online_percent: int | None) -> Iterator[Finding]:
    threshold, high = config.cpu_throttling.threshold_percent, config.evicting.cpu_high
    features = (Feature.CPU_THROTTLE,)
    if threshold > high:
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
