"""The merge patches that take the Node from what it has to what it should have."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from agent.model.causes import Cause
from agent.model.names import MANAGED_LABEL, STATE_ANNOTATION, TAINT_KEY
from agent.model.node import NodeView, is_our_taint
from agent.model.plan import NodeGoal, Offer


@dataclass(frozen=True)
class Patch:
    subresource: str
    body: dict[str, Any]
    what: str
    why: Cause | str


def patches(goal: NodeGoal) -> list[Patch]:
    """In an order that is safe to see, or to break off, after any one of them.

    A name is recorded as ours before it is published. An offer falls before the taint comes or
    goes, and rises only after the taint has gone.
    """
    node = goal.based_on
    changed = {
        name: offer
        for name, offer in goal.offers.items()
        if node.capacity.get(name) != offer.value or node.allocatable.get(name) != offer.value
    }
    early = {
        name: offer
        for name, offer in changed.items()
        if goal.tainted != node.tainted and (goal.tainted or _falls(node, name, offer))
    }
    record = None
    if not early.keys() <= set(node.stored.published):
        names = tuple(sorted({*node.stored.published, *goal.stored.published}))
        stored = msgspec.structs.replace(node.stored, published=names)
        record = _metadata_patch(replace(goal, tainted=node.tainted, stored=stored))
    late = {name: offer for name, offer in changed.items() if name not in early}
    steps = (record, _status_patch(node, early), _metadata_patch(goal), _status_patch(node, late))
    return [patch for patch in steps if patch]


def _falls(node: NodeView, name: str, offer: Offer) -> bool:
    return (offer.value or 0) < max(node.capacity.get(name, 0), node.allocatable.get(name, 0))


def _metadata_patch(goal: NodeGoal) -> Patch | None:
    node = goal.based_on
    metadata: dict[str, Any] = {}
    body = {"metadata": metadata}
    changes = []
    label = "true" if goal.managed else None
    if node.labels.get(MANAGED_LABEL) != label:
        metadata["labels"] = {MANAGED_LABEL: label}
        changes.append(f"{'set' if label else 'remove'} label {MANAGED_LABEL}")
    state = goal.stored.encode()
    if node.annotations.get(STATE_ANNOTATION) != state:
        metadata["annotations"] = {STATE_ANNOTATION: state}
        changes.append(f"{'update' if state else 'remove'} {STATE_ANNOTATION}")
    why: Cause | str = "nothing is left to undo"
    if goal.managed:
        why = "that records what is Pumice's to undo"
    if goal.tainted != node.tainted:
        taints = [taint for taint in node.taints if not is_our_taint(taint)]
        if goal.tainted:
            taints.append({"key": TAINT_KEY, "effect": "NoSchedule"})
        body["spec"] = {"taints": taints}
        changes.insert(0, f"{'add' if goal.tainted else 'remove'} taint {TAINT_KEY}")
        why = goal.taint_reason
    return Patch("", body, "; ".join(changes), why) if changes else None


def _status_patch(node: NodeView, changed: Mapping[str, Offer]) -> Patch | None:
    if not changed:
        return None
    # kubelet derives allocatable from capacity, but only on its next update, so both are written.
    values = {name: None if o.value is None else str(o.value) for name, o in changed.items()}
    return Patch(
        "/status",
        {"status": {"capacity": values, "allocatable": values}},
        "; ".join(
            f"{name} {node.capacity.get(name, 'none')} -> {values[name] or 'none'}"
            for name in changed
        ),
        "; ".join(dict.fromkeys(offer.reason for offer in changed.values())),
    )
