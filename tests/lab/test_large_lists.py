"""The agent and its commands on a node whose pods are very large objects."""

import json
import re
import subprocess
import sys
from pathlib import Path

from lab.scheduling import hollow_node, hollow_pod
from tests.lab.steps import MIB, becomes

# Half of the chart's limit. The pods' JSON alone is 80 MiB.
LIMIT_MIB = 128


def run_measured(*arguments):
    """A command's JSON output, and its peak memory in MiB."""
    # A child's peak starts at its parent's, so a small process stands between it and pytest.
    script = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:]);"
    script += "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
    command = [sys.executable, "-c", script, sys.executable, "-m", "ctl", *arguments, "--json"]
    output = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    report, _, peak_kib = output.strip().rpartition("\n")
    return json.loads(report), int(peak_kib) / 1024


def test_many_large_pods_fit_in_the_agents_memory(cluster, fleet, agent):
    fleet.add_nodes([hollow_node("crowded")])
    for number in range(80):
        pod = hollow_pod(f"large-{number}")
        pod["spec"]["nodeName"] = "crowded"
        pod["spec"]["containers"][0]["env"] = [{"name": "LARGE", "value": "x" * MIB}]
        cluster.apply(pod)
    on_node = "--kube-node-name=crowded"
    agent.start(on_node)
    becomes(cluster, lambda: agent.metric("pumice_watch_up", kind="Pod"), 1, timeout_s=60)
    status = Path(f"/proc/{agent.process.pid}/status").read_text()
    assert int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024 < LIMIT_MIB
    agent.kill()

    report, peak_mib = run_measured("cleanup", on_node, f"--state-dir={agent.state_dir}")
    assert report["clean"] and peak_mib < LIMIT_MIB
