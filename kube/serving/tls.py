"""TLS whose files may be replaced while it serves, as a Secret's are."""

import logging
import ssl
from pathlib import Path

from click import ClickException

from kube.logs import FailureLog

log = logging.getLogger(__name__)


class Tls:
    """The TLS context of a server. With a CA, every client must show a certificate from it."""

    def __init__(self, certificate: Path, key: Path, client_ca: Path | None) -> None:
        self._certificate, self._key, self._client_ca = certificate, key, client_ca
        self._failures = FailureLog(log)
        try:
            self._contents = self._read()
            self._current = self._load()
            self.context = self._load()
        except OSError as error:
            raise ClickException(self._explain(error)) from None
        # A context's trusted CAs can only grow, so each handshake moves to the latest context.
        self.context.sni_callback = self._choose

    @property
    def certificate(self) -> bytes:
        """The text of the file that is in use."""
        return self._contents[0]

    def reload(self) -> None:
        """Takes up changed files. If they are broken or half replaced, the last good ones stay."""
        try:
            if (contents := self._read()) != self._contents:
                self._current, self._contents = self._load(), contents
                log.info("loaded the new TLS files")
            self._failures.clear()
        except OSError as error:
            self._failures.warn(f"{self._explain(error)}; the earlier ones stay in use")

    def _choose(
        self, connection: ssl.SSLObject | ssl.SSLSocket, _name: str | None, _: object
    ) -> None:
        connection.context = self._current

    def _paths(self) -> list[Path]:
        return [path for path in (self._certificate, self._key, self._client_ca) if path]

    def _read(self) -> list[bytes]:
        return [path.read_bytes() for path in self._paths()]

    def _load(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        # A ticket would let a client resume long after its CA was withdrawn.
        context.options |= ssl.OP_NO_TICKET
        context.num_tickets = 0
        # Without a password, OpenSSL would ask the terminal for an encrypted key's.
        context.load_cert_chain(self._certificate, self._key, password="")
        if self._client_ca:
            context.verify_mode = ssl.CERT_REQUIRED
            context.load_verify_locations(self._client_ca)
        return context

    def _explain(self, error: OSError) -> str:
        cause = getattr(error, "reason", None) or error.strerror or str(error)
        where = error.filename or ", ".join(map(str, self._paths()))
        return f"cannot use the TLS files {where}: {cause}"
