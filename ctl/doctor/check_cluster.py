"""Judges the API server, the account's rights, and the Node's labels."""

from collections.abc import Iterator

from agent.model.names import COLOCATION_LABEL, DOCTOR_NAME, OVERSUBSCRIPTION_LABEL, parse_bool
from agent.policy.options import Feature
from ctl.doctor.facts import ClusterFacts, Facts, Permission
from ctl.doctor.findings import EVERY_FEATURE, Finding, Verdict
from kube.text import quoted

_OFFER_AND_TAINT = (Feature.OVERSUBSCRIPTION, Feature.EVICTION)
_BLIND = (Verdict.FAILS, "the agent cannot follow the cluster", EVERY_FEATURE)
# What the agent asks of the API server, and what comes of a refusal.
NEEDED: dict[Permission, tuple[Verdict, str, tuple[Feature, ...]]] = {
    **{
        Permission(verb, resource): _BLIND
        for resource in ("nodes", "pods", "configmaps")
        for verb in ("list", "watch")
    },
    Permission("patch", "nodes"): (
        Verdict.FAILS,
        "the node cannot be tainted, and nothing is offered",
        _OFFER_AND_TAINT,
    ),
    Permission("get", "nodes"): (
        Verdict.PARTLY,
        "a patch that meets a conflict counts as failed",
        _OFFER_AND_TAINT,
    ),
    Permission("patch", "nodes/status"): (
        Verdict.FAILS,
        "nothing is offered",
        (Feature.OVERSUBSCRIPTION,),
    ),
    Permission("create", "pods/eviction"): (
        Verdict.FAILS,
        "no BE pod can be evicted",
        (Feature.EVICTION,),
    ),
    Permission("patch", "pods"): (
        Verdict.PARTLY,
        "a Job counts an evicted pod as failed or as done",
        (Feature.EVICTION,),
    ),
    Permission("delete", "pods"): (
        Verdict.PARTLY,
        "a pod that is killed as a last resort can fail its Job",
        (Feature.EVICTION,),
    ),
    Permission("list", "pods.metrics.k8s.io"): (
        Verdict.WARNING,
        "a service that is new to the node is expected to use its whole request",
        (),
    ),
    Permission("create", "events"): (Verdict.WARNING, "problems show only in the log", ()),
    Permission("create", "tokenreviews.authentication.k8s.io"): (
        Verdict.WARNING,
        "pumice why gets no answer",
        (),
    ),
}
# Before an install doctor has an account of its own. No policy confines that, so it lacks these.
_CONFINED = {Permission("patch", "pods"), Permission("delete", "pods")}
_GRANT = "Apply rbac.yaml and pod-policy.yaml from manifests/base, and run as their ServiceAccount"


def check(facts: Facts) -> Iterator[Finding]:
    cluster = facts.cluster
    if cluster.unreachable:
        fix = (
            "Check --kubeconfig or the pod's token. If the node cannot reach the kubernetes "
            "Service, set the chart's apiServer.host"
        )
        yield Finding("api", Verdict.FAILS, f"Cannot use the API: {cluster.unreachable}", fix)
        return
    yield from _rights(cluster)
    for resource, error in cluster.errors.items():
        if cluster.permissions.get(Permission("list", resource)):
            detail = f"Cannot list {resource}: {error}"
            yield Finding("api", Verdict.FAILS, detail, "Check the API server, and try again")
    if cluster.node is None:
        if "nodes" not in cluster.errors:
            fix = "Give --kube-node-name or KUBE_NODE_NAME as kubectl get nodes shows it"
            yield Finding("node", Verdict.FAILS, f"There is no node {facts.node_name}", fix)
        return
    yield from _admission(cluster)
    for label in (COLOCATION_LABEL, OVERSUBSCRIPTION_LABEL):
        if (value := cluster.node.labels.get(label)) is not None and parse_bool(value) is None:
            detail = f"The label {label} is {quoted(value)}, which counts as false"
            fix = f"kubectl label node {facts.node_name} --overwrite {label}=true"
            yield Finding("labels", Verdict.WARNING, detail, fix)


def _rights(cluster: ClusterFacts) -> Iterator[Finding]:
    user = cluster.user or "This account"
    denied: dict[tuple[Verdict, str, tuple[Feature, ...]], list[str]] = {}
    is_before_install = f":{DOCTOR_NAME}-" in user
    for permission, outcome in NEEDED.items():
        is_excused = is_before_install and permission in _CONFINED
        if not (is_excused or cluster.permissions.get(permission)):
            denied.setdefault(outcome, []).append(str(permission))
    for (verdict, consequence, features), permissions in denied.items():
        detail = f"{user} may not {', '.join(permissions)}, so {consequence}"
        # With no Node to read, the features are judged by the host alone.
        yield Finding("rbac", verdict, detail, _GRANT, features if cluster.node else ())
    if not (denied or is_before_install):
        yield Finding("rbac", Verdict.WORKS, f"{user} has every right that the agent needs")


def _admission(cluster: ClusterFacts) -> Iterator[Finding]:
    for resource, refusal in cluster.refusals.items():
        if refusal:
            verdict, consequence, features = NEEDED[Permission("patch", resource)]
            detail = f"A dry run of a patch to {resource} was refused, so {consequence}: {refusal}"
            fix = (
                "Run with the token of a pod on this node, and exempt the agent from other "
                "admission policies and webhooks for nodes"
            )
            yield Finding("admission", verdict, detail, fix, features)
    if cluster.refusals and not any(cluster.refusals.values()):
        yield Finding("admission", Verdict.WORKS, "Dry runs of patches to the Node were admitted")
