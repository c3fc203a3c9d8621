"""The agent's real tick, on a fake cgroup tree and with API objects that a test sets."""

from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import patch

import msgspec

from agent.apply.audit import write_to_log
from agent.config.sections import Config
from agent.daemon.settings import Settings
from agent.daemon.tick import Tick
from agent.observe.cluster import ClusterView
from agent.observe.host import Host
from agent.policy.options import Options
from agent.serve.metrics import Metrics
from agent.store.ledger import Ledger
from cgroups.files import CgroupFiles
from cgroups.layout import discover
from kube.objects import ConfigMap
from netqos.model import Status
from tests.unit.builders import node

AGENTS_POD = "agent"
_NO_SHAPER = SimpleNamespace(
    want=lambda _: None, stop=lambda: None, status=lambda: Status(settled=True)
)
MEMINFO = """\
MemTotal: 16777216 kB
MemFree: 8388608 kB
MemAvailable: 12582912 kB
Active(file): 2097152 kB
Inactive(file): 2097152 kB
SReclaimable: 0 kB
"""


class HostNode:
    def __init__(self, kernel, pods=(), include_system=False, **environment):
        self.folder = kernel.base.parent
        defaults = {
            "SYS_FS_PATH": str(self.folder),
            "KUBELET_ROOT_DIR": str(self.folder),
            "PROC_STAT_PATH": str(self.folder / "stat"),
            "MEM_INFO_PATH_ENV": str(self.folder / "meminfo"),
        }
        host = Host.from_environment(defaults | environment)
        host = replace(host, scheduler_path=str(self.folder / "features"))
        self._settings = Settings(
            "n", AGENTS_POD, "default", None, self.folder, "", 0, include_system, 0, host, Options()
        )
        (self.folder / "meminfo").write_text(MEMINFO)
        self.pods = list(pods)
        self.view = node()  # None for a Node that was deleted.
        self.config = Config()  # Or the ConfigMap's text.
        self.options = Options()
        self.now = 0
        self.decisions = []
        self.agent = None
        self.restart()

    def restart(self, boot_id="boot"):
        self.close()
        self.ledger, self.metrics = Ledger(self.folder, boot_id), Metrics("n")
        self._settings = replace(self._settings, options=self.options)
        listeners = write_to_log, self.metrics.count, self.decisions.append
        with patch("agent.apply.network.Shaper", lambda *_: _NO_SHAPER):
            self.agent = Tick(self._settings, self.ledger, lambda _: self, listeners)
        for appliers in (self.agent.live, self.agent._rehearsal):
            appliers.threads._wake = appliers.threads.round  # In step with the tick.

    def submit(self, plan, writes_node):
        """Stands in for the API writer. In a dry run, the goal that counts comes last."""
        self.goal = plan.node if writes_node else None

    def close(self):
        """A process may have only so many inotify instances."""
        if self.agent:
            self.agent.observer._watcher.close()

    def tick(self, count=1, is_cleaning_up=False):
        """Returns the notices of the last tick. New flags take a restart."""
        if self.options != self._settings.options:
            self.restart()
        for _ in range(count):
            self.now += 1
            self.insight = self.agent.run(self.now, self.cluster_view(), is_cleaning_up)
        self.metrics.observe(self.insight)
        self.snapshot, self.plan, self.state = (
            self.insight.snapshot,
            self.insight.plan,
            self.agent.state,
        )
        return [each for each in self.insight.warnings() if not each.event.startswith("NetworkQoS")]

    def cluster_view(self):
        is_text = isinstance(self.config, str)
        text = (
            self.config if is_text else msgspec.json.encode({"globalConfig": self.config}).decode()
        )
        return ClusterView(
            self.view, tuple(self.pods), (ConfigMap(data={"colocation-config": text}),)
        )

    @property
    def files(self):
        host = self._settings.host
        return CgroupFiles(discover(host.cgroup_base, host.cgroup_hints))

    def value(self, directory, knob):
        return self.files.settings(directory, {knob})[0][knob]

    def set(self, directory, knob, value):
        """A write by kubelet, the runtime or systemd."""
        self.files.write(directory, knob, value)

    def writes(self, result="done"):
        labels = {"target": "cgroup", "result": result}
        return self.metrics.registry.get_sample_value("pumice_writes_total", labels) or 0
