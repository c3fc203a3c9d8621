"""Makes the threads of BE pods yield, and takes that back. It works beside the tick."""

import contextlib
import errno
import logging
import math
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from agent.apply.audit import Audit
from agent.model.observation import Observation
from agent.model.plan import Plan, Yielding
from agent.model.statement import EventReason, Importance, Statement, Target, warning
from agent.store.ledger import Ledger
from cgroups import threads
from cgroups.model import Version
from kube.objects import Reference

log = logging.getLogger(__name__)

_ROUND_S = 0.4
# The runtime makes a container's cgroup first, and moves its process in afterwards.
_SETTLING_S = 5
# For a thread that has changed its own policy, or came in late.
_CHECK_ALL_EVERY_S = 60
# With more new IDs on the host than this, it is cheaper to list each pod's threads.
_MOST_NEW_IDS = 512
# A process that the runtime starts in a pod is left alone for about a second. Most are probes,
# which are over by then, and which should not queue behind the pod's own work.
_YOUNG_ROUNDS = 3


@dataclass
class _Pod:
    reference: Reference
    path: str
    wish: Yielding | None  # None takes it back.
    settles_at: float
    checked_at: float = -math.inf
    known: set[int] = field(default_factory=set)
    is_told: bool = False


class ThreadWriter:
    def __init__(self, ledger: Ledger, audit: Audit) -> None:
        self._ledger, self._audit = ledger, audit
        self._pods: Mapping[str, _Pod] = {}  # By the cgroup's UID. Replaced, never changed.
        self._version: Version = 2
        self._given: tuple[object, ...] = ()
        self._newest_ids: tuple[int, ...] = ()  # At the last few rounds, the oldest first.
        self._failure: str | None = None
        self._lock = threading.Lock()  # Keeps the pods and the ledger in step.
        self._has_news, self._stopped = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="threads", daemon=True)

    def apply(self, seen: Observation, plan: Plan) -> list[Statement]:
        given = plan.yielding, seen.directories, self._ledger.yielding()
        if seen.tree and seen.snapshot.kernel.shows_processes and given != self._given:
            self._given, self._version = given, seen.tree.layout.version
            with self._lock:
                self._follow(seen, plan, seen.tree.layout.mounts["cpu"])
            self._wake()
        if self._failure and self._pods:
            message = f"Cannot change how BE threads are scheduled: {self._failure}"
            return [warning(seen.snapshot.node.reference, EventReason.CPU_QOS_UNAVAILABLE, message)]
        return []

    @property
    def is_failing(self) -> bool:
        return self._failure is not None

    def finish(self) -> None:
        self._stopped.set()
        self._has_news.set()
        if self._thread.is_alive():
            self._thread.join()

    def round(self) -> None:
        """Looks at the threads that may be new since the last round."""
        pods, now, newest = self._pods, time.monotonic(), threads.newest_id()
        earlier, self._newest_ids = self._newest_ids, (*self._newest_ids[-_YOUNG_ROUNDS:], newest)
        after, last = earlier[:2] if len(earlier) > _YOUNG_ROUNDS else (0, -1)
        lists_all = not 0 <= last - after <= _MOST_NEW_IDS
        if not lists_all:
            new_by_pod = defaultdict(list)
            manner = next((pod.wish.manner for pod in pods.values() if pod.wish), None)
            for thread in range(after + 1, last + 1):
                if (
                    threads.would_change(thread, manner)
                    and (uid := threads.pod_of(thread) or "") in pods
                ):
                    new_by_pod[uid].append(thread)
            for uid, new in new_by_pod.items():
                self._change(uid, pods[uid], new)
        for uid, pod in pods.items():
            if pod.wish is None or now - pod.checked_at >= _CHECK_ALL_EVERY_S:
                pod.checked_at, pod.known = now, set()
            elif not lists_all and now >= pod.settles_at:
                continue
            present = set(threads.beneath(pod.path, self._version))
            had_work, pod.known = self._change(uid, pod, present - pod.known), present
            # Only a pass that finds nothing shows that no child has inherited it meanwhile.
            if pod.wish is None and not had_work:
                self._forget(uid, pod)

    def _follow(self, seen: Observation, plan: Plan, mount: str) -> None:
        references = {pod.cgroup_uid: pod.reference for pod in seen.snapshot.pods}
        uids = {*plan.yielding, *self._ledger.yielding()}.intersection(seen.directories)
        pods = {}
        for uid in uids:
            wish, pod = plan.yielding.get(uid), self._pods.get(uid)
            if pod is None or pod.wish != wish:
                path, settles_at = (
                    f"{mount}/{seen.directories[uid]}",
                    time.monotonic() + _SETTLING_S,
                )
                is_told = bool(wish and pod and pod.wish and pod.is_told)
                pod = _Pod(references.get(uid, Reference("Pod", uid)), path, wish, settles_at)
                pod.is_told = is_told
            pods[uid] = pod
        # Unsaved, it is still taken back by this agent.
        with contextlib.suppress(OSError):
            self._ledger.set_yielding(frozenset(uids))
        self._pods = pods

    def _forget(self, uid: str, pod: _Pod) -> None:
        with self._lock, contextlib.suppress(OSError):
            if self._pods.get(uid) is pod:
                self._pods = {key: each for key, each in self._pods.items() if key != uid}
                self._ledger.set_yielding(self._ledger.yielding() - {uid})

    def _change(self, uid: str, pod: _Pod, candidates: Iterable[int]) -> bool:
        """Whether any thread was changed, or still has to be."""
        manner = pod.wish.manner if pod.wish else None
        due = [each for each in candidates if threads.would_change(each, manner)]
        if not due or (self._audit.dry_run and pod.is_told):
            return False

        def write() -> None:
            for thread in due:
                threads.set_manner(thread, uid, manner)

        how = f"yield, with {manner.value}" if manner else "run as before"
        told = Statement(
            pod.reference,
            f"make {len(due)} {'more ' * pod.is_told}thread(s) {how}",
            "it is a BE pod" if manner else "Pumice no longer manages them",
            Importance.QUIET if pod.is_told else Importance.ROUTINE,
            Target.CGROUP,
        )
        try:
            is_done = self._audit.change(told, write)
        except OSError as error:
            hint = "; that takes the SYS_NICE capability" if error.errno == errno.EPERM else ""
            self._failure = f"{error.strerror}{hint}"
            return True
        pod.is_told, self._failure = True, None
        return is_done

    def _wake(self) -> None:
        self._has_news.set()
        if self._pods and self._thread.ident is None and not self._stopped.is_set():
            self._thread.start()

    def _run(self) -> None:
        while not self._stopped.is_set():
            started_at = time.monotonic()
            self._has_news.clear()
            try:
                self.round()
            except Exception as error:  # Only this feature fails, and its notice says so.
                log.debug("cannot look at threads", exc_info=True)
                self._failure = str(error)
            # However many threads there are, this rests for as long as it has worked.
            time.sleep(time.monotonic() - started_at)
            if self._pods:  # News can wait for the next round, and leave the tick its head start.
                self._stopped.wait(_ROUND_S)
            elif not self._stopped.is_set():
                self._has_news.wait()
