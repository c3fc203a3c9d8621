"""What the shaper's thread does, and when: passes over the datapath, cap moves and checks."""

import math
import os
import select
import time
from contextlib import suppress
from dataclasses import replace

from netqos import htb, nftables
from netqos.applied import Applied, explain, lost_a_race
from netqos.bypass import BypassWatch
from netqos.datapath import Hints, Means, anything_left, reconcile
from netqos.directions import DIRECTIONS, EGRESS, Direction
from netqos.interiors import NEIGHBOURS_LAG_S, Interiors
from netqos.model import Audit, Journal, Processes, Shaping, Status
from netqos.netlink import Events, Netlink
from netqos.pace import Pace
from netqos.regulator import Regulator
from netqos.tc import Tc

# For what raises no event: tcx programs, and addresses that change inside a pod.
_RESYNC_S = 60.0
_RETRY_LASTING_S = 60.0
# Shaping is back within 10 s of the end of a fault, with time to spare for the pass.
_RETRY_FAILED_S = 4.0
_RETRY_UNFINISHED_S = 1.0
# Starting a pod raises a burst of events; one pass serves them all.
_PASS_GAP_S = 0.1
_BYPASS_CHECK_S = 1.0
_CNI_FIRST_S = 2.0
_RETRY_STRANDED_S = 10.0
# Waking costs more than reading, so a reading that is nearly due shares the wake-up.
_EARLY_SHARE = 0.5


