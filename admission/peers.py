"""Passes each question of room to the oldest replica, so that no room is promised twice."""

import hashlib
import logging
from typing import NamedTuple

import aiohttp
from yarl import URL

from kube.names import ADMISSION_NAME, NAME_LABEL
from kube.objects import Pod

log = logging.getLogger(__name__)

PASSED_ON_HEADER = "Pumice-Passed-On"
_CONNECT_TIMEOUT_S = 1


class _Peer(NamedTuple):
    created_at: str
    name: str
    address: str


class Peers:
    def __init__(self, namespace: str, pod_name: str) -> None:
        self._namespace, self._pod_name = namespace, pod_name
        self._ready: dict[str, _Peer] = {}
        self._session: aiohttp.ClientSession | None = None
        self._pinned: tuple[bytes, aiohttp.Fingerprint] | None = None
        self._failure = ""

    def peer_of(self, pod: Pod) -> _Peer | None:
        own, status = pod.metadata, pod.status
        is_replica = own.namespace == self._namespace and (
            own.labels.get(NAME_LABEL) == ADMISSION_NAME
        )
        if not (is_replica and status.pod_ips) or own.deletion_timestamp:
            return None
        is_ready = any((each.type, each.status) == ("Ready", "True") for each in status.conditions)
        peer = _Peer(own.creation_timestamp or "", own.name, status.pod_ips[0].ip)
        return peer if is_ready else None

    def store(self, uid: str, peer: _Peer | None) -> None:
        if peer:
            self._ready[uid] = peer
        else:
            self._ready.pop(uid, None)

    @property
    def is_oldest(self) -> bool:
        oldest = min(self._ready.values(), default=None)
        return oldest is None or self._pod_name in ("", oldest.name)

    async def ask_the_oldest(
        self, port: int, path: str, certificate: bytes, review: bytes
    ) -> bytes | None:
        """None if that is this one, or it can't be reached. It must show the same certificate.

        A slow one is waited for until the caller gives up, since it may have promised the room.
        """
        if self.is_oldest:
            return None
        oldest = min(self._ready.values())
        self._session = self._session or aiohttp.ClientSession(
            timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_TIMEOUT_S), raise_for_status=True
        )
        # Connections are kept by this object, and not by its value.
        if self._pinned is None or self._pinned[0] != certificate:
            self._pinned = certificate, aiohttp.Fingerprint(hashlib.sha256(certificate).digest())
        url = URL.build(scheme="https", host=oldest.address, port=port, path=path)
        headers = {PASSED_ON_HEADER: "true", "Content-Type": "application/json"}
        try:
            async with self._session.post(
                url, data=review, headers=headers, ssl=self._pinned[1], allow_redirects=False
            ) as response:
                answer, self._failure = await response.read(), ""
        except aiohttp.ClientError as error:
            if (failure := f"{oldest.name}: {type(error).__name__}") != self._failure:
                log.warning("cannot ask %s; judging the room here instead", failure)
            answer, self._failure = None, failure
        return answer

    async def close(self) -> None:
        if self._session:
            await self._session.close()
