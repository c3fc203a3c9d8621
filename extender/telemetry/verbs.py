"""Filter and prioritize, by the verdicts of the pod's policy."""

import logging
from collections.abc import Callable
from itertools import compress

import numpy as np

from extender import preemption, protocol
from extender.decoding import BadRequestError
from extender.metrics import Metrics
from extender.standing import Standing
from extender.telemetry.columns import Roster
from extender.telemetry.rules import UNRANKED
from extender.telemetry.verdicts import Verdict, Verdicts
from kube.logs import FailureLog
from kube.objects import Pod
from kube.text import excerpt

log = logging.getLogger(__name__)

POLICY_LABEL = "telemetry-policy"
_BEST_SCORE = 10
_CAUSES = ("no_label", "unknown_policy", "invalid_policy", "not_ready")


class _NoVerdictError(Exception):
    def __init__(self, cause: str, message: str) -> None:
        super().__init__(message)
        self.cause = cause


class TelemetryVerbs:
    def __init__(
        self,
        verdicts: Callable[[], Verdicts | str],
        metrics: Metrics,
        on_refusal: Callable[[str], None],
    ) -> None:
        """`verdicts` gives the latest, or why there are none."""
        self._verdicts, self._on_refusal = verdicts, on_refusal
        self._refusals = metrics.refusals.labels("telemetry", "dontschedule")
        unjudged = metrics.counter("telemetry_unjudged_pods", "Filters without a policy", "cause")
        self._unjudged = {cause: unjudged.labels(cause) for cause in _CAUSES}
        self._failures = FailureLog(log, every_s=10)

    async def filter(self, body: bytes) -> bytes:
        request = protocol.read_request(body)
        if _is_exempt(request.pod, request.standing):
            return protocol.filter_reply(request, {})
        try:
            roster, verdict = self._verdict_for(request.pod, is_filter=True)
        except _NoVerdictError as error:
            self._note(request.pod, error)
            # So the scheduler's `ignorable` decides, and the pod's events show the text.
            return protocol.filter_reply(request, {}, error=str(error))
        violates = verdict.violates[roster.rows_of(request.names)]
        if (nominated := request.index_of_nominated()) is not None:
            violates[nominated] = False
        reason = f"Node violates policy {verdict.policy.name}"
        failed = dict.fromkeys(compress(request.names, violates.tolist()), reason)
        self._refusals.inc(len(failed))
        if violates.all():
            self._on_refusal(request.pod.metadata.uid)
        return protocol.filter_reply(request, failed)

    async def preempt(self, body: bytes) -> bytes:
        """Keeps the scheduler from making room on a node that the pod's policy rules out."""
        proposal = preemption.read_proposal(body)
        names = list(proposal.victims)
        if _is_exempt(proposal.pod, proposal.standing):
            return preemption.reply(proposal, names)
        try:
            roster, verdict = self._verdict_for(proposal.pod, is_filter=True)
        except _NoVerdictError as error:
            # This reply has no `Error`. A failed call lets `ignorable` decide, as for the filter.
            raise BadRequestError(str(error)) from None
        violates = verdict.violates[roster.rows_of(names)]
        return preemption.reply(proposal, compress(names, (~violates).tolist()))

    async def prioritize(self, body: bytes) -> bytes:
        """Scores by rank among the candidates, and leaves out the nodes that lack the metric."""
        request = protocol.read_request(body)
        try:
            roster, verdict = self._verdict_for(request.pod, is_filter=False)
        except _NoVerdictError:
            return b"[]"
        rows = roster.rows_of(request.names)
        rows = rows[verdict.ranks[rows] != UNRANKED]
        ranks = verdict.ranks[rows]
        best = np.bincount(ranks).nonzero()[0][:_BEST_SCORE]
        scores = _BEST_SCORE - np.searchsorted(best, ranks)
        return protocol.priorities_reply(roster.names[rows].tolist(), scores.tolist())

    def _verdict_for(self, pod: Pod, is_filter: bool) -> tuple[Roster, Verdict]:
        if not (name := pod.metadata.labels.get(POLICY_LABEL)):
            raise _NoVerdictError("no_label", f"the pod has no label {POLICY_LABEL}")
        if isinstance(verdicts := self._verdicts(), str):
            raise _NoVerdictError("not_ready", verdicts)
        path = f"{pod.metadata.namespace or 'default'}/{name}"
        if (verdict := verdicts.by_policy.get(path)) is None:
            raise _NoVerdictError("unknown_policy", f"the TASPolicy {excerpt(path)} does not exist")
        if why := verdict.policy.refusal:
            raise _NoVerdictError("invalid_policy", f"the TASPolicy {path} is not in force: {why}")
        if is_filter and not verdict.policy.dontschedule.metrics <= verdicts.metric_states.keys():
            raise _NoVerdictError("not_ready", f"the metrics of TASPolicy {path} are not read yet")
        return verdicts.roster, verdict

    def _note(self, pod: Pod, error: _NoVerdictError) -> None:
        self._unjudged[error.cause].inc()
        path = excerpt(f"{pod.metadata.namespace}/{pod.metadata.name}")
        self._failures.warn(f"no telemetry verdict for pod {path}: {error}")


def _is_exempt(pod: Pod, standing: Standing) -> bool:
    """An essential pod is held back only by a policy that it asks for itself."""
    return standing.is_essential and not pod.metadata.labels.get(POLICY_LABEL)
