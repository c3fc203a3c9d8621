"""Pumice undoes only what it did, and loosens nobody else's limit."""

import json

import pytest

from agent.policy.options import Options
from cgroups import disks
from cgroups.knobs import Knob
from tests.unit.builders import GIB, config, container, pod
from tests.unit.host_node import HostNode

pytestmark = pytest.mark.parametrize("kernel", [2], indirect=True)

POD = "kubepods/besteffort/podab"
APP = f"{POD}/c1"
OFF = Options(supported=frozenset())
HALF = {"volcano.sh/colocation-config": '{"memoryQos": {"highRatio": 50}}'}


@pytest.fixture
def host(kernel):
    kernel.make(APP)
    workload = pod("ab", "BE", HALF, containers=[container("c1", {}, {"memory": "4Gi"})])
    return HostNode(kernel, [workload])


@pytest.mark.parametrize(("knob", "value"), [(Knob.FROZEN, 1), (Knob.MEMORY_HIGH, GIB)])
def test_someone_elses_freeze_or_memory_high_on_a_be_pod_stays(host, knob, value):
    host.tick()
    host.set(POD, knob, value)
    host.tick(3)
    assert host.value(POD, knob) == value


@pytest.mark.parametrize(("theirs", "meanwhile"), [(GIB, GIB), (3 * GIB, 2 * GIB)])
def test_kubelets_memory_high_is_never_raised_and_comes_back(host, theirs, meanwhile):
    host.tick()
    host.set(APP, Knob.MEMORY_HIGH, theirs)
    host.config = config(memoryQosV2Config={"enable": True})
    host.tick(2)
    assert host.value(APP, Knob.MEMORY_HIGH) == meanwhile
    host.options = OFF
    host.tick(2)
    assert host.value(APP, Knob.MEMORY_HIGH) == theirs


@pytest.fixture
def read_caps(kernel, host, monkeypatch):
    """The pod's caps on three disks. A write to io.max changes one disk's line."""
    caps, path = {}, kernel.path(POD, "io.weight").with_name("io.max")

    def write(file, text):
        if not file.endswith("io.max"):
            return kernel.write_text(file, text)
        disk, _, value = text.partition(" rbps=")
        caps[disk] = value
        return path.write_text("".join(f"{d} rbps={cap} wbps=max\n" for d, cap in caps.items()))

    monkeypatch.setattr(disks, "device_numbers", lambda: ["8:0", "8:16", "8:32"])
    monkeypatch.setattr("cgroups.textfile.write_text", write)

    def read(*given):
        for disk, value in zip(disks.device_numbers(), given, strict=False):
            write(str(path), f"{disk} rbps={value}")
        return list(caps.values())

    return read


def test_each_disk_keeps_a_lower_cap_and_gets_a_higher_one_back(host, read_caps):
    read_caps(10, 5000, "max")
    host.config = config(diskQosConfig={"readBytesPerSecond": 1000})
    host.tick(2)
    assert read_caps() == ["10", "1000", "1000"]
    host.options = OFF
    host.tick(2)
    assert read_caps() == ["10", "5000", "max"] and host.ledger.is_empty


def test_a_cap_that_the_first_release_recorded_for_all_disks_is_undone(host, read_caps):
    read_caps(1000, 1000, 1000)
    pods = {"ab": {"": {"read-bps": {"before": -1, "written": [1000]}}}}
    content = {"version": 1, "boot_id": "boot", "pods": pods}
    (host.folder / "ledger.json").write_text(json.dumps(content))
    host.restart()
    host.options = OFF
    host.tick(2)
    assert read_caps() == ["max"] * 3 and host.ledger.is_empty
