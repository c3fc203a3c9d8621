"""Sends a goal's patches to the Node."""

from collections.abc import Callable
from functools import partial

from agent.apply import node_diff
from agent.apply.audit import Audit
from agent.model.names import TAINT_KEY
from agent.model.plan import NodeGoal
from agent.model.statement import EventReason, Importance, Statement, Target
from agent.model.story import Kind
from kube.client import Api, ApiError
from kube.objects import Node

_STATUS, _METADATA = (Importance.ROUTINE, " status"), (Importance.NOTABLE, "")


def write_node(api: Api, audit: Audit, goal: NodeGoal, decode: Callable[[bytes], Node]) -> bool:
    """False if someone else has written since the goal was planned, so that it needs planning anew.

    Every patch names the version that it builds on, and so cannot overwrite anyone's change.
    `decode` is given each Node that the server answers with.
    """
    node = goal.based_on.reference
    version = goal.based_on.resource_version
    path = f"/api/v1/nodes/{node.name}"

    def send(patch: node_diff.Patch) -> None:
        nonlocal version
        metadata = {**patch.body.get("metadata", {}), "resourceVersion": version}
        answer = api.merge_patch(path + patch.subresource, {**patch.body, "metadata": metadata})
        version = decode(answer).metadata.resource_version

    try:
        for patch in node_diff.patches(goal):
            importance, part = _STATUS if patch.subresource else _METADATA
            told = Statement(node, patch.what, patch.why, importance, Target.NODE, part)
            if audit.change(told, partial(send, patch)) and "spec" in patch.body:
                audit.tell(_taint_changed(goal))
    except ApiError as error:
        if error.status != 409 or decode(api.get(path)).metadata.resource_version == version:
            raise
        return False
    return True


def _taint_changed(goal: NodeGoal) -> Statement:
    verb, event, kind = (
        ("added", EventReason.NODE_TAINTED, Kind.TAINTED)
        if goal.tainted
        else ("removed", EventReason.NODE_UNTAINTED, Kind.UNTAINTED)
    )
    node, what = goal.based_on.reference, f"the taint {TAINT_KEY} was {verb}"
    return Statement(node, what, goal.taint_reason, Importance.QUIET, event=event, kind=kind)
