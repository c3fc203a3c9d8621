"""Every version of the Node that the scheduler could have seen."""

import json

from kube.quantity import amount
from lab import names


def history_from_now(node):
    """Gives a function that lists the versions so far, each as its taint and its batch-memory."""
    version = node.get()["metadata"]["resourceVersion"]
    query = f"watch=1&timeoutSeconds=1&fieldSelector=metadata.name={node.name}"

    def so_far():
        text = node.cluster.request("GET", f"/api/v1/nodes?{query}&resourceVersion={version}")
        return [_summary(json.loads(line)["object"]) for line in text.splitlines()]

    return so_far


def _summary(node):
    keys = [taint["key"] for taint in node["spec"].get("taints", [])]
    offer = node["status"]["allocatable"].get(names.BATCH_MEMORY, "0")
    return names.EVICTING_TAINT in keys, amount(names.BATCH_MEMORY, offer)
