"""The answer to /load: what a scheduler needs to know of this node. Its keys are public."""

from typing import NamedTuple

import msgspec

from agent.config.sections import RESOURCES
from agent.model.mode import Mode
from agent.model.names import CPU, MEMORY
from agent.model.snapshot import Amounts, Usage
from agent.policy.options import Feature
from agent.serve.insight import Insight

VERSION = 1
_SMOOTHING_S = 30
_MAX_SAMPLES = 34  # Use is measured every 0.9 s at most.
_LATE_SAMPLE_S = 5
# What makes batch work give way to online work.
_YIELDS_TO = {
    CPU: {Feature.CPU_QOS, Feature.CPU_THROTTLE, Feature.EVICTION},
    MEMORY: {Feature.EVICTION},
}


class _Sample(NamedTuple):
    at: float
    total: Amounts
    batch: Amounts


class LoadMeter:
    """The tick only notes each measurement. The sums are done when someone asks."""

    def __init__(self, node_name: str) -> None:
        self._node_name = node_name
        self._online_memory: tuple[float, int] | None = None  # When, and how many bytes.
        # Replaced whole, so that the server's threads may read it.
        self._seen: tuple[Insight, tuple[_Sample, ...]] | None = None

    def observe(self, insight: Insight) -> None:
        samples, usage = self._seen[1] if self._seen else (), insight.snapshot.usage
        if usage and not (samples and samples[-1].at == usage.measured_at):
            batch = {CPU: usage.batch_millicores, MEMORY: self._batch_bytes(insight, usage)}
            samples = (*samples[1 - _MAX_SAMPLES :], _Sample(usage.measured_at, usage.node, batch))
        self._seen = insight, samples

    def answer(self, now: float) -> bytes | None:
        """None until use has been measured."""
        if not (seen := self._seen) or not seen[1]:
            return None
        insight, samples = seen
        newest, recent = samples[-1], _recent(samples)
        return msgspec.json.encode(
            {
                "version": VERSION,
                "node": self._node_name,
                **({"fills": True} if _fills(insight) else {}),
                "age_s": round(max(0, now - newest.at), 3),
                **{resource: _use(insight, resource, recent) for resource in RESOURCES},
            }
        )

    def means(self, resource: str) -> tuple[int, int] | None:
        """The node's recent use, and the part of it that is not batch work."""
        return _means(resource, _recent(self._seen[1] if self._seen else ()))

    def _batch_bytes(self, insight: Insight, usage: Usage) -> int:
        """What eviction could free. Pods' memory is read only at the offer's samples."""
        total = usage.node.get(MEMORY)
        if total is None or not usage.pods or not insight.situation.config:
            self._online_memory = None
            return 0
        if MEMORY in usage.summed:  # They are summed only while each one could be evicted.
            self._online_memory = usage.measured_at, max(0, total - usage.summed[MEMORY])
        elif usage.has_pod_memory:
            pods = (pod for pod in insight.snapshot.roster.live_batch if pod.evictable)
            freed = sum(usage.pods.get(pod.uid, {}).get(MEMORY, 0) for pod in pods)
            self._online_memory = usage.measured_at, max(0, total - freed)
        if self._online_memory is None:
            return 0
        read_at, online = self._online_memory
        holds_s = insight.situation.config.oversubscription.sample_interval_s + _LATE_SAMPLE_S
        return max(0, total - online) if usage.measured_at - read_at <= holds_s else 0


def _fills(insight: Insight) -> bool:
    """Whether the offer alone is enough to keep batch work from doing harm, however busy it is."""
    policy, is_active = insight.situation.policy, insight.situation.mode is Mode.ACTIVE
    return is_active and policy.fills_node and insight.state.offer.estimated_by == policy.name


def _recent(samples: tuple[_Sample, ...]) -> list[_Sample]:
    return [each for each in samples if samples[-1].at - each.at < _SMOOTHING_S]


def _means(resource: str, samples: list[_Sample]) -> tuple[int, int] | None:
    if not samples or resource not in samples[-1].total:
        return None
    known = [each for each in samples if resource in each.total]
    total = sum(each.total[resource] for each in known) // len(known)
    return total, max(0, total - sum(each.batch[resource] for each in known) // len(known))


def _use(insight: Insight, resource: str, samples: list[_Sample]) -> dict[str, int | None]:
    if (means := _means(resource, samples)) is None:
        return dict.fromkeys(("total", "online", "room"))
    total, online = means
    situation = insight.situation
    if not (situation.config and situation.mode is Mode.ACTIVE):
        return {"total": total, "online": total, "room": None}
    given = situation.given(insight.snapshot)
    room = situation.policy.room(given, insight.state, resource, total, online)
    gives_way = not situation.active.isdisjoint(_YIELDS_TO[resource])
    return {"total": total, "online": online if gives_way else total, "room": room}
