"""Sums the last tick up for `pumice fleet`. It reads no file, so that asking costs little."""

import time
from collections import Counter, defaultdict

from agent.model import summary
from agent.model.names import CPU, MEMORY
from agent.model.story import Kind
from agent.model.summary import Requests, Share, Summary, Taint
from agent.policy import floor
from agent.policy.decide import outlook
from agent.serve.insight import Insight
from agent.serve.load import LoadMeter
from agent.store.journal import Journal


def summarize(
    insight: Insight, load: LoadMeter, journal: Journal, names_namespaces: bool
) -> Summary:
    snapshot, state, situation = insight.snapshot, insight.state, insight.situation
    names, node, now = situation.options.batch_names, snapshot.node, time.time()

    def share(resource: str) -> Share:
        used, online = load.means(resource) or (None, None)
        offered, is_sold = (
            node.allocatable.get(names[resource], 0),
            resource in insight.sold_resources,
        )
        return Share(
            node.allocatable.get(resource, 0),
            used,
            online,
            is_sold,
            offered,
            taken=floor.of(snapshot, names[resource]),
            outlook=outlook(snapshot, situation, state, resource, offered) if is_sold else (),
        )

    namespaces = defaultdict[str, Requests](Requests)
    for pod in snapshot.roster.live_batch:
        cpu, memory = (pod.batch_requests.get(names[each], 0) for each in (CPU, MEMORY))
        namespaces[pod.reference.namespace].add(Requests(1, cpu, memory))
    causes = Counter(cause.value for cause in state.back_off.causes.values())
    return Summary(
        version=summary.VERSION,
        node=node.reference.name,
        age_seconds=round(time.monotonic() - snapshot.now, 1),
        mode=situation.mode.value,
        policy=situation.policy.name,
        config_valid=insight.observation.config_error is None,
        cpu=share(CPU),
        memory=share(MEMORY),
        taint=Taint(node.stored.pressure, _taint_age_s(journal, now)) if node.tainted else None,
        recent_evictions=len(journal.pods_since(Kind.EVICTED, now - summary.RECENT_S)),
        waiting=dict(causes) if snapshot.waits else None,
        cpus_taken=state.back_off.cpus.bit_count(),
        memory_short=state.shortage.since is not None,
        namespaces=dict(namespaces) if names_namespaces else {},
    )


def _taint_age_s(journal: Journal, now: float) -> int | None:
    """None if it was added by an agent that kept no record."""
    changes = journal.entries(Kind.TAINTED, Kind.UNTAINTED)
    is_known = changes and changes[-1].kind == Kind.TAINTED
    return max(0, int(now - changes[-1].time)) if is_known else None
