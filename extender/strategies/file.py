"""Opens a file of a strategy's arguments, and puts its name on what is wrong in it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kube.document.errors import DocumentError
from kube.document.syntax import Limits, read_documents, text_of_file
from kube.document.values import Value, Warnings

MAX_BYTES = 2 * 2**20

_LIMITS = Limits(depth=32, values=100_000)  # A power model for 5,000 nodes has 40,000.


class PluginConfigError(ValueError):
    """Arguments that cannot be used. `str()` is one line with file, key path and cause."""


@contextmanager
def documents_in(file: Path | None, warnings: list[str]) -> Iterator[list[Value]]:
    """Yields the documents. Their warnings are added to the list when the block ends."""
    found = Warnings()
    try:
        roots = read_documents(_text_of(file), _LIMITS) if file else []
        yield [Value(root, "", found) for root in roots]
    except DocumentError as error:
        raise PluginConfigError(f"{file}: {error}") from None
    warnings += (f"{file}: {line}" for line in found.lines())


def _text_of(file: Path) -> str:
    try:
        with file.open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise PluginConfigError(f"{file}: {error.strerror}") from None
    if len(content) > MAX_BYTES:
        raise PluginConfigError(f"{file}: larger than the limit of {MAX_BYTES // 2**20} MiB")
    return text_of_file(content)
