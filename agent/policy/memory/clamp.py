"""Keeps one BE pod from growing while memory is short, and does nothing else to it.

A cgroup that makes allocations wait would also hold up the container runtime, and with it probes,
exec, restarts and kubelet's statistics. So the processes that grow are stopped by a signal instead.
Where that can't be done, or has lasted long enough, the pod gets an ordinary memory limit.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from cgroups.model import (
    MemoryUse,
    Process,
    ProcessId,
    memory_limit_bytes,
)

Processes = Mapping[ProcessId, Process]

_CHOSEN_STOPS, _MOST_STOPS = 2, 4
_SIGNAL_LANDS_S = 0.1
# Less than this is a probe or a shell.
_SMALLEST_GROWTH_BYTES = 8 * 2**20
# A pod must grow this much between two readings of its processes to show which of them grow.
_TELLING_GROWTH_BYTES = 2 * _SMALLEST_GROWTH_BYTES
# Stopped processes wait for the limit to be in force, which can take the kernel a moment.
_LIMIT_LANDS_S = 1


@dataclass(frozen=True)
class Clamp:
    limit_bytes: int  # The pod may hold this much.
    before: Processes = field(default_factory=dict)  # The pod's processes, as last read.
    held_before_bytes: int = 0  # What the pod held then.
    stopped: frozenset[ProcessId] = frozenset()
    stopped_at: tuple[float, ...] = ()
    limited_at: float | None = None  # From then on, it is the kernel that holds `limit_bytes`.

    def is_over(self, now: float, max_stop_s: float) -> bool:
        return bool(self.stopped) and now - self.stopped_at[0] >= max_stop_s

    @property
    def frozen(self) -> bool:
        return bool(self.stopped)

    @property
    def reads_processes_over_bytes(self) -> int:
        """A pod can have thousands of processes, so they are read only if it nears its limit."""
        return self.limit_bytes if self.before else self.limit_bytes - _TELLING_GROWTH_BYTES


def advance(
    clamp: Clamp,
    now: float,
    use: MemoryUse,
    processes: Processes,
    step_bytes: int,
    max_stop_s: float,
) -> Clamp:
    """`step_bytes` is the room that a pod has again once it has been stopped."""
    if clamp.limited_at is not None:
        has_landed = now - clamp.limited_at >= _LIMIT_LANDS_S
        return replace(clamp, stopped=frozenset()) if has_landed and clamp.stopped else clamp
    # It keeps some cache, which holds the code that it runs. The rest could become memory in use.
    limit_bytes = use.held_bytes + min(use.droppable_bytes, step_bytes) + step_bytes
    limited = replace(clamp, limit_bytes=memory_limit_bytes(limit_bytes), limited_at=now)
    is_outgrown = use.held_bytes > clamp.limit_bytes
    if clamp.is_over(now, max_stop_s) or (is_outgrown and not (processes and max_stop_s)):
        return limited
    if processes and not clamp.before:
        # One reading does not show who grows, and a guess could stop a sidecar or a probe.
        most = max(clamp.limit_bytes, use.held_bytes + _TELLING_GROWTH_BYTES)
        return replace(clamp, limit_bytes=most, before=processes, held_before_bytes=use.held_bytes)
    if not is_outgrown:
        return clamp
    # One that someone else has stopped is theirs to resume.
    ours = {key: p for key, p in processes.items() if not p.is_stopped or key in clamp.stopped}
    ours = {key: p for key, p in ours.items() if p.is_workload}
    culprits = _culprits(clamp.before, ours, use.held_bytes - clamp.held_before_bytes)
    if len(clamp.stopped_at) >= _CHOSEN_STOPS:
        # A pod that still grows keeps starting processes, so whole containers are stopped.
        containers = {ours[key].container_id for key in (culprits | clamp.stopped) & ours.keys()}
        culprits = frozenset(key for key, p in ours.items() if p.container_id in containers)
    has_failed = any(not processes[each].is_stopped for each in culprits & clamp.stopped) and (
        now - clamp.stopped_at[-1] >= _SIGNAL_LANDS_S
    )
    if has_failed or len(clamp.stopped_at) >= _MOST_STOPS:
        return limited
    stopped, stopped_at = clamp.stopped | culprits, (*clamp.stopped_at, now)
    return Clamp(use.held_bytes + step_bytes, processes, use.held_bytes, stopped, stopped_at)


def _culprits(before: Processes, now: Processes, grown_bytes: int) -> frozenset[ProcessId]:
    """Those that have grown. If that explains too little, as with a tmpfs, all that have run."""
    nothing = Process("", "", 0, 0, is_stopped=False)
    pairs = {key: (before.get(key, nothing), process) for key, process in now.items()}
    growth = {key: new.resident_bytes - old.resident_bytes for key, (old, new) in pairs.items()}
    for least in (_SMALLEST_GROWTH_BYTES, 1):  # Many workers can each have grown a little.
        growers = {key: each for key, each in growth.items() if each >= least}
        if sum(growers.values()) * 2 >= grown_bytes:
            return frozenset(growers)
    return frozenset(key for key, (old, new) in pairs.items() if new.cpu_ticks > old.cpu_ticks)
