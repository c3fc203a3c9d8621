"""Logs the throttle's budget when it has moved, since the quotas themselves change too often."""

import logging

from agent.policy.cgroup.throttle import ThrottleState

log = logging.getLogger(__name__)

_NOTABLE_RATIO = 1.25
_NOTABLE_MILLICORES = 100


class ThrottleLog:
    def __init__(self, dry_run: bool) -> None:
        self._prefix = "dry run: " if dry_run else ""
        self._logged: int | None = None

    def follow(self, state: ThrottleState) -> None:
        budget, logged = state.budget if state.caps else None, self._logged
        if budget is None:
            if logged is not None:
                log.info("%sno BE pod is throttled any more", self._prefix)
        elif logged is None or _is_notable(*sorted((budget, logged))):
            log.info(
                "%sBE pods may use %dm together, because %s", self._prefix, budget, state.reason
            )
        else:
            return
        self._logged = budget


def _is_notable(lower: int, higher: int) -> bool:
    return higher >= max(lower * _NOTABLE_RATIO, lower + _NOTABLE_MILLICORES)
