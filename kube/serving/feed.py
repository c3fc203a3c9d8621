"""One watch for the whole process. Subscribers keep what they need of each object, and no more."""

import asyncio
import logging
import threading
from collections.abc import Callable
from operator import attrgetter
from typing import Any, Generic, Literal, TypeVar

from kube.client import Api
from kube.decoding import Identity
from kube.follower import Follower, Raw
from kube.listing import read_list
from kube.logs import FailureLog

log = logging.getLogger(__name__)

Item = TypeVar("Item")

_Change = tuple[Callable[[str, Any], None], str, Any]
_CHANGES_AT_ONCE = 100


class Feed(Follower[Raw], Generic[Raw]):
    """A watch that decodes in its own thread and stores in the event loop, so it needs no locks.

    Subscribers know an object by the field of its metadata that `key` names.
    """

    def __init__(
        self,
        api: Api,
        path: str,
        field_selector: str,
        kind: type[Raw],
        loop: asyncio.AbstractEventLoop,
        key: Literal["uid", "name"] = "uid",
        labels: str = "",
    ) -> None:
        super().__init__(api, path, field_selector, kind, labels)
        self._loop = loop
        self._subscribers: list[tuple[Callable[[Raw], Any], Callable[[str, Any], None]]] = []
        self._key_of: Callable[[object], str] = attrgetter(key)
        self._keys: set[str] = set()
        self._oddities = FailureLog(log)
        self.synced = asyncio.Event()  # The subscribers have had the first list.

    @property
    def is_up(self) -> bool:
        return self.synced.is_set() and not self.failure

    def subscribe(
        self, keep: Callable[[Raw], Item | None], store: Callable[[str, Item | None], None]
    ) -> None:
        """Call this before the thread starts. `store` gets the key and the kept item, or None."""
        self._subscribers.append((keep, store))

    def _list(self) -> str:
        changes: list[_Change] = []

        def take(raw: Raw) -> str:
            changes.extend(self._changes(raw))
            if len(changes) >= _CHANGES_AT_ONCE:
                self._hand_over_gently(changes)
                changes.clear()
            return self._key_of(raw.metadata)

        listing = read_list(self._api, self._path, self._kind, self._query, take)
        self._set_unreadable({odd.identity.uid: odd for odd in listing.unreadable})
        listed = {*listing.items, *(self._key_of(odd.identity) for odd in listing.unreadable)}
        gone, self._keys = self._keys - listed, listed
        changes += ((store, key, None) for key in gone for _, store in self._subscribers)
        self._hand_over_gently(changes)
        self._hand_over(self.synced.set)
        return listing.resource_version

    def _store(self, raw: Raw) -> None:
        self._hand_over(_apply, self._changes(raw))

    def _remove(self, identity: Identity) -> None:
        self._keys.discard(key := self._key_of(identity))
        self._hand_over(_apply, [(store, key, None) for _, store in self._subscribers])

    def _changes(self, raw: Raw) -> list[_Change]:
        self._keys.add(key := self._key_of(raw.metadata))
        changes = []
        for keep, store in self._subscribers:
            try:
                changes.append((store, key, keep(raw)))
            except Exception as error:  # One odd object must not stop the watch of all.
                text = f"ignoring a change of {raw.metadata.name} in {self._path}"
                self._oddities.warn(text, repr(error), exc_info=True)
        return changes

    def _hand_over_gently(self, changes: list[_Change]) -> None:
        """Hands the changes over in small parts, so that requests are answered in between."""
        for start in range(0, len(changes), _CHANGES_AT_ONCE):
            done = threading.Event()
            self._hand_over(_apply, changes[start : start + _CHANGES_AT_ONCE])
            self._hand_over(done.set)
            done.wait()

    def _hand_over(self, function: Callable[..., None], *arguments: object) -> None:
        try:
            self._loop.call_soon_threadsafe(function, *arguments)
        except RuntimeError:  # The process is ending.
            raise SystemExit from None


def _apply(changes: list[_Change]) -> None:
    for store, key, item in changes:
        store(key, item)
