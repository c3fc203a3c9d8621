"""Turns a pod's clamp into the processes to stop and, once it has come to that, a memory limit."""

from agent.model.plan import PodSettings, Setting, Signals
from agent.policy.cgroup.inputs import PodInput
from cgroups.knobs import Knob
from cgroups.model import UNLIMITED, is_tighter, memory_limit_bytes

_POD_LIMIT = ("", Knob.MEMORY_LIMIT)


def settings(given: PodInput, planned: PodSettings) -> PodSettings:
    """A lower limit of the pod's own stays."""
    if given.clamp is None:
        return {}
    (clamp, reason), own, limits = given.clamp, planned.get(_POD_LIMIT), given.pod.limits
    if clamp.limited_at is None or (own and not is_tighter(clamp.limit_bytes, own.value)):
        return {}
    native = memory_limit_bytes(limits.pod.native.memory_limit if limits else None)
    why = f"it kept growing; {reason}"
    return {_POD_LIMIT: Setting(clamp.limit_bytes, why, native, is_maximum=True)}


def signals(given: PodInput) -> Signals:
    if given.clamp is None:
        return Signals()
    clamp, reason = given.clamp
    own = (g.values.get(Knob.MEMORY_LIMIT, UNLIMITED) for g in given.cgroups.groups if not g.path)
    has_landed = not is_tighter(clamp.limit_bytes, next(own, UNLIMITED))
    is_limited = clamp.limited_at is not None and has_landed
    return Signals(frozenset() if is_limited else clamp.stopped, clamp.killed, reason)
