"""Lists objects and keeps a small record of each, so that only one is ever decoded at a time."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from kube.client import Api, Kind
from kube.decoding import Unreadable, decode

Item = TypeVar("Item")


@dataclass
class Listing(Generic[Item]):
    resource_version: str = ""
    items: list[Item] = field(default_factory=list)
    unreadable: list[Unreadable] = field(default_factory=list)


def read_list(
    api: Api, path: str, kind: type[Kind], query: Mapping[str, str], keep: Callable[[Kind], Item]
) -> Listing[Item]:
    """Raises ApiError, or msgspec.DecodeError for an answer that is no list."""
    listing = Listing[Item]()
    for version, bodies in api.undecoded_pages(path, query):
        listing.resource_version = version
        for body in bodies:
            try:
                listing.items.append(keep(decode(body, kind)))
            except Exception as error:
                listing.unreadable.append(Unreadable.of(body, error))
    return listing
