"""The token to show to a source, and the CA to trust it by."""

import re
import ssl
from dataclasses import dataclass, field
from pathlib import Path

from kube.sources.errors import SourceError

MAX_TOKEN_LENGTH = 64 * 1024


@dataclass(frozen=True)
class Token:
    """A credential, given outright or in a file that may be replaced at any time."""

    text: str = field(default="", repr=False)
    file: Path | None = None

    def read(self) -> str:
        text, origin = self.text, "the token"
        if self.file:
            origin = f"the token file {self.file}"
            try:
                with self.file.open(encoding="utf-8-sig", errors="replace") as file:
                    text = file.read(MAX_TOKEN_LENGTH + 1)
            except OSError as error:
                raise SourceError(f"cannot read {origin}: {error.strerror}") from error
            if not text.strip():
                raise SourceError(f"{origin} is empty")
        token = text.strip().removeprefix("Bearer ")
        if len(text) > MAX_TOKEN_LENGTH or not re.fullmatch(r"[!-~]*", token):
            raise SourceError(f"{origin} is not one word of ASCII, of at most 64 KiB")
        return token


@dataclass(frozen=True)
class Trust:
    """Which certificates to accept. Without a file, those that the system's CAs have signed."""

    ca_file: Path | None = None
    is_insecure: bool = False

    def context(self) -> ssl.SSLContext | bool:
        """Made anew for each round, since a CA rotates too."""
        if self.is_insecure or not self.ca_file:
            return not self.is_insecure
        try:
            pem = self.ca_file.read_text("ascii", "ignore")  # Without a BOM, or comments' accents.
            return ssl.create_default_context(cadata=pem or "empty")
        except ssl.SSLError as error:
            raise SourceError(f"the CA file {self.ca_file} holds no PEM certificate") from error
        except OSError as error:
            message = f"cannot read the CA file {self.ca_file}: {error.strerror}"
            raise SourceError(message) from error
