"""Filter and prioritize by load."""

import time
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from extender import protocol
from extender.decoding import BadRequestError
from extender.load import weights
from extender.load.demand import demand_of
from extender.load.flights import LATE_AFTER_S, Refusal
from extender.load.picture import Picture
from extender.load.weights import Weight, weight_of
from extender.metrics import Metrics
from extender.protocol import Request
from extender.strategies.model import Candidates, Floats, Rows, Strategy
from extender.strategies.scaling import scaled
from kube.objects import Pod
from kube.text import excerpt

_LONGEST_WAIT_S: float = LATE_AFTER_S
# Sums of floats: a node that is right at the tolerance must pass.
_SLACK_PERCENT = 1e-6
_UNSURE = "node(s) may be above the load tolerance once the pods now being bound have arrived"


class LoadVerbs:
    def __init__(
        self,
        picture: Picture,
        strategy: Strategy,
        tolerances_percent: tuple[float, float],
        batch_names: Sequence[str],
        metrics: Metrics,
    ) -> None:
        self._table, self._flights = picture.table, picture.flights
        self._strategy, self._batch_names, self._metrics = strategy, batch_names, metrics
        self._tolerances = np.array(tolerances_percent, float)[:, None] + _SLACK_PERCENT
        # The scheduler counts nodes by their reason, so a reason has no figure of the node's own.
        cpu, memory = (f"above the tolerance of {each:g} percent" for each in tolerances_percent)
        self._reasons = {
            "cpu": f"node(s) had CPU load {cpu}",
            "memory": f"node(s) had memory load {memory}",
            "placements": _UNSURE,
        }

    def weigh(self, pod: Pod) -> Weight:
        """Works out what a pod adds to its node. Any thread may call it."""
        return weight_of(demand_of(pod, self._batch_names), self._strategy.load_of(pod))

    async def filter(self, body: bytes) -> bytes:
        request, weight = self._read(body)
        metadata, flights = request.pod.metadata, self._flights
        flights.end(metadata.uid)
        gives_up_at = time.monotonic() + _LONGEST_WAIT_S
        while True:
            rows = self._table.rows_of(request.names)
            hot, unsure = self._over_tolerance(rows, weight.demand.is_batch)
            if request.standing.is_essential:
                hot[:], unsure[:] = False, False
            elif (nominated := request.index_of_nominated()) is not None:
                hot[:, nominated], unsure[nominated] = False, False
            passes = ~(hot[0] | hot[1] | unsure)
            if not self._is_worth_waiting(rows, passes, unsure):
                break
            if not flights.expire(now := time.monotonic()):
                if now >= gives_up_at:
                    break
                await flights.one_ends(gives_up_at - now)
        if metadata.uid and passes.any():
            refusal = Refusal.of(request.pod)
            flights.start(metadata.uid, refusal, weight, rows[passes], time.monotonic())

        failed: dict[str, str] = {}
        causes = {"cpu": hot[0], "memory": hot[1] & ~hot[0], "placements": unsure}
        for cause, which in causes.items():
            if indexes := which.nonzero()[0].tolist():
                failed |= dict.fromkeys(
                    map(request.names.__getitem__, indexes), self._reasons[cause]
                )
                self._metrics.refusals.labels("load", cause).inc(len(indexes))
        return protocol.filter_reply(request, failed)

    async def prioritize(self, body: bytes) -> bytes:
        request, weight = self._read(body)
        if not request.names:
            return b"[]"
        uid, rows = request.pod.metadata.uid, self._table.rows_of(request.names)
        self._flights.aim(uid, None)
        scores = scaled(self._scores(request, weight, rows))
        self._flights.aim(uid, rows[scores == scores.max()])
        return protocol.priorities_reply(request.names, scores.tolist())

    def _read(self, body: bytes) -> tuple[Request, Weight]:
        request = protocol.read_request(body)
        try:
            return request, self.weigh(request.pod)
        except (ValueError, ArithmeticError) as error:
            raise BadRequestError(f"the Pod has a bad quantity: {excerpt(str(error))}") from None

    def _is_worth_waiting(
        self, rows: Rows, passes: NDArray[np.bool_], unsure: NDArray[np.bool_]
    ) -> bool:
        """Tells whether the pod would else be refused, or go to one of the few nodes left."""
        if not (doubts := np.count_nonzero(unsure)):
            return False
        is_measured = ~np.isnan(self._table.total[0, 0][rows])
        return bool(doubts >= np.count_nonzero(passes & is_measured))

    def _over_tolerance(
        self, rows: Rows, is_batch: bool
    ) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Returns the nodes over it for each resource, and the other nodes that may be."""
        table = self._table
        known = self._judged(table.placed, is_batch, with_reading=True)
        hot = (known > self._tolerances).take(rows, axis=1)
        if not self._flights:
            return hot, np.zeros(len(rows), bool)
        over = known + self._judged(table.possible, is_batch, with_reading=False) > self._tolerances
        return hot, (over[0] | over[1])[rows] & ~(hot[0] | hot[1])

    def _judged(self, sums: Floats, is_batch: bool, with_reading: bool) -> Floats:
        """Returns the load to judge. Batch work does not count where the agent fills its node."""

        def load(counts_batch: bool) -> Floats:
            added = self._added(sums, counts_batch, False)
            return added + self._measured(counts_batch)[0] if with_reading else added

        if is_batch and self._table.is_filled.any():
            return np.where(self._table.is_filled, load(False), load(True))
        return load(is_batch)

    def _scores(self, request: Request, weight: Weight, rows: Rows) -> Floats:
        table, demand = self._table, weight.demand
        pods = table.placed + table.likely if self._flights else table.placed
        if demand.is_batch and not np.isnan(room := table.room.take(rows, axis=1)).all():
            # Where it is least likely to be evicted. Nodes without an agent have no room to show.
            load = (
                pods[weights.ONLINE] + pods[weights.BATCH] + np.array(demand.load, float)[:, None]
            )
            room -= (load * table.percent_per_unit).take(rows, axis=1)
            return np.asarray(np.clip(50 + np.fmin(room[0], room[1]) / 2, 0, 100))
        now, mean, deviation = self._measured(demand.is_batch).take(rows, axis=2)
        added = self._added(pods, demand.is_batch, True).take(rows, axis=1)
        candidates = Candidates(
            request.names,
            rows,
            table.capacity.take(rows, axis=1),
            table.allocatable.take(rows, axis=1),
            pods[weights.REQUESTS].take(rows, axis=1),
            pods[weights.LIMITS].take(rows, axis=1),
            now + added,
            mean + added,
            deviation,
        )
        return self._strategy.scores(request.pod, demand, candidates)

    def _measured(self, is_batch: bool) -> Floats:
        """Returns the readings. For an online pod they omit the batch work that would give way."""
        return self._table.total if is_batch else self._table.online

    def _added(self, sums: Floats, is_batch: bool, as_scored: bool) -> Floats:
        """Returns the load of pods that no reading shows yet, in percent."""
        table = self._table
        online, batch = (
            (weights.SCORED_ONLINE, weights.SCORED_BATCH)
            if as_scored
            else (weights.ONLINE, weights.BATCH)
        )
        batch_load = sums[batch] if is_batch else sums[batch] * table.counts_batch
        return (sums[online] + batch_load) * table.percent_per_unit
