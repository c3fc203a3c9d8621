"""The real observer, policies and cgroup writer, on a fake cgroup tree."""

from agent.apply.audit import Audit
from agent.apply.cgroup_writer import CgroupWriter
from agent.config.sections import Config
from agent.observe.host import Host
from agent.observe.interest import interest_of
from agent.observe.observer import Observer
from agent.policy.decide import decide
from agent.policy.options import Options
from agent.policy.state import State
from agent.serve.metrics import Metrics
from agent.store.ledger import Ledger
from tests.unit.builders import node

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
        self._host = Host.from_environment(defaults | environment)
        self._include_system = include_system
        (self.folder / "meminfo").write_text(MEMINFO)
        self.pods = list(pods)
        self.view = node()
        self.config = Config()
        self.options = Options()
        self.now = 0
        self.observer = None
        self.restart()

    def restart(self, boot_id="boot"):
        if self.observer:
            self.observer.watcher.close()
        self.observer = Observer(self._host, self._include_system)
        self.ledger = Ledger(self.folder, boot_id)
        self.metrics = Metrics("n")
        self.writer = CgroupWriter(self.ledger, Audit(self.metrics, dry_run=False))
        self.state = State()

    def tick(self, count=1):
        """Returns the notices of the last tick."""
        for _ in range(count):
            self.now += 1
            pods = tuple(self.pods)
            self.interest = interest_of(self.view, pods, self.config, self.options, self.state)
            self.snapshot = self.observer.snapshot(
                self.now, self.view, pods, self.ledger.pods(), self.interest
            )
            self.plan, self.state = decide(self.snapshot, self.config, self.options, self.state)
            notices = [*self.observer.notices(self.view), *self.plan.notices]
            if tree := self.observer.tree:
                existing = self.observer.directories
                notices += self.writer.apply(tree, self.snapshot, self.plan, existing)
        return [notice for notice in notices if not notice.reason.startswith("NetworkQoS")]

    def value(self, directory, knob):
        return self.observer.tree.files.settings(directory, {knob})[0][knob]

    def set(self, directory, knob, value):
        """A write by kubelet, the runtime or systemd."""
        self.observer.tree.files.write(directory, knob, value)

    def writes(self, result="done"):
        labels = {"target": "cgroup", "result": result}
        return self.metrics.registry.get_sample_value("pumice_writes_total", labels) or 0
