"""What a pass over the datapath achieved, or why it failed."""

import errno
from dataclasses import dataclass, field

from netqos.directions import Direction
from netqos.links import Link
from netqos.model import Rates
from netqos.queues import Queue
from netqos.tc import RefusedError
from netqos.uplinks import Uplinks

_MISSING_FEATURE = (errno.ENOENT, errno.EOPNOTSUPP)
_NO_PERMISSION = (errno.EPERM, errno.EACCES)
_SHORTAGES = (errno.ENOMEM, errno.ENOBUFS, errno.ENOSPC, errno.EBUSY, errno.EINTR)


@dataclass
class Applied:
    capped: dict[str, frozenset[Direction]] = field(default_factory=dict)  # By UID.
    veths: dict[str, Link] = field(default_factory=dict)  # Of the pods that are shaped on them.
    skipped: dict[str, str] = field(default_factory=dict)
    problem: str | None = None
    # A step was refused. Undoing it raised events, which must not set off the next try.
    refused: bool = False
    # The refusal is not one that passes by itself, so there is no hurry to try again.
    is_lasting: bool = False
    # Why the journal could not record a change, which therefore waits.
    journal_failure: str | None = None
    # Something is left to do, and is worth trying again soon.
    unfinished: bool = False
    queues: dict[Direction, list[Queue]] = field(default_factory=dict)
    # Some pod's rules do not know the node's newest pods yet.
    is_lagging: bool = False
    stranded: frozenset[str] = frozenset()  # As in the status.
    rates: Rates | None = None
    nftables_devices: frozenset[str] = frozenset()
    # The identities of the veths that have no address behind them.
    bare_veths: frozenset[int] = frozenset()
    uplinks: Uplinks = field(default_factory=Uplinks)


def lost_a_race(error: OSError) -> bool:
    """Something changed under the pass, such as a veth that vanished. The next one will see it."""
    return error.errno in (errno.EAGAIN, errno.EEXIST, errno.ENODEV)


def will_last(error: Exception) -> bool:
    """The kernel lacks a feature or the agent a permission, unlike a full disk or a shortage."""
    if isinstance(error, RefusedError):
        return error.errno not in _SHORTAGES
    return isinstance(error, OSError) and error.errno in _NO_PERMISSION


def explain(error: Exception) -> str:
    if not isinstance(error, OSError):
        return f"shaping failed: {error!r}"
    reason = error.strerror or str(error)
    if error.errno in _NO_PERMISSION:
        return f"shaping needs CAP_NET_ADMIN: {reason}"
    if isinstance(error, RefusedError) and error.errno in _MISSING_FEATURE:
        return f"this kernel lacks a feature that shaping needs: {reason}"
    return f"shaping failed: {reason}"
