"""Writes, their order, and undoing them from the ledger."""

import errno
import json

import pytest

from agent.model.entry import Entry
from agent.policy.options import Options
from agent.store.ledger import Ledger
from agent.store.lock import StateLock
from cgroups.knobs import Knob
from cgroups.model import UNLIMITED
from tests.unit.builders import BATCH_CPU, BATCH_MEMORY, config, container, pod
from tests.unit.host_node import HostNode

POD = "kubepods/besteffort/podab"
APP = f"{POD}/c1"
BURST = {"volcano.sh/enable-quota-burst": "true"}
OFF = Options(supported=frozenset())


def job(millicores):
    return pod("ab", "BE", BURST, containers=[container("c1", limits={BATCH_CPU: str(millicores)})])


@pytest.fixture
def host(kernel):
    kernel.make(APP)
    return HostNode(kernel, [job(2000)])


def cpu(host):
    return [(host.value(each, Knob.QUOTA), host.value(each, Knob.BURST)) for each in (POD, APP)]


@pytest.mark.parametrize("millicores", [500, 4000])
def test_quota_and_burst_move_together_without_a_refused_write(host, millicores):
    host.tick()
    assert cpu(host) == [(200000, 200000)] * 2
    host.pods = [job(millicores)]
    host.tick()
    assert cpu(host) == [(millicores * 100, millicores * 100)] * 2
    assert host.writes("failed") == 0


def test_nothing_is_written_at_rest_and_a_reset_value_is_back_in_one_tick(host):
    host.tick()
    before = host.writes()
    host.tick(5)
    assert host.writes() == before
    host.set(APP, Knob.QUOTA, UNLIMITED)
    host.tick()
    assert host.value(APP, Knob.QUOTA) == 200000


def test_a_cgroup_that_was_read_before_kubelet_set_it_up_gets_kubelets_values_back(kernel):
    kernel.make(APP)
    limits = {BATCH_CPU: "200", BATCH_MEMORY: "32Mi", "cpu": "1", "memory": "64Mi"}
    app = container("c1", requests=limits | {"cpu": "1m"}, limits=limits)
    host = HostNode(kernel, [pod("ab", "BE", containers=[app])])
    host.tick()
    host.options = OFF
    host.tick()
    found = [host.value(APP, knob) for knob in (Knob.WEIGHT, Knob.QUOTA, Knob.MEMORY_LIMIT)]
    assert found == [2 if kernel.version == 1 else 1, 100000, 64 * 2**20]


def test_a_new_agent_restores_what_stood_there_before(host):
    host.options = OFF
    host.tick()
    host.set(APP, Knob.WEIGHT, 77)
    host.options = Options()
    host.tick()
    host.restart()
    host.options = OFF
    host.tick(2)
    assert cpu(host) == [(UNLIMITED, 0)] * 2
    assert host.value(APP, Knob.WEIGHT) == 77
    assert Ledger(host.folder, "boot").is_empty


@pytest.mark.parametrize("writes_before_the_crash", range(5))
def test_a_crash_between_any_two_writes_is_undone(
    host, kernel, monkeypatch, writes_before_the_crash
):
    host.tick(2)
    host.pods = [job(500)]
    allowed = iter(range(writes_before_the_crash))

    def crashing(path, text):
        if next(allowed, None) is None:
            raise KeyboardInterrupt
        kernel.write_text(path, text)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("cgroups.textfile.write_text", crashing)
        host.tick()
    host.restart()
    host.options = OFF
    host.tick()
    assert cpu(host) == [(UNLIMITED, 0)] * 2


def test_a_value_that_someone_else_has_since_written_is_not_undone(host):
    host.tick()
    host.set(APP, Knob.WEIGHT, 555)
    host.options = OFF
    host.tick()
    assert host.value(APP, Knob.WEIGHT) == 555


@pytest.mark.parametrize("damage", [b"", b"{", b'{"version": 3, "boot_id": "boot"}'])
def test_an_unreadable_ledger_is_set_aside_and_found_values_are_adopted(host, damage):
    host.tick()
    (host.folder / "ledger.json").write_bytes(damage)
    host.restart()
    host.tick()
    assert (host.folder / "ledger.unreadable").read_bytes() == damage
    host.options = OFF
    host.tick()
    assert cpu(host) == [(UNLIMITED, 0)] * 2


