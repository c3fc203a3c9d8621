"""Turns the bytes of a user's file into text."""

UNICODE = ("utf_8", "utf_16")  # UTF-16 only with a byte order mark, so nothing is guessed.


def decoded(content: bytes, encodings: tuple[str, ...] = UNICODE) -> str | None:
    """The text without its byte order mark, or None if it is in none of the encodings."""
    from charset_normalizer import from_bytes  # Here, since the daemon reads no user's file.

    # By default it refuses text that is unlike prose, and believes a "coding:" within the text.
    match = from_bytes(
        content, cp_isolation=list(encodings), threshold=100, preemptive_behaviour=False
    ).best()
    return None if match is None else str(match)
