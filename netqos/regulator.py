"""One direction's counters, and the cap that they move."""

import os
import time
from collections.abc import Sequence
from contextlib import suppress

from netqos import htb
from netqos.cap import Controller, Reading, highest_cap_bps
from netqos.directions import Direction
from netqos.links import SYS_CLASS_NET
from netqos.model import Audit, Change, Rates
from netqos.netlink import Netlink


class Regulator:
    """Holds the uplink's counters open: a pread costs microseconds, a dump of links far more."""

    def __init__(self, direction: Direction, netlink: Netlink, audit: Audit, rates: Rates) -> None:
        self._direction, self._netlink, self._audit = direction, netlink, audit
        self.controller = Controller(rates)
        self.cap_in_force_bps: int | None = None
        self.due_s = 0.0
        self._fds: list[int] = []
        self._ifb_index = 0
        self._uplinks: Sequence[str] = ()

    def follow(self, ifb_index: int, uplinks: Sequence[str], rates: Rates) -> None:
        """Take up what a pass has found or built."""
        self.close()
        if (ifb_index, uplinks) != (self._ifb_index, self._uplinks):
            self.controller.observe(None)  # Totals of different devices can't be compared.
        self._ifb_index, self._uplinks = ifb_index, uplinks
        try:
            for device in uplinks:
                path = SYS_CLASS_NET / device / "statistics" / self._direction.counter
                self._fds.append(os.open(path, os.O_RDONLY))
        except OSError:  # A device has just gone: readings are unknown until the next pass.
            self.close()
        self.controller.retune(rates)
        self._set_cap(self.controller.cap_bps, "the pods, devices or rates may have changed")

    def regulate(self, now_s: float) -> bool:
        """Read the counters and move the cap. False if either failed."""
        reading = self._read()
        self.controller.observe(reading)
        if self.controller.cap_bps != self.cap_in_force_bps:
            self._set_cap(self.controller.cap_bps, "it follows online traffic")
        self.due_s = now_s + self.controller.interval_ns / 1e9
        return reading is not None and self.cap_in_force_bps is not None

    def lift(self) -> None:
        self._set_cap(highest_cap_bps(self.controller.rates), "nothing will move it any more")

    def close(self) -> None:
        while self._fds:
            os.close(self._fds.pop())

    def _read(self) -> Reading | None:
        if self._fds:
            with suppress(OSError, ValueError):
                # First, as it can wait for the kernel's lock.
                be_bytes = htb.capped_bytes(self._netlink, self._ifb_index)
                uplink_bytes = sum(int(os.pread(fd, 32, 0)) for fd in self._fds)
                return Reading(time.monotonic_ns(), uplink_bytes, be_bytes)
        return None

    def _set_cap(self, cap_bps: int, why: str) -> None:
        figures = {"cap_bps": cap_bps}
        change = Change(f"set the {self._direction.name} cap", why, figures, is_routine=True)
        try:
            self._audit(change, lambda: htb.set_cap(self._netlink, self._ifb_index, cap_bps))
            self.cap_in_force_bps = cap_bps
        except OSError:
            self.cap_in_force_bps = None
