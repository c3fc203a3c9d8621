"""What the extenders of one process share."""

import asyncio
import secrets
import socket
import threading
from collections.abc import Callable
from typing import Any

from extender.active_label import ActiveLabel
from extender.leadership import Leadership
from extender.metrics import Metrics
from extender.server import VerbRoutes
from kube.client import Api
from kube.objects import Node, Pod
from kube.serving.feed import Feed

_UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"


class Shared:
    """The watches, metrics and election. Make it in the event loop, and subscribe at once."""

    def __init__(self, api: Api, flags: dict[str, Any]) -> None:
        self.api = api
        self.loop = asyncio.get_running_loop()
        self.metrics = Metrics()
        self.nodes = Feed(api, "/api/v1/nodes", "", Node, self.loop, key="name")
        self.pods = Feed(api, "/api/v1/pods", _UNFINISHED, Pod, self.loop)
        self.verbs = VerbRoutes(self.metrics, self._why_not_serving)
        self.threads: list[threading.Thread] = []  # Those that were started, and must not end.
        # Called from the election's thread whenever this replica gains or loses the lead.
        self.on_leadership_change: list[Callable[[], None]] = []
        self._leadership: Leadership | None = None
        self._label: ActiveLabel | None = None
        if flags["leader_elect"]:
            namespace, pod_name = flags["leader_elect_namespace"], flags["pod_name"]
            # A restarted container must not take its predecessor's Lease for its own.
            identity = f"{pod_name or socket.gethostname()}_{secrets.token_hex(4)}"
            self._leadership = Leadership(api, namespace, identity, on_change=self._tell)
            if pod_name:
                self._label = ActiveLabel(api, namespace, pod_name, self._leadership)
                self.on_leadership_change.append(self._label.poke)
        active = self.metrics.gauge("active", "1 on the replica that answers the scheduler")
        active.set_function(lambda: self.is_active)
        up = self.metrics.gauge("watch_up", "1 while a watch is connected", "kind")
        up.labels("Node").set_function(lambda: self.nodes.is_up)
        up.labels("Pod").set_function(lambda: self.pods.is_up)

    @property
    def is_active(self) -> bool:
        """Tells whether this process is the leader, or runs without an election."""
        return self._leadership is None or self._leadership.is_leader

    def start(self, thread: threading.Thread) -> None:
        thread.start()
        self.threads.append(thread)

    async def follow_cluster(self) -> None:
        """Returns once the first lists are in. Only then does it stand for election."""
        self.start(self.nodes.thread)
        self.start(self.pods.thread)
        if self._label:
            self.start(self._label.thread)
        await self.nodes.synced.wait()
        await self.pods.synced.wait()
        if self._leadership:
            self.start(self._leadership.thread)

    async def resign(self) -> None:
        if self._leadership:
            await asyncio.to_thread(self._leadership.resign)

    def _why_not_serving(self) -> str | None:
        return None if self.is_active else "this replica is the standby"

    def _tell(self) -> None:
        for listener in self.on_leadership_change:
            listener()
