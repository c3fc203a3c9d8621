"""What the agent relies on a cgroup tree to do. The fake and the real kernels all pass this.

A subclass gives the fixture `files`, a CgroupFiles whose tree has PARENT and CHILD, and `version`.
"""

import errno
import itertools

import pytest

from cgroups.knobs import Knob
from cgroups.model import IDLE, UNLIMITED, Group, batch_weight, memory_limit_bytes, quota_us
from cgroups.ordering import Write, in_safe_order
from cgroups.textfile import has_vanished

PARENT = "contract/kubepods"
CHILD = f"{PARENT}/podab"
CORE = {Knob.WEIGHT, Knob.QUOTA, Knob.BURST, Knob.MEMORY_LIMIT}


def value(files, directory, knob):
    return files.settings(directory, {knob})[0][knob]


def refusal(files, directory, knob, number):
    with pytest.raises(OSError) as caught:
        files.write(directory, knob, number)
    return caught.value.errno


class CgroupContract:
    def test_a_new_cgroup_is_unlimited(self, files, version):
        weight = 1024 if version == 1 else 100
        unlimited = {Knob.QUOTA: UNLIMITED, Knob.MEMORY_LIMIT: UNLIMITED}
        assert files.settings(CHILD, CORE) == (
            {Knob.WEIGHT: weight, Knob.BURST: 0, **unlimited},
            100000,
        )
        assert files.cpu_time_ns(CHILD) == files.working_set_bytes(CHILD) == 0

    @pytest.mark.parametrize("amount", [1, 1500, 123_456_789, 2**63 - 1])
    def test_every_planned_value_reads_back_the_same(self, files, version, amount):
        quota = quota_us(amount, 100_000)
        planned = {
            Knob.WEIGHT: batch_weight(amount, version),
            Knob.QUOTA: quota,
            Knob.BURST: quota,
            Knob.MEMORY_LIMIT: memory_limit_bytes(amount),
        }
        for knob, number in planned.items():
            files.write(CHILD, knob, number)
        assert files.settings(CHILD, CORE) == (planned, 100000)

    @pytest.mark.parametrize("knob", [Knob.QUOTA, Knob.MEMORY_LIMIT])
    def test_a_limit_can_be_lifted(self, files, knob):
        files.write(CHILD, knob, 2**22)
        files.write(CHILD, knob, UNLIMITED)
        assert value(files, CHILD, knob) == UNLIMITED

    def test_a_weight_takes_the_place_of_idle(self, files):
        files.write(CHILD, Knob.WEIGHT, IDLE)
        assert value(files, CHILD, Knob.WEIGHT) == IDLE
        files.write(CHILD, Knob.WEIGHT, 7)
        assert value(files, CHILD, Knob.WEIGHT) == 7

    def test_the_memory_settings_of_each_version_read_back_the_same(self, files, version):
        sizes = dict.fromkeys((Knob.MEMORY_HIGH, Knob.MEMORY_LOW, Knob.MEMORY_MIN), 2**24)
        planned = {Knob.OOM_WAIT: 1} if version == 1 else {**sizes, Knob.FROZEN: 1}
        for knob, number in planned.items():
            files.write(CHILD, knob, number)
        assert files.settings(CHILD, planned)[0] == planned

    def test_a_quota_under_a_millisecond_is_refused(self, files):
        assert refusal(files, CHILD, Knob.QUOTA, 999) == errno.EINVAL

    def test_a_burst_above_the_quota_is_refused_from_either_side(self, files):
        files.write(CHILD, Knob.BURST, 50000)
        assert refusal(files, CHILD, Knob.QUOTA, 49999) == errno.EINVAL
        files.write(CHILD, Knob.QUOTA, 50000)
        assert refusal(files, CHILD, Knob.BURST, 50001) == errno.EINVAL

    def test_only_v1_refuses_a_child_quota_above_its_parents(self, files, version):
        files.write(PARENT, Knob.QUOTA, 50000)
        files.write(CHILD, Knob.QUOTA, 50000)
        for directory, quota in ((CHILD, 60000), (PARENT, 40000)):
            if version == 1:
                assert refusal(files, directory, Knob.QUOTA, quota) == errno.EINVAL
            else:
                files.write(directory, Knob.QUOTA, quota)
                assert value(files, directory, Knob.QUOTA) == quota

    def test_a_missing_cgroup_has_no_settings_and_counts_as_vanished(self, files):
        assert files.settings(f"{PARENT}/absent", CORE)[0] == {}
        with pytest.raises(OSError) as caught:
            files.write(f"{PARENT}/absent", Knob.QUOTA, 1000)
        assert has_vanished(caught.value)

    def test_the_safe_order_leads_from_any_valid_state_to_any_other(self, files):
        quotas = (20000, 70000, UNLIMITED)
        states = [
            {
                (path, knob): quota if knob is Knob.QUOTA else max(0, quota) * bursts
                for path, quota in (("", outer), ("podab", inner))
                for knob in (Knob.QUOTA, Knob.BURST)
            }
            for outer, inner, bursts in itertools.product(quotas, quotas, (0, 1))
            if UNLIMITED in (outer, inner) or inner <= outer
        ]
        for state in itertools.chain.from_iterable(itertools.permutations(states, 2)):
            groups = {
                path: Group(path, None, 100000, files.settings(f"{PARENT}/{path}", CORE)[0])
                for path in ("", "podab")
            }
            writes = [Write(groups[path], knob, n, "") for (path, knob), n in state.items()]
            for write in in_safe_order(each for each in writes if each.value != each.old_value):
                files.write(f"{PARENT}/{write.group.path}", write.knob, write.value)
            assert {key: value(files, f"{PARENT}/{key[0]}", key[1]) for key in state} == state
