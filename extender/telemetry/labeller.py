"""Keeps the Nodes' labels as the verdicts want them."""

import logging
from collections.abc import Callable

import numpy as np

from extender.telemetry.ownership import NodeLabels, mend
from extender.telemetry.pacing import in_turns
from extender.telemetry.verdicts import Verdicts
from extender.telemetry.writes import Writes

log = logging.getLogger(__name__)

_WRITES_IN_A_STEP = 100  # Then newer verdicts, and the statuses, get their turn.
_NODES_IN_A_TURN = 5


class Labeller:
    """Writes the labels. The event loop calls `store`, and one other thread calls the rest."""

    def __init__(self, writes: Writes, on_change: Callable[[], None]) -> None:
        self._writes, self._on_change = writes, on_change
        self._nodes: dict[str, NodeLabels] = {}
        self._changed: set[str] = set()  # By the watch.
        self._queue: dict[str, None] = {}
        self._last: Verdicts | None = None
        self._foreign: dict[str, set[str]] = {}  # By node.

    def store(self, name: str, node: NodeLabels | None) -> None:
        if node is None:
            self._nodes.pop(name, None)
        else:
            old, self._nodes[name] = self._nodes.get(name), node
            if old and (old.labels, old.record) == (node.labels, node.record):
                return
        self._changed.add(name)
        self._on_change()

    @property
    def foreign_keys(self) -> set[str]:
        """The keys that a policy wants on some node where someone else has set them."""
        return set().union(*self._foreign.values())

    def rest(self) -> None:
        """Forgets what has changed. A standby does that, and looks at every node once it leads."""
        self._last = None
        self._changed.clear()

    def step(self, verdicts: Verdicts) -> bool:
        """Writes some of the labels that are due, and tells whether work is left."""
        self._enqueue(verdicts)
        if not self._queue:
            return False
        labels, written = list(verdicts.labels), 0
        table = np.array(list(verdicts.labels.values()), bool)
        table = table.reshape(len(labels), len(verdicts.roster))
        for names in in_turns(list(self._queue), _NODES_IN_A_TURN):
            for name in names:
                if written >= _WRITES_IN_A_STEP or not self._writes.may_go_on:
                    return True
                del self._queue[name]
                self._foreign.pop(name, None)
                # A node that is not on the roster yet comes up again with the next one.
                if (row := verdicts.roster.rows.get(name)) and (known := self._nodes.get(name)):
                    wanted = dict(labels[each] for each in table[:, row].nonzero()[0].tolist())
                    written += self._mend(known, wanted, verdicts)
        return bool(self._queue)

    def _mend(self, node: NodeLabels, wanted: dict[str, str], verdicts: Verdicts) -> bool:
        patch, foreign = mend(node, wanted, verdicts.undecided, verdicts.policy_names)
        if foreign:
            self._foreign[node.name] = foreign
        if patch is None:
            return False
        if self._writes.patch(f"/api/v1/nodes/{node.name}", patch) is None:
            self._queue[node.name] = None
        elif changes := patch["metadata"]["labels"]:
            texts = (f"{k}-" if v is None else f"{k}={v}" for k, v in sorted(changes.items()))
            log.info("labelled node %s: %s", node.name, " ".join(texts))
        return True

    def _enqueue(self, verdicts: Verdicts) -> None:
        last, self._last = self._last, verdicts
        while self._changed:
            self._queue[self._changed.pop()] = None
        if last is verdicts:
            return
        differs = np.ones(len(verdicts.roster), bool)
        if last and _frame(last) == _frame(verdicts):
            differs[:] = False
            for label, nodes in verdicts.labels.items():
                differs |= nodes != last.labels[label]
        differs[0] = False
        self._queue |= dict.fromkeys(verdicts.roster.names[differs].tolist())


def _frame(verdicts: Verdicts) -> object:
    """Returns what all nodes share. While it stays, only those with a new verdict need a look."""
    return verdicts.roster, verdicts.labels.keys(), verdicts.undecided, verdicts.policy_names
