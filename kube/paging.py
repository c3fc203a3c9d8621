"""Fetches a list in pages of bounded size, although the server only counts objects."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import msgspec

from kube.decoding import decode

# An ordinary node's pods fit in one page, so its agent needs one request.
_MAX_OBJECTS = 500
_MAX_BYTES = 8 * 2**20
_SHRINK_FACTOR = 8


class _ListMetadata(msgspec.Struct, rename="camel"):
    resource_version: str = ""
    next_page: str = msgspec.field(default="", name="continue")


class _Page(msgspec.Struct):
    metadata: _ListMetadata
    items: list[msgspec.Raw] | None = None


def bounded_pages(
    fetch: Callable[[Mapping[str, str], int | None], bytes | None],
) -> Iterator[tuple[str, Sequence[msgspec.Raw]]]:
    """Gives each page's resource version and undecoded objects.

    `fetch(query, max_bytes)` returns None for an answer that is longer. That page is then asked
    for again, with fewer objects.
    """
    length, position = _MAX_OBJECTS, dict[str, str]()
    while True:
        # A single object is bounded by the server's own limit.
        body = fetch({"limit": str(length), **position}, _MAX_BYTES if length > 1 else None)
        if body is None:
            length = max(1, length // _SHRINK_FACTOR)
            continue
        page = decode(body, _Page)
        yield page.metadata.resource_version, page.items or ()
        if not page.metadata.next_page:
            return
        position = {"continue": page.metadata.next_page}
        if len(body) < _MAX_BYTES // 4:
            length = min(2 * length, _MAX_OBJECTS)
