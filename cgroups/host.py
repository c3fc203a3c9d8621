"""CPU and memory use of the whole machine."""

import os
import re

from cgroups.textfile import keyed_number, read_text

_NS_PER_TICK = 10**9 // os.sysconf("SC_CLK_TCK")


def busy_cpu_time_ns(stat_path: str) -> int:
    label, *ticks = read_text(stat_path).partition("\n")[0].split() or [""]
    if label != "cpu" or len(ticks) < 8:
        raise ValueError(f"{stat_path} does not start with the cpu line")
    # The guest columns that follow are already part of user and nice.
    user, nice, system, _idle, _iowait, irq, softirq, steal = map(int, ticks[:8])
    return (user + nice + system + irq + softirq + steal) * _NS_PER_TICK


def total_memory_bytes(meminfo_path: str) -> int:
    return keyed_number(read_text(meminfo_path), "MemTotal:") * 1024


def used_memory_bytes(meminfo_path: str) -> int:
    text = read_text(meminfo_path)
    return (keyed_number(text, "MemTotal:") - keyed_number(text, "MemAvailable:")) * 1024


def available_memory_bytes(meminfo_path: str) -> tuple[int, int]:
    """As near as can be to how kubelet counts, and the active page cache that it leaves out."""
    text = read_text(meminfo_path)
    free = sum(keyed_number(text, k) for k in ("MemFree:", "Inactive(file):", "SReclaimable:"))
    return free * 1024, keyed_number(text, "Active(file):") * 1024


def reclaimable_part(kernel_bytes: int, meminfo_path: str = "/proc/meminfo") -> int:
    """How much of a cgroup's kernel memory must be cache, such as dentries. v1 does not say."""
    text = read_text(meminfo_path)
    fixed = sum(keyed_number(text, k) for k in ("SUnreclaim:", "KernelStack:", "PageTables:"))
    return max(0, min(kernel_bytes - fixed * 1024, keyed_number(text, "SReclaimable:") * 1024))


def kernel_release() -> tuple[int, int]:
    major, minor = re.findall(r"\d+", os.uname().release)[:2]
    return int(major), int(minor)
