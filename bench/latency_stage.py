"""The services and one batch pod, which stay while the set-up changes around them."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum

from bench import debian_pods, rig
from bench.control_plane import control_plane_stopped
from bench.debian_pods import Service
from bench.open_loop import Client, Request
from lab import names
from lab.agents import Agent, ProcessAgent
from lab.api import Json
from lab.errors import LabError
from lab.kernel import Cgroup

# A thread that has long been idle loses one tick to batch work, once.
_UNRECORDED_S = 0.3
_WARM_UP_S = 5  # The agent then has a first reading of a service under load.


class SetUp(StrEnum):
    SOLO = "solo"
    NO_AGENT = "no agent"
    DEFAULT = "default install"


@dataclass(frozen=True)
class Serving:
    service: Service
    pod: Json
    cgroup: Cgroup
    client: Client
    request: Request

    def run(self, duration_s: float) -> list[int]:
        return self.client.run(self.request, self.service.interval_us, duration_s)


class Stage:
    def __init__(
        self, agent: Agent, services: list[Serving], batch: Json, limit: int | None
    ) -> None:
        self._agent = agent
        self._node, self._services, self._batch = agent.node, services, batch
        self._cgroup = self._node.cgroup(batch)
        self._limit_millicores = limit

    def turn(self, set_up: SetUp, duration_s: float) -> Json:
        with self._in(set_up), control_plane_stopped():
            results = {
                each.service.name: self._measure(each, duration_s) for each in self._services
            }
            agent = self._agent
            taken = agent.metric("pumice_batch_cpus_taken") if agent.running() else None
        if not all(rig.is_undisturbed(self._node, p) for p in (self._batch, *self._pods())):
            raise LabError(f"a pod did not last through a turn of {set_up}")
        return {"services": results, "cpus_taken": taken}

    def _pods(self) -> list[Json]:
        return [each.pod for each in self._services]

    @contextlib.contextmanager
    def _in(self, set_up: SetUp) -> Iterator[None]:
        if set_up is SetUp.SOLO:
            with frozen(self._cgroup):
                yield
        elif set_up is SetUp.NO_AGENT:
            # As an ordinary CPU limit would hold it.
            self._set_quota(self._limit_millicores and self._limit_millicores * 100)
            yield
            self._set_quota(None)
        else:
            agent = self._agent
            self._install(agent)
            yield
            agent.stop()
            assert isinstance(agent, ProcessAgent)
            rig.clean_up(agent.state_dir)

    def _set_quota(self, quota_us: int | None) -> None:
        is_v1 = self._cgroup.version == 1
        file, unlimited = ("cpu.cfs_quota_us", -1) if is_v1 else ("cpu.max", "max")
        self._cgroup.write(file, quota_us or unlimited)

    def _install(self, agent: Agent) -> None:
        cluster, quiet = self._node.cluster, rig.quiet(self._cgroup)
        cluster.configure({"globalConfig": {}})
        self._node.label({names.OVERSUBSCRIPTION_LABEL: "true"})
        with frozen(self._cgroup):  # Or every start would be a slow one.
            agent.start(*rig.README_FLAGS)
        if self._limit_millicores:
            cluster.wait_until(quiet.quota_us, 30, "the batch pod's quota")
        with control_plane_stopped():
            self._services[1].run(_WARM_UP_S)

    def _measure(self, serving: Serving, turn_s: float) -> Json:
        batch = rig.quiet(self._cgroup)

        def counters() -> tuple[float, ...]:
            done, used_us = debian_pods.work_done(self._batch), serving.cgroup.cpu_used_us()
            return time.monotonic(), rig.idle_s(), batch.cpu_used_us(), done, used_us

        serving.run(_UNRECORDED_S)
        before = counters()
        latencies_us = serving.run(turn_s * serving.service.share_of_turn)
        spent = (new - old for new, old in zip(counters(), before, strict=True))
        keys = ("seconds", "idle_s", "batch_us", "batch_done", "service_us")
        return {"latencies_us": latencies_us, **dict(zip(keys, spent, strict=True))}


@contextlib.contextmanager
def frozen(cgroup: Cgroup) -> Iterator[None]:
    is_v1 = cgroup.version == 1
    file, on, off = ("freezer.state", "FROZEN", "THAWED") if is_v1 else ("cgroup.freeze", 1, 0)
    cgroup.write(file, on)
    try:
        yield
    finally:
        cgroup.write(file, off)
