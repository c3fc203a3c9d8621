"""Why the node is tainted, and what would lift it. The rules are in `pressure` and `harvest`."""

import math
from collections.abc import Mapping

from agent.config.sections import Config, Policy
from agent.model import wording
from agent.model.names import MEMORY
from agent.policy.eviction import pressure
from agent.policy.eviction.pressure import PressureState
from agent.policy.memory import shortage
from agent.policy.situation import Mode
from agent.serve.insight import Insight
from agent.serve.status.model import Taint


def explain(insight: Insight, config: Config, percents: Mapping[str, int]) -> Taint:
    snapshot, state, plan = insight.snapshot, insight.state.pressure, insight.plan
    present = snapshot.node.tainted
    if insight.situation.mode is Mode.CLEANING_UP:
        return Taint(present, False, "the agent is undoing everything")
    if plan is None:
        return Taint(present, present, "without a valid configuration the agent only observes")
    if state is None:
        return Taint(present, plan.node.tainted, plan.node.taint_reason)
    if not state.causes:
        # An agent that has just started has inherited no cause, and has no reason of its own.
        reason = state.reason if present else PressureState().reason
        return Taint(present, state.tainted, reason)

    causes = tuple(sorted(state.causes))
    ways = [" and ".join(_under_low(config, r, percents) for r in causes)]
    left_s = None
    if state.tainted and state.held_from is not None:
        left_s = max(0, math.ceil(state.held_from + config.evicting.taint_hold_s - snapshot.now))
        ways.append(f"no pod is evicted for another {left_s} s")
    if not state.tainted and state.evicted:
        ways[0] += ", and the evicted pods would fit under the high watermark"
    if _is_left_to_the_offer(insight, config, state):
        ways.append(
            "a later check calls for no eviction, and the published offer admits no more "
            f"{' or '.join(causes)} than fits"
        )
    return Taint(
        present,
        plan.node.tainted,
        state.reason,
        causes,
        _shortage(insight, config) if state.tainted else None,
        tuple(ways),
        left_s,
    )


def _under_low(config: Config, resource: str, percents: Mapping[str, int]) -> str:
    now = f"{percents[resource]}%" if resource in percents else "unknown"
    low_percent = pressure.watermarks(config.evicting, resource)[0]
    return f"{resource} use is at or under {low_percent}% (now {now})"


def _is_left_to_the_offer(insight: Insight, config: Config, state: PressureState) -> bool:
    return (
        insight.state.offer.policy in (Policy.PEAK, Policy.FILL)
        and state.causes.isdisjoint(state.unmetered)
        and state.causes <= config.oversubscription.resources
    )


def _shortage(insight: Insight, config: Config) -> str | None:
    snapshot = insight.snapshot
    has_victims = any(pod.evictable for pod in snapshot.roster.live_batch)
    if insight.state.shortage.since is None or not has_victims:
        return None
    enough = shortage.reserve_bytes(snapshot.node, config.memory_qos) * shortage.RELIEVED_FROM
    return f"BE pods are evicted and less than {wording.amount(MEMORY, enough)} is available"
