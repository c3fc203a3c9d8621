"""Takes page cache from BE pods, a bounded step at a time, on a thread of its own."""

import logging
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

from agent.apply.audit import Audit
from agent.model.plan import Reclaim
from agent.model.snapshot import Snapshot
from agent.model.statement import Statement, Target
from cgroups.files import CgroupFiles
from kube.objects import Reference

log = logging.getLogger(__name__)

_PAUSE_S = 0.9


class Reclaimer:
    """While a round is running, new requests are dropped: the next tick asks again if need be."""

    def __init__(self, audit: Audit) -> None:
        self._audit = audit
        self._worker = ThreadPoolExecutor(1, thread_name_prefix="reclaim")
        self._round: Future[None] | None = None
        self._started_at = 0.0

    def apply(self, files: CgroupFiles, snapshot: Snapshot, wanted: tuple[Reclaim, ...]) -> None:
        busy = self._round and (
            not self._round.done() or snapshot.now - self._started_at < _PAUSE_S
        )
        if not wanted or busy:
            return
        references = {pod.uid: pod.reference for pod in snapshot.pods}
        steps = [
            (references[each.uid], snapshot.cgroups[each.uid].directory, each.amount_bytes)
            for each in wanted
            if each.uid in snapshot.cgroups
        ]
        self._round, self._started_at = self._worker.submit(self._run, files, steps), snapshot.now

    def _run(self, files: CgroupFiles, steps: list[tuple[Reference, str, int]]) -> None:
        for pod, directory, amount_bytes in steps:
            why = "memory is short, and BE pods give up their page cache first"
            told = Statement(pod, f"reclaim {amount_bytes // 2**20}Mi", why, target=Target.CGROUP)
            try:
                self._audit.change(told, partial(files.reclaim, directory, amount_bytes))
            except OSError as error:
                log.debug("%s: reclaiming failed: %s", pod, error)
