"""What the agent and its commands keep of a node's pods."""

from collections.abc import Mapping
from functools import partial

from msgspec.structs import replace

from agent.model.workload import Workload
from kube.client import Api
from kube.listing import Listing, read_list
from kube.objects import Pod


def describe(pod: Pod, batch_names: Mapping[str, str]) -> Workload:
    """A pod that has ended is kept without its containers: nothing limits how many there are."""
    if pod.status.phase in ("Succeeded", "Failed"):
        spec = replace(pod.spec, containers=[], init_containers=[], overhead={})
        pod = replace(pod, spec=spec)
    return Workload.of(pod, batch_names)


def list_pods(api: Api, node_name: str, batch_names: Mapping[str, str]) -> Listing[Workload]:
    query = {"fieldSelector": f"spec.nodeName={node_name}"}
    return read_list(api, "/api/v1/pods", Pod, query, partial(describe, batch_names=batch_names))
