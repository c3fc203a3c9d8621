"""How many cores batch work gets, on a model of how services' waits depend on that."""

import random
from itertools import groupby

import pytest

from agent.model.snapshot import Cores, Kernel, Snapshot, Usage, Wait, Waits
from agent.policy.cpu import core_order
from agent.policy.cpu.back_off import Blame
from agent.policy.options import Options
from cgroups import cpus
from cgroups.knobs import Knob
from tests.unit.builders import FakeClockNode, batch_pod, config, group, groups, node, pod

EIGHT = Cores(0xFF, 0xFF, (tuple(1 << n for n in range(8)),))
# The wait in percent, by how many cores are taken. Where batch threads do not look idle, services
# crowd on to a few taken cores.
IDLE = (9, 7, 5.5, 3.5, 2, 1.2, 0.6, 0.3)
CROWDING = (20, 60, 55, 45, 20, 7, 1.5, 0.5)


class Machine(FakeClockNode):
    def __init__(self, curve, online=2500, batch=4000, release=(6, 12), **settings):
        pods, settings = [pod("web"), batch_pod("job", 100)], {"maxWaitPercent": 5} | settings
        super().__init__(node(), pods, config(cpuQosConfig=settings), Options(policy="fill"))
        self.curves, self.online, self.batch = {"web": curve}, online, batch
        self.kernel, self.waits, self.history = Kernel(release=release), Waits(-5, {}), []
        self.noise = lambda: 1

    def live(self, seconds):
        for _ in range(seconds):
            backed, waits = self.state.back_off, {}
            if is_read := self.now >= backed.next_reading_at:
                for uid, curve in self.curves.items():
                    waited = 10 * min(99, curve[len(backed.taken)] * self.noise())
                    waits[uid] = Wait(
                        self.waits.measured_at, self.now, 1000 - waited, waited, waited
                    )
                self.waits = Waits(self.now, waits)
            seen = {
                "cgroups": {"job": groups(group(), group("main"), uid="job")},
                "kernel": self.kernel,
                "waits": self.waits,
                "cores": EIGHT if is_read or backed.taken else None,
            }
            used = {} if self.online is None else {"cpu": self.online + self.batch}
            usage = Usage(self.now, used, {"job": {"cpu": self.batch}})
            self.decide(Snapshot(self.now, self.view, tuple(self.pods), usage, **seen))
            self.history.append(len(self.state.back_off.taken))
        return self

    @property
    def batch_cpus(self):
        found = self.plan.cgroups["job"].settings.get(("", Knob.CPUS))
        return found and cpus.listed(found.value)

    @property
    def cause(self):
        return self.state.back_off.causes.get("web")

    def rests(self):
        """The counts that lasted longer than a trial."""
        return {count for count, spell in groupby(self.history) if len(list(spell)) > 4}


def test_it_rests_at_the_fewest_cores_that_keep_the_wait_within_the_bound():
    machine = Machine(IDLE).live(500)
    assert (set(machine.history), machine.batch_cpus, machine.cause) == ({3}, "3-7", None)
    assert Machine(IDLE, maxWaitPercent=1).live(100).rests() == {6}


def test_it_steps_over_the_counts_at_which_services_crowd():
    machine = Machine(CROWDING, release=(6, 18)).live(500)
    assert set(machine.history) == {5, 6} and machine.rests() == {6}


def test_each_failed_trial_puts_the_next_one_off_for_twice_as_long():
    history = Machine(CROWDING, release=(6, 18)).live(590).history
    spells = [len(list(spell)) for count, spell in groupby(history) if count == 6]
    assert [round(each / 30) for each in spells[1:5]] == [1, 2, 4, 8]


@pytest.mark.parametrize(
    ("machine", "cause"),
    [
        (Machine([4] * 8), None),
        (Machine(IDLE, maxWaitPercent=10), None),
        (Machine([30] * 8, batch=5), Blame.OTHER),
        (Machine(IDLE, backOff=False), Blame.UNCHECKED),
        (Machine(IDLE, online=None), Blame.UNCHECKED),
    ],
    ids=["a short wait", "a higher bound", "hardly any batch work", "off", "a failed reading"],
)
def test_nothing_is_taken(machine, cause):
    machine.live(500)
    assert (machine.cause, set(machine.history)) == (cause, {0})


@pytest.mark.parametrize("curve", [[30] * 8, (20, 60, 60, 55, 50, 40, 30, 25)])
def test_all_cores_go_back_if_taking_them_does_not_help(curve):
    machine = Machine(curve).live(590)
    assert machine.rests() == {0} and machine.cause is Blame.OTHER
    assert sum(map(bool, machine.history)) <= 8


def test_no_core_is_kept_for_the_part_of_a_wait_that_is_the_pods_own():
    machine = Machine([12 + 3 * each for each in IDLE]).live(500)
    assert machine.history[-1] in (4, 5) and machine.cause is Blame.OTHER
    assert machine.state.back_off.own["web"].percent == pytest.approx(12.9)


