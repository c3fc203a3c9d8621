"""API objects and snapshots for the policy tests, and a node that runs on a fake clock."""

from dataclasses import replace

import msgspec

from agent.config.document import parse
from agent.config.sections import Config
from agent.model.names import DEFAULT_BATCH_NAMES
from agent.model.node import NodeView
from agent.model.observation import Observation
from agent.model.snapshot import Snapshot, Usage
from agent.model.workload import Workload
from agent.policy.decide import decide
from agent.policy.options import Options
from agent.policy.situation import Situation
from agent.policy.state import State
from agent.serve.insight import Insight
from cgroups.knobs import Knob
from cgroups.model import UNLIMITED, Group, PodGroups
from kube.objects import Node, Pod
from netqos.model import Status

GIB = 2**30
BATCH_CPU, BATCH_MEMORY = "kubernetes.io/batch-cpu", "kubernetes.io/batch-memory"
OPTED_IN = {"volcano.sh/oversubscription": "true"}
TAINT = {"key": "volcano.sh/offline-job-evicting", "effect": "NoSchedule"}


def container(name="main", requests=None, limits=None, **fields):
    return {
        "name": name,
        "resources": {"requests": requests or limits or {}, "limits": limits or {}},
        **fields,
    }


def raw_pod(name="p", level=None, annotations=None, metadata=None, status=None, **spec):
    """Unless `status` says otherwise every container runs, with its name as its ID."""
    spec.setdefault("containers", [container()])
    annotations = {**({"volcano.sh/qos-level": level} if level else {}), **(annotations or {})}

    def running(key):
        return [
            {
                "name": c["name"],
                "containerID": f"containerd://{c['name']}",
                "state": {"running": {}},
            }
            for c in spec.get(key, [])
        ]

    return msgspec.convert(
        {
            "metadata": {
                "name": name,
                "namespace": "default",
                "uid": name,
                "annotations": annotations,
                **(metadata or {}),
            },
            "spec": spec,
            "status": {
                "phase": "Running",
                "containerStatuses": running("containers"),
                "initContainerStatuses": running("initContainers"),
                **(status or {}),
            },
        },
        Pod,
    )


def pod(*arguments, **fields):
    return Workload.of(raw_pod(*arguments, **fields), DEFAULT_BATCH_NAMES)


def batch_pod(name="p", millicores=1000, level="BE", **fields):
    return pod(name, level, containers=[container(limits={BATCH_CPU: str(millicores)})], **fields)


def exited(name="main", code=0):
    state = {"terminated": {"exitCode": code}}
    return {"name": name, "containerID": f"containerd://{name}", "state": state}


def node(labels=OPTED_IN, annotations=None, taints=(), extra=None):
    resources = {"cpu": "8", "memory": "16Gi", **(extra or {})}
    metadata = {"name": "n", "resourceVersion": "1", "labels": labels}
    return NodeView.of(
        msgspec.convert(
            {
                "metadata": {**metadata, "annotations": annotations or {}},
                "spec": {"taints": list(taints)},
                "status": {"capacity": resources, "allocatable": resources},
            },
            Node,
        )
    )


def group(path="", quota=UNLIMITED, burst=0, weight=2, memory=UNLIMITED, period_us=100_000):
    values = {Knob.WEIGHT: weight, Knob.QUOTA: quota, Knob.BURST: burst, Knob.MEMORY_LIMIT: memory}
    return Group(path, path.partition("/")[0] or None, period_us, values)


def groups(*members, uid="p"):
    return PodGroups(uid, f"kubepods/pod{uid}", members)


def config(**sections):
    return parse(msgspec.json.encode({"globalConfig": sections}).decode()).for_node({})


def situation_of(view, configuration, options=None):
    return Situation.of(options or Options(), configuration, view.labels, view.annotations)


def planned(snapshot, configuration, options, state):
    """The plan that is carried out, and the next state."""
    plans, state = decide(snapshot, situation_of(snapshot.node, configuration, options), state)
    return plans.live, state


class FakeClockNode:
    """Ticks the real policies once a second, and applies each node goal as the API would."""

    def __init__(self, view=None, pods=(), configuration=None, options=None):
        self.view = view or node()
        self.pods = list(pods)
        self.config = configuration or Config()
        self.options = options or Options()
        self.state = State()
        self.now = 0
        self.orders = []
        self.plan = None

    def run(self, seconds, cpu=0, memory=0, pods=None, exclusive=None, **snapshot_fields):
        """A use of None is a failed reading. Returns the last plan."""
        if "short" in snapshot_fields:
            snapshot_fields["memory"] = snapshot_fields.pop("short")
        used = {r: v for r, v in (("cpu", cpu), ("memory", memory)) if v is not None}
        for _ in range(seconds):
            usage = Usage(self.now, used, pods or {}, exclusive, exclusive is not None)
            snapshot = Snapshot(self.now, self.view, tuple(self.pods), usage, **snapshot_fields)
            self.decide(snapshot)
        return self.plan

    def decide(self, snapshot):
        situation = situation_of(snapshot.node, self.config, self.options)
        plans, self.state = decide(snapshot, situation, self.state)
        self.plan = plans.rehearsed or plans.live
        self.orders += [(self.now, order) for order in self.plan.evictions]
        self._apply(self.plan.node)
        self.now += 1
        return self.plan

    def insight(self, snapshot, notices=(), network=None):
        situation = situation_of(self.view, self.config, self.options)
        seen = Observation(snapshot)
        return Insight(seen, situation, self.plan, self.state, notices, network or Status())

    def restart_agent(self):
        self.state = State()

    @property
    def offer(self):
        return self.view.capacity.get(BATCH_CPU)

    def _apply(self, goal):
        merged = {**self.view.capacity, **{name: o.value for name, o in goal.offers.items()}}
        resources = {name: value for name, value in merged.items() if value is not None}
        labels = {k: v for k, v in self.view.labels.items() if k != "pumice.io/managed"}
        self.view = replace(
            self.view,
            labels=labels | ({"pumice.io/managed": "true"} if goal.managed else {}),
            capacity=resources,
            allocatable=resources,
            taints=(TAINT,) if goal.tainted else (),
            stored=goal.stored,
        )
