"""Small steps that several lab tests take."""

from lab import names, workloads

MIB = 2**20
BURST = {names.BURST_ANNOTATION: "true"}
WITHDRAWN = "Evict offline pod due to node overSubscription is turned off"


def configure(cluster, evicting=None, oversubscription=None, **sections):
    """One-second checks, so that a test takes seconds where a node takes a minute."""
    quick = {
        "evictingConfig": {"monitorInterval": 1, "highUsageCountLimit": 2, **(evicting or {})},
        "overSubscriptionConfig": {"sampleInterval": 1, **(oversubscription or {})},
    }
    cluster.configure({"globalConfig": quick | sections})


def oversubscribe(node, agent, *flags, **config):
    configure(node.cluster, **config)
    node.label({names.OVERSUBSCRIPTION_LABEL: "true"})
    agent.start(*flags)
    node.cluster.wait_until(lambda: node.allocatable(names.BATCH_CPU), 30, "an offer")


def batch_pod(name, script=workloads.IDLE, millicores=100, memory=None, **fields):
    resources = workloads.batch(millicores, memory)
    return workloads.pod(name, script, level="BE", requests=resources, limits=resources, **fields)


def becomes(cluster, read, expected, timeout_s=20):
    """Wait for a reading to have a value, and fail with the value that it has instead."""
    seen = []

    def matches():
        seen[:] = [read()]
        return seen == [expected]

    try:
        cluster.wait_until(matches, timeout_s, f"a reading of {expected!r}")
    except Exception as error:
        raise AssertionError(f"the last reading was {seen}") from error


def fill_page_cache(node, pod, mebibytes):
    """Writes files until the pod is charged so much. Some machines drop idle cache unasked."""
    cgroup = node.cgroup(pod)

    def is_full():
        if (lacking := mebibytes - cgroup.memory_bytes() // MIB) > 0:
            write = f"dd if=/dev/zero of=$(mktemp) bs=1M count={lacking + mebibytes // 10}"
            node.cluster.exec(pod, write, timeout_s=120)
        return cgroup.memory_bytes() >= mebibytes * MIB

    node.cluster.wait_until(is_full, 120, "the cache to fill")


def messages(cluster, subject, reason):
    return [event["message"] for event in cluster.events(subject, reason)]


def is_running(cluster, pod):
    now = cluster.find("Pod", pod["metadata"]["name"])
    return bool(
        now and now["status"]["phase"] == "Running" and "deletionTimestamp" not in now["metadata"]
    )


def traces(node):
    """Whatever Pumice has left on the Node object and among the interfaces."""
    found = node.get()
    metadata, status = found["metadata"], found["status"]
    keys = {*metadata["labels"], *metadata.get("annotations", {}), *node.taints()}
    keys |= {*status["capacity"], *status["allocatable"], *node.interfaces()}
    ours = (names.BATCH_CPU, names.BATCH_MEMORY, names.EVICTING_TAINT)
    return {key for key in keys if key in ours or key.startswith("pumice")}


def settings_of(node, *pods):
    cgroups = [node.cgroup(pod, container) for pod in pods for container in ("", "main")]
    return [(c.cpu_weight(), c.quota_us(), c.burst_us(), c.memory_limit_bytes()) for c in cgroups]
