"""The real policies and evictor on a model node, with slow answers, refusals and late readings."""

import random
import threading
import time
from dataclasses import dataclass
from types import SimpleNamespace

import pytest

from agent.apply.audit import Audit
from agent.apply.evictor import Evictor
from agent.apply.token_bucket import TokenBucket
from agent.config.sections import Config
from agent.model.snapshot import Memory, Snapshot
from agent.policy.options import Options
from agent.policy.state import State
from cgroups.model import MemoryUse
from kube.client import ApiError
from tests.unit.builders import BATCH_MEMORY, container, node, planned, pod

MIB = 2**20
SIZE_MIB, RESERVE_MIB, TICK_S = 3072, 256, 0.05
SERVICE = pod("service", containers=[container(requests={"memory": "2800Mi"})])
BUDGET = ApiError("budget", 429, causes=frozenset({"DisruptionBudget"}))


@dataclass
class Job:
    name: str
    mib: int
    is_over: bool
    is_guarded: bool
    answer_s: float
    exit_s: float
    ends_at: float = float("inf")

    def __post_init__(self):
        self.show()

    def show(self, **metadata):
        request = {BATCH_MEMORY: f"{self.mib // 2 if self.is_over else self.mib}Mi"}
        self.pod = pod(self.name, "BE", metadata=metadata, containers=[container(requests=request)])


class World:
    """It is also the API server, which answers each eviction when the model's clock says so."""

    def __init__(self, seed):
        draw = random.Random(seed)
        count, has_budgets = draw.randint(3, 10), draw.random() < 0.4
        self.jobs = {
            name: Job(
                name,
                mib=draw.randint(100, 2300 // count),
                is_over=draw.random() < 0.3,
                is_guarded=has_budgets and draw.random() < 0.5,
                answer_s=draw.choice([0, 0, 0.4, 1, 3]),
                exit_s=draw.choice([draw.uniform(0.1, 3), 25]),
            )
            for name in "abcdefghij"[:count]
        }
        self.free_mib = SIZE_MIB - sum(job.mib for job in self.jobs.values())
        self.rate, self.target = draw.choice([40, 200, 450]), draw.randint(300, 2500)
        self.is_late, self.policy = draw.random() < 0.5, draw.choice(["extend", "fill"])
        self.now, self.lowest_mib, self.asked = 0.0, SIZE_MIB, {}
        self.evictor = Evictor(self, Audit(()), TokenBucket(6))

    def create(self, path, body):
        self.delete(path, body["deleteOptions"], is_deletion=False)

    def delete(self, path, options, is_deletion=True):
        job, answered = self.jobs[options["preconditions"]["uid"]], threading.Event()
        grace_s = options["gracePeriodSeconds"]
        self.asked[job.name, is_deletion] = self.now + job.answer_s, answered
        answered.wait()
        if job.is_guarded and not is_deletion:
            raise BUDGET
        job.show(deletionTimestamp="now", deletionGracePeriodSeconds=grace_s)
        job.ends_at = min(job.ends_at, self.now + job.exit_s)

    def run(self):
        state, view, shown = State(), node(extra={"memory": f"{SIZE_MIB}Mi"}), self.free_mib
        start = max(0, min(self.free_mib, self.target) - 600)  # Until then nothing happens.
        for step in range(int(((self.target - start) / self.rate + 8) / TICK_S)):
            self.now, held = step * TICK_S, min(self.target, start + int(step * TICK_S * self.rate))
            self.answer(until=self.now)
            jobs = [job for job in self.jobs.values() if job.ends_at > self.now]
            available = SIZE_MIB - held - sum(job.mib for job in jobs)
            self.lowest_mib = min(self.lowest_mib, available)
            memory = Memory(
                (shown if self.is_late else available) * MIB,
                {job.name: MemoryUse(job.mib * MIB, job.mib * MIB, 0) for job in jobs},
                online={"service": MemoryUse(held * MIB, held * MIB, 0)},
            )
            shown, pods = available, (SERVICE, *(job.pod for job in jobs))
            snapshot = Snapshot(self.now, view, pods, memory=memory)
            plan, state = planned(snapshot, Config(), Options(policy=self.policy), state)
            for job in (self.jobs[uid] for uid in state.emergency.kills):
                job.ends_at = min(job.ends_at, self.now + 2 * TICK_S)
            for order in plan.evictions:
                self.evictor.carry_out(order, lambda: True)
        self.answer(until=float("inf"))
        return [job for job in self.jobs.values() if job.ends_at < float("inf")]

    def answer(self, until):
        unanswered = self.evictor._unanswered
        while not unanswered <= self.asked.keys():
            time.sleep(0)
        for request, (at, answered) in sorted(self.asked.items()):
            if at <= until:
                del self.asked[request]
                answered.set()
                while request in unanswered:
                    time.sleep(0)


@pytest.mark.parametrize("seed", range(60))
def test_the_service_lives_and_no_pod_goes_that_the_others_made_needless(seed, monkeypatch):
    world = World(seed)
    monkeypatch.setattr("agent.apply.evictor._PATIENCE_S", 0)
    monkeypatch.setattr("agent.apply.evictor.time", SimpleNamespace(monotonic=lambda: world.now))
    lost = world.run()
    assert world.lowest_mib > 0

    left_mib = world.free_mib - world.target
    if left_mib >= max(RESERVE_MIB, world.rate * 1.3):
        assert lost == []
    needed_mib = max(2 * RESERVE_MIB, world.rate * 1.3) - left_mib
    # A pod may be killed as a last resort while another's eviction is already on its way.
    spares = 1 + any(job.is_guarded for job in lost)
    assert not lost or sum(sorted(job.mib for job in lost)[:-spares]) < needed_mib
    if (
        sum(job.mib for job in world.jobs.values() if job.is_over and not job.is_guarded)
        >= needed_mib
    ):
        assert all(job.is_over for job in lost)
