"""Chooses how the threads of BE pods give way to services, by what the kernel's scheduler does."""

from agent.model.snapshot import Kernel
from cgroups.model import Manner

# From here a kernel may preempt lazily: a service that is placed on a CPU which runs idle threads
# then waits for the next tick. A container can't see whether it does.
_LAZY_FROM = (6, 13)
# From here a waking service gains more from preempting a long slice than from idle threads.
_LONG_SLICE_FROM = (7, 3)


def manner(release: tuple[int, int], is_tuned: bool) -> Manner:
    if release >= _LONG_SLICE_FROM:
        return Manner.LONG_SLICE
    return Manner.IDLE if is_tuned or release < _LAZY_FROM else Manner.BATCH


def why_not_tuned(release: tuple[int, int], refusal: str) -> str:
    """Empty if the host's scheduler can be tuned, and that helps. `refusal` is the kernel's."""
    if manner(release, is_tuned=True) is not Manner.IDLE:
        return "on Linux {}.{} and later no tuning is known to help".format(*_LONG_SLICE_FROM)
    return refusal


def host_features(kernel: Kernel) -> frozenset[str]:
    """The scheduler features that help services beside idle threads, and harm them beside others.

    With NO_SIS_UTIL a waking thread still looks for an idle CPU on a full node. With HRTICK a
    batch thread's turn ends with its short slice, and not at the next tick.
    """
    return frozenset({"NO_SIS_UTIL", "HRTICK"} if kernel.has_slices else {"NO_SIS_UTIL"})
