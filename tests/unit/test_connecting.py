"""Proxies and certificates, which must work as they do for kubectl."""

import os
import shutil
import ssl
import sys
from base64 import b64encode
from types import SimpleNamespace
from urllib.request import urlopen

import pytest
from urllib3.util import ssl_

from kube.client import Api, ApiError, CredentialsError
from lab.commands import run
from lab.standins.certificate import Certificate
from tests.unit.api_server import kubeconfig, serving

PROXY = "http://proxy.test:3128"


@pytest.fixture(autouse=True)
def no_proxy_variables(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


def test_the_kubeconfigs_proxy_is_used_with_its_login_whatever_no_proxy_says(tmp_path, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "*")
    with serving() as server, serving() as proxy:
        address = {"proxy-url": proxy.url.replace("//", "//me:p%40ss@")}
        Api.connect(kubeconfig(tmp_path, server=server.url, **address), "test").get("/pods")
    ((target, headers),) = proxy.requests
    assert (target, server.requests) == (f"{server.url}/pods", [])
    assert headers["Proxy-Authorization"] == f"Basic {b64encode(b'me:p@ss').decode()}"


@pytest.mark.parametrize(
    ("host", "variables", "is_proxied"),
    [
        ("api.test", {}, True),
        ("api.test", {"HTTPS_PROXY": "proxy.test:3128"}, True),
        ("api.test", {"https_proxy": "http://other.test"}, True),
        ("api.test", {"HTTPS_PROXY": "", "HTTP_PROXY": PROXY, "ALL_PROXY": PROXY}, False),
        ("localhost:6443", {}, False),
        ("127.0.0.1:6443", {}, False),
        ("api.test", {"no_proxy": "*"}, False),
        ("api.test", {"NO_PROXY": "other, TEST"}, False),
        ("api.test", {"NO_PROXY": "*.test"}, False),
        ("api.test", {"NO_PROXY": ".api.test,pi.test,"}, True),
        ("api.test", {"NO_PROXY": "api.test:443"}, False),
        ("api.test", {"NO_PROXY": "api.test:6443"}, True),
        ("10.96.0.1", {"NO_PROXY": "10.96.0.0/12"}, False),
        ("10.96.0.1", {"NO_PROXY": "10.0.0.0/16,fd00::/8"}, True),
        ("[fd00::1]:6443", {"NO_PROXY": "[fd00::1]:6443"}, False),
    ],
)
def test_the_environment_chooses_a_proxy_by_gos_rules(
    tmp_path, monkeypatch, host, variables, is_proxied
):
    for name, value in {"HTTPS_PROXY": PROXY, **variables}.items():
        monkeypatch.setenv(name, value)
    api = Api.connect(kubeconfig(tmp_path, server=f"https://{host}"), "test")  # Sends nothing.
    assert str(api._pool.proxy) == (PROXY if is_proxied else "None")


def test_a_proxy_that_cannot_be_used_is_named_without_its_password(tmp_path):
    path = kubeconfig(tmp_path, server="https://api.test", **{"proxy-url": "ftp://me:secret@proxy"})
    with pytest.raises(CredentialsError, match=r"cannot use the proxy: .*ftp") as refusal:
        Api.connect(path, "test")
    assert "secret" not in str(refusal.value)


@pytest.fixture
def old_cluster(tmp_path, monkeypatch):
    """A server whose certificate names no authority key, and a client as strict as Python 3.13."""
    if not shutil.which("openssl"):
        pytest.skip("needs openssl")
    monkeypatch.setattr(ssl_, "sys", SimpleNamespace(version_info=max(sys.version_info, (3, 13))))
    authority, own = (Certificate.made_in(tmp_path, name) for name in ("authority", "server"))
    (extensions := tmp_path / "extensions").write_text(
        "subjectAltName=IP:127.0.0.1\nauthorityKeyIdentifier=none\nsubjectKeyIdentifier=none"
    )
    run(
        *("openssl", "x509", "-in", own.file, "-out", signed := tmp_path / "signed.crt", "-clrext"),
        *("-CA", authority.file, "-CAkey", authority.key_file, "-extfile", extensions),
    )
    with serving(Certificate(signed, own.key_file).server_context()) as server:
        strict = ssl.create_default_context(cafile=authority.file)
        strict.verify_flags |= ssl.VERIFY_X509_STRICT
        with pytest.raises(OSError, match="Missing Authority Key"):
            urlopen(server.url, context=strict)
        yield {"server": server.url, "certificate-authority": str(authority.file)}


def test_an_older_clusters_certificate_is_accepted(tmp_path, old_cluster):
    assert b"items" in Api.connect(kubeconfig(tmp_path, **old_cluster), "test").get("/pods")


def test_the_authority_and_the_name_are_still_verified(tmp_path, old_cluster):
    stranger = str(Certificate.made_in(tmp_path, "stranger").file)
    for change, cause in (
        ({"certificate-authority": stranger}, "unable to get local issuer"),
        ({"tls-server-name": "other.test"}, "Hostname mismatch"),
    ):
        with pytest.raises(ApiError, match=cause):
            Api.connect(kubeconfig(tmp_path, **old_cluster | change), "test").get("/pods")


def test_verification_is_off_only_where_the_kubeconfig_says_so(tmp_path, old_cluster):
    unknown = {"server": old_cluster["server"]}
    with pytest.raises(ApiError, match="CERTIFICATE_VERIFY_FAILED"):
        Api.connect(kubeconfig(tmp_path, **unknown), "test").get("/pods")
    api = Api.connect(kubeconfig(tmp_path, **unknown, **{"insecure-skip-tls-verify": True}), "test")
    with pytest.warns(match="Unverified"):
        assert b"items" in api.get("/pods")
