"""Makes text that users or servers wrote safe to show in a log, an event or a terminal."""

import json
from collections.abc import Collection

_SHOWN_LENGTH = 60
_EXCERPT_LENGTH = 200
_LISTED_NAMES = 3


def quoted(text: str) -> str:
    """For a value within a message: short, in quotes, and in printable ASCII."""
    shown = json.dumps(text[:_SHOWN_LENGTH]).replace("\x7f", "\\u007f")
    return shown + ("..." if len(text) > _SHOWN_LENGTH else "")


def excerpt(text: str) -> str:
    """The start of another program's message, to go on in ours."""
    return printable(" ".join(text[:_EXCERPT_LENGTH].split()))


def printable(text: str) -> str:
    """A whole line, with escapes in place of whatever could break it or steer a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def some_of(names: Collection[str]) -> str:
    more = len(names) - _LISTED_NAMES
    return ", ".join(sorted(names)[:_LISTED_NAMES]) + (f" and {more} more" if more > 0 else "")
