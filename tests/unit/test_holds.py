"""Clamps, caps and the webhook's notes get into the record, and into what `why` says."""

from msgspec.structs import replace

from agent.apply.audit import Audit
from agent.model.causes import ServiceWaited
from agent.model.snapshot import Memory, Snapshot
from agent.policy import holds
from agent.store.journal import Journal
from cgroups.model import MemoryUse
from ctl.why import present
from tests.unit.builders import GIB, FakeClockNode, batch_pod, config, pod
from tests.unit.test_status import report_of

THROTTLING = config(cpuThrottlingConfig={"enable": True})


class Recorded(FakeClockNode):
    def __init__(self, dry_run=False, **fields):
        super().__init__(**fields)
        self.journal = Journal(None)
        self.audit = Audit([self.journal.keep], dry_run)

    def decide(self, snapshot):
        self.audit.follow(super().decide(snapshot).statements, snapshot)

    def told(self, *kinds):
        return [
            (each.kind, each.what, each.why) for each in self.journal.entries(*kinds) if each.pod
        ]


def said_now(fake):
    return " ".join(fact.message for fact in present.of_pod(report_of(fake), "default/p"))


def test_a_clamp_is_kept_with_its_figures_and_so_is_its_end():
    fake = Recorded(pods=[batch_pod()])
    fake.run(3, short=Memory(100 * 2**20, {"p": MemoryUse(GIB, 0, 0)}))
    ((_, what, why),) = fake.told("clamped")
    assert what.startswith("it may hold 1") and why.startswith("only 100Mi of memory was available")
    assert f"{what[1:]}, because {why}" in said_now(fake)
    fake.run(3, short=Memory(8 * GIB))
    assert fake.told("released") == [("released", "it may grow again", "")]


def test_a_moving_cap_is_kept_once_a_minute():
    fake = Recorded(pods=[pod(level="BE")], configuration=THROTTLING)
    for second in range(100):
        fake.run(1, cpu=2000 + 40 * second, pods={"p": {"cpu": 0}})
    first, _ = (each for each in fake.told("throttled") if each[1].startswith("it may use"))
    assert first[1:] == (
        "it may use 4400m of CPU",
        "online pods use 2000m and leave 4400m under 80%",
    )
    assert "It may use 440m of CPU, because online pods use" in said_now(fake)


def test_taken_cores_are_kept_for_batch_pods_only():
    fake = FakeClockNode(pods=[pod("job", "BE"), pod("web")])
    backed = replace(
        fake.state.back_off, taken=(0b01, 0b10), cause=ServiceWaited(fake.pods[1].reference)
    )
    snapshot = Snapshot(0, fake.view, tuple(fake.pods))
    hold, _ = holds.of(snapshot, set(), replace(fake.state, back_off=backed))
    assert hold.subject.name == "job"
    assert hold.message == (
        "it is kept off 2 of the node's CPUs, because pod default/web waited for a CPU beside "
        "batch work"
    )


def test_the_webhooks_note_is_kept_and_any_other_text_is_not():
    note = '{"version":1,"why":"no node has room"}'
    pods = [pod(n, annotations={"pumice.io/not-converted": n}) for n in (note, "[" * 9999, "x")]
    fake = Recorded(pods=pods)
    fake.run(3)
    assert fake.told() == [
        ("not-converted", "it was admitted as an ordinary pod", "no node has room")
    ]


def test_a_dry_run_holds_nobody_and_so_records_nothing():
    fake = Recorded(dry_run=True, pods=[batch_pod()], configuration=THROTTLING)
    fake.run(3, cpu=2000)
    assert fake.plan.statements and not fake.journal.entries()
