"""A comparison as JSON. Its keys are public."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from ctl.simulate.compare import Comparison
from ctl.simulate.model import Asked, Node, Outcome, Scenario


def as_json(
    nodes: Sequence[Node], scenario: Scenario, comparison: Comparison, asked: Asked
) -> dict[str, Any]:
    chosen = comparison.chosen
    saving = asked.saving_per_month(comparison.outcomes[chosen].freed_nodes)
    each_node = {
        node.name: _of([node], scenario, outcomes, chosen)
        for node, outcomes in zip(nodes, comparison.by_node, strict=True)
    }
    return {
        "policy": chosen,
        **_of(nodes, scenario, comparison.outcomes, chosen),
        "batch_cores": asked.batch_cores,
        "saving_per_month": saving and round(saving, 2),
        "nodes": each_node,
    }


def _of(
    nodes: Sequence[Node], scenario: Scenario, outcomes: Mapping[str, Outcome], chosen: str
) -> dict[str, Any]:
    traces = [node.trace for node in nodes]
    return {
        **_figures(outcomes[chosen]),
        "policies": {name: _figures(outcome) for name, outcome in outcomes.items()},
        "trace": {
            "start": datetime.fromtimestamp(min(t.times_s[0] for t in traces), UTC).isoformat(),
            "end": datetime.fromtimestamp(max(t.times_s[-1] for t in traces), UTC).isoformat(),
            "readings": sum(len(trace.times_s) for trace in traces),
            "simulated_hours": round(outcomes[chosen].simulated_s / 3600, 3),
            "has_memory": any(trace.memory_percent is not None for trace in traces),
        },
        "cores": sum(node.cores or scenario.cores for node in nodes),
    }


def _figures(outcome: Outcome) -> dict[str, Any]:
    bound = outcome.bound
    return {
        "completed_core_hours": round(outcome.completed_core_hours, 3),
        "completed_jobs": outcome.completed_jobs,
        "evictions": outcome.evictions,
        "lost_core_hours": round(outcome.lost_core_hours, 3),
        "idle_core_hours": round(outcome.idle_core_hours, 3),
        "online_percent": round(outcome.online_percent, 2),
        "batch_percent": round(outcome.batch_percent, 2),
        "utilisation_percent": round(outcome.online_percent + outcome.batch_percent, 2),
        "nodes_worth": round(outcome.nodes_worth, 3),
        "freed_nodes": round(outcome.freed_nodes, 3),
        "bound": bound,
        "bound_percent": bound and round(outcome.percent_bound_by(bound), 1),
        "gain_core_hours": bound and round(outcome.gain_core_hours[bound], 3),
    }
