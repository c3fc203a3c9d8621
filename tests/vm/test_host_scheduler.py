"""Tuning the host's scheduler, which only a guest may have done to it."""

import pytest

from lab import names, workloads
from lab.daemonset import STATE_DIR, agent_pid, agent_pods, import_image
from lab.release import Release
from tests.lab.steps import becomes, messages

FEATURES = "/sys/kernel/debug/sched/features"
# The image has no `mount`. The flags are MS_BIND, MS_REMOUNT and MS_RDONLY.
READ_ONLY = """
import ctypes
assert ctypes.CDLL(None).mount(None, b"/host/sys/kernel/debug", None, 4096 | 32 | 1, None) == 0
"""


@pytest.fixture
def tuning(cluster, node, _session_agent):
    """The chart with the option, in place of the agent that other tests share."""
    _session_agent.reset()
    import_image(node)
    release = Release(node)
    release.upgrade("--set=tuneHostScheduler=true,admission.enabled=false,writeJitterSeconds=0")
    node.label({names.COLOCATION_LABEL: "true"})
    yield
    release.helm("uninstall", "pumice", "--no-hooks")
    becomes(cluster, lambda: agent_pods(node), [], timeout_s=120)
    node.machine.run("rm", "-rf", STATE_DIR)


def test_it_lasts_only_while_be_threads_are_idle_and_a_refusal_is_reported(cluster, node, tuning):
    def is_tuned():
        return "NO_SIS_UTIL" in node.machine.run("cat", FEATURES).split()

    untouched = node.machine.run("cat", FEATURES)
    assert not is_tuned()
    node.start(workloads.pod("batch", level="BE"))
    becomes(cluster, is_tuned, True, timeout_s=300)
    assert "NO_SIS_UTIL" in node.machine.run("cat", f"{STATE_DIR}/ledger.json")

    # An agent that is killed leaves it, and the next one takes it back by the ledger.
    node.machine.run("sh", "-c", f"kill -KILL {agent_pid(node)}")
    cluster.configure({"globalConfig": {"cpuQosConfig": {"yieldThreads": False}}})
    assert is_tuned()
    becomes(cluster, lambda: node.machine.run("cat", FEATURES), untouched, timeout_s=300)
    cluster.configure({"globalConfig": {}})
    becomes(cluster, is_tuned, True, timeout_s=60)
    cluster.remove_workloads()
    becomes(cluster, is_tuned, False)

    # Lockdown lasts until a reboot, so the agent's own view of debugfs is made read-only instead.
    pid = agent_pid(node)
    node.machine.run("nsenter", "--mount", f"--target={pid}", f"/proc/{pid}/exe", "-c", READ_ONLY)
    becomes(cluster, lambda: bool(messages(cluster, node.get(), "HostTuningFailed")), True, 60)
    node.start(workloads.pod("batch", level="BE"))
    cluster.holds_for(lambda: not is_tuned(), 3, "the scheduler to stay as it is")
