"""Why a batch pod finds no node, from what the nodes offer."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from agent.model.names import BATCH_LABEL, CPU, MEMORY
from agent.model.summary import Prospect, Share
from ctl.fleet.model import NodeState
from ctl.lines import age, count
from ctl.status.phrases import amount
from ctl.why.model import Fact
from kube.objects import Pod
from kube.requests import effective_request
from kube.text import some_of

_FITS = "room for it, so something else keeps it away"


def from_scheduler(pod: Pod) -> Fact:
    said = next((c for c in pod.status.conditions if c.type == "PodScheduled" and c.message), None)
    if said is None:
        return Fact("pending", "No scheduler has reported on it yet.")
    return Fact("pending", f"The scheduler says: {said.message}")


def from_offers(
    pod: Pod, nodes: Sequence[NodeState], batch_names: Mapping[str, str]
) -> Iterator[Fact]:
    wanted = {resource: effective_request(pod, name) for resource, name in batch_names.items()}
    asked = " and ".join(f"{amount(r, each)} of batch {r}" for r, each in wanted.items() if each)
    yield Fact("pending", f"It requests {asked}.")
    if not nodes:
        yield Fact("pending", "No node is labelled for Pumice, so none offers any.")
        return
    verdicts = {node.name: _verdict(node, wanted) for node in nodes}
    for verdict, number in Counter(verdicts.values()).most_common():
        names = some_of([name for name, each in verdicts.items() if each == verdict])
        verb = "has" if number == 1 else "have"
        yield Fact("pending", f"{count(number, 'node')} {verb} {verdict}: {names}.")
    for resource, size in wanted.items():
        free = {n.name: _free(_shares(n)[resource]) for n in nodes if n.agent and not n.taint}
        if free and size > free[best := max(free, key=free.__getitem__)]:
            most = amount(resource, free[best])
            yield Fact("pending", f"The most batch {resource} that is free is {most}, on {best}.")
    if _FITS not in verdicts.values() and any(node.agent for node in nodes):
        yield Fact("expected", _expectation(nodes, wanted))


def _expectation(nodes: Sequence[NodeState], wanted: Mapping[str, int]) -> str:
    def soonest(counts_others: bool) -> tuple[int, str] | None:
        waits = ((_wait_s(n, wanted, counts_others), n.name) for n in nodes if n.agent)
        return min(((wait_s, name) for wait_s, name in waits if wait_s is not None), default=None)

    if (found := soonest(counts_others=True)) and found[0]:
        return (
            f"If services go on using what they use now, {found[1]} will offer enough "
            f"in about {age(found[0])}."
        )
    if found := soonest(counts_others=False):
        when = f"in about {age(found[0])}, if" if found[0] else "once"
        return f"It will fit on {found[1]} {when} the batch pods there have ended."
    return (
        "No node is expected to offer that much within a day. Have it request less, or use "
        f"{BATCH_LABEL}=prefer."
    )


def _wait_s(node: NodeState, wanted: Mapping[str, int], counts_others: bool) -> int | None:
    """Until the node offers enough of every resource. None if that is not expected."""
    waits = []
    for resource, share in _shares(node).items():
        needed = wanted[resource] and wanted[resource] + share.taken * counts_others
        offers = Prospect(0, share.offered), *share.outlook
        if (wait_s := next((o.in_seconds for o in offers if o.offered >= needed), None)) is None:
            return None
        waits.append(wait_s)
    return max(waits)


def _shares(node: NodeState) -> dict[str, Share]:
    return {CPU: node.agent.cpu, MEMORY: node.agent.memory} if node.agent else {}


def _free(share: Share) -> int:
    return max(0, share.offered - share.taken)


def _verdict(node: NodeState, wanted: Mapping[str, int]) -> str:
    if node.taint:
        return "the eviction taint"
    if node.agent is None:
        return "an agent that does not answer"
    lacking = {r: share for r, share in _shares(node).items() if wanted[r] > _free(share)}
    if lacking and node.agent.mode != "active":
        return f"an agent whose mode is {node.agent.mode}"
    if unsold := [resource for resource, share in lacking.items() if not share.is_sold]:
        return f"the offer of {' and '.join(unsold)} switched off"
    return f"too little batch {' and '.join(lacking)} free" if lacking else _FITS
