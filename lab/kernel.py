"""What the kernel says about a cgroup. It shares no code with the agent, so it can judge it."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from lab.errors import LabError
from lab.layout import CGROUP_ROOT
from lab.machine import Machine

_V1_UNLIMITED_BYTES = 2**62  # v1 shows "no limit" as a number near 2**63


@dataclass(frozen=True)
class Cgroup:
    """One cgroup, v1 or v2. Every method reads the kernel afresh; None means no limit."""

    machine: Machine
    version: int
    path: str  # beneath the root of its hierarchy

    @classmethod
    def find(cls, machine: Machine, *patterns: str) -> "Cgroup":
        """The outermost cgroup whose name matches a shell pattern."""
        version = 2 if "cgroup2" in machine.run("stat", "-fc", "%T", str(CGROUP_ROOT)) else 1
        root = f"{CGROUP_ROOT}/" if version == 2 else f"{CGROUP_ROOT}/cpu/"
        names = [word for pattern in patterns for word in ("-o", "-name", pattern)][1:]
        # Not find's exit code: other cgroups come and go while it walks.
        search = (root, "-type", "d", "(", *names, ")", "-print", "-quit")
        found = machine.run("sh", "-c", 'find "$@"; true', "find", *search).strip()
        if not found:
            raise LabError(f"no cgroup named {' or '.join(patterns)} under {root}")
        return cls(machine, version, found.removeprefix(root))

    @property
    def parent(self) -> "Cgroup":
        return Cgroup(self.machine, self.version, self.path.rpartition("/")[0])

    def read(self, file: str) -> str:
        return self.machine.run("cat", self._file(file)).strip()

    def read_all(self, *files: str) -> list[str]:
        """Files of one line each, in one trip to the machine."""
        return self.machine.run("cat", *map(self._file, files)).splitlines()

    def write(self, file: str, value: object) -> None:
        self.machine.run("sh", "-c", 'echo "$1" >"$2"', "sh", str(value), self._file(file))

    def stat(self, file: str) -> dict[str, int]:
        """A file of names and numbers, such as cpu.stat or memory.stat."""
        return {name: int(value) for name, value in map(str.split, self.read(file).splitlines())}

    def pids(self) -> list[str]:
        folder = CGROUP_ROOT / ("cpu" if self.version == 1 else "") / self.path
        return self.machine.run("cat", str(folder / "cgroup.procs")).split()

    def cpu_weight(self) -> int:
        """cpu.shares on v1, cpu.weight on v2."""
        return int(self.read("cpu.shares" if self.version == 1 else "cpu.weight"))

    def quota_us(self) -> int | None:
        quota = self.read("cpu.cfs_quota_us" if self.version == 1 else "cpu.max").split()[0]
        return None if quota in ("-1", "max") else int(quota)

    def burst_us(self) -> int:
        return int(self.read("cpu.cfs_burst_us" if self.version == 1 else "cpu.max.burst"))

    def memory_limit_bytes(self) -> int | None:
        limit = self.read("memory.limit_in_bytes" if self.version == 1 else "memory.max")
        return None if limit == "max" or int(limit) > _V1_UNLIMITED_BYTES else int(limit)

    def memory_bytes(self) -> int:
        """Everything charged to the cgroup, page cache included."""
        return int(self.read("memory.usage_in_bytes" if self.version == 1 else "memory.current"))

    def working_set_bytes(self) -> int:
        inactive = "total_inactive_file" if self.version == 1 else "inactive_file"
        return max(0, self.memory_bytes() - self.stat("memory.stat")[inactive])

    def cpu_used_us(self) -> int:
        if self.version == 1:
            return int(self.read("cpuacct.usage")) // 1000
        return self.stat("cpu.stat")["usage_usec"]

    def measure_millicores(self, duration_s: float) -> float:
        """Wait, and return the mean CPU use meanwhile."""
        return measure_together([self], duration_s)[0]

    def _file(self, file: str) -> str:
        controller = file.partition(".")[0] if self.version == 1 else ""
        return str(CGROUP_ROOT / controller / self.path / file)


def measure_together(cgroups: Sequence[Cgroup], duration_s: float) -> list[float]:
    """Wait, and return each cgroup's mean CPU use in millicores over that one interval."""
    machine, is_v1 = cgroups[0].machine, cgroups[0].version == 1
    files = [each._file("cpuacct.usage" if is_v1 else "cpu.stat") for each in cgroups]

    def read() -> tuple[list[float], float]:
        """One trip to the machine for all counters and its own clock."""
        *lines, uptime = machine.run("cat", *files, "/proc/uptime").splitlines()
        if is_v1:
            used_us = [int(line) / 1000 for line in lines]
        else:
            used_us = [float(line.split()[1]) for line in lines if line.startswith("usage_usec ")]
        return used_us, float(uptime.split()[0])

    before_us, start_s = read()
    time.sleep(duration_s)
    after_us, end_s = read()
    return [(b - a) / (end_s - start_s) / 1000 for a, b in zip(before_us, after_us, strict=True)]
