"""The real process, under requests and answers that would take far more memory than it has."""

import contextlib
import json
import re
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import urllib3

from lab.extender import PREFIX
from lab.scheduling import hollow_node, hollow_pod
from lab.standins.metrics_server import MetricsServer
from lab.waiting import wait_until

MIB = 2**20
# The chart allows 512 MiB, of which the largest cluster needs about 110 more than this one.
MOST_BYTES = 400 * MIB


def peak_bytes(extender):
    status = Path(f"/proc/{extender.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024


def many(item, mebibytes):
    return (item + b",") * int(mebibytes * MIB / (len(item) + 1)) + item


def post(extender, body):
    """The status and the answer; None if the extender hung up while the body was on its way."""
    with contextlib.suppress(urllib3.exceptions.ProtocolError), urllib3.PoolManager() as pool:
        url = f"{extender.url}{PREFIX}/filter"
        response = pool.request("POST", url, body=body, retries=False, timeout=60)
        return response.status, response.data[:200].decode()
    return None


def test_requests_of_any_size_and_number_leave_it_within_its_memory(cluster, extender):
    extender.start()
    pod = b'{"NodeNames":[],"Pod":{"spec":{"containers":[%b]}}}'
    nodes = b'{"Pod":{},"Nodes":{"items":[%b]}}'
    for shape, item, mebibytes, status, limit in (
        (pod, b"{}", 16, 413, "4 MiB for its Pod"),
        (pod, b"{}", 3, 400, "250000 JSON tokens"),
        (b'{"Pod":{},"NodeNames":[%b]}', b'"ab"', 60, 413, "8 MiB for node names"),
        (nodes, b'{"metadata":{"name":"ab"}}', 60, 400, "100000 nodes"),
        (nodes, b"0", 60, 400, "Expected `object`"),
    ):
        got, text = post(extender, shape % many(item, mebibytes))
        assert (got, limit in text) == (status, True), text

    node = json.dumps({"metadata": {"name": "n"}, "spec": "x" * 12_000}).encode()
    largest = nodes % many(node, 63)
    with ThreadPoolExecutor(12) as pool:
        answers = list(pool.map(lambda _: post(extender, largest), range(12)))
    assert {answer[0] for answer in answers if answer} <= {200, 503}
    assert post(extender, largest)[0] == 200

    with contextlib.ExitStack() as stack:
        address = ("127.0.0.1", extender.health_port)
        idle = [stack.enter_context(socket.create_connection(address, 30)) for _ in range(300)]
        assert idle[0].recv(1) == b""
        assert extender.get("/healthz") == (200, "ok")
        assert extender.ask("filter", hollow_pod("p"), ["n"])["NodeNames"] == ["n"]
    assert peak_bytes(extender) < MOST_BYTES


def test_too_large_an_answer_of_metrics_server_fails_one_round(cluster, fleet, extender):
    fleet.add_nodes([hollow_node("n")])
    with MetricsServer().registered(cluster) as server:
        server.set("n", cpu="1", memory="1Gi", padding="x" * (33 * MIB))
        extender.start("--metrics-interval=1")
        wait_until(lambda: "is larger than" in extender.log(), 30, "the refusal", extender.log)
        server.set("n", cpu="1", memory="1Gi")
        extender.wait_for_figures(1)
