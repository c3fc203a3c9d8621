"""When the host's scheduler is tuned, on a stand-in for its features file."""

import pytest

from agent.apply.audit import Audit
from agent.apply.scheduler_writer import SchedulerWriter
from agent.model.snapshot import Kernel
from agent.policy.options import Options
from agent.store.ledger import Ledger
from cgroups import scheduler
from cgroups.model import Manner
from kube.objects import Reference
from tests.unit.builders import FakeClockNode, batch_pod, config, group, groups

BOTH, NODE = {"NO_SIS_UTIL", "HRTICK"}, Reference("Node", "n")


@pytest.mark.parametrize(
    ("tunes", "kernel", "settings", "manner", "features", "is_refused"),
    [
        (False, Kernel(release=(6, 12)), {}, Manner.IDLE, set(), False),
        (False, Kernel(release=(6, 13)), {}, Manner.BATCH, set(), False),
        (True, Kernel(release=(6, 1), has_slices=False), {}, Manner.IDLE, {"NO_SIS_UTIL"}, False),
        (True, Kernel(release=(6, 18)), {}, Manner.IDLE, BOTH, False),
        (True, Kernel(release=(6, 18), why_untunable="lockdown"), {}, Manner.BATCH, set(), True),
        (True, Kernel(release=(7, 3)), {}, Manner.LONG_SLICE, set(), True),
        (True, Kernel(), {"yieldThreads": False}, None, set(), False),
    ],
)
def test_it_is_tuned_only_on_request_and_while_be_threads_are_idle(
    tunes, kernel, settings, manner, features, is_refused
):
    n = FakeClockNode(None, [batch_pod()], config(cpuQosConfig=settings), Options(tunes_host=tunes))
    plan = n.run(1, kernel=kernel, cgroups={"p": groups(group())})
    assert [each.manner for each in plan.yielding.values()] == [manner] * bool(manner)
    assert plan.host_features == features
    assert any(each.event == "HostTuningFailed" for each in plan.statements) == is_refused
    n.pods = []
    assert not n.run(1, kernel=kernel).host_features


@pytest.fixture
def features(tmp_path, monkeypatch):
    def set_feature(_, feature):
        path.write_text(
            " ".join({*path.read_text().split(), feature} - {scheduler.opposite(feature)})
        )

    monkeypatch.setattr(scheduler, "set_feature", set_feature)
    (path := tmp_path / "features").write_text("SIS_UTIL HRTICK")
    return path


def apply(features, wanted, boot_id="boot", dry_run=False):
    """As a new agent."""
    ledger = Ledger(None if dry_run else features.parent, boot_id)
    return SchedulerWriter(str(features), ledger, Audit([], dry_run)).apply(NODE, wanted), ledger


def test_a_later_agent_undoes_it_but_not_what_someone_else_had_set(features):
    apply(features, BOTH, dry_run=True)
    assert features.read_text() == "SIS_UTIL HRTICK"
    assert not apply(features, BOTH)[1].is_empty
    assert set(features.read_text().split()) == BOTH
    assert apply(features, set(), boot_id="another")[1].is_empty
    assert apply(features, set())[1].is_empty
    assert set(features.read_text().split()) == {"SIS_UTIL", "HRTICK"}


def test_an_agent_that_cannot_undo_it_says_so_and_keeps_the_record(features):
    apply(features, BOTH)
    features.unlink()
    (notice,), ledger = apply(features, set())
    assert "Cannot restore" in notice.message and "debugfs is not mounted" in notice.message
    assert not ledger.is_empty
