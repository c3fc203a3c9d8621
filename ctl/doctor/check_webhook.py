"""Judges the admission webhook. It fails open, so nothing else shows that it is down."""

from collections.abc import Iterator

from ctl.doctor.facts import Facts
from ctl.doctor.findings import Finding, Verdict
from kube.names import ADMISSION_NAME

_CHECK = "webhook"


def check(facts: Facts) -> Iterator[Finding]:
    if (webhook := facts.cluster.webhook) is None:
        return
    logs = f"kubectl -n {webhook.namespace} logs deployment/{ADMISSION_NAME}"
    ready, wanted = webhook.replicas or (None, None)
    if ready == 0:
        detail = "No replica of the webhook is ready, so new pods stay off batch resources"
        yield Finding(_CHECK, Verdict.WARNING, detail, logs)
    elif webhook.trusted_until is None or webhook.trusted_until < facts.at:
        detail = "The API server has no valid certificate of the webhook, so it converts no pod"
        yield Finding(_CHECK, Verdict.WARNING, detail, logs)
    elif webhook.converts is False:
        detail = "The webhook did not convert a dry run of a pod in the namespace default"
        fix = (
            "Let the API server reach its pods on admission.port, or set admission.hostNetwork. "
            "A LimitRange with a min in that namespace also causes this"
        )
        yield Finding(_CHECK, Verdict.WARNING, detail, fix)
    elif ready is not None and wanted is not None and ready < wanted:
        detail = f"Only {ready} of the webhook's {wanted} replicas are ready"
        yield Finding(_CHECK, Verdict.WARNING, detail, logs)
    elif webhook.converts:
        yield Finding(_CHECK, Verdict.WORKS, "The webhook converted a dry run of a pod")
    elif ready:
        detail = "The webhook is ready, and the API server has its certificate"
        yield Finding(_CHECK, Verdict.WORKS, detail)
