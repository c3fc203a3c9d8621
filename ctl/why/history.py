"""Collects kept decisions from the agents."""

import time
from collections.abc import Iterable

from agent.model.story import Excerpt
from ctl.remote.agents import DEADLINE_S, Agents
from ctl.why.model import Past
from kube import logs


def collect(
    agents: Agents, nodes: Iterable[str], pod: str | None
) -> tuple[tuple[Past, ...], dict[str, str]]:
    """Also returns why each node that gave none did not. Without `pod`, of every subject."""
    query, until = {"pod": pod} if pod else {}, time.monotonic() + 2 * DEADLINE_S
    answers = agents.ask_each(nodes, "/decisions", Excerpt, until, query, agents.credentials)
    found = (
        Past(logs.timestamp(e.time), node, e.kind, e.pod, e.uid, e.what, e.why, e.figures, e.cause)
        for node, answer in answers.items()
        if isinstance(answer, Excerpt)
        for e in answer.entries
    )
    failures = {node: answer for node, answer in answers.items() if isinstance(answer, str)}
    return tuple(sorted(found, key=lambda each: each.time)), dict(sorted(failures.items()))
