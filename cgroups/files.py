"""Reading and writing cgroup files. The only module that knows their v1 and v2 names."""

import contextlib
import errno
import os
from collections.abc import Collection

from cgroups import disks, processes, textfile
from cgroups.layout import Layout
from cgroups.model import (
    IDLE,
    NO_MEMORY_LIMIT_FROM_BYTES,
    UNLIMITED,
    Knob,
    MemoryUse,
    Process,
    ProcessId,
)
from cgroups.textfile import has_vanished, keyed_number

_OPENEULER_FILES = {Knob.CPU_LEVEL: "cpu.qos_level", Knob.MEMORY_LEVEL: "memory.qos_level"}
_KNOB_FILES = {
    1: {
        Knob.WEIGHT: "cpu.shares",
        Knob.QUOTA: "cpu.cfs_quota_us",
        Knob.BURST: "cpu.cfs_burst_us",
        Knob.MEMORY_LIMIT: "memory.limit_in_bytes",
        Knob.OOM_WAIT: "memory.oom_control",
        Knob.BFQ_WEIGHT: "blkio.bfq.weight",
        Knob.READ_BPS: "blkio.throttle.read_bps_device",
        Knob.WRITE_BPS: "blkio.throttle.write_bps_device",
        Knob.READ_IOPS: "blkio.throttle.read_iops_device",
        Knob.WRITE_IOPS: "blkio.throttle.write_iops_device",
        **_OPENEULER_FILES,
    },
    2: {
        Knob.WEIGHT: "cpu.weight",
        Knob.QUOTA: "cpu.max",
        Knob.BURST: "cpu.max.burst",
        Knob.MEMORY_LIMIT: "memory.max",
        Knob.MEMORY_HIGH: "memory.high",
        Knob.MEMORY_LOW: "memory.low",
        Knob.MEMORY_MIN: "memory.min",
        Knob.FROZEN: "cgroup.freeze",
        Knob.IO_WEIGHT: "io.weight",
        Knob.BFQ_WEIGHT: "io.bfq.weight",
        Knob.READ_BPS: "io.max",
        Knob.WRITE_BPS: "io.max",
        Knob.READ_IOPS: "io.max",
        Knob.WRITE_IOPS: "io.max",
        **_OPENEULER_FILES,
    },
}
_IO_MAX_KEYS = {
    Knob.READ_BPS: "rbps=",
    Knob.WRITE_BPS: "wbps=",
    Knob.READ_IOPS: "riops=",
    Knob.WRITE_IOPS: "wiops=",
}
_IDLE_FILE, _PERIOD_FILE, _PROCS_FILE = "cpu.idle", "cpu.cfs_period_us", "cgroup.procs"
_DEFAULT_PERIOD_US = 100_000

SETTING_FILES = frozenset(
    {_IDLE_FILE, _PERIOD_FILE, *_KNOB_FILES[1].values(), *_KNOB_FILES[2].values()}
)


