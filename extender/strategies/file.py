"""Opens a file of a strategy's arguments, and puts its name on what is wrong in it."""

import re
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from kube.document.errors import DocumentError
from kube.document.limits import Limits
from kube.document.syntax import read_documents
from kube.document.tree import Node
from kube.document.values import Value, Warnings
from kube.encoding import UNICODE, decoded

MAX_BYTES = 2 * 2**20

_LIMITS = Limits(depth=32, values=100_000)  # A power model for 5,000 nodes has 40,000.
_ENCODINGS = (*UNICODE, "latin_1")  # An accent in a comment should not stop the extender.
_FENCE = re.compile(r"^```\w* *$", re.MULTILINE)


class PluginConfigError(ValueError):
    """Arguments that cannot be used. `str()` is one line with file, key path and cause."""


@contextmanager
def documents_in(file: Path | None, warnings: list[str]) -> Iterator[list[Value]]:
    """Use the values within the block: their warnings are added to the list when it ends."""
    found = Warnings()
    try:
        yield [Value(root, "", found) for root in _roots(_text_of(file))] if file else []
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
    if (text := decoded(content, _ENCODINGS)) is None:
        raise PluginConfigError(f"{file}: not text; save the file as UTF-8")
    # As pasted from a web page: indented, with no-break spaces, or in a Markdown fence.
    text = textwrap.dedent(re.sub(r"\r\n?", "\n", text).replace("\xa0", " "))
    return _FENCE.sub("", text)


def _roots(text: str) -> list[Node]:
    try:
        return read_documents(text, _LIMITS)
    except DocumentError:
        # kube-scheduler also takes YAML that starts as JSON would, such as [{name: Peaks}].
        with suppress(DocumentError):
            return read_documents(text, _LIMITS, is_yaml=True)
        raise
