"""The extender's HTTP and TLS, on loopback."""

import asyncio
import contextlib
import io
import shutil
import ssl
import subprocess

import aiohttp
import pytest
from click import ClickException
from click.testing import CliRunner

from extender import buffers, limits, server
from extender.cli import main
from extender.metrics import Metrics
from extender.protocol import BadRequestError
from kube.serving.probes import probe_routes
from kube.serving.tls import Tls


async def echo(body):
    if body == b"bad":
        raise BadRequestError("that is bad")
    return body


@contextlib.asynccontextmanager
async def serving(problem=None, tls=None):
    metrics = Metrics()
    routes = [server.VerbRoutes(metrics, lambda: problem).route("load", "/filter", echo)]
    routes += probe_routes(lambda _: metrics.registry, lambda: None, lambda: problem)
    listening = server.with_limits()
    try:
        yield await listening.listen("127.0.0.1", 0, routes, tls)
    finally:
        await listening.close()


async def ask(port, method, path, body=None, context=None):
    url = f"{'https' if context else 'http'}://127.0.0.1:{port}{path}"
    async with (
        aiohttp.ClientSession() as session,
        session.request(method, url, data=body, ssl=context or True) as response,
    ):
        return response.status, await response.text()


async def send_raw(port, data):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(data)
    answer = await asyncio.wait_for(reader.readuntil(b'"}'), 30)
    writer.close()
    return answer.decode()


def test_answers_errors_and_probes(caplog):
    async def story():
        async with serving() as port:
            assert await ask(port, "POST", "/filter", b"{}") == (200, "{}")
            assert await ask(port, "POST", "/filter", b"bad") == (400, '{"Error":"that is bad"}')
            assert (await ask(port, "GET", "/filter"))[0] == 405
            assert await ask(port, "GET", "/readyz") == (200, "ok")
            return (await ask(port, "GET", "/metrics"))[1]

    series = asyncio.run(story())
    assert 'pumice_extender_requests_total{code="400",extender="load",verb="filter"} 1' in series
    assert "that is bad" in caplog.text


def test_a_standby_refuses_and_closes_the_connection():
    async def story():
        async with serving("this replica is the standby") as port:
            return await send_raw(port, b"POST /filter HTTP/1.1\r\nHost: x\r\n\r\n")

    answer = asyncio.run(story())
    assert all(part in answer for part in (" 503 ", "Connection: close", "standby"))


@pytest.mark.parametrize(
    ("rest", "expected"),
    [
        (b"Content-Length: 99999999999\r\n\r\n", " 413 "),
        (b"Transfer-Encoding: chunked\r\n\r\n200000\r\n" + b"x" * 2**21 + b"\r\n", " 413 "),
        (b"Content-Length: 10\r\n\r\n{", " 408 "),
    ],
    ids=["declared", "chunked", "stalled"],
)
def test_a_body_that_is_too_large_or_too_slow_is_refused(monkeypatch, rest, expected):
    monkeypatch.setattr(limits, "MAX_REQUEST_BYTES", 2**20)
    if "408" in expected:
        monkeypatch.setattr(buffers, "TRANSFER_TIMEOUT_S", 0.1)

    async def story():
        async with serving() as port:
            return await send_raw(port, b"POST /filter HTTP/1.1\r\nHost: x\r\n" + rest)

    assert expected in asyncio.run(story())


def test_an_answer_that_nobody_reads_holds_the_budget_only_until_the_timeout(monkeypatch):
    monkeypatch.setattr(buffers, "TRANSFER_TIMEOUT_S", 3)
    large = b"x" * (40 * limits.MIB)

    async def status_of(port, body):
        return (await ask(port, "POST", "/filter", io.BytesIO(body)))[0]

    async def story():
        async with asyncio.timeout(60), serving() as port:
            reader, writer = await asyncio.open_connection("127.0.0.1", port)
            head = b"POST /filter HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n"
            writer.write(head % len(large) + large)
            assert b" 200 " in await reader.readline()
            assert [await status_of(port, each) for each in (large, b"{}")] == [503, 200]
            while await status_of(port, large) != 200:
                await asyncio.sleep(0.5)
            writer.close()

    asyncio.run(story())


def identity(folder, name):
    """Self-signed, so it is its own CA."""
    if not shutil.which("openssl"):
        pytest.skip("needs the openssl command")
    paths = folder / f"{name}.crt", folder / f"{name}.key"
    request = f"req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN={name}"
    names = ("-addext", "subjectAltName=IP:127.0.0.1")
    subprocess.run(
        ["openssl", *request.split(), *names, "-out", paths[0], "-keyout", paths[1]],
        check=True,
        capture_output=True,
    )
    return paths


def test_client_certificates_are_required_and_rotated_files_are_taken_up(tmp_path, caplog):
    old, new, alice, bob = (identity(tmp_path, name) for name in ("old", "new", "a", "b"))
    live = [tmp_path / name for name in ("tls.crt", "tls.key", "ca.crt")]

    def install(*sources):
        for source, target in zip(sources, live, strict=False):
            shutil.copy(source, target)

    async def works(port, trusted, client):
        context = ssl.create_default_context(cafile=trusted[0])
        if client:
            context.load_cert_chain(*client)
        with contextlib.suppress(aiohttp.ClientError):
            return await ask(port, "GET", "/healthz", context=context) == (200, "ok")
        return False

    async def story():
        install(*old, alice[0])
        tls = Tls(*live)
        async with serving(tls=tls) as port:
            assert [await works(port, old, each) for each in (alice, bob, None)] == [
                True,
                False,
                False,
            ]
            install(new[0])  # The key is still the old one.
            tls.reload()
            assert await works(port, old, alice)
            install(*new, bob[0])
            tls.reload()
            assert [await works(port, new, each) for each in (alice, bob, None)] == [
                False,
                True,
                False,
            ]

    asyncio.run(story())
    assert "the earlier ones stay in use" in caplog.text
    with pytest.raises(ClickException, match=r"missing\.crt: No such file"):
        Tls(tmp_path / "missing.crt", live[1], None)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--tolerance-cpu-rate=nan"], "not a percentage"),
        (["--cert=a"], "both --cert and --key"),
        (["--leader-elect"], "POD_NAMESPACE"),
        (["--strategy=Packing"], "Packing"),
        (["--kubeconfig=/nonexistent", "-v=4", "--logtostderr"], "cannot use the kubeconfig"),
    ],
)
def test_a_bad_start_names_its_cause(flags, cause, monkeypatch):
    monkeypatch.setattr("kube.logs.configure", lambda *_, **__: None)
    result = CliRunner().invoke(main, flags, env={"POD_NAMESPACE": None})
    assert result.exit_code in (1, 2)
    assert cause in result.output
