import socket
import time

import pytest
import urllib3

from agent.cli import agent
from agent.daemon.flags import settings_from
from agent.daemon.process import Daemon
from agent.serve.metrics import Metrics
from agent.serve.routes import Routes, is_on_this_node


@pytest.fixture
def address():
    daemon = Daemon(settings_from(agent.make_context("agent", ["--kube-node-name=n"]).params))
    thread, port = Routes(daemon.health, Metrics("n").view, lambda: None).listen("127.0.0.1", 0)
    thread.start()
    return "127.0.0.1", port


def get(address, path, method="GET"):
    response = urllib3.request(method, f"http://{address[0]}:{address[1]}{path}", retries=False)
    return response.status, response.data.decode()


def test_healthz_fails_when_no_tick_has_finished_for_a_while(address, monkeypatch):
    assert get(address, "/healthz") == (200, "ok")
    later = time.monotonic() + 20
    monkeypatch.setattr("agent.daemon.process.time.monotonic", lambda: later)
    assert get(address, "/healthz") == (500, "the loop has not finished a tick for 20 s")


def test_only_the_known_paths_exist_and_only_for_reading(address):
    assert "pumice_tick_duration_seconds" in get(address, "/metrics")[1]
    assert get(address, "/")[0] == 404
    assert get(address, "/healthz", "POST")[0] == 405


def test_status_is_unavailable_before_the_first_tick(address):
    assert get(address, "/status") == (503, "waiting for the API server")


@pytest.mark.parametrize(
    ("caller", "called", "allowed"),
    [
        ("127.0.0.1", "192.0.2.1", True),
        ("::1", "2001:db8::1", True),
        ("::ffff:127.0.0.1", "::ffff:127.0.0.2", True),
        ("192.0.2.1", "192.0.2.1", True),
        ("192.0.2.2", "192.0.2.1", False),
        ("::ffff:192.0.2.2", "::ffff:192.0.2.1", False),
        ("fe80::2%eth0", "fe80::1%eth0", False),
    ],
)
def test_who_counts_as_on_this_node(caller, called, allowed):
    assert is_on_this_node(caller, called) is allowed


def test_silent_clients_cannot_fail_the_probe(address):
    silent = [socket.create_connection(address) for _ in range(50)]
    assert get(address, "/healthz") == (200, "ok")
    assert silent[0].recv(1) == b""
    for connection in silent:
        connection.close()


@pytest.mark.parametrize(
    ("request_bytes", "status"),
    [
        (b"GET /healthz HTTP/1.1\r\nHost: n\r\nContent-Length: 99999999999\r\n\r\n", b"200"),
        (b"GET /healthz HTTP/1.1\r\nHost: n\r\nX: ".ljust(8000, b"a") + b"\r\n\r\n", b"200"),
        (b"GET /" + b"a" * (16 * 1024), b"400"),
        (b"GET /healthz HTTP/1.1\r\nHost: n\r\n" + b"X: y\r\n" * 200 + b"\r\n", b"400"),
        (b"GET /a b \xff HTTP/1.1\r\nHost: n\r\n\r\n", b"400"),
    ],
    ids=["huge body", "at the limit", "long path", "many headers", "garbage"],
)
def test_an_odd_request_is_answered_at_once(address, request_bytes, status):
    with socket.create_connection(address, timeout=30) as connection:
        connection.sendall(request_bytes)
        assert connection.recv(100).split()[1] == status


@pytest.mark.parametrize("version", ["1.0.0", "x", "", "1.x", "²", "9" * 5000], ids=lambda v: v[:5])
@pytest.mark.parametrize("kind", ["application/openmetrics-text", "text/plain"])
def test_any_accept_header_gets_the_metrics(address, kind, version):
    url = f"http://{address[0]}:{address[1]}/metrics"
    headers = {"Accept": f"{kind}; version={version}"}
    response = urllib3.request("GET", url, headers=headers, retries=False)
    assert b"pumice_tick_duration_seconds" in response.data
