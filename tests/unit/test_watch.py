"""Watches and retries, where the real server would take minutes to show the case."""

import errno
import logging
import queue
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from kubernetes.client import Configuration
from urllib3.exceptions import ReadTimeoutError

from kube import client, follower, watch
from kube.backoff import Backoff
from kube.client import Api, ApiError
from kube.objects import ConfigMap


class EnoughError(Exception):
    """Ends a watch's endless loop."""


def run_watch(api, monkeypatch, attempts):
    things = watch.Watch(api, "/things", "", ConfigMap, lambda each: each, lambda: None)
    return run_for(things, monkeypatch, attempts)


def run_for(things, monkeypatch, attempts):
    """Returns the pause after each attempt."""
    pauses_s = []

    def sleep(seconds):
        pauses_s.append(seconds)
        if len(pauses_s) == attempts:
            raise EnoughError

    monkeypatch.setattr(follower, "time", SimpleNamespace(sleep=sleep, monotonic=lambda: 0))
    with pytest.raises(EnoughError):
        things.thread.run()
    return pauses_s


def failing_api(*statuses):
    remaining = iter(statuses)

    def stream(*_):
        raise ApiError("no", next(remaining))

    return SimpleNamespace(undecoded_pages=lambda *_: [("7", [])], stream=stream)


@pytest.fixture
def idle_server():
    paths, done = queue.SimpleQueue(), threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            paths.put(self.path)
            self.send_response(200)
            self.end_headers()
            if "watch=true" in self.path:
                done.wait()
            else:
                self.wfile.write(b'{"metadata": {"resourceVersion": "7"}}')

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield Api(Configuration(f"http://127.0.0.1:{server.server_port}"), "test"), paths
        done.set()
        server.shutdown()


def test_an_idle_watch_resumes_without_a_warning_or_a_list(idle_server, monkeypatch, caplog):
    api, paths = idle_server
    monkeypatch.setattr(follower, "_SILENCE_S", 1.5)
    with caplog.at_level(logging.INFO, follower.log.name):
        run_watch(api, monkeypatch, attempts=2)
    resumes = ["resourceVersion=7" in paths.get() for _ in range(paths.qsize())]
    assert resumes == [False, True, True]
    assert caplog.messages == []


def test_unanswered_keepalive_probes_are_a_failure_and_not_silence():
    class Dead:
        close = release_conn = staticmethod(lambda: None)

        def __iter__(self):
            raise ReadTimeoutError(None, "", "") from OSError(errno.ETIMEDOUT, "timed out")

    with pytest.raises(ApiError, match="the connection broke"):
        list(client._lines(Dead()))


def test_a_410_after_an_outage_is_followed_by_a_list_at_once(monkeypatch):
    *_, in_the_outage_s, after_it_s = run_watch(failing_api(*[503] * 6, 410), monkeypatch, 7)
    assert in_the_outage_s >= 2 and after_it_s <= 0.25


def test_a_server_that_expires_every_list_is_not_hammered(monkeypatch):
    assert run_watch(failing_api(*[410] * 6), monkeypatch, 6)[-1] >= 2


def test_an_unforeseen_error_is_reported_and_the_watch_goes_on(monkeypatch, caplog):
    api = SimpleNamespace(undecoded_pages=lambda *_: {}["surprise"])
    assert len(run_watch(api, monkeypatch, attempts=3)) == 3
    assert caplog.text.count("KeyError('surprise')") == 1


def test_a_pause_is_at_least_what_the_server_asks_for_and_otherwise_short():
    backoff = Backoff()
    assert all(0 < backoff.next_delay_s() <= 4 for _ in range(50))
    assert all(20 <= backoff.next_delay_s(20) <= 25 for _ in range(50))
