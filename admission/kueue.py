"""Keeps the quota of Kueue's Cohort `pumice`, if there is one, at what all nodes offer."""

import asyncio
import logging
from collections.abc import Mapping

from admission.vacancies import Vacancies
from kube.client import Api, ApiError
from kube.logs import FailureLog
from kube.names import CPU, MEMORY

log = logging.getLogger(__name__)

_NAME = "pumice"  # Of the Cohort, and of its flavor.
_PATH = f"/apis/kueue.x-k8s.io/v1beta2/cohorts/{_NAME}"
_AGAIN_AFTER_S = 60  # The Cohort may have been made since, or made anew.
_UNITS = {CPU: "m", MEMORY: ""}


class Cohort:
    def __init__(self, api: Api, batch_names: Mapping[str, str], vacancies: Vacancies) -> None:
        self._api, self._batch_names, self._vacancies = api, batch_names, vacancies
        self._sent: dict[str, int] | None = None  # None while there is no such Cohort.
        self._due_at, self._failures = 0.0, FailureLog(log, every_s=600)

    async def check(self, now: float) -> None:
        offered = {r: self._vacancies.offered(name) for r, name in self._batch_names.items()}
        if now < self._due_at and self._sent in (None, offered):
            return
        quotas = [{"name": r, "nominalQuota": f"{each}{_UNITS[r]}"} for r, each in offered.items()]
        group = {"coveredResources": [*offered], "flavors": [{"name": _NAME, "resources": quotas}]}
        self._due_at, self._sent = now + _AGAIN_AFTER_S, None
        try:
            patch = {"spec": {"resourceGroups": [group]}}
            await asyncio.to_thread(self._api.merge_patch, _PATH, patch)
        except ApiError as error:
            if error.status != 404:
                self._failures.warn(f"cannot set the quota of Kueue's Cohort {_NAME}: {error}")
        else:
            self._sent = offered
