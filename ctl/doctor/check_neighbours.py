"""Judges the settings of autoscalers and queues that Pumice can't make up for."""

import re
from collections.abc import Iterator, Mapping

from agent.model.names import TAINT_KEY, parse_bool
from agent.policy.modes.base import Policy
from ctl.doctor.facts import Facts, NeighbourFacts
from ctl.doctor.findings import Finding, Verdict
from kube.names import CPU, MEMORY

_DEFAULT_CUTOFF = -10


def check(facts: Facts, policy: Policy) -> Iterator[Finding]:
    found = facts.cluster.neighbours
    if found.autoscaler_arguments is not None:
        problems = list(_autoscaler(found, " ".join(found.autoscaler_arguments), policy))
        yield from (Finding("autoscaler", Verdict.WARNING, *each) for each in problems)
        if not problems:
            yield Finding("autoscaler", Verdict.WORKS, "cluster-autoscaler ignores batch pods")
    if found.consolidate_after not in (None, "0s", "Never"):
        detail = (
            f"Karpenter consolidates this node only {found.consolidate_after} after its last pod "
            "came or went, so a stream of batch pods keeps it for as long as it has a service"
        )
        fix = "Set spec.disruption.consolidateAfter to 0s in its NodePool"
        yield Finding("karpenter", Verdict.WARNING, detail, fix)
    if found.kueue_config is not None:
        yield from _kueue(found.kueue_config, facts.options.batch_names)


def _autoscaler(found: NeighbourFacts, line: str, policy: Policy) -> Iterator[tuple[str, str]]:
    given = re.findall(r"--expendable-pods-priority-cutoff[= ](-?\d{1,10})", line)
    cutoff = int(given[-1]) if given else _DEFAULT_CUTOFF
    if found.batch_priority is None or found.batch_priority >= cutoff:
        yield (
            f"Converted pods have no priority under cluster-autoscaler's cutoff of {cutoff}, so it "
            "buys and keeps nodes for them",
            f"Set admission.priorityClass.enabled, with a value under {cutoff}",
        )
    ignores_taint = re.search(f"--(status|startup|ignore)-taint[= ]{re.escape(TAINT_KEY)}", line)
    if not (policy.fills_node or ignores_taint):
        yield (
            "cluster-autoscaler copies the eviction taint to its template of a node, and then adds "
            "none for services",
            f"Start cluster-autoscaler with --status-taint={TAINT_KEY}",
        )
    balances = re.findall(r"--balance-similar-node-groups(?:=(\S+))?", line)
    if balances and parse_bool(balances[-1] or "true"):
        yield (
            "cluster-autoscaler takes node groups with unequal offers for different, so "
            "--balance-similar-node-groups does not balance them",
            "Give services a topologySpreadConstraint on topology.kubernetes.io/zone, with "
            "whenUnsatisfiable: DoNotSchedule",
        )


def _kueue(config: str, names: Mapping[str, str]) -> Iterator[Finding]:
    active = re.sub(r"#.*", "", config)
    manages_pods = re.search(r"""^\s*-\s*["']?pod["']?\s*$""", active, re.MULTILINE)
    if manages_pods and not all(name in active for name in names.values()):
        detail = "Kueue never admits a plain pod that is converted, as no queue has batch resources"
        fix = (
            "Add to resources.transformations in Kueue's configuration: "
            f"{{input: {names[CPU]}, strategy: Replace, outputs: {{cpu: 1m}}}} and "
            f"{{input: {names[MEMORY]}, strategy: Replace, outputs: {{memory: 1}}}}"
        )
        yield Finding("kueue", Verdict.WARNING, detail, fix)
