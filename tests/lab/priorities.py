"""A priority above that of ordinary pods."""


def priority_class(cluster):
    """Returns its name. It is left in the cluster, where it affects no other pod."""
    header = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
    cluster.apply({**header, "metadata": {"name": "dear"}, "value": 10})
    return "dear"
