"""Makes text that users or servers wrote safe to show in a log, an event or a terminal."""

import json

_SHOWN_LENGTH = 60


def quoted(text: str) -> str:
    """For a value within a message: short, in quotes, and in printable ASCII."""
    shown = json.dumps(text[:_SHOWN_LENGTH]).replace("\x7f", "\\u007f")
    return shown + ("..." if len(text) > _SHOWN_LENGTH else "")
