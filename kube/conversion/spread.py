"""Has the scheduler spread converted pods, whose zero requests change none of its usual scores."""

from kube.conversion.model import Json
from kube.names import CONVERTED_LABEL

_KEY, _PREFERRED = "topologySpreadConstraints", "preferredDuringSchedulingIgnoredDuringExecution"
_OVER_NODES = {
    "maxSkew": 1,
    "topologyKey": "kubernetes.io/hostname",
    "whenUnsatisfiable": "ScheduleAnyway",
    "labelSelector": {"matchLabels": {CONVERTED_LABEL: "true"}},
}


def add(spec: Json) -> bool:
    """Returns whether it did. It would outweigh a pod's own wish to be drawn somewhere."""
    own, affinity = spec.get(_KEY, []), spec.get("affinity", {})
    is_drawn = any(
        affinity.get(kind, {}).get(_PREFERRED) for kind in ("nodeAffinity", "podAffinity")
    )
    if is_drawn or any(each.get("topologyKey") == _OVER_NODES["topologyKey"] for each in own):
        return False
    spec[_KEY] = [*own, dict(_OVER_NODES)]
    return True


def restore(spec: Json) -> None:
    if own := [each for each in spec.pop(_KEY, ()) if each != _OVER_NODES]:
        spec[_KEY] = own
