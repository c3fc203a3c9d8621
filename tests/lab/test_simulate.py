"""`pumice simulate` against a real Prometheus."""

import json
import re
import time

import pytest
from click.testing import CliRunner

from ctl.cli import main
from lab import prometheus, workloads
from lab.commands import run

HISTORY_S, SCRAPE_S = 5 * 3600, 60
CPU, MEMORY = "container_cpu_usage_seconds_total", "container_memory_working_set_bytes"


def simulate(*arguments):
    command = ["simulate", "--json", *map(str, arguments)]
    return CliRunner().invoke(main, command, catch_exceptions=False)


def figures(*arguments):
    result = simulate(*arguments)
    assert (result.exit_code, result.stderr) == (0, "")
    return json.loads(result.stdout)


def refusal(*arguments):
    result = simulate(*arguments)
    assert result.exit_code == 1
    return result.stderr


def history(series):
    """OpenMetrics text for functions of the seconds since the start, until a little after now."""
    start_s = int(time.time()) - HISTORY_S
    lines = (
        f"{name} {value(elapsed_s)} {start_s + elapsed_s}\n"
        for name, value in series.items()
        for elapsed_s in range(0, HISTORY_S + 600, SCRAPE_S)
    )
    return "".join(lines) + "# EOF\n"


def cadvisor_series(node):
    """The real kubelet's, as three scrape jobs label them, with made-up values."""
    node.start(workloads.pod("service"))
    values = {
        CPU: lambda elapsed_s: elapsed_s / 2,
        MEMORY: lambda _: 2**30,
        "machine_cpu_cores": lambda _: 2,
        "machine_memory_bytes": lambda _: 2**32,
    }

    def exported():
        text = node.cluster.request("GET", f"/api/v1/nodes/{node.name}/proxy/metrics/cadvisor")
        found = re.findall(rf"^({'|'.join(values)})\{{(.*)\}} ", text, re.MULTILINE)
        ours = [(n, labels) for n, labels in found if re.search('pod="(service)?"|boot_id', labels)]
        return ours if sum('container="main"' in labels for _, labels in ours) >= 2 else None

    targets = ('node="a",job="one"', 'node="a",job="two"', 'instance="b"')
    return {
        f"{name}{{{labels},{target}}}": values[name]
        for name, labels in node.cluster.wait_until(exported, 60, "cAdvisor to list the pod")
        for target in targets
    }


def tls_config(key, certificate):
    subject = ("-subj", "/CN=prometheus", "-addext", "subjectAltName=IP:127.0.0.1")
    files = ("-keyout", key, "-out", certificate)
    run("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *subject, *files)
    return {"tls_server_config": {"cert_file": str(certificate), "key_file": str(key)}}


def test_traces_from_prometheus(node, tmp_path):
    """One test, since a server is slow to start."""
    certificate = tmp_path / "certificate.pem"
    tls = tls_config(tmp_path / "key.pem", certificate)
    series = cadvisor_series(node) | {'use{host="a&b #1"}': lambda _: 0.2, "use": lambda _: 0.4}
    with prometheus.running(history=history(series), web_config=tls) as server:
        trusted = (server.url, "--ca-file", certificate, "--span=4h")

        # The default queries count each container once, whichever label names the node.
        for name in "ab":
            result = figures(*trusted, "--node", name)
            assert result["online_percent"] == 25
            assert (result["trace"]["readings"], result["trace"]["has_memory"]) == (241, True)
            assert result["completed_core_hours"] > 0

        fleet = figures(*trusted)
        assert (list(fleet["nodes"]), fleet["cores"], fleet["online_percent"]) == (
            ["a", "b"],
            4,
            25,
        )

        # More points than one request may ask for.
        query = '--query=use{host="a&b #1"}'
        result = figures(*trusted, query, "--step=1s", "--cpu-unit=fraction")
        assert result["trace"]["readings"] == 4 * 3600 + 1
        assert result["online_percent"] == pytest.approx(20)

        assert "no data" in refusal(*trusted, "--node=c")
        assert "--ca-file" in refusal(server.url, query)
        assert "several series" in refusal(*trusted, "--query=use")
        assert "parse error" in refusal(*trusted, "--query=sum(")
        assert "limit of 500,000" in refusal(*trusted, query, "--span=30d", "--step=1s")
        assert "HTTP 404" in refusal(f"{server.url}/elsewhere", *trusted[1:], query)
