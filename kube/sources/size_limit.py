"""How much a source may send, so that its answers fit in memory once they are decoded."""

from collections import Counter

from kube.sources.errors import OversizeError

MAX_ANSWER_BYTES = 32 * 2**20
_BYTES, _NESTED, _VALUES = "bytes", "JSON objects and arrays", "JSON values"
_LIMITS = {_BYTES: 2 * MAX_ANSWER_BYTES, _NESTED: 400_000, _VALUES: 1_500_000}


class SizeLimit:
    """Shared by the answers that are asked for at once."""

    def __init__(self) -> None:
        self._used = Counter[str]()

    def append(self, body: bytearray, piece: bytes, max_bytes: int = MAX_ANSWER_BYTES) -> None:
        """Raises OversizeError, and then leaves to the other answers what this one had used."""
        body += piece
        self._used += _size_of(piece)
        over = [f"{most} {what}" for what, most in _LIMITS.items() if self._used[what] > most]
        if len(body) > max_bytes:
            problem = f"the answer is larger than {max_bytes} bytes"
        elif over:
            problem = f"the answers are over the limit of {over[0]}"
        else:
            return
        self._used -= _size_of(body)
        body.clear()
        raise OversizeError(problem)


def _size_of(text: bytes | bytearray) -> Counter[str]:
    """An upper bound, since marks inside strings count too."""
    nested = text.count(b"{") + text.count(b"[")
    return Counter({_BYTES: len(text), _NESTED: nested, _VALUES: text.count(b",")})
