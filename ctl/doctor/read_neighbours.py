"""Reads the settings of cluster-autoscaler, Karpenter and Kueue, where they can be seen."""

import contextlib
from collections.abc import Mapping
from urllib.parse import quote

import msgspec
from msgspec import Struct

from ctl.doctor.facts import NeighbourFacts
from kube.client import Api, ApiError, read_object
from kube.decoding import Decoded
from kube.names import KARPENTER_POOL_LABEL
from kube.objects import ConfigMap

_FAILURES = (ApiError, msgspec.DecodeError)
# As in its example manifests, and as its chart labels it for each cloud.
_AUTOSCALER_SELECTORS = (
    "app=cluster-autoscaler",
    "app.kubernetes.io/name in (cluster-autoscaler,aws-cluster-autoscaler,azure-cluster-autoscaler,"
    "gce-cluster-autoscaler,clusterapi-cluster-autoscaler)",
)
_KUEUE_CONFIG = "/api/v1/namespaces/kueue-system/configmaps/kueue-manager-config"


class _Container(Struct):
    command: list[str] = []
    args: list[str] = []


class _PodSpec(Struct):
    containers: list[_Container]


class _Pod(Struct):
    spec: _PodSpec


class _Pods(Struct):
    items: list[_Pod] | None = None


class _Disruption(Struct, frozen=True, rename="camel"):
    consolidate_after: str = "0s"


class _PoolSpec(Struct):
    disruption: _Disruption = _Disruption()


class _Pool(Struct):
    spec: _PoolSpec


class _PriorityClass(Struct):
    value: int


def read_neighbours(api: Api, node_labels: Mapping[str, str]) -> NeighbourFacts:
    pool = None
    if name := node_labels.get(KARPENTER_POOL_LABEL):
        pool = _read(api, f"/apis/karpenter.sh/v1/nodepools/{quote(name, safe='')}", _Pool)
    ours = _read(api, "/apis/scheduling.k8s.io/v1/priorityclasses/pumice-batch", _PriorityClass)
    kueue = _read(api, _KUEUE_CONFIG, ConfigMap)
    return NeighbourFacts(
        _autoscaler_arguments(api),
        ours.value if ours else None,
        pool.spec.disruption.consolidate_after if pool else None,
        "\n".join(kueue.data.values()) if kueue else None,
    )


def _read(api: Api, path: str, kind: type[Decoded]) -> Decoded | None:
    with contextlib.suppress(*_FAILURES):
        return read_object(api, path, kind)
    return None


def _autoscaler_arguments(api: Api) -> tuple[str, ...] | None:
    for selector in _AUTOSCALER_SELECTORS:
        with contextlib.suppress(*_FAILURES):
            body = api.get("/api/v1/pods", {"labelSelector": selector, "resourceVersion": "0"})
            for pod in msgspec.json.decode(body, type=_Pods).items or ():
                return tuple(w for each in pod.spec.containers for w in (*each.command, *each.args))
    return None
