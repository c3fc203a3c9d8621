"""Fixtures for tests on the VM's node: python -m lab.vm test"""

import pytest

from lab import names
from lab.cluster import Cluster
from lab.daemonset import DaemonSetAgent
from lab.layout import inside_lab
from lab.vm import qemu, worker
from tests.lab.conftest import cluster, pytest_configure, pytest_runtest_makereport  # noqa: F401
from tests.lab.steps import becomes, traces


class LastingAgent(DaemonSetAgent):
    """An agent that serves test after test, because an emulated CPU takes long to start one."""

    _started_with = None
    _said_before = 0

    def log(self):
        """What the agent has said during this test."""
        return super().log()[self._said_before :]

    def forget_log(self):
        self._said_before = len(super().log())

    def reset(self):
        super().reset()
        self._said_before = 0

    def start(self, *flags, env=None, wait=True):
        if self.running() and self._started_with != (flags, env):
            self.reset()
        if not self.running():
            super().start(*flags, env=env, wait=wait)
            self._started_with = (flags, env)


def pytest_runtest_setup(item):
    if not (inside_lab() and qemu.booted()):
        pytest.fail("these tests need the VM: python -m lab.vm test", pytrace=False)


@pytest.fixture(scope="session")
def _session_node():
    return worker.node(Cluster())


@pytest.fixture(scope="session")
def _session_agent(_session_node):
    agent = LastingAgent(_session_node)
    yield agent
    agent.reset()


@pytest.fixture
def node(_session_node):
    """The VM's node. It and the cluster are put back as they were, afterwards."""
    yield _session_node
    _session_node.cluster.reset()
    _session_node.reset()


@pytest.fixture
def agent(node, _session_agent):
    """The DaemonSet. It may be running already, with nothing to do: `start` is then a no-op."""
    yield _session_agent
    clean = False
    try:
        if _session_agent.running():
            node.cluster.remove_workloads()
            node.label({names.COLOCATION_LABEL: None, names.OVERSUBSCRIPTION_LABEL: None})
            becomes(node.cluster, lambda: traces(node), set(), timeout_s=40)
            _session_agent.forget_log()
            clean = True
    finally:
        if not clean:
            _session_agent.reset()
