"""Why the webhook did or did not put a pod on batch resources."""

from collections.abc import Mapping

import msgspec
from msgspec import Struct

from agent.model.names import BATCH_LABEL
from ctl.remote.cluster import RemoteError, found, listed
from ctl.why.model import Fact
from kube.client import Api
from kube.conversion.model import Json, LimitItem, Surroundings, UnsafeError
from kube.conversion.pod import convert
from kube.conversion.record import record_in, why_not_converted
from kube.conversion.selection import SYSTEM_NAMESPACE, Rule, exemption, match_of
from kube.conversion.shape import checked
from kube.names import WEBHOOK_CONFIGURATION_PATH
from kube.objects import Object, Pod
from kube.selectors import LabelSelector

_RULE_PREFIX, _RULE_SUFFIX = "rule-", ".pods.pumice.io"


class _Webhook(Struct, rename="camel"):
    name: str
    namespace_selector: LabelSelector = LabelSelector()
    object_selector: LabelSelector = LabelSelector()


class _Configuration(Struct):
    webhooks: list[_Webhook] = []


class _LimitSpec(Struct):
    limits: list[LimitItem] = []


class _LimitRange(Struct):
    spec: _LimitSpec


def converted(pod: Pod) -> Fact | None:
    record = record_in(pod.metadata.annotations)
    if record is None:
        return None
    return Fact("converted", f"It was put on batch resources by the {record.rule}.")


def not_converted(api: Api, given: Json, names: Mapping[str, str], own_namespace: str) -> Fact:
    try:
        why = _cause(api, given, names, own_namespace)
    except UnsafeError as error:
        why = str(error)
    except (RemoteError, msgspec.ValidationError) as error:
        return Fact("not-converted", f"It is not on batch resources. The cause is unknown: {error}")
    return Fact("not-converted", f"It is not on batch resources, because {why}.")


def _cause(api: Api, given: Json, batch_names: Mapping[str, str], own_namespace: str) -> str:
    """The webhook notes causes that pass. The others are found again, by its own rules."""
    given, pod = checked(given)
    namespace = pod.metadata.namespace
    if noted := why_not_converted(pod.metadata.annotations):
        return f"of what the webhook found at its creation: {noted.removesuffix(' now')}"
    if namespace in (SYSTEM_NAMESPACE, own_namespace):
        return f"pods in {namespace} are never converted"
    if (configuration := found(api, WEBHOOK_CONFIGURATION_PATH, _Configuration)) is None:
        return "the webhook is not installed"
    rules = [
        Rule(name.removeprefix(_RULE_PREFIX), each.namespace_selector, each.object_selector)
        for each in configuration.webhooks
        if each.name.startswith(_RULE_PREFIX) and each.name.endswith(_RULE_SUFFIX)
        for name in [each.name.removesuffix(_RULE_SUFFIX)]
    ]
    base = f"/api/v1/namespaces/{namespace}"
    labels = (found(api, base, Object) or Object()).metadata.labels
    if (match := match_of(pod, labels, rules)) is None:
        for owner, own in (("it", pod.metadata.labels), ("its namespace", labels)):
            if BATCH_LABEL in own:
                return f"{owner} has the label {BATCH_LABEL}={own[BATCH_LABEL]}"
        return f"neither it nor its namespace has the label {BATCH_LABEL}, and no rule selects it"
    if why := exemption(pod) or match.why_not:
        return why
    ranges = listed(api, f"{base}/limitranges", _LimitRange, {})
    convert(given, match, Surroundings(batch_names, [i for r in ranges for i in r.spec.limits]))
    share = ", it fell outside the rule's percentage," if match.rule.startswith("rule") else ","
    return (
        f"it was created before the {match.rule} applied{share} or the webhook did not answer "
        "in time"
    )
