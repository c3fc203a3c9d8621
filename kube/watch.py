"""A local copy of some API objects, kept current by list and watch."""

import threading
from collections.abc import Callable
from typing import Generic, TypeVar

from kube.client import Api
from kube.decoding import Identity, decode
from kube.follower import Follower, Raw
from kube.listing import read_list

Item = TypeVar("Item")


def is_older(version: str, other: str) -> bool:
    """Compares two resource versions of one object; False where they are not numbers."""
    return version.isdecimal() and other.isdecimal() and int(version) < int(other)


class Watch(Follower[Raw], Generic[Raw, Item]):
    """Holds `keep(object)` for each selected object, and calls `on_change` when one differs."""

    def __init__(
        self,
        api: Api,
        path: str,
        field_selector: str,
        kind: type[Raw],
        keep: Callable[[Raw], Item],
        on_change: Callable[[], None],
        needs_all: bool = False,
    ) -> None:
        """With `needs_all`, a list fails if an object has never been readable."""
        super().__init__(api, path, field_selector, kind)
        self._keep = keep
        self._needs_all = needs_all
        self._on_change = on_change
        self._lock = threading.Lock()
        self._entries: dict[str, tuple[str, Item]] = {}
        self._items: tuple[Item, ...] | None = None

    def items(self) -> tuple[Item, ...] | None:
        """Returns the last known objects, or None until the first list has arrived."""
        return self._items

    def absorb(self, body: bytes) -> Raw:
        """Takes in an object that a request returned, ahead of the watch."""
        raw = decode(body, self._kind)
        self._store(raw, only_if_known=True)
        return raw

    def _list(self) -> str:
        def entry(raw: Raw) -> tuple[str, tuple[str, Item]]:
            return raw.metadata.uid, (raw.metadata.resource_version, self._keep(raw))

        listing = read_list(self._api, self._path, self._kind, self._query, entry)
        self._set_unreadable(odd := {each.identity.uid: each for each in listing.unreadable})
        with self._lock:
            if self._needs_all and (unknown := odd.keys() - self._entries.keys()):
                raise ValueError(str(odd[min(unknown)]))
            # An object that cannot be read has not gone. One without a UID could be any.
            kept = {uid: known for uid, known in self._entries.items() if uid in odd or "" in odd}
            self._entries = kept | dict(listing.items)
            self._publish()
        return listing.resource_version

    def _store(self, raw: Raw, only_if_known: bool = False) -> None:
        uid, version = raw.metadata.uid, raw.metadata.resource_version
        item = self._keep(raw)
        with self._lock:
            known = self._entries.get(uid)
            if known is None and only_if_known:
                return
            if known is not None and is_older(version, known[0]):
                return
            if known is not None and known[1] == item:
                self._entries[uid] = (version, known[1])
            else:
                self._entries[uid] = (version, item)
                self._publish()

    def _remove(self, identity: Identity) -> None:
        with self._lock:
            if self._entries.pop(identity.uid, None) is not None:
                self._publish()

    def _publish(self) -> None:
        self._items = tuple(item for _, item in self._entries.values())
        self._on_change()
