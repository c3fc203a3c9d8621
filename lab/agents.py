"""Running the agent on a node, and looking at it from outside."""

import os
import shutil
import signal
import subprocess
import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path

import urllib3
from prometheus_client.parser import text_string_to_metric_families

from lab.errors import LabError
from lab.layout import CHECKOUT, KUBELET_ROOT, run_dir
from lab.node import Node
from lab.waiting import wait_until

_PORT = 3300
_TIMEOUT_S = 60
# One node makes no herd, and a test should not wait. Flags that come later win.
UNPACED = ("--write-jitter=0", "--max-evictions-per-minute=600")


def metric_in(text: str, name: str, labels: Mapping[str, str]) -> float | None:
    values = [
        sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
        if sample.name == name and labels.items() <= sample.labels.items()
    ]
    return sum(values) if values else None


class Agent(ABC):
    """An agent on one node, however it is run."""

    def __init__(self, node: Node) -> None:
        self.node = node

    @abstractmethod
    def start(self, *flags: str, env: Mapping[str, str] | None = None, wait: bool = True) -> None:
        """Start it, and unless told otherwise wait until /healthz says that it is well."""

    @abstractmethod
    def stop(self) -> int:
        """Send SIGTERM, wait, and return the exit code."""

    @abstractmethod
    def kill(self) -> None:
        """Send SIGKILL and wait."""

    @abstractmethod
    def running(self) -> bool: ...

    @abstractmethod
    def log(self) -> str:
        """What it has logged since the last reset, across restarts."""

    @abstractmethod
    def reset(self) -> None:
        """Kill it, and forget its log and its state."""

    def healthz(self) -> tuple[int, str]:
        """The HTTP status and the body."""
        return self.get("/healthz")

    def metrics(self) -> str:
        status, text = self.get("/metrics")
        if status != 200:
            raise LabError(f"the agent answered /metrics with {status}: {text}")
        return text

    def metric(self, name: str, /, **labels: str) -> float | None:
        """The sum of the samples with this name and these labels; None if there is none."""
        return metric_in(self.metrics(), name, labels)

    def reading(self, name: str, /, **labels: str) -> float:
        """A metric to compare. A missing one is a LabError, which a wait takes as "not yet"."""
        if (value := self.metric(name, **labels)) is None:
            raise LabError(f"the agent has no {name} with the labels {labels}")
        return value

    def get(self, path: str, headers: Mapping[str, str] | None = None) -> tuple[int, str]:
        url = f"http://{self.node.address()}:{_PORT}{path}"
        try:
            response = urllib3.request("GET", url, headers=headers, retries=False, timeout=5)
        except urllib3.exceptions.HTTPError as error:
            raise LabError(f"GET {url}: {error}") from None
        return response.status, response.data.decode()


class ProcessAgent(Agent):
    """The agent of a source tree, as a process on the local node."""

    def __init__(self, node: Node, source: Path = CHECKOUT, module: str = "ctl") -> None:
        super().__init__(node)
        self._source, self._module = source, module
        self.state_dir = run_dir() / "agent-state"
        self._log_path = run_dir() / "agent.log"
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def process(self) -> subprocess.Popen[bytes]:
        if self._process is None:
            raise LabError("the agent has not been started")
        return self._process

    def start(self, *flags: str, env: Mapping[str, str] | None = None, wait: bool = True) -> None:
        if self.running():
            raise LabError("the agent is already running")
        paths = (f"--kubeconfig={self.node.cluster.kubeconfig}", f"--state-dir={self.state_dir}")
        own = {"KUBE_NODE_NAME": self.node.name, "KUBELET_ROOT_DIR": str(KUBELET_ROOT)}
        with self._log_path.open("ab") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-m", self._module, "agent", *paths, *UNPACED, *flags],
                cwd=self._source,
                env={**os.environ, **own, **(env or {})},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        if wait:
            self._wait_until_healthy()

    def stop(self) -> int:
        return self._end(signal.SIGTERM)

    def kill(self) -> None:
        self._end(signal.SIGKILL)

    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def log(self) -> str:
        return self._log_path.read_text(errors="replace") if self._log_path.exists() else ""

    def reset(self) -> None:
        if self.running():
            self.kill()
        self._log_path.unlink(missing_ok=True)
        shutil.rmtree(self.state_dir, ignore_errors=True)

    def _wait_until_healthy(self) -> None:
        def settled() -> bool:
            return not self.running() or self.healthz()[0] == 200

        wait_until(settled, _TIMEOUT_S, "the agent to be healthy", self.log)
        if not self.running():
            raise LabError(f"the agent exited with {self.process.returncode}:\n{self.log()}")

    def _end(self, number: signal.Signals) -> int:
        self.process.send_signal(number)
        try:
            return self.process.wait(_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            raise LabError(f"the agent still runs {_TIMEOUT_S} s after {number.name}") from None
