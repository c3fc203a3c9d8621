"""Gives the probes that can kill a converted pod the time that a slow pod needs to answer."""

from collections.abc import Mapping

from kube.conversion.model import Json, containers_of
from kube.names import PATIENT_PROBE_S

# By container and probe. None is a timeout that was left out.
Timeouts = dict[str, dict[str, int | None]]

_KEY = "timeoutSeconds"


def lengthen(pod: Json) -> Timeouts:
    """Returns what they were. A probe that answers with a failure counts as soon as it did."""
    before: Timeouts = {}
    for container in containers_of(pod):
        for name in ("livenessProbe", "startupProbe"):
            if (probe := container.get(name)) and probe.get(_KEY, 0) < PATIENT_PROBE_S:
                before.setdefault(container["name"], {})[name] = probe.get(_KEY)
                probe[_KEY] = PATIENT_PROBE_S
    return before


def restore(pod: Json, before: Mapping[str, Mapping[str, int | None]]) -> None:
    """A timeout that has been edited since stays."""
    for container in containers_of(pod):
        for name in ("livenessProbe", "startupProbe"):
            probe, own = container.get(name, {}), before.get(container["name"], {})
            if name in own and probe.get(_KEY) == PATIENT_PROBE_S:
                del probe[_KEY]
                probe |= {} if own[name] is None else {_KEY: own[name]}
