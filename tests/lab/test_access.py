"""What strangers and Pumice's own accounts can do under the README's install, and with no agent."""

import json
import ssl
import sys

import urllib3

from lab import names, webhook, workloads
from lab.cluster import condition
from lab.daemonset import agent_pods
from lab.release import Release
from lab.webhook import labelled
from tests.lab.admission import ALLOWED, as_the_agent, verdict
from tests.lab.steps import becomes
from tests.lab.test_batch_workloads import ALWAYS
from tests.lab.test_jobs import job

CONFIGURATION = (
    "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/zzz-pumice-admission"
)


def from_another_host(node, path):
    read = "import sys, urllib.request as u; print(u.urlopen(sys.argv[1]).read().decode())"
    url = f"http://{node.address()}:3300{path}"
    return node.machine.run("ip", "netns", "exec", "remote", sys.executable, "-c", read, url)


def patched(client, path, patch, encoding="merge-patch+json"):
    return verdict(client, "PATCH", path, patch, encoding)


def test_nobody_gets_more_than_their_part_takes(cluster, node, install):
    install()
    with labelled(cluster, "default", ALWAYS):
        batch = node.start(job("batch"))
    service, (agent,) = node.start(workloads.pod("service")), agent_pods(node)

    for route in ("/metrics", "/summary"):
        assert '"default"' in from_another_host(node, f"{route}?pod_uid={agent['metadata']['uid']}")
        for query in ("", "?pod_uid=", f"?pod_uid={batch['metadata']['uid']}"):
            assert '"default"' not in from_another_host(node, route + query)

    (host, port), unchecked = webhook.replicas(cluster)[0], ssl.CERT_NONE
    pool = urllib3.HTTPSConnectionPool(host, port, cert_reqs=unchecked, retries=False)
    for path in ("/mutate", "/mutate/" + "0" * 32):
        assert pool.request("POST", path, body=b"{}").status == 403

    token = cluster.kubectl("create", "token", webhook.NAME, "-n", names.NAMESPACE).strip()
    the_webhook, the_agent = cluster.with_token(token), as_the_agent(cluster, agent)
    stored = cluster.request("GET", CONFIGURATION)
    assert json.loads(stored)["metadata"]["annotations"]["admissions.enforcer/disabled"] == "true"
    for old, new, is_allowed in (
        ('"/mutate/', '"/other/', True),
        ('"resources":["pods"]', '"resources":["secrets"]', False),
        ('"name":"pumice-admission"', '"name":"other"', False),
        ('"failurePolicy":"Ignore"', '"failurePolicy":"Fail"', False),
    ):
        changed = json.loads(stored.replace(old, new))
        assert old in stored
        assert (verdict(the_webhook, "PUT", CONFIGURATION, changed) == ALLOWED) == is_allowed, new

    status = f"/api/v1/nodes/{node.name}/status"
    for resources, is_allowed in (
        ({names.BATCH_CPU: "0"}, True),
        ({names.BATCH_CPU: "64000"}, False),
        ({"cpu": "0"}, False),
    ):
        patch = {"status": {"capacity": resources, "allocatable": resources}}
        assert (patched(the_webhook, status, patch) == ALLOWED) == is_allowed

    own, other = (
        f"/api/v1/namespaces/default/pods/{p['metadata']['name']}" for p in (batch, service)
    )
    uncount = {"metadata": {"finalizers": None, "annotations": {"pumice.io/uncounted": "1"}}}
    image = {"spec": {"containers": [{"name": "main", "image": "other"}]}}
    assert patched(the_agent, own, uncount) == ALLOWED
    assert "only the BE pods of its own node" in patched(the_agent, other, uncount)
    assert "only the BE pods of its own node" in patched(as_the_agent(cluster), own, uncount)
    assert verdict(the_agent, "DELETE", own, None) == ALLOWED
    assert "only the BE pods of its own node" in verdict(the_agent, "DELETE", other, None)
    assert "only the BE pods of its own node" in verdict(as_the_agent(cluster), "DELETE", own, None)
    for client in (the_agent, the_webhook):
        assert patched(client, own, image, "strategic-merge-patch+json") != ALLOWED
        assert patched(client, own, {"metadata": {"ownerReferences": None}}) != ALLOWED
        assert patched(client, own, {"metadata": {"labels": {"app": None}}}) != ALLOWED


def test_a_node_whose_agent_is_down_takes_no_new_batch_pod(cluster, node, install):
    install()
    with labelled(cluster, "default", ALWAYS):
        running = node.start(job("running"))
        Release(node).upgrade("--reuse-values", "--set=extraArgs={--no-such-flag}")
        resources = names.BATCH_CPU, names.BATCH_MEMORY
        becomes(cluster, lambda: list(map(node.allocatable, resources)), [0, 0], timeout_s=60)
        node.apply(job("new"))

        def why_it_waits():
            return [condition(pod, "PodScheduled").get("reason") for pod in cluster.pods("new")]

        becomes(cluster, why_it_waits, ["Unschedulable"])
        Release(node).upgrade("--reuse-values", "--set-json=extraArgs=[]")
        cluster.wait_running("new", timeout_s=90)
    assert [pod["metadata"]["uid"] for pod in cluster.pods("running")] == [
        running["metadata"]["uid"]
    ]
