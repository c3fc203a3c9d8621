"""`pumice simulate` against a server on loopback. The real Prometheus is in tests/lab."""

import json
import os
import subprocess
import sys

from lab.standins.certificate import Certificate
from lab.standins.server import Reply, StandIn
from tests.unit.test_simulate_command import simulate

QUERY = ("--query=use", "--span=1h", "--json")


class Steady(StandIn):
    def answer(self, request):
        start, end, step = (int(request.query[key]) for key in ("start", "end", "step"))
        series = {"metric": {}, "values": [[at, "20"] for at in range(start, end + 1, step)]}
        return Reply({"data": {"resultType": "matrix", "result": [series]}, "warnings": ["late"]})


def test_an_address_from_the_browser_keeps_its_parameters():
    with Steady().serving() as server:
        result = simulate(f"{server.url}/graph?tenant=a", *QUERY)
    assert json.loads(result.stdout)["online_percent"] == 20
    assert "the server says: late" in result.stderr
    (request,) = server.requests
    assert (request.path, request.query["tenant"]) == ("/api/v1/query_range", "a")


def test_the_ca_is_asked_for_and_may_come_through_a_pipe(tmp_path):
    certificate = Certificate.made_in(tmp_path, "ca")
    reading, writing = os.pipe()
    with open(writing, "wb") as pipe:
        pipe.write(certificate.file.read_bytes())
    with open(reading, "rb"), Steady().serving(certificate.server_context()) as server:
        assert "name its CA with --ca-file" in simulate(server.url, *QUERY).stderr
        assert simulate(server.url, *QUERY, f"--ca-file=/dev/fd/{reading}").exit_code == 0


def test_the_environments_proxy_is_used(monkeypatch):
    with Steady().serving() as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        monkeypatch.setenv("NO_PROXY", "other.invalid")
        assert simulate("http://prometheus.invalid", *QUERY).exit_code == 0
    assert proxy.requests[0].headers["host"] == "prometheus.invalid"


def test_the_daemon_does_not_load_the_client():
    code = "import sys, ctl.cli, agent.daemon.process; sys.exit('kube.sources' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
