"""How asking a source can fail. The subclasses let a command name the flag that helps."""


class SourceError(Exception):
    """A source gave nothing. The message is for the operator, and holds no credential."""


class DeniedError(SourceError):
    """The source refused the credentials."""


class UntrustedError(SourceError):
    """The source's certificate could not be verified."""


class OversizeError(SourceError):
    """The answer is over a limit."""
