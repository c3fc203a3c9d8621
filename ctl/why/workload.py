"""What a Job or a service is doing now, and which of the kept decisions are about its pods."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from agent.model.story import Kind
from ctl.lines import count
from ctl.why.model import Fact, Past
from kube.conversion.record import record_in, why_not_converted
from kube.names import LONGEST_STEM, pod_name_prefix
from kube.objects import Pod
from kube.text import some_of


class WorkloadKind(NamedTuple):
    name: str
    group: str
    suffix: str  # A pattern for what its controller adds to the names of its pods.


_RANDOM = "[a-z0-9]{5}"
KINDS = {
    "job": WorkloadKind("Job", "batch/v1", rf"(\d+-)?{_RANDOM}"),
    "cronjob": WorkloadKind("CronJob", "batch/v1", rf"\d{{8}}-(\d+-)?{_RANDOM}"),
    "deployment": WorkloadKind("Deployment", "apps/v1", f"[a-z0-9]{{6,10}}-{_RANDOM}"),
    "statefulset": WorkloadKind("StatefulSet", "apps/v1", r"\d+"),
    "daemonset": WorkloadKind("DaemonSet", "apps/v1", _RANDOM),
}


class Subject(NamedTuple):
    kinds: tuple[str, ...]  # Several, for one that has gone.
    namespace: str
    name: str

    @property
    def prefix(self) -> str:
        return f"{self.namespace}/{pod_name_prefix(self.name)}"

    def has(self, pod_path: str) -> bool:
        if not pod_path.startswith(self.prefix):
            return False
        is_cut = len(pod_path) - len(self.namespace) - 1 > LONGEST_STEM + 4
        rest = pod_path.removeprefix(self.prefix)
        return is_cut or any(re.fullmatch(KINDS[kind].suffix, rest) for kind in self.kinds)


def of_pods(pods: Sequence[Pod]) -> Iterator[Fact]:
    states = Counter(_state(pod) for pod in pods)
    if states:
        parts = ", ".join(f"{number} {state}" for state, number in states.most_common())
        yield Fact("phase", f"It has {count(len(pods), 'pod')}: {parts}.")
    causes = Counter(filter(None, (why_not_converted(p.metadata.annotations) for p in pods)))
    for why, number in causes.most_common():
        yield Fact("not-converted", f"{count(number, 'pod')} did not get batch resources: {why}.")


def of_evictions(subject: Subject, decisions: Sequence[Past]) -> Iterator[Fact]:
    evictions = [each for each in decisions if each.kind == Kind.EVICTED]
    if lost := {each.uid for each in evictions if subject.has(each.pod)}:
        yield Fact("evicted", f"Pumice has evicted {count(len(lost), 'pod')} of it.")
    if displaced := sorted({each.pod for each in evictions if subject.has(each.beneficiary)}):
        pods = count(len(displaced), "batch pod")
        yield Fact("displaced", f"It has displaced {pods}: {some_of(displaced)}.")


def _state(pod: Pod) -> str:
    state = "terminating" if pod.metadata.deletion_timestamp else pod.status.phase
    return f"{state} on batch resources" if record_in(pod.metadata.annotations) else state
