"""Fixtures for tests on the real cluster: python -m lab run python -m pytest tests/lab"""

import os
from contextlib import ExitStack, suppress

import pytest

from lab import names
from lab.agents import Agent, ProcessAgent
from lab.boot import daemons
from lab.cluster import Cluster
from lab.daemonset import STATE_DIR, DaemonSetAgent, agent_pods
from lab.errors import LabError
from lab.extender import Extender
from lab.layout import inside_lab
from lab.node import Node
from lab.release import Release
from lab.scheduling import Fleet, Scheduler
from lab.standins import load_watcher
from tests.lab.netqos_rig import Rig
from tests.lab.steps import becomes


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "alone: needs the CPUs or measures throughput, so no other lab may run beside it"
    )


def pytest_runtest_setup(item):
    if not inside_lab():
        pytest.fail(
            "lab tests only run inside the lab: python -m lab run python -m pytest tests/lab",
            pytrace=False,
        )


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.skipped and os.environ.get("CI") == "true":
        report.outcome = "failed"
        report.longrepr = f"CI must run every lab test, but this one skipped: {report.longrepr}"
    for value in getattr(item, "funcargs", {}).values():
        if report.failed and isinstance(value, Agent | Extender | Scheduler):
            report.sections.append((f"{type(value).__name__} log", value.log()))
    return report


@pytest.fixture(scope="session")
def _session_node():
    if not os.path.exists(os.environ["KUBECONFIG"]):
        pytest.fail("this test needs the cluster: leave out --no-cluster", pytrace=False)
    return Node.local(Cluster())


@pytest.fixture
def node(_session_node):
    """The node under test. It and the cluster are put back as they were, afterwards."""
    yield _session_node
    last_words = "" if daemons.is_running("kubelet") else daemons.last_words()
    if last_words:  # Without kubelet, every later test would wait out its timeouts.
        _session_node.restart_kubelet()
    _session_node.cluster.reset()
    _session_node.reset()
    assert not last_words, f"kubelet has exited:\n{last_words}"


@pytest.fixture
def cluster(node):
    return node.cluster


@pytest.fixture
def agent(node):
    """An agent for the node, not yet started. A failing test shows its log."""
    agent = ProcessAgent(node)
    yield agent
    agent.reset()


@pytest.fixture
def rig(tmp_path):
    """A small network of its own for the shaper, with no cluster."""
    if os.geteuid() != 0:
        pytest.skip("needs root, to make network namespaces")
    rig = Rig(tmp_path)
    try:
        rig.build()
        yield rig
    finally:
        rig.close()


@pytest.fixture
def daemonset(node):
    """Like `agent`, but as the real DaemonSet."""
    agent = DaemonSetAgent(node)
    yield agent
    agent.reset()


@pytest.fixture
def fleet(cluster):
    """For nodes that have no kubelet, and their pods. The controllers rest meanwhile."""
    with Fleet(cluster) as fleet:
        yield fleet


@pytest.fixture
def scheduler(fleet):
    """A second kube-scheduler, not yet started."""
    with Scheduler() as scheduler:
        yield scheduler


@pytest.fixture
def extender(cluster):
    """An extender, not yet started."""
    with Extender() as extender:
        yield extender


@pytest.fixture
def watcher():
    """A stand-in for load-watcher, with the figures that the test sets."""
    with load_watcher.serving() as watcher:
        yield watcher


@pytest.fixture
def install(cluster, node):
    """Installs the chart with these values."""
    release = Release(node)

    def own_pods():
        return cluster.objects("Pod", names.NAMESPACE)

    def run(*flags, with_agent=True):
        flags = "--set=writeJitterSeconds=0", *flags
        stack.enter_context(release.as_in_the_readme(*flags, with_agent=with_agent))

    with ExitStack() as stack:
        yield run
    for pod in own_pods():
        with suppress(LabError):  # The pod may have gone since, as doctor's does.
            print(cluster.kubectl("logs", "-n", names.NAMESPACE, pod["metadata"]["name"]))
    cluster.delete("CronJob")
    release.helm("uninstall", "pumice", "--no-hooks")
    becomes(cluster, own_pods, [], timeout_s=60)
    node.machine.run("rm", "-rf", STATE_DIR)


@pytest.fixture
def release(cluster, node):
    release = Release(node)
    yield release
    for pod in agent_pods(node):
        with suppress(LabError):
            print(cluster.logs(pod))
    release.helm("uninstall", "pumice", "--no-hooks")
    here = f"spec.nodeName={node.name}"
    becomes(cluster, lambda: cluster.objects("Pod", names.NAMESPACE, fields=here), [], timeout_s=60)
    node.machine.run("rm", "-rf", STATE_DIR)
