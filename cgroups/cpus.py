"""Sets of CPUs as bit masks, and the cores that they form."""

from collections import defaultdict
from itertools import groupby
from pathlib import Path

from cgroups.model import UNLIMITED

SYS_CPU = Path("/sys/devices/system/cpu")


def parse(text: str) -> int:
    """From the kernel's list form, such as 0-3,8."""
    mask = 0
    for span in filter(None, text.strip().split(",")):
        first, _, last = span.partition("-")
        mask |= (2 << int(last or first)) - (1 << int(first))
    return mask


def listed(mask: int) -> str:
    """In the kernel's list form. UNLIMITED has every bit set, so it is every CPU."""
    if mask < 0:
        mask &= possible()
    numbers = [number for number in range(mask.bit_length()) if mask >> number & 1]
    runs = [[n for _, n in run] for _, run in groupby(enumerate(numbers), lambda p: p[1] - p[0])]
    return ",".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)


def possible() -> int:
    return parse((SYS_CPU / "possible").read_text())


def of_cpuset(text: str, is_v2: bool) -> int:
    """On v2 no list is no limit. One that was set can't be emptied, so neither is a full list."""
    mask = parse(text)
    return UNLIMITED if is_v2 and mask in (0, possible()) else mask


def cache_domains() -> tuple[tuple[int, ...], ...]:
    """The cores, each with its SMT siblings, by the last-level cache that they share."""
    by_cache: dict[int, set[int]] = defaultdict(set)
    for siblings in SYS_CPU.glob("cpu[0-9]*/topology/thread_siblings_list"):
        caches = sorted(siblings.parents[1].glob("cache/index[0-9]/shared_cpu_list"))
        by_cache[parse(caches[-1].read_text()) if caches else 0].add(parse(siblings.read_text()))
    return tuple(sorted(tuple(sorted(cores)) for cores in by_cache.values()))
