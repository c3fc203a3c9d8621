"""What a process costs, as the kernel counts it, and the bare loop to compare the agent with."""

import contextlib
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from lab.agents import Agent, ProcessAgent
from lab.api import Json
from lab.kernel import Cgroup
from lab.layout import CGROUP_ROOT

_PROBE_EVERY_S = 15
# What the agent holds in force or measures, by cgroup version.
_FOLLOWED_FILES = {
    1: (
        "cpu.shares",
        "cpu.cfs_quota_us",
        "cpu.cfs_burst_us",
        "cpuacct.usage",
        "memory.limit_in_bytes",
    ),
    2: ("cpu.weight", "cpu.max", "cpu.max.burst", "cpu.stat", "memory.max"),
}


def pid_of(agent: Agent) -> int:
    assert isinstance(agent, ProcessAgent)
    return agent.process.pid


def threads(pid: int) -> dict[str, tuple[int, int]]:
    """Each thread's nanoseconds on a CPU, and how often it was put on one."""
    found = {}
    for task in Path(f"/proc/{pid}/task").iterdir():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            cpu_ns, _, runs = (task / "schedstat").read_text().split()
            found[task.name] = (int(cpu_ns), int(runs))
    return found


def cpu_seconds(pid: int) -> float:
    """Of threads that have ended too. This is the kernel's clock ID for another process."""
    return time.clock_gettime((~pid << 3) | 2)


def resident_mib(pid: int) -> float:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmRSS:")) / 1024


def beside_bare_loop(agent: Agent, batch_pods: list[Cgroup], duration_s: int) -> Json:
    with _bare_loop(batch_pods) as baseline:
        time.sleep(1)
        return measure(agent, {"agent": pid_of(agent), "bare loop": baseline}, duration_s)


def measure(agent: Agent, pids: dict[str, int], duration_s: int) -> Json:
    """CPU in percent of a core, and memory. The agent is probed and scraped meanwhile."""
    started_at, before = time.monotonic(), {name: cpu_seconds(pid) for name, pid in pids.items()}
    while (left_s := started_at + duration_s - time.monotonic()) > 0:
        agent.healthz(), agent.healthz(), agent.metrics()
        time.sleep(min(left_s, _PROBE_EVERY_S))
    return {
        name: {
            "cpu_percent": (cpu_seconds(pid) - before[name]) * 100 / duration_s,
            "resident_mib": resident_mib(pid),
        }
        for name, pid in pids.items()
    }


@contextlib.contextmanager
def _bare_loop(pods: list[Cgroup]) -> Iterator[int]:
    paths = [
        str(path)
        for pod in pods
        for name in _FOLLOWED_FILES[pod.version]
        for path in (CGROUP_ROOT / (name.partition(".")[0] * (pod.version == 1)) / pod.path).rglob(
            name
        )
    ]
    program = Path(__file__).parent / "programs/bare_loop.py"
    with subprocess.Popen([sys.executable, program], stdin=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdin
            with process.stdin:
                process.stdin.write("\n".join(paths))
            yield process.pid
        finally:
            process.kill()