def test_a_pod_that_nothing_helps_does_not_hide_one_that_batch_work_hurts():
    machine = Machine(IDLE)
    machine.pods.append(pod("crowded"))
    machine.curves["crowded"] = [40] * 8
    assert machine.live(100).history[-1] == 3
    assert "default/" in str(machine.state.back_off.cause)


@pytest.mark.parametrize("start", range(100, 105))
def test_a_step_in_load_is_answered_within_ten_seconds(start):
    machine = Machine(IDLE).live(start)
    machine.online, machine.curves["web"] = 4400, (25, 22, 19, 16, 12, 8, 4, 2)
    assert machine.live(10).history[-1] >= 6


def test_all_cores_go_back_soon_after_the_load_has_gone():
    machine = Machine(CROWDING, release=(6, 18)).live(200)
    machine.online, machine.curves["web"] = 800, (2, 30, 20, 10, 6, 4, 3.5, 3)
    assert machine.live(6).history[-1] == 0 and machine.batch_cpus is None


@pytest.mark.parametrize("seed", range(40))
def test_it_never_rests_where_the_wait_is_over_the_bound_and_worse_than_with_no_core(seed):
    rng = random.Random(seed)
    machine = Machine(IDLE, release=rng.choice([(6, 12), (6, 18)]))
    for online in (2500, 4400, 1000, 5500):
        curve = [rng.choice([1, 4, 8, 20, 50]) for _ in range(8)]
        machine.online, machine.curves["web"] = online, curve
        machine.live(30).history.clear()
        assert all(curve[n] <= max(5, curve[0]) for n in machine.live(300).rests()), curve


def test_noise_does_not_drive_the_count_away():
    machine, rng = Machine(IDLE), random.Random(1)
    machine.noise = lambda: rng.lognormvariate(0, 0.25)
    history = machine.live(3000).history
    assert 2.8 < sum(history) / len(history) < 4.2
    assert sum(IDLE[count] for count in history) / len(history) < 4


def test_the_offer_follows_the_cores_that_batch_work_keeps():
    assert Machine([1] * 8).live(60).offer == 5500
    machine = Machine(IDLE).live(60)
    assert machine.offer == 5500 * 63 // 100
    machine.curves["web"] = [1] * 8
    assert machine.live(30).offer == 5500


def test_a_pause_gives_every_core_back():
    machine = Machine(IDLE).live(20)
    machine.config = config(modeConfig={"pause": True})
    assert machine.live(1).batch_cpus is None and set(machine.live(100).history[20:]) == {0}


def test_cores_come_from_the_cache_domains_in_which_services_waited():
    cores = Cores(0xFF, 0xFF, ((0x1, 0x2, 0x4, 0x8), (0x10, 0x20, 0x40, 0x80)))
    assert core_order.extended((), 5, cores, waited_on=0x40) == (0x40, 0x10, 0x20, 0x80, 0x1)
    assert core_order.extended((0x1,), 4, cores, waited_on=0x21) == (0x1, 0x20, 0x2, 0x10)


def test_batch_work_keeps_a_core_when_kubelet_gives_its_last_one_to_a_pod():
    assert core_order.still_shared((0x1, 0x2, 0x4), Cores(0xF, 0x7, ((0x1, 0x2, 0x4),))) == (
        0x1,
        0x2,
    )


@pytest.mark.parametrize("text", ["0", "0-3", "1,3-4,70-191"])
def test_cpu_lists_are_read_and_written_as_the_kernel_has_them(text):
    assert cpus.listed(cpus.parse(f"{text}\n")) == text


def test_cores_are_read_with_their_siblings_and_by_cache(tmp_path, monkeypatch):
    for cpu in range(8):
        files = {
            "topology/thread_siblings_list": f"{cpu % 4},{cpu % 4 + 4}",
            "cache/index0/shared_cpu_list": f"{cpu % 4},{cpu % 4 + 4}",
            "cache/index3/shared_cpu_list": "0-1,4-5" if cpu % 4 < 2 else "2-3,6-7",
        }
        for name, text in files.items():
            (path := tmp_path / f"cpu{cpu}" / name).parent.mkdir(parents=True)
            path.write_text(f"{text}\n")
    monkeypatch.setattr(cpus, "SYS_CPU", tmp_path)
    found = [list(map(cpus.listed, domain)) for domain in cpus.cache_domains()]
    assert found == [["0,4", "1,5"], ["2,6", "3,7"]]


def test_no_trial_crowds_services_on_to_cores_that_they_would_fill():
    machine = Machine([20, 60, 55, 45, 0.5, 0.5, 0.5, 0.5], release=(6, 18)).live(300)
    assert set(machine.history) == {4, 5, 6} and machine.history[-1] == 4


def test_no_core_is_kept_while_services_use_more_than_can_be_taken():
    machine = Machine(CROWDING, release=(6, 18)).live(20)
    machine.online, machine.batch = 7400, 600
    assert machine.history[-1] and set(machine.live(60).history[-50:]) == {0}
    assert machine.cause is Blame.OTHER