def test_format_1_of_the_ledger_opens_whole_but_only_in_its_own_boot(tmp_path):
    pods = {"ab": {"c1": {"cpu-quota": {"before": -1, "written": [50000]}}}}
    content = {"version": 1, "boot_id": "boot", "pods": pods, "network": ["item"]}
    (tmp_path / "ledger.json").write_text(json.dumps(content))
    ledger = Ledger(tmp_path, "boot")
    assert ledger.pod_entries("ab") == {"c1": {Knob.QUOTA: Entry(-1, (50000,))}}
    assert ledger.network_items() == {"item"}
    assert Ledger(tmp_path, "another boot").is_empty


def test_a_force_deleted_pod_keeps_its_limits_until_its_cgroup_goes(host, kernel):
    host.tick()
    host.pods = []
    host.tick()
    assert host.value(APP, Knob.QUOTA) == 200000
    kernel.remove(POD)
    host.tick()
    assert host.ledger.is_empty


def test_without_a_saved_ledger_limits_hold_but_no_burst_is_granted(host):
    (host.folder / "ledger.new").mkdir()
    assert [notice.event for notice in host.tick()] == ["LedgerNotSaved"]
    assert cpu(host) == [(200000, 0)] * 2
    (host.folder / "ledger.new").rmdir()
    assert host.tick() == []
    assert cpu(host) == [(200000, 200000)] * 2


@pytest.mark.parametrize(("code", "reported"), [(errno.EROFS, True), (errno.ENOENT, False)])
def test_a_refused_write_is_reported_but_a_vanished_cgroup_is_not(
    host, monkeypatch, code, reported
):
    def refuse(path, text):
        raise OSError(code, "refused")

    monkeypatch.setattr("cgroups.textfile.write_text", refuse)
    reasons = {notice.event for notice in host.tick(6)}
    assert reasons == ({"CgroupWriteFailed"} if reported else set())


def test_one_agent_at_a_time(tmp_path):
    assert StateLock(tmp_path).try_acquire()
    assert not StateLock(tmp_path).try_acquire()


def test_burst_is_logged_with_its_value_and_goes_when_the_annotation_turns_false(host, caplog):
    with caplog.at_level("INFO"):
        host.tick()
    assert any("burst" in line and "200000" in line for line in caplog.messages)
    off = dict.fromkeys(BURST, "false")
    host.pods = [pod("ab", "BE", off, containers=[container("c1", limits={BATCH_CPU: "2000"})])]
    host.tick()
    assert cpu(host) == [(200000, 0)] * 2


def test_a_feature_that_is_switched_on_reaches_running_pods_in_one_tick(host):
    host.config = config(cpuBurstConfig={"enable": False})
    host.tick(2)
    assert cpu(host) == [(200000, 0)] * 2
    host.config = config()
    host.tick()
    assert cpu(host) == [(200000, 200000)] * 2


def test_a_network_item_that_could_not_be_saved_is_not_remembered(tmp_path):
    ledger = Ledger(tmp_path, "boot")
    (tmp_path / "ledger.new").mkdir()
    with pytest.raises(OSError):
        ledger.remember_network("item")
    assert ledger.network_items() == frozenset()


def test_a_clamp_that_the_first_release_left_is_lifted(host, kernel):
    left = {Knob.OOM_WAIT: (0, 1)} if kernel.version == 1 else {Knob.FROZEN: (0, 1)}
    left[Knob.MEMORY_LIMIT if kernel.version == 1 else Knob.MEMORY_HIGH] = (UNLIMITED, 2**30)
    host.tick()
    host.ledger.update_pods({"ab": {"": {k: Entry(old, (new,)) for k, (old, new) in left.items()}}})
    for knob, (_, value) in left.items():
        host.set(POD, knob, value)
    if kernel.version == 1:
        host.set(APP, Knob.OOM_WAIT, 1)  # It started under the clamp.
    host.restart()
    host.tick(2)
    assert {knob: host.value(POD, knob) for knob in left} == {k: v[0] for k, v in left.items()}
    assert kernel.version == 2 or host.value(APP, Knob.OOM_WAIT) == 0
