"""Boots Debian's kernels under QEMU, on a clock that counts instructions.

The guest's time then does not depend on the host's speed, or on what else the host runs.
"""

import subprocess
import tempfile
import threading
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bench.kernels.trials import CPUS
from lab.layout import tools_dir
from lab.tools import debian
from lab.tools.catalog import ToolSet
from lab.tools.install import fetched

# The Debian release that has each.
KERNELS = {"6.1": "bookworm", "6.12": "trixie", "6.18": "trixie-backports"}

# Before QEMU 8.1, one CPU could use up the instructions that all were to share.
_QEMU = ToolSet(
    "qemu-trixie",
    ("qemu-system-x86_64",),
    ("qemu-system-x86",),
    partial(debian.fetch_with_dependencies, "trixie"),
)
_KERNEL_ARGUMENTS = (
    "console=ttyS0 loglevel=0 panic=-1 mitigations=off nokaslr tsc=reliable no_timer_check "
    "cryptomgr.notests"
)
_TURN_US = 50
_LONGEST_S = 3 * 3600


def kernel_file(version: str) -> Path:
    pattern = rf"^linux-image-{version.replace('.', '[.]')}[.].*-cloud-amd64$"
    fetch = partial(debian.fetch_newest, KERNELS[version])
    return next(fetched(ToolSet(f"linux-{version}", (), (pattern,), fetch)).glob("boot/vmlinuz-*"))


def prepare() -> None:
    fetched(_QEMU)


def console_of(kernel: Path, initrd: bytes) -> Iterator[str]:
    """The lines that a guest prints, until it ends. It has no network."""
    root = tools_dir() / _QEMU.name
    libraries = root / "usr/lib/x86_64-linux-gnu"
    with tempfile.NamedTemporaryFile() as file:
        file.write(initrd)
        file.flush()
        command: list[str | Path] = [
            # It needs a newer C library than the host may have.
            *(libraries / "ld-linux-x86-64.so.2", "--library-path", libraries),
            root / "usr/bin" / _QEMU.programs[0],
            *("-L", root / "usr/share/qemu", "-L", root / "usr/share/seabios"),
            *("-nodefaults", "-no-user-config", "-no-reboot", "-display", "none"),
            *("-serial", "stdio", "-m", "3072", "-smp", f"{CPUS},sockets=1,cores={CPUS}"),
            *("-cpu", "qemu64,vendor=GenuineIntel,+rdtscp", "-accel", "tcg,thread=single"),
            *("-icount", "shift=0,sleep=off"),
            # The CPUs take turns whenever a timer is due, and this idle filter has one.
            *("-netdev", "hubport,id=nowhere,hubid=0"),
            *("-object", f"filter-buffer,id=turns,netdev=nowhere,interval={_TURN_US}"),
            *("-kernel", kernel, "-initrd", file.name, "-append", _KERNEL_ARGUMENTS),
        ]
        with subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        ) as emulator:
            assert emulator.stdout
            (watchdog := threading.Timer(_LONGEST_S, emulator.kill)).start()
            try:
                yield from (line.rstrip() for line in emulator.stdout)
            finally:
                watchdog.cancel()
                emulator.kill()
