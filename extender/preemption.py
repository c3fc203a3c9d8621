"""The messages of the preempt verb, by which the scheduler asks before it evicts anybody."""

from collections.abc import Iterable
from dataclasses import dataclass

import msgspec

from extender import limits
from extender.decoding import NULL, Counted, check_size, decode, decode_pod
from extender.standing import Standing, standing_of
from kube.objects import Pod


class _Arguments(msgspec.Struct, rename="pascal"):
    pod: msgspec.Raw = NULL
    node_name_to_victims: msgspec.Raw = NULL  # Whole pods, without `nodeCacheCapable`.
    node_name_to_meta_victims: msgspec.Raw = NULL


class _Metadata(msgspec.Struct, gc=False):
    uid: str = ""


class _Victim(Counted):
    """A pod to preempt, given as a UID or as a whole Pod."""

    bare_uid: str = msgspec.field(default="", name="UID")
    metadata: _Metadata | None = None

    @property
    def uid(self) -> str:
        return self.metadata.uid if self.metadata else self.bare_uid


class Victims(Counted):
    """The pods that the scheduler would preempt on one node."""

    pods: list[_Victim] | None = msgspec.field(default=None, name="Pods")
    budget_violations: int = msgspec.field(default=0, name="NumPDBViolations")

    @property
    def uids(self) -> list[str]:
        return [pod.uid for pod in self.pods or ()]


@dataclass(frozen=True)
class Proposal:
    """The nodes on which preemption would make room for a pod, as far as the scheduler can see."""

    pod: Pod
    standing: Standing
    victims: dict[str, Victims]  # By node.


def read_proposal(body: bytes) -> Proposal:
    arguments = decode(body, _Arguments)
    pod, raw = decode_pod(arguments.pod), arguments.node_name_to_meta_victims
    if raw == NULL:
        raw = arguments.node_name_to_victims
    check_size(len(raw), limits.MAX_VICTIMS_BYTES, "victims")
    victims = {} if raw == NULL else decode(raw, dict[str, Victims])
    return Proposal(pod, standing_of(pod, arguments.pod), victims)


def reply(proposal: Proposal, nodes: Iterable[str]) -> bytes:
    """Keeps only these nodes. The scheduler then preempts on one of them, or nowhere."""
    kept = {
        name: {
            "Pods": [{"UID": uid} for uid in proposal.victims[name].uids],
            "NumPDBViolations": proposal.victims[name].budget_violations,
        }
        for name in nodes
    }
    return msgspec.json.encode({"NodeNameToMetaVictims": kept})
