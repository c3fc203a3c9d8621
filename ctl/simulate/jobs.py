"""The simulated node's batch jobs, which all run at the same pace."""

import heapq
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields
from itertools import count

from agent.model.names import CPU, LEVEL_ANNOTATION, MEMORY
from agent.model.snapshot import Amounts
from agent.model.workload import Workload
from agent.policy.options import Options
from ctl.simulate import lengths
from ctl.simulate.model import DEMAND
from kube.objects import Container, Metadata, Pod, PodSpec, PodStatus, Reference, Resources


class Jobs(Mapping[str, float]):
    """As a mapping, the seconds of work that each has done, by UID."""

    def __init__(self, size: Amounts, job_s: float | None, demand: float, options: Options) -> None:
        """`demand` is how many would run at a time if all found room. It may be infinite."""
        self.size, self._lengths_s, self._demand = size, lengths.queue(job_s), demand
        self._next_arrival_at = 0.0
        self._names = {r: options.batch_names[r] for r in (CPU, MEMORY) if size.get(r)}
        quantities = {name: str(size[r]) for r, name in self._names.items()}
        spec = PodSpec([Container("job", Resources(quantities, quantities))])
        metadata = Metadata(annotations={LEVEL_ANNOTATION: "BE"})
        template = Workload.of(Pod(metadata, spec, PodStatus("Running")), options.batch_names)
        self._all_but_name = [getattr(template, f.name) for f in fields(template)[1:] if f.init]
        self._numbers = count()
        self.fits: Mapping[str, int] = {}  # How many jobs each bound admits.
        # The seconds of work that a job would have done had it run from the start.
        self._work_s = 0.0
        self._started_at: dict[str, float] = {}  # On that clock, like the ends.
        self._ends: list[tuple[float, str]] = []  # A heap.
        self.pods: tuple[Workload, ...] = ()

    def __getitem__(self, uid: str) -> float:
        return self._work_s - self._started_at[uid]

    def __iter__(self) -> Iterator[str]:
        return iter(self._started_at)

    def __len__(self) -> int:
        return len(self._started_at)

    @property
    def uids(self) -> Iterable[str]:
        return self._started_at.keys()

    def next_arrival_at(self, now: float) -> float:
        """Never, while a job is waiting for room already."""
        return self._next_arrival_at if self._next_arrival_at > now else math.inf

    def fill(self, now: float, allocatable: Amounts, other_bounds: Mapping[str, int]) -> None:
        """As under `prefer`: no queue builds up. Of equal bounds, the first is blamed."""
        offered = {r: allocatable.get(name, 0) // self.size[r] for r, name in self._names.items()}
        self.fits = {**other_bounds, **offered}
        while len(self.pods) < min(self.fits.values()):
            if now < self._next_arrival_at:
                self.fits = {**self.fits, DEMAND: len(self.pods)}
                return
            length_s = next(self._lengths_s)
            self._next_arrival_at = now + length_s / self._demand if self._demand else math.inf
            # A pod's name says nothing of its age, so neither does the order of equal victims.
            number = next(self._numbers)
            name = f"{number * 2654435761 % 2**32:08x}-{number}"
            self._started_at[name] = self._work_s
            heapq.heappush(self._ends, (self._work_s + length_s, name))
            self.pods += (Workload(Reference("Pod", name, uid=name), *self._all_but_name),)

    def work_until_next_finish_s(self) -> float:
        return self._ends[0][0] - self._work_s if self._ends else math.inf

    def work(self, seconds: float) -> list[float]:
        """Returns the lengths of the jobs that finished."""
        self._work_s += seconds
        finished = []
        while self.work_until_next_finish_s() < 1e-6:
            finished.append(self._forget(heapq.heappop(self._ends)[1]))
        return finished

    def remove(self, uid: str) -> float:
        """Returns the seconds of work that it had done."""
        self._ends = sorted(each for each in self._ends if each[1] != uid)
        return self._forget(uid)

    def _forget(self, uid: str) -> float:
        self.pods = tuple([pod for pod in self.pods if pod.uid != uid])
        return self._work_s - self._started_at.pop(uid)
