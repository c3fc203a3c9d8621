"""Which nodes need attention, and why."""

from collections.abc import Iterator

from agent.model.summary import Summary, Taint
from ctl.fleet.model import Concern, NodeState
from ctl.lines import age, count
from ctl.remote.agents import NOT_ASKED

_STALE_AFTER_S = 15
_ORDER = (
    "unreachable",
    "stale",
    "config",
    "waiting",
    "memory-short",
    "tainted",
    "mode",
    "evictions",
    "not-offering",
    "unheard",
)
_MODES = {
    "paused": "paused: it offers nothing new",
    "cleaning-up": "an uninstall has begun, so it offers nothing new",
    "observing": "no configuration has been valid, so it only observes",
    "node-missing": "it cannot find its Node, so it evicts nothing",
}


def of(answer: Summary | str, taint: Taint | None) -> tuple[Concern, ...]:
    found = [Concern("tainted", _tainted(taint))] if taint else []
    if answer == NOT_ASKED:  # Which says nothing about the node.
        found.append(Concern("unheard", f"{answer}; raise --timeout"))
    elif isinstance(answer, str):
        found.append(Concern("unreachable", f"cannot reach its agent: {answer}"))
    else:
        found += _of_agent(answer)
    return tuple(sorted(found, key=lambda each: _ORDER.index(each.kind)))


def urgency(node: NodeState) -> tuple[int, int, str]:
    gravest = _ORDER.index(node.concerns[0].kind) if node.concerns else len(_ORDER)
    return gravest, -(node.agent.recent_evictions if node.agent else 0), node.name


def _tainted(taint: Taint) -> str:
    since = "" if taint.age_seconds is None else f" for {age(taint.age_seconds)}"
    cause = f"{' and '.join(taint.causes)} pressure" if taint.causes else "no cause is recorded"
    return f"tainted{since}: {cause}"


def _of_agent(agent: Summary) -> Iterator[Concern]:
    if agent.age_seconds > _STALE_AFTER_S:
        yield Concern("stale", f"its agent's last tick was {age(agent.age_seconds)} ago")
    if not agent.config_valid:
        yield Concern("config", "it refuses the ConfigMap; see pumice config check")
    for cause, words in (
        ("batch", "because of batch work"),
        ("unchecked", "perhaps because of batch work"),
        ("other", "but not because of batch work"),
    ):
        if pods := (agent.waiting or {}).get(cause):
            verb = "waits" if pods == 1 else "wait"
            yield Concern("waiting", f"{count(pods, 'service')} {verb} for a CPU, {words}")
    if agent.cpus_taken:
        message = f"batch work is kept off {count(agent.cpus_taken, 'CPU')}: it made a service wait"
        yield Concern("waiting", message)
    if agent.memory_short:
        yield Concern("memory-short", "memory is short, so batch pods may not grow")
    if agent.mode in _MODES:
        yield Concern("mode", _MODES[agent.mode])
    if evictions := agent.recent_evictions:
        yield Concern("evictions", f"{count(evictions, 'eviction')} in the last hour")
    shares = {"CPU": agent.cpu, "memory": agent.memory}
    unsold = [name for name, share in shares.items() if share.is_sold and not share.offered]
    if unsold and not agent.taint:
        yield Concern("not-offering", f"it offers no {' and no '.join(unsold)}")


def mode_of(node: NodeState) -> str:
    if node.agent:
        return node.agent.mode
    return "unheard" if any(each.kind == "unheard" for each in node.concerns) else "unreachable"
