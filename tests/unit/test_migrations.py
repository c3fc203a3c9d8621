"""What each release stored opens whole. That release's own code wrote the files in released/."""

import json
import shutil
from pathlib import Path

import pytest

from agent.model.entry import Entry
from agent.model.node import Aftermath, Stored
from agent.store import address
from agent.store.history import HistoryFile
from agent.store.journal import Journal
from agent.store.last_config import LastConfig
from agent.store.ledger import Ledger
from cgroups.knobs import Knob

FIRST, SECOND = "78f2cea", "91fa011"
MIB = 2**20


@pytest.fixture(params=[FIRST, SECOND])
def release(request):
    return request.param


@pytest.fixture
def state(release, tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).parent / "released" / release, tmp_path, dirs_exist_ok=True)
    saved_at = json.loads((tmp_path / "history.json").read_text())["saved_at"]
    monkeypatch.setattr("agent.store.history.time.time", lambda: saved_at + 1)
    yield tmp_path
    assert not list(tmp_path.glob("*.unreadable"))


def test_the_ledger_opens_whole_and_is_saved_as_version_2(release, state):
    is_second = release == SECOND
    pod = {Knob.QUOTA: Entry(-1, (), True), Knob.READ_BPS: Entry(-1, (1000,))}
    container = {Knob.WEIGHT: Entry(2, (2048,))} | (
        {Knob.CPUS: Entry(15, (3,))} if is_second else {}
    )
    for _ in ("as it was written", "as it is saved again"):
        ledger = Ledger(state, "boot")
        assert ledger.pods() == {"ab": {"": pod, "c1": container}}
        assert "ifb" in ledger.network_items()
        assert ledger.stopped() == ({"ab": {(4242, 777)}} if is_second else {})
        assert ledger.yielding() == ({"ab"} if is_second else set())
        ledger.remember_network("more")
    assert json.loads((state / "ledger.json").read_text())["version"] == 2
    assert not (state / "processes.json").exists()


def test_the_ledger_of_another_boot_is_void(state):
    assert Ledger(state, "another").is_empty


def test_the_history_opens_and_a_week_starts_from_the_day(release, state):
    history = HistoryFile(state).load()
    assert history.day.histories["cpu"].peaks == (100,) * 288
    assert history.week.hours == (MIB,) * (167 if release == SECOND else 23) + (2 * MIB,)
    assert history.week.lasting == history.week.hours and history.week.predicted == 2 * MIB


def test_the_configuration_the_address_and_the_decisions_open(release, state):
    kept = LastConfig(state)
    assert "cpuBurstConfig" in kept.text and address.noted(state) == ("", 3300)
    assert kept.labels == ({"pool": "a"} if release == SECOND else {})
    told = [(each.kind, each.pod, each.figures) for each in Journal(state).entries()]
    assert told == ([("evicted", "a/job", {"grace_s": 30})] if release == SECOND else [])


def test_the_nodes_annotation_opens(release, state):
    stored = Stored.decode((state / "state-annotation.json").read_text())
    left = (
        Aftermath(90, ("memory",), {"memory": 2**30}, {"memory": 50}) if release == SECOND else None
    )
    assert stored == Stored(("kubernetes.io/batch-cpu",), ("memory",), left)
    assert Stored.decode(stored.encode()) == stored
