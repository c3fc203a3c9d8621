"""The order of writes, on deeper trees than the cgroup contract tries on real kernels."""

import math

from hypothesis import given, settings
from hypothesis import strategies as st

from cgroups.knobs import Knob
from cgroups.model import UNLIMITED, Group
from cgroups.ordering import Write, in_safe_order

PATHS = ("", "a", "a/container", "b", "b/container")
seeded = settings(derandomize=True, deadline=None, max_examples=100)


def ceiling(state, path):
    """The tightest quota above a group."""
    above = (state[p, Knob.QUOTA] for p in PATHS if p != path and path.startswith(p))
    return min((quota for quota in above if quota != UNLIMITED), default=math.inf)


def v1_accepts(state):
    return all(
        state[path, Knob.QUOTA] == UNLIMITED
        or state[path, Knob.BURST] <= state[path, Knob.QUOTA] <= ceiling(state, path)
        for path in PATHS
    )


@st.composite
def states(draw):
    state = {}
    for path in PATHS:
        quota = min(draw(st.integers(0, 9)) * 1000 or UNLIMITED, ceiling(state, path))
        burst = draw(st.integers(0, 9)) * 1000
        state[path, Knob.QUOTA] = quota
        state[path, Knob.BURST] = burst if quota == UNLIMITED else min(burst, quota)
    return state


def writes_between(old, new):
    def group(path):
        return Group(path, None, 100_000, {k: value for (p, k), value in old.items() if p == path})

    return [Write(group(p), k, value, "") for (p, k), value in new.items() if value != old[p, k]]


@seeded
@given(states(), states(), st.data())
def test_every_step_between_two_valid_states_is_valid(old, new, data):
    state = dict(old)
    for write in in_safe_order(data.draw(st.permutations(writes_between(old, new)))):
        state[write.group.path, write.knob] = write.value
        assert v1_accepts(state)
    assert state == new


@seeded
@given(st.sampled_from([UNLIMITED, 2**30]), st.data())
def test_an_older_agents_clamp_is_lifted_before_the_kernel_may_kill(own_limit, data):
    limit, wait = ("", Knob.MEMORY_LIMIT), ("", Knob.OOM_WAIT)
    state, wanted = {limit: 2**20, wait: 1}, {limit: own_limit, wait: 0}
    for write in in_safe_order(data.draw(st.permutations(writes_between(state, wanted)))):
        state[write.group.path, write.knob] = write.value
        assert state[wait] or state[limit] == own_limit
    assert state == wanted
