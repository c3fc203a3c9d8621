"""The simulated node's batch jobs, which all run at the same pace."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import count

from agent.model.names import CPU, LEVEL_ANNOTATION, MEMORY
from agent.model.snapshot import Amounts
from agent.model.workload import Workload
from agent.policy.options import Options
from kube.objects import Container, Metadata, Pod, PodSpec, PodStatus, Reference, Resources


class Jobs:
    def __init__(self, size: Amounts, job_s: float, options: Options) -> None:
        self.size, self._job_s = size, job_s
        self.requests = {options.batch_names[r]: size[r] for r in (CPU, MEMORY) if size.get(r)}
        quantities = {name: str(amount) for name, amount in self.requests.items()}
        spec = PodSpec([Container("job", Resources(quantities, quantities))])
        metadata = Metadata(annotations={LEVEL_ANNOTATION: "BE"})
        self._template = Workload.of(Pod(metadata, spec, PodStatus("Running")), options.batch_names)
        self._numbers = count()
        self._allocatable: Amounts = {}
        self._room = 0
        # The seconds of work that a job would have done had it run from the start.
        self._work_s = 0.0
        self._started_at: dict[str, float] = {}  # On that clock, oldest first.
        self.pods: tuple[Workload, ...] = ()

    @property
    def uids(self) -> Iterable[str]:
        return self._started_at.keys()

    def fill(self, allocatable: Amounts) -> None:
        """As the scheduler does."""
        if allocatable is not self._allocatable:
            fits = (allocatable.get(name, 0) // amount for name, amount in self.requests.items())
            self._allocatable, self._room = allocatable, min(fits)
        while len(self.pods) < self._room:
            # A pod's name says nothing of its age, so neither does the order of equal victims.
            number = next(self._numbers)
            name = f"{number * 2654435761 % 2**32:08x}-{number}"
            self._started_at[name] = self._work_s
            self.pods += (replace(self._template, reference=Reference("Pod", name, uid=name)),)

    def work_until_next_finish_s(self) -> float:
        oldest = next(iter(self._started_at.values()), float("inf"))
        return oldest + self._job_s - self._work_s

    def work(self, seconds: float) -> int:
        """Returns how many jobs finished."""
        self._work_s += seconds
        finished = 0
        while self.work_until_next_finish_s() < 1e-6:
            self.remove(self.pods[0].uid)
            finished += 1
        return finished

    def remove(self, uid: str) -> float:
        """Returns the seconds of work that it had done."""
        self.pods = tuple(pod for pod in self.pods if pod.uid != uid)
        return self._work_s - self._started_at.pop(uid)
