"""Manifests for pods that run a shell script, and some scripts for them."""

from collections.abc import Mapping
from typing import Any

from lab import names
from lab.api import Json
from lab.layout import IMAGE

Resources = Mapping[str, str]

IDLE = "sleep 1000000"
IPERF_SERVER = "iperf3 --server --json"

# Process 1 ignores a signal that it has no handler for, and sh runs handlers only in `wait`.
_EXIT_ON_SIGTERM = 'trap "exit 143" TERM; sh -c "$1" & wait $!'


def spin(cpus: int = 1) -> str:
    """A script that keeps so many CPUs busy."""
    return f"for _ in $(seq {cpus}); do while :; do :; done & done; wait"


def spikes(cpu_ms: int, rest_ms: int) -> str:
    """A script that works and rests in turn. It counts CPU time, so speed does not matter."""
    clock = "read used_ns _ </proc/self/schedstat || exit"
    work = f"end=$((used_ns + {cpu_ms}000000)); while [ $used_ns -lt $end ]; do {clock}; done"
    return f"while :; do sleep {rest_ms / 1000}; {clock}; {work}; done"


def hold_memory(mebibytes: int) -> str:
    """A script that fills anonymous memory and keeps it: dd blocks on a pipe nobody reads."""
    return f"dd if=/dev/zero bs={mebibytes}M count=1 iflag=fullblock | {IDLE}"


def grow_memory(mebibytes: int) -> str:
    """A script in which one process fills memory at up to 500 MB/s, and keeps it."""
    steps = (
        f"for _ in $(seq {mebibytes // 25}); do dd if=/dev/zero bs=1M count=25; sleep 0.02; done"
    )
    return f"({steps}) 2>/dev/null | dd bs={mebibytes // 25 * 25}M count=1 iflag=fullblock | {IDLE}"


def fill_page_cache(mebibytes: int) -> str:
    """A script that writes a file to disk, and then idles."""
    return f"dd if=/dev/zero of=/tmp/cache bs=1M count={mebibytes} conv=fsync && {IDLE}"


def batch(millicores: int | None = None, memory: str | None = None) -> dict[str, str]:
    """Batch resources, for `requests` or `limits`."""
    wanted = {names.BATCH_CPU: millicores, names.BATCH_MEMORY: memory}
    return {name: str(amount) for name, amount in wanted.items() if amount is not None}


def container(
    name: str,
    script: str = IDLE,
    *,
    requests: Resources | None = None,
    limits: Resources | None = None,
    **fields: Any,
) -> Json:
    """A container that ends with its script, or at once on SIGTERM."""
    return {
        "name": name,
        "image": IMAGE,
        "imagePullPolicy": "Never",
        "command": ["sh", "-c", _EXIT_ON_SIGTERM, "sh"],
        "args": [script.replace("$", "$$")],  # or Kubernetes would expand $(...) and $$
        "resources": {"requests": dict(requests or {}), "limits": dict(limits or {})},
        **fields,
    }


def pod(
    name: str,
    script: str = IDLE,
    *,
    level: str | None = None,
    requests: Resources | None = None,
    limits: Resources | None = None,
    annotations: Mapping[str, str] | None = None,
    **spec: Any,
) -> Json:
    """A pod labelled app=NAME with one container, "main". Other keywords go into its spec."""
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "labels": {"app": name},
            "annotations": {
                **({names.LEVEL_ANNOTATION: level} if level else {}),
                **(annotations or {}),
            },
        },
        "spec": {
            "containers": [container("main", script, requests=requests, limits=limits)],
            "automountServiceAccountToken": False,
            **spec,
        },
    }


def with_tmpfs(pod: Json) -> Json:
    """The pod with a memory emptyDir at /shm in its first container."""
    pod["spec"]["volumes"] = [{"name": "shm", "emptyDir": {"medium": "Memory"}}]
    pod["spec"]["containers"][0]["volumeMounts"] = [{"name": "shm", "mountPath": "/shm"}]
    return pod


def deployment(template: Json, replicas: int = 1) -> Json:
    """A Deployment of a pod, with the pod's name."""
    selector = {"matchLabels": template["metadata"]["labels"]}
    return _controller("apps/v1", "Deployment", template, replicas=replicas, selector=selector)


def job(template: Json, *, completions: int = 1, parallelism: int = 1, **spec: Any) -> Json:
    """A Job of a pod, with the pod's name."""
    once = {**template, "spec": {"restartPolicy": "Never", **template["spec"]}}
    return _controller(
        "batch/v1", "Job", once, completions=completions, parallelism=parallelism, **spec
    )


def disruption_budget(app: str, min_available: int) -> Json:
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": app},
        "spec": {"minAvailable": min_available, "selector": {"matchLabels": {"app": app}}},
    }


def _controller(api_version: str, kind: str, template: Json, **spec: Any) -> Json:
    metadata = dict(template["metadata"])
    return {
        "apiVersion": api_version,
        "kind": kind,
        "metadata": {"name": metadata.pop("name")},
        "spec": {**spec, "template": {"metadata": metadata, "spec": template["spec"]}},
    }
