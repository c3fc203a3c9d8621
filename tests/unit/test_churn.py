"""Nothing of a pod may outlast it, and a tick without a change must not go through the pods."""

import gc

import pytest

from agent.model.workload import Workload
from cgroups import textfile
from cgroups.knobs import Knob
from cgroups.model import Group
from tests.unit.builders import BATCH_CPU, config, container, pod
from tests.unit.host_node import HostNode


def job(number):
    containers = [container("c1", limits={BATCH_CPU: "500"})]
    return pod(f"{number:x}", "BE", containers=containers, status={"qosClass": "BestEffort"})


def directory(number):
    return f"kubepods/besteffort/pod{number:x}"


@pytest.fixture
def host(kernel):
    kernel.make("kubepods/burstable", "kubepods/besteffort")
    host = HostNode(kernel)
    host.config = config(cpuThrottlingConfig={"enable": True})
    return host


def test_pods_that_are_gone_are_forgotten(kernel, host):
    def held_after(numbers):
        for number in numbers:
            kernel.make(f"{directory(number)}/c1")
            host.pods = [job(number)]
            host.tick(2)
            assert host.value(directory(number), Knob.QUOTA) == 50_000
            kernel.remove(directory(number))
        host.pods = []
        host.tick(2)
        gc.collect()
        return sum(isinstance(each, Workload | Group) for each in gc.get_objects())

    assert held_after(range(1, 5)) >= held_after(range(5, 45))
    assert host.ledger.pods().keys() <= {"kubepods"}


def test_a_tick_at_rest_reads_counters_and_no_setting(kernel, host, monkeypatch):
    kernel.make(*(f"{directory(number)}/c1" for number in range(1, 6)))
    host.pods = [job(number) for number in range(1, 6)]
    host.tick(4)
    plans, read_text, names = host.plan.cgroups, textfile.read_text, set()

    def recording(path):
        names.add(path.rpartition("/")[2])
        return read_text(path)

    monkeypatch.setattr(textfile, "read_text", recording)
    host.tick(3)
    assert host.plan.cgroups is plans
    counters = {"cpuacct.usage", "cpu.stat", "memory.usage_in_bytes", "memory.current"}
    assert names - counters - {"cpuset.cpus.effective"} == {"memory.stat"}

    paths = []
    monkeypatch.setattr(textfile, "read_text", lambda path: paths.append(path) or read_text(path))
    host.tick(45)
    assert not [path for path in paths if "/pod" in path and path.endswith(kernel.quota_file)]

    monkeypatch.setattr(textfile, "read_text", recording)
    host.now += 1200
    host.tick()
    assert kernel.quota_file in names, "inotify is not trusted for ever"
