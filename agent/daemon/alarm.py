"""What the loop sleeps on."""

import contextlib
import os
import select


class Alarm:
    """`ring` is safe to call from any thread and from a signal handler."""

    def __init__(self) -> None:
        self._descriptor = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)

    def ring(self) -> None:
        os.eventfd_write(self._descriptor, 1)

    def wait(self, timeout_s: float, also: int | None = None) -> bool:
        """True if it rang. Also returns when the descriptor `also` is readable, or on timeout."""
        poller = select.poll()
        for descriptor in (self._descriptor, also):
            if descriptor is not None:
                poller.register(descriptor, select.POLLIN)
        poller.poll(max(0, timeout_s) * 1000)
        with contextlib.suppress(BlockingIOError):
            return os.eventfd_read(self._descriptor) > 0
        return False
