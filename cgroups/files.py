"""Reading and writing cgroup files. It hides how v1 and v2 differ."""

import contextlib
import errno
import os
import re
from collections import Counter
from collections.abc import Collection

from cgroups import cpus, disks, host, processes, textfile
from cgroups.knobs import Knob, Trait
from cgroups.layout import Layout, subdirectories
from cgroups.model import IDLE, NO_MEMORY_LIMIT_FROM_BYTES, UNLIMITED, MemoryUse, Process, ProcessId
from cgroups.textfile import has_vanished, keyed_number

_IDLE_FILE, _PERIOD_FILE, _PROCS_FILE = "cpu.idle", "cpu.cfs_period_us", "cgroup.procs"
_DEFAULT_PERIOD_US = 100_000
_LEAST_KERNEL_BYTES = 32 * 2**20  # Less is not worth a look at the host.

_MEMORY_FIGURES = re.compile(
    r"^(?:total_|file_)?((?:in)?active_file|shmem|slab_reclaimable|dirty|writeback) (\d+)",
    re.MULTILINE,
)

SETTING_FILES = frozenset(
    {_IDLE_FILE, _PERIOD_FILE, *(f.split()[0] for knob in Knob for f in knob.files.values() if f)}
)


class CgroupFiles:
    """Directories are relative to the mounts. Failures are OSError, or ValueError for nonsense."""

    def __init__(self, layout: Layout) -> None:
        self._mounts = layout.mounts
        self._is_v2 = layout.version == 2
        found = {knob: file for knob in Knob if (file := knob.files[layout.version])}
        self._names = {knob: file.partition(" ")[0] for knob, file in found.items()}
        self._keys = {knob: f"{file.split()[1]}=" for knob, file in found.items() if " " in file}

    def file_name(self, knob: Knob) -> str:
        return knob.files[2 if self._is_v2 else 1] or "oom_score_adj"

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
        elif Trait.PER_DISK in knob.traits:
            line = disks.cap_line(disk, self._keys.get(knob, ""), value)
            self._write(directory, self._names[knob], line)
        elif knob is Knob.CPUS:
            self._write(directory, self._names[knob], cpus.listed(value))
        elif knob is Knob.WEIGHT and value == IDLE:
            self._write(directory, _IDLE_FILE, "1")
        else:
            if knob is Knob.WEIGHT and self._is_idle(directory):
                self._write(directory, _IDLE_FILE, "0")
            # Given one number, cpu.max keeps its period.
            is_max = value == UNLIMITED and self._is_v2 and Trait.SIGNED not in knob.traits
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

    def throttled_ns(self, directory: str) -> dict[str, int]:
        """Of a pod's cgroup and of each child, by its name. Each is summed over the CPUs."""
        key, unit_ns = ("throttled_usec", 1000) if self._is_v2 else ("throttled_time", 1)
        found = dict.fromkeys(("", *subdirectories(f"{self._mounts['cpu']}/{directory}")), 0)
        for child in found:
            with contextlib.suppress(OSError, ValueError):  # It has gone, or there are no quotas.
                text = self._read(f"{directory}/{child}", "cpu.stat")
                found[child] = keyed_number(text, key) * unit_ns
        return found

    def usable_cpus(self, directory: str) -> int:
        name = "cpuset.cpus.effective" if self._is_v2 else "cpuset.cpus"
        return cpus.parse(self._read(directory, name))

    def memory_stall_percent(self, directory: str) -> float:
        """Of about the last minute, in which all of the cgroup's work waited for memory. On v2."""
        _, _, full = self._read(directory, "memory.pressure").partition("full ")
        return float(full.partition("avg60=")[2].partition(" ")[0])

    def charged_bytes(self, directory: str) -> int:
        """All memory that counts against the limit, page cache included."""
        name = "memory.current" if self._is_v2 else "memory.usage_in_bytes"
        return int(self._read(directory, name))

    def memory_use(self, directory: str) -> MemoryUse:
        # On v1 the totals, which count the children too, come last and so win.
        text = self._read(directory, "memory.stat")
        figures = Counter({key: int(value) for key, value in _MEMORY_FIGURES.findall(text)})
        if "inactive_file" not in figures or "active_file" not in figures:
            raise ValueError("memory.stat has no lines for the page cache")
        inactive, active = figures["inactive_file"], figures["active_file"]
        charged = self.charged_bytes(directory)
        working_set = max(0, charged - inactive)
        # New writes are inactive at first, and so outside the working set.
        unwritten = max(0, figures["dirty"] + figures["writeback"] - inactive)
        slab = figures["slab_reclaimable"]
        if not self._is_v2 and working_set >= _LEAST_KERNEL_BYTES:
            kernel = int(self._read_if_present(directory, "memory.kmem.usage_in_bytes") or 0)
            slab = host.reclaimable_part(kernel) if kernel >= _LEAST_KERNEL_BYTES else 0
        clean = min(working_set, max(0, active - unwritten) + slab)
        return MemoryUse(charged, working_set, inactive + active, clean, figures["shmem"])

    def processes(self, directory: str) -> dict[ProcessId, Process]:
        """Those of a pod or a container, read now."""
        return processes.beneath(os.path.dirname(self._path(directory, _PROCS_FILE)))

    def working_set_bytes(self, directory: str) -> int:
        return self.memory_use(directory).working_set_bytes

    def _parse(self, knob: Knob, text: str, disk: str) -> int:
        if Trait.PER_DISK in knob.traits:
            return disks.cap(text, disk, self._keys.get(knob, ""))
        if knob is Knob.CPUS:
            return cpus.of_cpuset(text, self._is_v2)
        if knob is Knob.OOM_WAIT:
            return keyed_number(text, "oom_kill_disable")
        first = text.removeprefix("default ").strip().partition("\n")[0].partition(" ")[0]
        return (
            UNLIMITED if first == "max" or int(first) >= NO_MEMORY_LIMIT_FROM_BYTES else int(first)
        )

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
