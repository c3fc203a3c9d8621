"""Replaces the converted pods that an uninstall would leave waiting for ever by ordinary ones."""

import json
import time
from collections.abc import Callable

from kube.client import Api, ApiError
from kube.conversion.model import Surroundings
from kube.conversion.record import record_in
from kube.conversion.replacement import LostPodError, replace
from kube.listing import read_list
from kube.names import WEBHOOK_CONFIGURATION_PATH
from kube.objects import Metadata, Pod

_WAITING = {"fieldSelector": "spec.nodeName=,status.phase=Pending"}
# A replacement is converted too if it comes before the API server has dropped the webhook.
_ROUNDS, _PAUSE_S = 10, 2


def replace_stranded(api: Api, around: Surroundings, say: Callable[[str], None]) -> None:
    """Raises ApiError."""
    try:
        api.delete(WEBHOOK_CONFIGURATION_PATH)
    except ApiError as error:
        if error.status != 404:
            raise
    for _ in range(_ROUNDS):
        listed = read_list(api, "/api/v1/pods", Pod, _WAITING, _if_converted).items
        if not (pods := [each for each in listed if each]):
            return
        say(f"replacing {len(pods)} converted pod(s) that can no longer run")
        for own in pods:
            try:
                replace(api, own, around)
            except LostPodError as error:
                say(f"{error}. It was: {json.dumps(error.manifest)}")
            except ApiError as error:
                if error.status not in (404, 409):
                    say(f"cannot replace pod {own.namespace}/{own.name}: {error}")
        time.sleep(_PAUSE_S)


def _if_converted(pod: Pod) -> Metadata | None:
    own = pod.metadata
    return own if record_in(own.annotations) and not own.deletion_timestamp else None
