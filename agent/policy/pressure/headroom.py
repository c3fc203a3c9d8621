"""What may be offered of a resource that was scarce, so that no pod comes only to be evicted."""

from collections.abc import Mapping

from msgspec.structs import replace

from agent.config.sections import Evicting
from agent.model.snapshot import Snapshot, Usage
from agent.policy.pressure.state import PressureState, Thresholds


def advance(
    state: PressureState,
    snapshot: Snapshot,
    config: Evicting,
    thresholds: Thresholds,
    batch_names: Mapping[str, str],
) -> PressureState:
    """Takes a reading as often as a check, and keeps as many as it takes checks to evict."""
    usage = snapshot.usage
    if usage is None:
        return state
    for r in state.scarce:
        is_known = r in usage.node and usage.has_each_pod(r)
        is_due = r not in state.fits or usage.is_due(state.fitted_at[r], config.monitor_interval_s)
        if is_known and is_due and snapshot.node.allocatable.get(r):
            fit = _fit(state, snapshot, usage, thresholds[r].target, r, batch_names[r])
            readings = (*state.fits.get(r, ()), fit)[-config.high_usage_count_limit :]
            state = replace(
                state,
                fits={**state.fits, r: readings},
                fitted_at={**state.fitted_at, r: usage.measured_at},
            )
    return state


def cap(state: PressureState, resource: str) -> int:
    """The lowest reading, since a short lull is no room for a job."""
    return min(state.fits.get(resource, (0,)))


def _fit(
    state: PressureState,
    snapshot: Snapshot,
    usage: Usage,
    target_percent: int,
    resource: str,
    name: str,
) -> int:
    allocatable = snapshot.node.allocatable[resource]
    # If victims used twice what they had requested, so may the next pods.
    share = state.requested_percent.get(resource, 100)
    used = {uid: each.get(resource, 0) for uid, each in usage.pods.items()}
    online, excess = max(0, usage.node[resource] - sum(used.values())), 0
    # The offer covers what BE pods request. What they use beyond that is as good as online use.
    for pod in snapshot.roster.live_batch:
        if (beyond := used.get(pod.uid, 0) - pod.batch_requests.get(name, 0) * 100 // share) > 0:
            excess += beyond
    target = allocatable * min(100, target_percent) // 100
    # In whole points, or every ripple would be published.
    points = max(0, target - online - excess) * 100 // allocatable
    return allocatable * points * share // 100**2
