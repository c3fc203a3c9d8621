"""What the extenders of one process share."""

import asyncio
import secrets
import socket
import threading
from collections.abc import Callable

from extender.active_label import ActiveLabel
from extender.leadership import Leadership
from extender.metrics import Metrics
from extender.server import VerbRoutes
from extender.settings import Election
from kube.client import Api
from kube.objects import Node, Pod
from kube.serving.feed import Feed

_UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"


class Shared:
    """Make it in the event loop, and subscribe to the feeds before they start."""

    def __init__(self, api: Api, election: Election | None) -> None:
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
        if election:
            # A restarted container must not take its predecessor's Lease for its own.
            identity = f"{election.pod_name or socket.gethostname()}_{secrets.token_hex(4)}"
            self._leadership = Leadership(api, election.namespace, identity, on_change=self._tell)
            if election.pod_name:
                self._label = ActiveLabel(
                    api, election.namespace, election.pod_name, self._leadership
                )
                self.on_leadership_change.append(self._label.poke)
        active = self.metrics.gauge("active", "1 on the replica that answers the scheduler")
        active.set_function(lambda: self.is_active)
        up = self.metrics.gauge("watch_up", "1 while a watch is connected", "kind")
        up.labels("Node").set_function(lambda: self.nodes.is_up)
        up.labels("Pod").set_function(lambda: self.pods.is_up)

    @property
    def is_active(self) -> bool:
        """The leader, or a process that runs without an election."""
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
