"""Undoes everything on one node, with no agent running."""

import time
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import msgspec

from agent.apply import node_diff
from agent.apply.audit import Audit, write_to_log
from agent.apply.node_writer import write_node
from agent.daemon.settings import Settings, SettingsError, connect, state_lock
from agent.daemon.tick import Tick
from agent.model.node import NodeView
from agent.model.plan import Plan
from agent.model.statement import Result, Statement
from agent.model.workload import users_of
from agent.observe.cluster import ClusterView
from agent.observe.pod_list import list_pods
from agent.store.last_config import LastConfig
from agent.store.ledger import Ledger, read_boot_id
from kube.client import Api, ApiError
from kube.decoding import decode
from kube.objects import Metadata, Node

_TIMEOUT_S = 15
_PAUSE_S = 0.2


@dataclass
class Cleaned:
    node: str
    changes: list[str] = field(default_factory=list)
    remaining_resources: list[str] = field(default_factory=list)
    blocking_pods: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    @property
    def clean(self) -> bool:
        return not (self.remaining_resources or self.problems)


def clean_up(settings: Settings) -> Cleaned:
    if not state_lock(settings.state_dir).try_acquire():
        raise SettingsError(
            f"an agent is running on {settings.state_dir}, and would put everything back; "
            "stop it first, or remove the node's labels and let it clean up"
        )
    outcome = Cleaned(settings.node_name)
    cluster = _PolledCluster(settings, outcome.problems)

    def note(statement: Statement) -> None:
        if not statement.is_standing_warning:  # What still stands in the end is among the problems.
            write_to_log(statement)
        if statement.target and statement.result is Result.DONE:
            outcome.changes.append(statement.heading)

    # No agent will stay to remove batch limits later, so they go too.
    options = replace(settings.options, supported=frozenset())
    ledger = Ledger(settings.state_dir, read_boot_id())
    tick = Tick(
        replace(settings, options=options, write_jitter_s=0), ledger, cluster.audited, [note]
    )
    deadline = time.monotonic() + _TIMEOUT_S
    try:
        while (
            unfinished := _one_tick(tick, cluster, ledger, outcome)
        ) and time.monotonic() < deadline:
            time.sleep(_PAUSE_S)
    finally:
        tick.live.finish()
    outcome.problems += unfinished
    if outcome.clean:
        LastConfig(settings.state_dir).discard()
    return outcome


def _one_tick(tick: Tick, cluster: "_PolledCluster", ledger: Ledger, outcome: Cleaned) -> list[str]:
    """Returns what is still to do."""
    insight = tick.run(time.monotonic(), view := cluster.view(), is_cleaning_up=True)
    assert insight and insight.plan, "the view always has a Node"
    outcome.remaining_resources = list(insight.plan.node.stored.published)
    outcome.blocking_pods = users_of(outcome.remaining_resources, view.pods)
    seen = insight.observation
    # A failed reading matters only where it hides cgroups that have something to undo.
    harmless = (
        *insight.plan.statements,
        *(seen.warnings if seen.tree or not ledger.pods() else ()),
    )
    unfinished = [f"{n.subject}: {n.message}" for n in insight.warnings() if n not in harmless]
    if not unfinished and (seen.snapshot.has_local_changes or not ledger.is_empty):
        unfinished.append("cgroups or tc still hold changes")
    if cluster.api and node_diff.patches(insight.plan.node):
        unfinished.append("the Node keeps changing")
    return unfinished


class _PolledCluster:
    """Reads and writes the API server in the caller's thread, and goes on without it if need be."""

    def __init__(self, settings: Settings, problems: list[str]) -> None:
        self._settings, self._problems = settings, problems
        self._audit = Audit(())
        self.api: Api | None = None
        try:
            self.api = connect(settings.kubeconfig)
        except SettingsError as error:
            self._go_on_without_api(error)

    def audited(self, audit: Audit) -> Self:
        if not audit.dry_run:
            self._audit = audit
        return self

    def view(self) -> ClusterView:
        name, batch_names = self._settings.node_name, self._settings.options.batch_names
        if self.api:
            try:
                node = NodeView.of(decode(self.api.get(f"/api/v1/nodes/{name}"), Node))
                pods = list_pods(self.api, name, batch_names)
            except (ApiError, msgspec.DecodeError) as error:
                self._go_on_without_api(error)
            else:
                if pods.unreadable:  # Such a pod may need the batch resources.
                    self._go_on_without_api(pods.unreadable[0])
                return ClusterView(node, tuple(pods.items))
        return ClusterView(NodeView.of(Node(Metadata(name))), ())

    def submit(self, plan: Plan, writes_node: bool) -> None:
        try:
            if self.api and writes_node:
                write_node(
                    self.api, self._audit, plan.node, partial(msgspec.json.decode, type=Node)
                )
        except ApiError as error:
            self._go_on_without_api(error)

    def _go_on_without_api(self, cause: object) -> None:
        """The ledger is enough for cgroups and tc."""
        self.api = None
        self._problems.append(f"the Node object was not cleaned: {cause}")
