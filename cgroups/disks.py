"""The node's disks, and the lines in which cgroups keep an I/O cap for each."""

import contextlib
from pathlib import Path

from cgroups.model import UNLIMITED

SYS_BLOCK = Path("/sys/block")
_NOT_DISKS = ("loop", "ram", "zram", "sr", "fd")


def device_numbers() -> list[str]:
    """MAJOR:MINOR of each whole disk."""
    numbers = []
    for path in sorted(SYS_BLOCK.glob("*/dev")):
        with contextlib.suppress(OSError):
            has_media = int(path.with_name("size").read_text()) > 0
            if has_media and not path.parent.name.startswith(_NOT_DISKS):
                numbers.append(path.read_text().strip())
    return numbers


def cap(text: str, disk: str, key: str) -> int:
    """Reads io.max, where `key` is like "rbps=", or a v1 throttle file, where it is empty."""
    fields = next(
        (rest for device, *rest in map(str.split, text.splitlines()) if device == disk), []
    )
    value = next((each.removeprefix(key) for each in fields if each.startswith(key)), "max")
    return UNLIMITED if value == "max" else int(value)


def cap_line(disk: str, key: str, value: int) -> str:
    no_cap = "max" if key else "0"
    return f"{disk} {key}{no_cap if value < 0 else value}"
