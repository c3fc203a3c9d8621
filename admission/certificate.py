"""The webhook's own certificate: made here, shared through a Secret, and renewed before its end.

The API server trusts the old one and the new one together, and learns of the new one first.
"""

import base64
import contextlib
import logging
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from pathlib import Path

import msgspec
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from admission.settings import Settings
from kube.client import Api
from kube.names import ADMISSION_NAME

log = logging.getLogger(__name__)

_CLOCK_SKEW = timedelta(hours=1)


class OwnCertificate:
    def __init__(self, api: Api, settings: Settings) -> None:
        self._api, self._settings = api, settings
        self._path = f"/api/v1/namespaces/{settings.namespace}/secrets/{settings.tls_secret}"
        self._host = f"{ADMISSION_NAME}.{settings.namespace}.svc"
        self._trusted = b""  # What the API server was given in the last round.

    def keep_current(self, publish: Callable[[bytes], None]) -> None:
        """One round. Any replica may do any step, and one that loses a race follows the winner."""
        data = self._secret(datetime.now(UTC))
        had_it = self._trusted == data["ca.crt"] or not self._settings.key.exists()
        publish(data["ca.crt"])
        self._trusted = data["ca.crt"]
        if had_it:
            _write(self._settings.certificate, data["tls.crt"])
            _write(self._settings.key, data["tls.key"])

    def _secret(self, now: datetime) -> dict[str, bytes]:
        secret = msgspec.json.decode(self._api.get(self._path))
        data = {key: base64.b64decode(text) for key, text in secret.get("data", {}).items()}
        life = timedelta(seconds=self._settings.certificate_life_s)
        valid = [each for each in _certificates(data) if each.not_valid_after_utc > now]
        if valid and "ca.crt" in data and valid[0].not_valid_after_utc - now > life / 3:
            return data
        certificate, key = _self_signed(self._host, now, life)
        earlier = b"".join(each.public_bytes(Encoding.PEM) for each in valid)
        data = {"tls.crt": certificate, "tls.key": key, "ca.crt": certificate + earlier}
        secret["data"] = {name: base64.b64encode(each).decode() for name, each in data.items()}
        self._api.replace(self._path, secret)
        log.info("made a new certificate, which lasts until %s", f"{now + life:%Y-%m-%d %H:%M} UTC")
        return data


def _certificates(data: dict[str, bytes]) -> list[x509.Certificate]:
    """None of a Secret that is empty or damaged, so that it is filled anew."""
    with contextlib.suppress(KeyError, ValueError):
        return [x509.load_pem_x509_certificate(data["tls.crt"])] if data["tls.key"] else []
    return []


def _self_signed(host: str, now: datetime, life: timedelta) -> tuple[bytes, bytes]:
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, ADMISSION_NAME)])
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - _CLOCK_SKEW)
        .not_valid_after(now + life)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(host)]), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage([x509.OID_SERVER_AUTH]), critical=False)
        .sign(key, hashes.SHA256())
    )
    secret = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    return certificate.public_bytes(Encoding.PEM), secret


def _write(path: Path, content: bytes) -> None:
    if not path.exists() or path.read_bytes() != content:
        path.touch(0o600)
        path.write_bytes(content)
