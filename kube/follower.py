"""List and watch, with the retries. What becomes of the objects is up to a subclass."""

import logging
import random
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Generic, TypeVar

import msgspec

from kube.backoff import Backoff
from kube.client import Api, ApiError
from kube.decoding import Identity, Unreadable, decode, identify
from kube.objects import Object

log = logging.getLogger(__name__)

Raw = TypeVar("Raw", bound=Object)

_WATCH_S = (300, 600)
# Bookmarks come about once a minute, but only while the server's version moves. A longer silence
# is an idle watch or a stuck proxy, and resuming on a new connection is right for both.
_SILENCE_S = 90
# A watch that lasted this long was no failed attempt, even if it brought no event.
_SOUND_AFTER_S = 30


class _Event(msgspec.Struct):
    type: str
    object: msgspec.Raw


class Follower(ABC, Generic[Raw]):
    def __init__(
        self, api: Api, path: str, field_selector: str, kind: type[Raw], labels: str = ""
    ) -> None:
        self._api = api
        self._path = path
        self._query = {"fieldSelector": field_selector} | (
            {"labelSelector": labels} if labels else {}
        )
        self._kind = kind
        self._version: str | None = None
        self._backoff = Backoff()
        self.failure: str | None = None
        # By UID. Replaced whole, as other threads read it.
        self.unreadable: Mapping[str, Unreadable] = {}
        self.thread = threading.Thread(target=self._run, name=f"watch {path}", daemon=True)

    @abstractmethod
    def _list(self) -> str:
        """Replaces all that is known, and returns the listing's resource version."""

    @abstractmethod
    def _store(self, raw: Raw) -> None: ...

    @abstractmethod
    def _remove(self, identity: Identity) -> None: ...

    def _run(self) -> None:
        while True:
            started_at, is_resumed = time.monotonic(), self._version is not None
            try:
                if not is_resumed:
                    self._version = self._list()
                self._follow()
                retry_after_s = 0.0
            except ApiError as error:
                retry_after_s = error.retry_after_s
                if error.status == 410 or "ResourceVersionTooLarge" in error.causes:
                    self._version = None
                    if is_resumed:  # Usual after an outage, whose long waits are over.
                        self._backoff.reset()
                else:
                    self._set_failure(str(error))
            except Exception as error:  # Whatever it was, a new list starts afresh.
                retry_after_s = 0.0
                self._version = None
                self._set_failure(f"unreadable answer: {error!r}")
            if time.monotonic() - started_at >= _SOUND_AFTER_S:
                self._backoff.reset()
            time.sleep(self._backoff.next_delay_s(retry_after_s))

    def _follow(self) -> None:
        query: Mapping[str, str] = {
            **self._query,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version or "",
            "timeoutSeconds": str(random.randint(*_WATCH_S)),
        }
        lines = self._api.stream(self._path, query, _SILENCE_S)
        self._set_failure(None)
        for line in lines:
            event = decode(line, _Event)
            if event.type == "ERROR":
                raise ApiError.from_status(0, bytes(event.object))
            if event.type in ("ADDED", "MODIFIED"):
                version = self._take_in(event.object)
            else:
                identity = identify(event.object)
                version = identity.resource_version
                if event.type == "DELETED":
                    if not identity.uid:
                        raise ValueError("an object without a UID was deleted")
                    self._remove(identity)
                    self._forget_unreadable(identity.uid)
            self._version = version or self._version
            self._backoff.reset()

    def _take_in(self, body: msgspec.Raw) -> str:
        """Stores an object and returns its version. An odd one leaves the last readable one."""
        try:
            raw = decode(body, self._kind)
            self._store(raw)
        except Exception as error:
            odd = Unreadable.of(body, error)
            self._set_unreadable({**self.unreadable, odd.identity.uid: odd})
            return odd.identity.resource_version
        self._forget_unreadable(raw.metadata.uid)
        return raw.metadata.resource_version

    def _set_unreadable(self, unreadable: Mapping[str, Unreadable]) -> None:
        for uid in unreadable.keys() - self.unreadable.keys():
            log.warning("%s: %s; going on with what is known of it", self._path, unreadable[uid])
        self.unreadable = unreadable

    def _forget_unreadable(self, uid: str) -> None:
        if uid in self.unreadable:
            self.unreadable = {key: odd for key, odd in self.unreadable.items() if key != uid}

    def _set_failure(self, failure: str | None) -> None:
        if failure and not self.failure:
            log.warning("cannot watch %s, going on with what is known: %s", self._path, failure)
        elif self.failure and not failure:
            log.info("watching %s again", self._path)
        self.failure = failure
