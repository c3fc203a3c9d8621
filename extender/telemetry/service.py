"""The telemetry-aware extender, put together.

Reading, judging and writing have a thread each, so that neither a slow source nor a slow API
server delays an edit to a policy.
"""

import logging
import threading
import time
from functools import partial
from typing import Any

from extender.extension import INTEL_PREFIX
from extender.load.picture import Picture
from extender.shared import Shared
from extender.telemetry.collector import Collector
from extender.telemetry.columns import MetricSource
from extender.telemetry.labeller import Labeller
from extender.telemetry.ownership import NodeLabels
from extender.telemetry.policy import GROUP_PATH, TasPolicy, policy_of
from extender.telemetry.status import COMPLIANCES, write_statuses
from extender.telemetry.verbs import TelemetryVerbs
from extender.telemetry.verdicts import EXISTS, MISSING, UNREADABLE, Verdicts, admitted, judge
from extender.telemetry.writes import Writes
from kube.backoff import Backoff
from kube.watch import Watch

log = logging.getLogger(__name__)

_REST_S = 0.05  # Changes that come in a burst are handled together.
_NO_CRD = "the TASPolicy CRD is not installed (manifests/taspolicy-crd.yaml)"


class TelemetryService:
    def __init__(
        self, shared: Shared, flags: dict[str, Any], source: MetricSource, picture: Picture
    ) -> None:
        self.port: int = flags["telemetry_port"]
        self._shared = shared
        self._period_s: float = flags["sync_period_s"]
        longest_wait_s = max(self._period_s, flags["metrics_interval_s"])
        self._max_age_s: float = flags["max_metric_age"] or max(300, 3 * longest_wait_s)
        self._verdicts: Verdicts | None = None
        self._to_judge, self._to_write = threading.Event(), threading.Event()
        self._policies = Watch(
            shared.api, f"{GROUP_PATH}/taspolicies", "", TasPolicy, policy_of, self._to_judge.set
        )
        self._collector = Collector(source, self._period_s, picture.nodes, self._to_judge.set)
        count = shared.metrics.counter("telemetry_writes", "Patches, by outcome", "kind", "result")
        self._label_writes = Writes(shared.api, "labels", lambda: shared.is_active, count)
        self._status_writes = Writes(shared.api, "status", lambda: shared.is_active, count)
        self._labeller = Labeller(self._label_writes, self._to_write.set)
        shared.nodes.subscribe(NodeLabels.of, self._labeller.store)
        shared.on_leadership_change.append(self._to_write.set)
        verbs = TelemetryVerbs(self._latest, shared.metrics, picture.flights.end)
        self.routes = [
            shared.verbs.route("telemetry", f"{INTEL_PREFIX}/filter", verbs.filter),
            shared.verbs.route("telemetry", f"{INTEL_PREFIX}/prioritize", verbs.prioritize),
            shared.verbs.route("telemetry", f"{INTEL_PREFIX}/preempt", verbs.preempt),
        ]
        self._add_series()

    async def run(self) -> None:
        self._shared.start(self._policies.thread)
        self._shared.start(self._collector.thread)
        for name, work in (("judge", self._keep_judging), ("writer", self._keep_writing)):
            self._shared.start(threading.Thread(target=work, name=f"telemetry-{name}", daemon=True))

    def why_not_ready(self) -> str | None:
        """Waits for the policies, unless their list fails: that must not stop other extenders."""
        is_waiting = self._verdicts is None and not self._policies.failure
        return "the telemetry policies are not listed yet" if is_waiting else None

    def _latest(self) -> Verdicts | str:
        if self._verdicts:
            return self._verdicts
        failure = self._policies.failure or ""
        if failure.startswith("HTTP 404"):
            return _NO_CRD
        return f"the TASPolicies are not listed yet{f': {failure}' if failure else ''}"

    def _keep_judging(self) -> None:
        has_warned = False
        while True:
            # Values must expire even while the source hangs.
            self._to_judge.wait(2 * self._period_s if self._verdicts else 1)
            self._to_judge.clear()
            if (listed := self._policies.items()) is not None:
                policies = admitted(listed)
                self._collector.want({name for policy in policies for name in policy.metrics})
                oldest = time.time() - self._max_age_s
                self._verdicts = judge(policies, self._collector.readout, oldest)
                self._to_write.set()
            elif not has_warned and self._latest() == _NO_CRD:
                has_warned = True
                log.warning("%s; until it is, no policy holds and no label changes", _NO_CRD)
            time.sleep(_REST_S)

    def _keep_writing(self) -> None:
        backoff = Backoff()
        while True:
            self._to_write.wait()
            self._to_write.clear()
            if not (self._verdicts and self._shared.is_active):
                self._labeller.rest()
            elif self._write(self._verdicts):
                backoff.reset()
            else:
                self._to_write.set()
                time.sleep(min(backoff.next_delay_s(), self._period_s))
            time.sleep(_REST_S)

    def _write(self, verdicts: Verdicts) -> bool:
        """Writes the labels and statuses that are due, and tells whether no write failed."""
        self._label_writes.begin_step()
        self._status_writes.begin_step()
        if self._labeller.step(verdicts):
            self._to_write.set()
        policies, foreign_keys = self._policies, self._labeller.foreign_keys
        latest = policies.items() or ()
        write_statuses(latest, verdicts, foreign_keys, self._status_writes, policies.absorb)
        return not (self._label_writes.failures or self._status_writes.failures)

    def _add_series(self) -> None:
        gauge = self._shared.metrics.gauge
        gauge("telemetry_watch_up", "1 while the policies are watched").set_function(
            lambda: self._verdicts is not None and not self._policies.failure
        )
        policies = gauge("telemetry_policies", "TASPolicies, by their status", "compliance")
        for compliance in COMPLIANCES:
            policies.labels(compliance).set_function(partial(self._count_policies, compliance))
        metrics = gauge("telemetry_metrics", "Metrics that policies name", "state")
        for state in (EXISTS, MISSING, UNREADABLE):
            metrics.labels(state).set_function(partial(self._count_metrics, state))

    def _count_policies(self, compliance: str) -> int:
        verdicts = self._verdicts.by_policy.values() if self._verdicts else ()
        return sum(each.policy.status.compliance == compliance for each in verdicts)

    def _count_metrics(self, state: str) -> int:
        return list(self._verdicts.metric_states.values()).count(state) if self._verdicts else 0
