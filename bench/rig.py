"""Steps that several benchmarks take."""

import os
import socket
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import psutil

from lab import daemonset, workloads
from lab.api import Json
from lab.commands import run
from lab.errors import LabError
from lab.kernel import Cgroup
from lab.layout import CGROUP_ROOT
from lab.machine import InProcessReads
from lab.node import Node
from lab.waiting import wait_until

MIB = 2**20
# The taint of one try would keep out the pods of the next.
TOLERATIONS = [{"operator": "Exists", "effect": "NoSchedule"}]
POLICIES = ("extend", "fill")  # The default, and the README's.
README_FLAGS = ("--oversubscription-policy=fill",)  # What its install sets beyond the defaults.
_PORT = 7000


def quiet(cgroup: Cgroup) -> Cgroup:
    """The same cgroup, read without starting a process: that would disturb a measurement."""
    return replace(cgroup, machine=InProcessReads())


def processes(cgroup: Cgroup) -> set[int]:
    """Those of a container; none once it has gone."""
    folder = CGROUP_ROOT / ("cpu" if cgroup.version == 1 else "") / cgroup.path
    try:
        return set(map(int, (folder / "cgroup.procs").read_text().split()))
    except OSError:
        return set()


def idle_s() -> float:
    """Summed over the CPUs, since the machine started."""
    times = psutil.cpu_times()
    return times.idle + times.iowait


def saturate() -> str:
    """A script that wants every CPU of the machine."""
    return workloads.spin(os.cpu_count() or 1)


def python_pod(node: Node, name: str, program: str, *arguments: int, **fields: Any) -> Json:
    """A pod that runs one of `bench.programs`. Its first argument is the port to listen on."""
    source = (Path(__file__).parent / "programs" / f"{program}.py").read_text()
    pod = workloads.pod(name, **fields)
    pod["spec"]["containers"][0] |= {
        "image": daemonset.import_image(node),
        "command": ["python", "-c", source.replace("$", "$$")],
        "args": [str(each) for each in (_PORT, *arguments)],
    }
    return pod


def connect(pod: Json) -> socket.socket:
    """A connection to the program in a Python pod."""

    def attempt() -> socket.socket:
        try:
            return socket.create_connection((pod["status"]["podIP"], _PORT), timeout=5)
        except OSError as error:
            raise LabError(str(error)) from None

    return wait_until(attempt, 30, f"{pod['metadata']['name']} to listen")


def is_undisturbed(node: Node, pod: Json) -> bool:
    """Whether the API has it running, neither evicted nor ever restarted."""
    now = node.cluster.find("Pod", pod["metadata"]["name"])
    return (
        now is not None
        and now["status"]["phase"] == "Running"
        and "deletionTimestamp" not in now["metadata"]
        and not any(each["restartCount"] for each in now["status"]["containerStatuses"])
    )


def clean_up(state_dir: Path | str) -> None:
    """After an agent has stopped. It exits with 1 while a pod holds batch resources: no harm."""
    command = (sys.executable, "-m", "ctl", "cleanup", f"--state-dir={state_dir}")
    report = run("sh", "-c", '"$@" --json; true', "sh", *command)
    if '"problems":[]' not in "".join(report.split()):
        raise LabError(f"the node was not cleaned: {report}")
    for name in ("history.json", "week.json", "recent.json"):
        Path(state_dir, name).unlink(missing_ok=True)
