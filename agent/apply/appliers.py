"""One of each applier. The agent has a set that writes and, in a dry run, a set that does not."""

from collections.abc import Callable

from agent.apply.allowance import Allowance
from agent.apply.announcer import Announcer
from agent.apply.api_writer import ApiWriter
from agent.apply.audit import Audit
from agent.apply.cgroup_writer import CgroupWriter
from agent.apply.evictor import Evictor
from agent.apply.network import NetworkWriter
from agent.apply.reclaimer import Reclaimer
from agent.apply.throttle_log import ThrottleLog
from agent.model.node import NodeView
from agent.model.plan import Notice, Plan
from agent.model.snapshot import Snapshot
from agent.observe.observer import Observer
from agent.serve.metrics import Metrics
from agent.store.ledger import Ledger
from kube.client import Api
from kube.events import EventRecorder
from kube.objects import Node
from kube.watch import Watch


class Appliers:
    def __init__(
        self,
        api: Api,
        nodes: Watch[Node, NodeView],
        events: EventRecorder,
        observer: Observer,
        metrics: Metrics,
        wake: Callable[[], None],
        evictions_per_minute: int,
        *,
        ledger: Ledger,
        dry_run: bool,
    ) -> None:
        audit = Audit(metrics, dry_run)
        self._observer = observer
        self._reclaimer = Reclaimer(audit)
        self.cgroups = CgroupWriter(ledger, audit)
        self.network = NetworkWriter(ledger, audit, metrics, wake, observer.pids_of)
        evictor = Evictor(api, audit, events, Allowance(evictions_per_minute))
        self.api = ApiWriter(api, audit, evictor, nodes)
        self.announcer = Announcer(None if dry_run else events)
        self.throttle_log = ThrottleLog(dry_run)

    def apply_locally(self, snapshot: Snapshot, plan: Plan) -> list[Notice]:
        notices = []
        if tree := self._observer.tree:
            notices = self.cgroups.apply(tree, snapshot, plan, self._observer.directories)
            self._reclaimer.apply(tree.files, snapshot, plan.reclaims)
        return notices + self.network.apply(snapshot, plan)
