"""Sets features of the host's scheduler, and puts them back."""

from collections.abc import Set
from functools import partial

from agent.apply.audit import Audit
from agent.model.statement import EventReason, Statement, Target, warning
from agent.model.story import Kind
from agent.store.ledger import Ledger
from cgroups import scheduler
from kube.objects import Reference

_WHY = "the threads of BE pods are marked idle, and --tune-host-scheduler is on"
_WHY_UNDO = "Pumice no longer tunes it"


class SchedulerWriter:
    def __init__(self, path: str, ledger: Ledger, audit: Audit) -> None:
        self._path, self._ledger, self._audit = path, ledger, audit

    def apply(self, node: Reference, wanted: Set[str]) -> list[Statement]:
        """A feature that someone else had set, or that the kernel lacks, is left alone."""
        if not (wanted or self._ledger.scheduler_features()):
            return []
        try:
            ours, current = self._ledger.scheduler_features(), scheduler.features(self._path)
            due = {each for each in wanted if scheduler.opposite(each) in current}
            self._ledger.set_scheduler_features(ours | due)
            for feature in sorted(due):
                self._set(node, feature, _WHY)
            for feature in sorted((ours - wanted) & current):
                self._set(node, scheduler.opposite(feature), _WHY_UNDO)
            self._ledger.set_scheduler_features((ours | due) & wanted)
        except OSError as error:
            verb = "tune" if wanted else "restore"
            cause = scheduler.refusal(self._path) or error.strerror
            return [
                warning(
                    node, EventReason.HOST_TUNING_FAILED, f"Cannot {verb} the scheduler: {cause}"
                )
            ]
        return []

    def _set(self, node: Reference, feature: str, why: str) -> None:
        what = f"{scheduler.opposite(feature)} -> {feature}"
        part = f", scheduler feature {feature.removeprefix('NO_')}"
        told = Statement(node, what, why, target=Target.CGROUP, part=part, kind=Kind.NOTE)
        self._audit.change(told, partial(scheduler.set_feature, self._path, feature))
