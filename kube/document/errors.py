"""The one error that reading a document raises."""


class DocumentError(ValueError):
    """A document that cannot be used. `str()` is one line: "line N: cause"."""

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(line, cause)
        self.line = line
        self.cause = cause

    def __str__(self) -> str:
        return f"line {self.line}: {self.cause}"
