"""Lays the fleet out for a terminal."""

from collections import defaultdict

from agent.model.summary import Requests, Share
from ctl.fleet.concerns import mode_of
from ctl.fleet.model import Fleet, NodeState, Sum
from ctl.lines import Lines, Row, count

NODES_SHOWN = 20
_NAMESPACES_SHOWN = 8
_GIB = 2**30
_NODE_HEADER = ("NODE", "MODE", "POLICY", "CPU", "TAKEN/OFFER", "MEM", "TAKEN/OFFER")
_NAMESPACE_HEADER = ("NAMESPACE", "PODS", "CORES", "MEMORY", "PENDING", "CORES", "MEMORY")
_GRAVE = ("unreachable", "stale", "config", "memory-short")


def render(fleet: Fleet, width: int, most: int | None) -> Lines:
    """Lists `most` nodes, and fewer namespaces. None lists all."""
    lines = Lines(width)
    _totals(lines, fleet)
    if shown := fleet.nodes[:most]:
        lines.add_table(_NODE_HEADER, [_node_row(node) for node in shown], "<<>>>>")
    if hidden := fleet.nodes[len(shown) :]:
        troubled = sum(bool(node.concerns) for node in hidden)
        more = f"and {count(len(hidden), 'more node')}"
        lines.add(f"{more}, {troubled or 'none'} of them in need of attention (--all)", "dim")
    _namespaces(lines, fleet, most and min(most, _NAMESPACES_SHOWN))
    if most is None and fleet.pending:
        lines.add()
        lines.add("Pending batch pods, the oldest first", "bold")
        for pod in fleet.pending:
            lines.add_row(f"{pod.namespace}/{pod.name}")
    return lines


def cores(millicores: int) -> str:
    return _short(millicores / 1000)


def gibibytes(amount: int) -> str:
    return f"{_short(amount / _GIB)}Gi"


def _short(value: float) -> str:
    return f"{value:.0f}" if value >= 100 or not value else f"{value:.{1 + (value < 0.1)}f}"


def _totals(lines: Lines, fleet: Fleet) -> None:
    totals, say = fleet.totals, lines.add_labelled
    if not totals.nodes:
        lines.add(f"No node is labelled for Pumice, of {totals.not_labelled} that were listed.")
    else:
        verb = "needs" if totals.need_attention <= 1 else "need"
        head = f"{count(totals.nodes, 'node')}, {totals.need_attention or 'none'} {verb} attention"
        lines.add(f"{head}  {fleet.time[11:19]} UTC", "bold")
        modes = ", ".join(f"{number} {mode}" for mode, number in totals.modes.items())
        others = f"; {totals.not_labelled} more not labelled" if totals.not_labelled else ""
        say("Agents", modes + others)
        cpu, memory = totals.cpu, totals.memory
        say("CPU", f"{_use(cpu)}; {cores(cpu.taken)} of {cores(cpu.offered)} offered cores taken")
        taken = f"{gibibytes(memory.taken)} of {gibibytes(memory.offered)} offered taken"
        say("Memory", f"{_use(memory)}; {taken}")
        say(
            "Harm",
            f"{count(totals.services_waiting, 'service')} waiting, "
            f"{count(totals.tainted, 'node')} tainted, "
            f"{count(totals.recent_evictions, 'eviction')} in the last hour",
        )
    if fleet.pending is None:
        say("Pending", f"unknown: {fleet.pending_error}", "yellow")
    elif fleet.pending:
        oldest = f"{fleet.pending[0].namespace}/{fleet.pending[0].name}"
        say("Pending", f"{count(len(fleet.pending), 'batch pod')}; the oldest is {oldest}")
    else:
        say("Pending", "no batch pod")


def _use(total: Sum) -> str:
    if not total.allocatable:
        return "not measured"
    used, online = (each * 100 // total.allocatable for each in (total.used, total.online))
    return f"{used}% in use, {online}% by services"


def _node_row(node: NodeState) -> Row:
    notes = [(each.message, "red" if each.kind in _GRAVE else "yellow") for each in node.concerns]
    if (agent := node.agent) is None:
        return Row((node.name, mode_of(node), *"-----"), notes=notes)
    cpu, memory = agent.cpu, agent.memory
    sold_cpu = f"{cores(cpu.taken)}/{cores(cpu.offered)}"
    sold_memory = f"{_short(memory.taken / _GIB)}/{gibibytes(memory.offered)}"
    figures = _percent(cpu), sold_cpu, _percent(memory), sold_memory
    return Row((node.name, agent.mode, agent.policy, *figures), notes=notes)


def _percent(share: Share) -> str:
    is_known = share.used is not None and share.allocatable
    return f"{(share.used or 0) * 100 // share.allocatable}%" if is_known else "-"


def _namespaces(lines: Lines, fleet: Fleet, most: int | None) -> None:
    running, pending = fleet.totals.namespaces, defaultdict[str, Requests](Requests)
    for pod in fleet.pending or ():
        pending[pod.namespace].add(Requests(1, pod.cpu, pod.memory))
    pairs = {name: (running.get(name, Requests()), pending[name]) for name in {*running, *pending}}
    ranked = sorted(pairs, key=lambda name: (-sum(each.cpu for each in pairs[name]), name))
    rows = [
        Row([name, *(cell for each in pairs[name] for cell in _requests(each))])
        for name in ranked[:most]
    ]
    if rows:
        lines.add_table(_NAMESPACE_HEADER, rows, ">>>>>>")
    if hidden := len(ranked) - len(rows):
        lines.add(f"and {count(hidden, 'more namespace')} (--all)", "dim")


def _requests(requests: Requests) -> tuple[str, str, str]:
    return str(requests.pods), cores(requests.cpu), gibibytes(requests.memory)
