"""A node with a scheduler, a kubelet and controllers, around the real policies and Node patches.

The scheduler runs after every single patch, so it uses any bad moment between two of them.
"""

from dataclasses import dataclass, field
from itertools import count

import msgspec

from agent.apply.node_diff import patches
from agent.model.node import NodeView
from agent.model.snapshot import Snapshot, Usage
from agent.policy.options import Options
from agent.policy.state import State
from kube.objects import Node
from tests.unit.builders import BATCH_CPU, BATCH_MEMORY, OPTED_IN, container, planned, pod

SIZE = {"cpu": 10_000, "memory": 10_000 * 2**20}
NAMES = {"cpu": BATCH_CPU, "memory": BATCH_MEMORY}
TICK_S = 5
_PREEMPTED = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}


def amounts(cpu=0, memory=0):
    """From percent of the node."""
    return {r: int(SIZE[r] * percent / 100) for r, percent in (("cpu", cpu), ("memory", memory))}


@dataclass(eq=False)
class App:
    """A controller of BE pods."""

    name: str
    requests: dict
    use: dict
    replicas: int = 1
    priority: int = 0
    kind: str = "ReplicaSet"
    tolerates: bool = False
    is_guarded: bool = False  # By a disruption budget.
    grace_s: int = 10


@dataclass(eq=False)
class Member:
    app: App
    name: str
    bound_at: int
    phase: str = "Pending"
    ends_at: int | None = None
    is_preempted: bool = False
    evicted_for: str = ""
    _seen: dict = field(default_factory=dict)

    @property
    def workload(self):
        key = self.phase, self.ends_at
        if key not in self._seen:
            self._seen[key] = self._build()
        return self._seen[key]

    def _build(self):
        app, status = self.app, {"phase": self.phase}
        metadata = {"ownerReferences": [{"kind": app.kind, "uid": app.name, "controller": True}]}
        if self.ends_at is not None:
            metadata["deletionTimestamp"] = "now"
        if self.phase != "Running":
            status["containerStatuses"] = []
        if self.is_preempted:
            status["conditions"] = [_PREEMPTED]
        requests = {NAMES[r]: str(amount) for r, amount in app.requests.items() if amount}
        return pod(
            self.name,
            "BE",
            metadata=metadata,
            status=status,
            containers=[container(requests=requests)],
            priority=app.priority,
            tolerations=[{"operator": "Exists"}] if app.tolerates else [],
            terminationGracePeriodSeconds=app.grace_s,
        )


class ModelCluster:
    def __init__(self, configuration, options=None, after_patch=lambda before: None):
        self.config, self.options = configuration, options or Options()
        self.online, self.apps, self.members = amounts(), [], []
        self.state, self.now = State(), 0
        self.evicted, self.preempted = [], []  # Each a time and a member.
        self.dies_after_patches = None
        self._after_patch, self._numbers = after_patch, count()
        size = {"cpu": f"{SIZE['cpu']}m", "memory": str(SIZE["memory"])}
        self._node = {
            "metadata": {"name": "n", "labels": dict(OPTED_IN)},
            "status": {"capacity": dict(size), "allocatable": dict(size)},
        }
        self.patch({})

    def run(self, seconds):
        for _ in range(seconds // TICK_S):
            self.tick()

    def tick(self):
        self.now += TICK_S
        self.members = [m for m in self.members if m.ends_at is None or m.ends_at > self.now]
        self._run_agent()
        self._admit()
        self._schedule()

    def patch(self, body):
        _merge(self._node, body)
        self.view = NodeView.of(msgspec.convert(self._node, Node))

    def restart_agent(self):
        self.state = State()

    def bind(self, app):
        """As with `nodeName`, this passes the scheduler by."""
        self.members.append(Member(app, f"{app.name}-{next(self._numbers)}", self.now))

    def offer(self, resource):
        return self.view.allocatable.get(NAMES[resource], 0)

    def running(self, app=None):
        live = (m for m in self.members if m.phase == "Running" and m.ends_at is None)
        return [m for m in live if app in (None, m.app)]

    def _run_agent(self):
        use = {m.name: m.app.use for m in self.members if m.phase == "Running"}
        total = {r: self.online[r] + sum(each[r] for each in use.values()) for r in SIZE}
        pods = tuple(member.workload for member in self.members)
        snapshot = Snapshot(self.now, self.view, pods, Usage(self.now, total, use))
        plan, self.state = planned(snapshot, self.config, self.options, self.state)
        for sent, patch in enumerate(patches(plan.node)):
            if sent == self.dies_after_patches:
                self.dies_after_patches = None
                self.restart_agent()
                return
            before = self.view
            self.patch(patch.body)
            self._after_patch(before)
            self._schedule()
        for order in plan.evictions:
            self._evict(order)

    def _evict(self, order):
        freed, members = 0, {member.name: member for member in self.members}
        for victim in order.candidates:
            member = members.get(victim.reference.name)
            if freed < order.needed and member and not member.app.is_guarded:
                freed += victim.frees
                if member.ends_at is None:
                    member.ends_at = self.now + TICK_S + victim.grace_period_s
                    member.evicted_for = order.cause.event_message
                    self.evicted.append((self.now, member))

    def _admit(self):
        for member in self.members:
            if member.phase == "Pending" and member.bound_at < self.now:
                fits = self._fits(member.app, self.running())
                member.phase = "Running" if fits else "Failed"

    def _fits(self, app, others):
        return all(
            amount + sum(other.app.requests[r] for other in others) <= self.offer(r)
            for r, amount in app.requests.items()
            if amount
        )

    def _schedule(self):
        for app in sorted(self.apps, key=lambda app: -app.priority):
            while app.tolerates or not self.view.tainted:
                bound = [member for member in self.members if member.phase != "Failed"]
                if sum(m.app is app and m.ends_at is None for m in bound) >= app.replicas:
                    break
                if self._fits(app, bound):
                    self.bind(app)
                elif self._preempt(app, bound):
                    return  # The room is kept for the nominated pod.
                else:
                    break

    def _preempt(self, app, bound):
        lower = [member for member in bound if member.app.priority < app.priority]
        if any(member.is_preempted for member in lower):
            return True
        kept = [member for member in bound if member not in lower]
        if not self._fits(app, kept):
            return False
        for member in lower:
            if self._fits(app, [*kept, member]):
                kept.append(member)
            elif member.ends_at is None:
                member.is_preempted, member.ends_at = True, self.now + TICK_S + member.app.grace_s
                self.preempted.append((self.now, member))
                if not member.app.grace_s:
                    member.ends_at = self.now  # The agent never sees it terminate.
        return True


def _merge(target, patch):
    for key, value in patch.items():
        if value is None:
            target.pop(key, None)
        elif isinstance(value, dict):
            _merge(target.setdefault(key, {}), value)
        else:
            target[key] = value
