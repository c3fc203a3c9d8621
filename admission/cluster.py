"""What the webhook knows of the cluster, kept current by watches."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Generic, TypeVar
from urllib.parse import quote

import msgspec
from msgspec import Struct

from admission import karpenter
from admission.fallback import Fallback
from admission.kueue import Cohort
from admission.peers import Peers
from admission.placement import PlacedPod, claim_of, host_of
from admission.quotas import ResourceQuota
from admission.settings import Settings
from admission.vacancies import Vacancies
from admission.watchdog import Watchdog
from kube.client import Api
from kube.conversion.model import LimitItem, Priority, Surroundings
from kube.follower import Raw
from kube.names import CONVERTED_LABEL
from kube.objects import Node, Object
from kube.serving.feed import Feed

Item = TypeVar("Item")

_UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"
_BINDINGS = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings"


class _LimitSpec(Struct, frozen=True):
    limits: tuple[LimitItem, ...] | None = None


class _LimitRange(Object, frozen=True):
    spec: _LimitSpec = _LimitSpec()


class _PriorityClass(Object, frozen=True):
    value: int = 0
    global_default: bool = False
    preemption_policy: str = "PreemptLowerPriority"


class _BindingSpec(Struct, frozen=True, rename="camel"):
    validation_actions: tuple[str, ...] = ()


class _Binding(Object, frozen=True):
    spec: _BindingSpec = _BindingSpec()


class _Grouped(Generic[Item]):
    """The items of each object, by a key such as its namespace."""

    def __init__(self) -> None:
        self._keys: dict[str, str] = {}
        self._groups: defaultdict[str, dict[str, tuple[Item, ...]]] = defaultdict(dict)

    def store(self, uid: str, kept: tuple[str, tuple[Item, ...]] | None) -> None:
        if (key := self._keys.pop(uid, None)) is not None:
            del self._groups[key][uid]
            if not self._groups[key]:
                del self._groups[key]
        if kept:
            self._keys[uid], self._groups[kept[0]][uid] = kept

    def of(self, key: str) -> list[Item]:
        return [each for items in self._groups.get(key, {}).values() for each in items]


class Cluster:
    """Make it in the event loop, which alone reads it."""

    def __init__(self, api: Api, settings: Settings) -> None:
        self._api, self._settings = api, settings
        self.vacancies, self.peers = Vacancies(), Peers(settings.namespace, settings.pod_name)
        self.feeds: dict[str, Feed[Any]] = {}
        names = tuple(settings.batch_names.values())
        self._labels = self._group(
            "/api/v1/namespaces", Object, lambda n: (n.metadata.name, (n.metadata.labels,))
        )
        self._limits = self._group(
            "/api/v1/limitranges", _LimitRange, lambda r: (_namespace(r), r.spec.limits or ())
        )
        self.watchdog = Watchdog(api, settings.namespace, names)
        nodes = self._feed("/api/v1/nodes", Node)
        nodes.subscribe(lambda n: host_of(n, names), self.vacancies.set_host)
        nodes.subscribe(self.watchdog.offer_of, self.watchdog.set_offer)
        pods = self._feed("/api/v1/pods", PlacedPod, _UNFINISHED)
        pods.subscribe(lambda pod: claim_of(pod, names), self.vacancies.set_claim)
        pods.subscribe(self.peers.peer_of, self.peers.store)
        pods.subscribe(self.watchdog.node_served_by, self.watchdog.set_agent)
        self.fallback = Fallback(api, settings.fallback_after_s, time.time)
        converted = self._feed("/api/v1/pods", PlacedPod, label=CONVERTED_LABEL)  # Ended ones too.
        converted.subscribe(self.fallback.converted, self.fallback.store)
        self._needed = list(self.feeds)  # Without the others it still converts safely.
        self.cohort = Cohort(api, settings.batch_names, self.vacancies)
        self.karpenter = karpenter.Karpenter(api, names, self.vacancies)
        nodes.subscribe(self.karpenter.managed, self.karpenter.set_node)
        events = self._feed(karpenter.EVENTS_PATH, karpenter.Event, karpenter.EVENTS_SELECTOR)
        events.subscribe(self.karpenter.complaint_in, self.karpenter.set_complaint)
        self._quotas = self._group(
            "/api/v1/resourcequotas", ResourceQuota, lambda q: (_namespace(q), (q,))
        )
        self._actions = self._group(
            _BINDINGS,
            _Binding,
            lambda each: ("", each.spec.validation_actions),
            "metadata.name=pumice-tenants",
        )
        self._classes = self._group(
            "/apis/scheduling.k8s.io/v1/priorityclasses", _PriorityClass, lambda c: ("", (c,))
        )

    def why_not_ready(self) -> str | None:
        for resource, feed in self.feeds.items():
            if not feed.synced.is_set() and (resource in self._needed or not feed.failure):
                return f"the {resource} are not listed yet: {feed.failure or 'it has just started'}"
        return None

    @property
    def knows_the_room(self) -> bool:
        return self.feeds["nodes"].is_up and self.feeds["pods"].is_up

    def labels_of(self, namespace: str) -> Mapping[str, str] | None:
        return next(iter(self._labels.of(namespace)), None)

    async def fresh_labels_of(self, namespace: str) -> Mapping[str, str]:
        """Raises ApiError."""
        path = f"/api/v1/namespaces/{quote(namespace, safe='')}"
        body = await asyncio.to_thread(self._api.get, path)
        return msgspec.json.decode(body, type=Object).metadata.labels

    def quotas_in(self, namespace: str) -> list[ResourceQuota]:
        return self._quotas.of(namespace)

    def surroundings(self, namespace: str) -> Surroundings:
        classes, wanted = self._classes.of(""), self._settings.priority_class
        return Surroundings(
            self._settings.batch_names,
            self._limits.of(namespace),
            "Deny" in self._actions.of(""),
            _first(
                Priority(wanted, each.value, each.preemption_policy)
                for each in classes
                if each.metadata.name == wanted
            ),
            _first(each.metadata.name for each in classes if each.global_default) or "",
            self._settings.default_requests,
        )

    def _feed(self, path: str, kind: type[Raw], selector: str = "", label: str = "") -> Feed[Raw]:
        feed = Feed(self._api, path, selector, kind, asyncio.get_running_loop(), labels=label)
        self.feeds[(label or path).rpartition("/")[2]] = feed
        return feed

    def _group(
        self,
        path: str,
        kind: type[Raw],
        keep: Callable[[Raw], tuple[str, tuple[Item, ...]]],
        selector: str = "",
    ) -> _Grouped[Item]:
        grouped = _Grouped[Item]()
        self._feed(path, kind, selector).subscribe(keep, grouped.store)
        return grouped


def _namespace(found: Object) -> str:
    return found.metadata.namespace


def _first(items: Iterable[Item]) -> Item | None:
    return next(iter(items), None)
