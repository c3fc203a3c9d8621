"""Undoes everything on one node, with no agent running."""

import time
from dataclasses import dataclass, field, replace
from functools import partial

import msgspec

from agent.apply import node_diff
from agent.apply.audit import Audit
from agent.apply.cgroup_writer import CgroupWriter
from agent.apply.network import NetworkWriter
from agent.apply.node_writer import write_node
from agent.daemon.settings import Settings, SettingsError, connect
from agent.model.node import NodeView
from agent.model.workload import Workload, with_placeholders
from agent.observe.interest import Interest
from agent.observe.observer import Observer
from agent.observe.pod_list import list_pods
from agent.policy import release
from agent.serve.metrics import Metrics
from agent.store.last_config import LastConfig
from agent.store.ledger import Ledger, read_boot_id
from agent.store.lock import StateLock
from kube.client import Api, ApiError
from kube.decoding import decode
from kube.objects import Metadata, Node

_TIMEOUT_S = 15
_PAUSE_S = 0.2


@dataclass
class Outcome:
    node: str
    changes: list[str] = field(default_factory=list)
    remaining_resources: list[str] = field(default_factory=list)
    blocking_pods: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    @property
    def clean(self) -> bool:
        return not (self.remaining_resources or self.problems)


def clean_up(settings: Settings) -> Outcome:
    if not StateLock(settings.state_dir).try_acquire():
        raise SettingsError(
            f"an agent is running on {settings.state_dir}, and would put everything back; "
            "stop it first, or remove the node's labels and let it clean up"
        )
    cleaner = _Cleaner(settings)
    deadline = time.monotonic() + _TIMEOUT_S
    try:
        while (unfinished := cleaner.one_pass()) and time.monotonic() < deadline:
            time.sleep(_PAUSE_S)
    finally:
        cleaner.network.shaper.stop()
    cleaner.outcome.problems += unfinished
    if cleaner.outcome.clean:
        LastConfig(settings.state_dir).discard()
    return cleaner.outcome


class _Cleaner:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.outcome = Outcome(settings.node_name)
        self._ledger = Ledger(settings.state_dir, read_boot_id())
        self._observer = Observer(settings.host, include_system_usage=False)
        metrics = Metrics(settings.node_name)
        self._audit = Audit(metrics, dry_run=False, on_change=self.outcome.changes.append)
        self._cgroups = CgroupWriter(self._ledger, self._audit)
        self.network = NetworkWriter(self._ledger, self._audit, metrics, lambda: None)
        self._api: Api | None = None
        try:
            self._api = connect(settings.kubeconfig)
        except SettingsError as error:
            self._go_on_without_api(error)

    def one_pass(self) -> list[str]:
        """Returns what is still to do."""
        node, pods = self._fetch()
        observer, recorded = self._observer, self._ledger.pods()
        snapshot = replace(
            observer.snapshot(
                time.monotonic(),
                node,
                with_placeholders(pods, recorded.keys()),
                recorded,
                Interest(online_cgroups=True),
            ),
            has_local_changes=not self._ledger.is_empty or self.network.has_changes,
        )
        plan = release.plan(snapshot, self._settings.options, stays=False)
        notices = self.network.apply(snapshot, plan)
        if observer.tree:
            notices += self._cgroups.apply(observer.tree, snapshot, plan, observer.directories)
        elif recorded:
            notices += observer.notices(node)
        remaining = plan.node.stored.published
        self.outcome.remaining_resources = list(remaining)
        self.outcome.blocking_pods = release.blocking_pods(pods, remaining)

        unfinished = [f"{notice.subject}: {notice.message}" for notice in notices]
        if not unfinished and (snapshot.has_local_changes or not self._ledger.is_empty):
            unfinished.append("cgroups or tc still hold changes")
        if self._api and node_diff.patches(plan.node):
            unfinished.append("the Node keeps changing")
            try:
                write_node(
                    self._api, self._audit, plan.node, partial(msgspec.json.decode, type=Node)
                )
            except ApiError as error:
                self._go_on_without_api(error)
        return unfinished

    def _fetch(self) -> tuple[NodeView, tuple[Workload, ...]]:
        name, batch_names = self._settings.node_name, self._settings.options.batch_names
        if self._api:
            try:
                node = NodeView.of(decode(self._api.get(f"/api/v1/nodes/{name}"), Node))
                pods = list_pods(self._api, name, batch_names)
            except (ApiError, msgspec.DecodeError) as error:
                self._go_on_without_api(error)
            else:
                if pods.unreadable:  # Such a pod may need the batch resources.
                    self._go_on_without_api(pods.unreadable[0])
                return node, tuple(pods.items)
        return NodeView.of(Node(Metadata(name))), ()

    def _go_on_without_api(self, cause: object) -> None:
        """The ledger is enough for cgroups and tc."""
        self._api = None
        self.outcome.problems.append(f"the Node object was not cleaned: {cause}")