class Worker:
    """The sockets, counters and deadlines of the thread."""

    def __init__(self, journal: Journal, audit: Audit, processes: Processes) -> None:
        self._journal, self._audit = journal, audit
        self._interiors = Interiors(audit, processes)
        self._blindness: str | None = None
        self._wanted: Shaping | None = None
        self._outcome = Applied()
        self._netlink: Netlink | None = None
        self._events: Events | None = None
        self._ruleset_events: nftables.RulesetEvents | None = None
        self._regulators: dict[Direction, Regulator] = {}
        self._bypasses, self._pace = BypassWatch(), Pace()
        # The regulators whose cap binds some pod. Replaced whole, as other threads read it.
        self._effective: dict[str, Regulator] = {}
        self._annotated_at_s: dict[str, float] = {}
        self._woken = False
        self._passed_at_s = -math.inf
        self._pass_due_s = 0.0
        self._check_due_s = math.inf

    def rates_now(self) -> tuple[dict[str, int], dict[str, int]]:
        """The caps in force and the online rates, by direction. Safe from any thread."""
        caps_bps, online_bps = {}, {}
        for name, regulator in self._effective.items():
            if (cap_bps := regulator.cap_in_force_bps) is not None:
                caps_bps[name] = cap_bps
                if (rate_bps := regulator.controller.online_bps) is not None:
                    online_bps[name] = rate_bps
        return caps_bps, online_bps

    def step(self, wanted: Shaping | None) -> Status | None:
        """Do what is due. Returns the status if it may have changed."""
        if wanted and not wanted.targets:
            wanted = None
            Tc.preload()
        news, self._woken = self._woken, False
        if wanted is not self._wanted and wanted != self._wanted:
            # Another set of pods won't give the kernel a feature that it lacks.
            self._pass_due_s = self._pass_due_s if wanted and self._outcome.refused else 0.0
        self._wanted = wanted
        if time.monotonic() >= self._pass_due_s:
            self._pass()
            self._pace.excuse()
            news = True
        now_s = time.monotonic()
        for regulator in self._regulators.values():
            early_s = _EARLY_SHARE * regulator.interval_s
            if now_s >= regulator.due_s - early_s and not regulator.regulate(now_s):
                self._interiors.distrust()
                self._pass_soon(_RETRY_UNFINISHED_S)
        if now_s >= self._check_due_s and self._netlink and self._outcome.rates:
            # A pod has up to two queues of its own in a direction.
            has_changed = self._bypasses.check(
                self._netlink, 2 * htb.queue_bytes(self._outcome.rates)
            )
            if has_changed or self._interiors.any_has_moved():
                self._pass_soon(_PASS_GAP_S)
            news |= has_changed or self._why_blind() != self._blindness
            self._check_due_s = now_s + _BYPASS_CHECK_S
        return self._status() if news else None

    def wait(self, wake_fd: int) -> None:
        poller = select.poll()
        for source in (wake_fd, self._events, self._ruleset_events):
            if source is not None:
                poller.register(source, select.POLLIN)
        now_s = time.monotonic()
        is_urgent = any(each.controller.is_giving_way for each in self._regulators.values())
        rested_s = now_s + self._pace.rest_s(now_s, time.thread_time(), is_urgent)
        readings_s = (regulator.due_s for regulator in self._regulators.values())
        left_s = min(self._pass_due_s, max(rested_s, min([self._check_due_s, *readings_s]))) - now_s
        for fd, _ in poller.poll(None if left_s == math.inf else max(0.0, left_s * 1000)):
            if fd == wake_fd:
                os.eventfd_read(wake_fd)
                self._woken = True
            elif self._ruleset_events is not None and fd == self._ruleset_events.fileno():
                self._ruleset_events.drain()
                if self._chains_changed():
                    self._pass_soon(_PASS_GAP_S)
            elif self._events is not None and self._events.drain():
                self._pass_soon(_PASS_GAP_S)

    def leave(self) -> None:
        """The low cap needs a running controller to lift it, so it must not outlive one."""
        for regulator in self._regulators.values():
            with suppress(Exception):  # The other direction's may still work.
                regulator.lift()
        self._close()

    def start_over(self, error: Exception) -> Status:
        """After an unforeseen error nothing held is trusted. A later pass reads it all again."""
        self._effective = {}
        self._outcome = Applied(problem=explain(error), refused=True)
        self._pass_due_s = time.monotonic() + _RETRY_FAILED_S
        self.leave()
        return Status(problem=self._outcome.problem)

    def _status(self) -> Status:
        outcome = self._outcome
        skipped, effective = dict(outcome.skipped), set[Direction]()
        for uid, directions in outcome.capped.items():
            veth = outcome.veths.get(uid)
            bypassed = self._bypasses.bypassed(veth) if veth else []
            effective.update(directions.difference(bypassed) & self._regulators.keys())
            if veth and bypassed:
                which = " and ".join(direction.name for direction in bypassed)
                skipped[uid] = f"its {which} traffic bypasses the tc hooks of its veth {veth.name}"
        self._blindness = self._why_blind()
        regulators = ((direction.name, self._regulators[direction]) for direction in effective)
        self._effective = {name: each for name, each in regulators if not each.blindness}
        shaped = frozenset(() if self._blindness else outcome.capped.keys() - skipped.keys())
        settled = outcome.problem is None and not (outcome.unfinished or outcome.stranded)
        return Status(
            shaped,
            skipped,
            outcome.problem,
            settled=settled,
            journal_failure=outcome.journal_failure,
            blindness=self._blindness,
            stranded=outcome.stranded,
        )

    def _why_blind(self) -> str | None:
        return next((each.blindness for each in self._regulators.values() if each.blindness), None)

    def _chains_changed(self) -> bool:
        try:
            return nftables.ingress_devices() != self._outcome.nftables_devices
        except OSError:
            return True

    def _pass_soon(self, gap_s: float) -> None:
        if not self._outcome.refused:
            self._pass_due_s = min(self._pass_due_s, self._passed_at_s + gap_s)

    def _pass(self) -> None:
        retry_s, veths_before = _RETRY_UNFINISHED_S, self._outcome.bare_veths
        try:
            self._outcome = self._reconcile()
            self._start_regulating()
        except OSError as error:
            # Filters may be left, so this is retried soon and the IFBs stay under control.
            self._outcome = replace(self._outcome, refused=False, unfinished=True)
            if lost_a_race(error):
                retry_s = _PASS_GAP_S
            else:
                self._outcome = replace(self._outcome, capped={}, problem=explain(error))
        self._passed_at_s = time.monotonic()
        if self._outcome.unfinished and not self._outcome.refused:
            self._pass_due_s = self._passed_at_s + retry_s
        elif self._wanted is None or self._outcome.refused:
            self._close()
            retry_s = _RETRY_LASTING_S if self._outcome.is_lasting else _RETRY_FAILED_S
            self._pass_due_s = self._passed_at_s + retry_s if self._wanted else math.inf
        else:
            # A new veth gets its address a moment later, with no event on this side.
            awaited = self._outcome.bare_veths - veths_before
            rest_s = NEIGHBOURS_LAG_S if self._outcome.is_lagging else _RESYNC_S
            self._pass_due_s = self._passed_at_s + (retry_s if awaited else rest_s)
        if self._outcome.stranded:
            self._pass_due_s = min(self._pass_due_s, self._passed_at_s + _RETRY_STRANDED_S)

    def _reconcile(self) -> Applied:
        if self._wanted is None and self._netlink is None and not anything_left(self._journal):
            return Applied()
        self._netlink = self._netlink or Netlink()
        if self._wanted is not None:
            self._events = self._events or Events()
            with suppress(OSError):  # No nftables, or no permission, which the pass will report.
                self._ruleset_events = self._ruleset_events or nftables.RulesetEvents()
        means = Means(self._netlink, self._journal, self._audit, self._interiors)
        return reconcile(means, self._wanted, self._hints())

    def _hints(self) -> Hints:
        now_s, targets = time.monotonic(), self._wanted.targets if self._wanted else ()
        self._annotated_at_s = {
            each.uid: self._annotated_at_s.get(each.uid, now_s)
            for each in targets
            if EGRESS.name in each.annotated
        }
        return Hints(
            {uid for uid, veth in self._outcome.veths.items() if self._bypasses.bypassed(veth)},
            {uid for uid, at_s in self._annotated_at_s.items() if now_s - at_s < _CNI_FIRST_S},
        )

    def _start_regulating(self) -> None:
        outcome = self._outcome
        self._bypasses.follow(outcome.veths.values())
        if outcome.rates is None or not outcome.queues:
            self._stop_regulating()
            return
        for direction in DIRECTIONS:
            if queues := outcome.queues.get(direction):
                if direction not in self._regulators:
                    self._regulators[direction] = Regulator(direction, self._audit, outcome.rates)
                self._regulators[direction].follow(queues, outcome.uplinks, outcome.rates)
            elif regulator := self._regulators.pop(direction, None):
                regulator.close()
        self._check_due_s = min(self._check_due_s, time.monotonic())

    def _stop_regulating(self) -> None:
        while self._regulators:
            self._regulators.popitem()[1].close()
        self._check_due_s = math.inf

    def _close(self) -> None:
        self._stop_regulating()
        self._interiors.close()
        sockets = (self._netlink, self._events, self._ruleset_events)
        self._netlink = self._events = self._ruleset_events = None
        for held in sockets:
            if held is not None:
                held.close()
