"""What the API server adds to a Job's pods."""

from kube.conversion.model import Json


def generated_labels(name: str, spec: Json) -> dict[str, str]:
    """Those that the API server gives a Job's pods, after the webhooks have seen the Job."""
    own = {} if spec.get("manualSelector") else {"job-name": name, "controller-uid": ""}
    return own | {f"batch.kubernetes.io/{key}": value for key, value in own.items()}
