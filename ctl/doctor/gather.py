"""Collects the facts. It only reads: no file, lock, device or object is made."""

import os
import re
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

import msgspec
import psutil

from agent.daemon.settings import Settings
from agent.store import last_config
from ctl.doctor.check_config import merged
from ctl.doctor.facts import Capability, Facts, StateFacts
from ctl.doctor.read_cgroups import read_cgroups
from ctl.doctor.read_cluster import ClusterReader
from ctl.doctor.read_modules import read_modules
from ctl.doctor.read_network import read_network


class _LastConfig(msgspec.Struct):
    version: Literal[1]
    text: str
    labels: dict[str, str] = msgspec.field(default_factory=dict)


def gather(settings: Settings) -> Facts:
    reader = ClusterReader(settings)
    at, cluster, state = datetime.now(UTC), reader.read(), read_state(settings.state_dir)
    config, _ = merged(cluster, state, settings.namespace, at)
    network = read_network(config.network_qos.uplink_names if config else ())
    cgroups = read_cgroups(settings, cluster.pods)
    lines = Path("/proc/self/status").read_text(errors="replace").splitlines()
    status = {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}
    return Facts(
        at=at,
        node_name=settings.node_name,
        namespace=settings.namespace,
        pod_name=settings.pod_name,
        options=settings.options,
        cluster=reader.without_changed_pods(cluster),
        cgroups=cgroups,
        network=network,
        state=state,
        capabilities=frozenset(c for c in Capability if int(status["CapEff"], 16) >> c & 1),
        has_seccomp=status.get("Seccomp", "0") != "0",
        shaping_modules=read_modules(),
        selinux_type=read_selinux_type(),
    )


def read_selinux_type(label_file: Path = Path("/proc/self/attr/current")) -> str | None:
    """Returns the type in SELinux's user:role:type:level. AppArmor writes other text there."""
    try:
        label = re.match(r"\w+:\w+:(\w+)", label_file.read_text(errors="replace"))
    except OSError:
        return None
    return label[1] if label else None


def read_state(directory: Path) -> StateFacts:
    directory = directory.absolute()
    nearest = next(path for path in (directory, *directory.parents) if os.path.exists(path))
    problem = None
    if not os.path.isdir(nearest):
        problem = f"{nearest} is not a directory"
    elif not os.access(nearest, os.W_OK | os.X_OK):
        problem = f"{nearest} is not writable"
    elif (disk := psutil.disk_usage(str(nearest))).total and disk.used == disk.total:
        problem = f"the file system of {nearest} is full"
    # Not LastConfig, which would move a damaged file aside.
    try:
        data = (directory / last_config.FILE_NAME).read_bytes()
        kept = msgspec.json.decode(data, type=_LastConfig)
        text, labels = kept.text, kept.labels
    except (OSError, ValueError, RecursionError, msgspec.DecodeError):
        text, labels = None, {}
    set_aside = () if problem else sorted(path.name for path in directory.glob("*.unreadable"))
    return StateFacts(str(directory), nearest == directory, problem, tuple(set_aside), text, labels)
