"""Booting the guest on a link of the lab. It ends with the lab, and its writes go with it."""

import os
import re
from pathlib import Path

from lab.boot import daemons
from lab.commands import run
from lab.errors import LabError
from lab.layout import NODE_ADDRESS, REMOTE_NAMESPACE, run_dir, tools_dir
from lab.tools import debian
from lab.tools.catalog import ToolSet
from lab.vm import channel, disk
from lab.vm.layout import ADDRESS, ALL_CPUS, CPUS, GATEWAY, LINK_MBPS, MEMORY_MIB, POD_SUBNET
from lab.waiting import wait_until

_PROGRAM = "qemu-system-x86_64"
_TAP = "vm0"
_BOOT_TIMEOUT_S = 240
# NVMe and ext4 are built into this kernel, so it needs no initrd.
_KERNEL_ARGUMENTS = (
    "root=/dev/nvme0n1 rw rootwait console=ttyS0 quiet panic=-1 net.ifnames=0 mitigations=off "
    f"maxcpus={CPUS}"
)

TOOLS = ToolSet(
    "qemu",
    (_PROGRAM,),
    ("qemu-system-x86", "qemu-system-common", "qemu-system-data", "seabios"),
    debian.fetch,
)


def booted() -> bool:
    """Whether this lab has a guest."""
    return (run_dir() / f"{_PROGRAM}.pid").exists()


def boot(second_disk: Path | None = None) -> None:
    """Return when the guest takes commands. It sees the second disk as /dev/vda."""
    _connect()
    firmware = [tools_dir() / TOOLS.name / "usr/share" / name for name in ("seabios", "qemu")]
    daemons.start(
        _PROGRAM,
        *_processor(),
        *("-smp", f"{ALL_CPUS},sockets=1,threads=2", "-m", str(MEMORY_MIB)),
        *("-nodefaults", "-no-user-config", "-no-reboot", "-display", "none", "-serial", "stdio"),
        *(word for folder in firmware if folder.is_dir() for word in ("-L", str(folder))),
        *("-kernel", disk.folder() / "kernel", "-append", _KERNEL_ARGUMENTS),
        *("-drive", _drive(disk.folder() / "disk", "id=root,if=none,snapshot=on")),
        *(("-drive", _drive(second_disk, "if=virtio,cache=unsafe")) if second_disk else ()),
        *("-device", "nvme,drive=root,serial=root"),
        *("-netdev", f"tap,id=link,ifname={_TAP},script=no,downscript=no"),
        *("-device", "virtio-net-pci,netdev=link,romfile="),
    )
    wait_until(lambda: _ended() or channel.run("echo"), _BOOT_TIMEOUT_S, "the VM", _console)
    if _ended():
        raise LabError(f"the VM ended while it booted:\n{_console()}")


def _drive(file: Path, options: str) -> str:
    return f"{options},format=raw,file={str(file).replace(',', ',,')}"


def _processor() -> tuple[str, ...]:
    # Without the processor's support, a /dev/kvm may run only guests that were built for it.
    in_hardware = re.search(r"\b(vmx|svm)\b", Path("/proc/cpuinfo").read_text())
    if in_hardware and os.access("/dev/kvm", os.R_OK | os.W_OK):
        return ("-accel", "kvm", "-accel", "tcg", "-cpu", "max")
    return ("-accel", "tcg", "-cpu", "Westmere")


def _connect() -> None:
    Path("/proc/sys/net/ipv4/ip_forward").write_text("1")  # of the lab's namespace only
    for command in (
        f"ip tuntap add {_TAP} mode tap vnet_hdr",
        f"ip address add {GATEWAY}/24 dev {_TAP}",
        f"ip link set {_TAP} up",
        f"tc qdisc add dev {_TAP} root tbf rate {LINK_MBPS}mbit burst 128k latency 20ms",
        f"ip route add {POD_SUBNET} via {ADDRESS}",
        f"ip -n {REMOTE_NAMESPACE} route add {POD_SUBNET} via {NODE_ADDRESS}",
        f"ip -n {REMOTE_NAMESPACE} route add {ADDRESS} via {NODE_ADDRESS}",
    ):
        run(*command.split())


def _ended() -> bool:
    pid = int((run_dir() / f"{_PROGRAM}.pid").read_text())
    return os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None


def _console() -> str:
    return (run_dir() / f"{_PROGRAM}.log").read_text(errors="replace")[-3000:]