class CgroupFiles:
    """Directories are relative to the mounts. Failures are OSError, or ValueError for nonsense."""

    def __init__(self, layout: Layout) -> None:
        self._mounts = layout.mounts
        self._is_v2 = layout.version == 2
        self._names = _KNOB_FILES[layout.version]

    def file_name(self, knob: Knob) -> str:
        name = "oom_score_adj" if knob is Knob.OOM_SCORE else self._names[knob]
        return f"{name} {self._cap_key(knob)}".rstrip(" =")

    def has_idle(self, directory: str) -> bool:
        return self._read_if_present(directory, _IDLE_FILE) is not None

    def is_writable(self, directory: str) -> bool:
        """Whether a limit could be written. Opening the file tells, and changes nothing."""
        try:
            os.close(os.open(self._path(directory, self._names[Knob.QUOTA]), os.O_WRONLY))
        except OSError as error:
            return has_vanished(error)
        return True

    def settings(
        self, directory: str, knobs: Collection[Knob], disk: str = ""
    ) -> tuple[dict[Knob, int], int]:
        """Those of the knobs that the cgroup has, and its quota period in microseconds."""
        values = {}
        period = None if self._is_v2 else self._read_if_present(directory, _PERIOD_FILE)
        for knob, name in self._names.items():
            if knob in knobs and (text := self._read_if_present(directory, name)) is not None:
                values[knob] = self._parse(knob, text, disk)
                if name == "cpu.max":
                    period = text.split()[-1]
        if Knob.WEIGHT in values and self._is_idle(directory):
            values[Knob.WEIGHT] = IDLE
        if Knob.OOM_SCORE in knobs and (score := self._oom_score(directory)) is not None:
            values[Knob.OOM_SCORE] = score
        return values, int(period) if period else _DEFAULT_PERIOD_US

    def write(self, directory: str, knob: Knob, value: int, disk: str = "") -> None:
        if knob is Knob.OOM_SCORE:
            processes.set_oom_score(self._path(directory, _PROCS_FILE), value)
        elif knob in _IO_MAX_KEYS:
            line = disks.cap_line(disk, self._cap_key(knob), value)
            self._write(directory, self._names[knob], line)
        elif knob is Knob.WEIGHT and value == IDLE:
            self._write(directory, _IDLE_FILE, "1")
        else:
            if knob is Knob.WEIGHT and self._is_idle(directory):
                self._write(directory, _IDLE_FILE, "0")
            # Given one number, cpu.max keeps its period.
            is_max = value == UNLIMITED and self._is_v2 and knob not in _OPENEULER_FILES
            self._write(directory, self._names[knob], "max" if is_max else str(value))

    def reclaim(self, directory: str, amount_bytes: int) -> None:
        """Takes as long as the kernel needs. Only on v2, from Linux 5.19."""
        try:
            self._write(directory, "memory.reclaim", str(amount_bytes))
        except BlockingIOError:
            return  # It freed less than it was asked to.

    def can_reclaim(self, directory: str) -> bool:
        return self._is_v2 and os.path.exists(self._path(directory, "memory.reclaim"))

    def cpu_time_ns(self, directory: str) -> int:
        if self._is_v2:
            return keyed_number(self._read(directory, "cpu.stat"), "usage_usec") * 1000
        return int(self._read(directory, "cpuacct.usage"))

    def throttled_periods(self, directory: str) -> int:
        return keyed_number(self._read(directory, "cpu.stat"), "nr_throttled")

    def cpu_stall_us(self, directory: str) -> int:
        """Time in which the cgroup had work and none of it ran. On v2, from Linux 5.13."""
        _, _, full = self._read(directory, "cpu.pressure").partition("full ")
        return int(full.rpartition("total=")[2])

    def memory_stall_percent(self, directory: str) -> float:
        """Of about the last minute, in which all of the cgroup's work waited for memory. On v2."""
        _, _, full = self._read(directory, "memory.pressure").partition("full ")
        return float(full.partition("avg60=")[2].partition(" ")[0])

    def charged_bytes(self, directory: str) -> int:
        """All memory that counts against the limit, page cache included."""
        name = "memory.current" if self._is_v2 else "memory.usage_in_bytes"
        return int(self._read(directory, name))

    def memory_use(self, directory: str) -> MemoryUse:
        stat, prefix = self._read(directory, "memory.stat"), "" if self._is_v2 else "total_"

        def optional(*keys: str) -> int:
            total = 0
            for key in keys:
                with contextlib.suppress(ValueError):  # Each cgroup version has its own.
                    total += keyed_number(stat, key)
            return total

        inactive = keyed_number(stat, f"{prefix}inactive_file")
        active = keyed_number(stat, f"{prefix}active_file")
        charged = self.charged_bytes(directory)
        working_set = max(0, charged - inactive)
        unwritten = optional("file_dirty", "file_writeback", "total_dirty", "total_writeback")
        # New writes are inactive at first, and so outside the working set.
        droppable = max(0, active - max(0, unwritten - inactive)) + optional("slab_reclaimable")
        shared = optional(f"{prefix}shmem")
        return MemoryUse(
            charged, working_set, inactive + active, min(droppable, working_set), shared
        )

    def processes(self, directory: str) -> dict[ProcessId, Process]:
        """Those of a pod or a container, read now."""
        return processes.beneath(os.path.dirname(self._path(directory, _PROCS_FILE)))

    def working_set_bytes(self, directory: str) -> int:
        return self.memory_use(directory).working_set_bytes

    def _parse(self, knob: Knob, text: str, disk: str) -> int:
        if knob in _IO_MAX_KEYS:
            return disks.cap(text, disk, self._cap_key(knob))
        if knob is Knob.OOM_WAIT:
            return keyed_number(text, "oom_kill_disable")
        first = text.removeprefix("default ").strip().partition("\n")[0].partition(" ")[0]
        return (
            UNLIMITED if first == "max" or int(first) >= NO_MEMORY_LIMIT_FROM_BYTES else int(first)
        )

    def _cap_key(self, knob: Knob) -> str:
        return _IO_MAX_KEYS.get(knob, "") if self._is_v2 else ""

    def _is_idle(self, directory: str) -> bool:
        return self._read_if_present(directory, _IDLE_FILE) == "1\n"

    def _oom_score(self, directory: str) -> int | None:
        try:
            return processes.lowest_oom_score(self._path(directory, _PROCS_FILE))
        except OSError:
            return None

    def _path(self, directory: str, name: str) -> str:
        controller = "cpu" if self._is_v2 or name == _PROCS_FILE else name.partition(".")[0]
        if controller not in self._mounts:
            raise FileNotFoundError(errno.ENOENT, f"the {controller} controller is not mounted")
        return f"{self._mounts[controller]}/{directory}/{name}"

    def _read(self, directory: str, name: str) -> str:
        return textfile.read_text(self._path(directory, name))

    def _write(self, directory: str, name: str, text: str) -> None:
        textfile.write_text(self._path(directory, name), text)

    def _read_if_present(self, directory: str, name: str) -> str | None:
        try:
            return self._read(directory, name)
        except OSError as error:
            if has_vanished(error):
                return None
            raise
