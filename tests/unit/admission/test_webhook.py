"""`pumice-admission` as a process, over TLS, beside a small API server."""

import base64
import json
import signal
import ssl
import subprocess
import sys
import uuid
from types import SimpleNamespace

import jsonpatch
import pytest
import urllib3

from lab.agents import metric_in
from lab.extender import free_ports
from lab.layout import CHECKOUT
from lab.standins.certificate import Certificate
from lab.waiting import wait_until
from tests.unit import api_server
from tests.unit.builders import BATCH_CPU, container

LABEL, NOTE = "pumice.io/batch", "pumice.io/not-converted"
MODES = {
    **dict.fromkeys(("always", "barred", "capped", "kube-system", "volcano-system"), "always"),
    **dict.fromkeys(("prefer", "shared"), "prefer"),
    "misspelt": "true",
}


def stored(name, metadata=None, **fields):
    return json.dumps(
        {"metadata": {"name": name, "uid": name, **(metadata or {})}, **fields}
    ).encode()


def offering(name):
    allocatable = {BATCH_CPU: "1000", "pods": "110"}
    return stored(name, {"labels": {"pool": name}}, status={"allocatable": allocatable})


def replica(name, address):
    own = {"namespace": "volcano-system", "labels": {"app.kubernetes.io/name": "pumice-admission"}}
    ready = [{"type": "Ready", "status": "True"}]
    return stored(name, own, status={"podIPs": [{"ip": address}], "conditions": ready})


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    """Two replicas, on two loopback addresses. The first is the older."""
    folder, (port,) = tmp_path_factory.mktemp("webhook"), free_ports(1)
    certificate, addresses = Certificate.made_in(folder), {"a": "127.0.0.1", "b": "127.0.0.2"}
    context = ssl.create_default_context(cafile=certificate.file)
    pools = [
        urllib3.HTTPSConnectionPool(
            each, port, ssl_context=context, server_hostname="127.0.0.1", timeout=20, retries=False
        )
        for each in addresses.values()
    ]
    with api_server.serving() as server:
        hard = {"hard": {f"requests.{BATCH_CPU}": "1k"}}
        server.objects = {
            "namespaces": [stored(name, {"labels": {LABEL: m}}) for name, m in MODES.items()],
            "nodes": [offering(name) for name in ("one", "two", "three")],
            "pods": [replica(*each) for each in addresses.items()],
            "resourcequotas": [
                stored("share", {"namespace": "capped"}, spec=hard),
                stored(
                    "none",
                    {"namespace": "barred"},
                    spec={"hard": {"pods": "0"}, "scopes": ["BestEffort"]},
                ),
            ],
        }
        command = [
            *(sys.executable, "-m", "admission", f"--port={port}"),
            "--default-requests=memory=0",
            f"--tls-cert-file={certificate.file}",
            f"--tls-private-key-file={certificate.key_file}",
            f"--kubeconfig={api_server.kubeconfig(folder, server=server.url)}",
        ]
        processes = [
            subprocess.Popen([*command, f"--pod-name={name}", f"--address={at}"], cwd=CHECKOUT)
            for name, at in addresses.items()
        ]

        def are_ready():
            try:
                return all(pool.request("GET", "/readyz").status == 200 for pool in pools)
            except urllib3.exceptions.HTTPError:
                return False

        try:
            wait_until(are_ready, 120, "the webhooks")
            yield SimpleNamespace(pools=pools, oldest=processes[0])
        finally:
            for each in processes:
                each.terminate()
        assert [each.wait(30) for each in processes] == [0, 0]


def pod(cpu="400m", labels=None, **spec):
    metadata = {"generateName": "p-", "creationTimestamp": None, "labels": labels or {}}
    metadata["ownerReferences"] = [{"kind": "Job", "controller": True}]
    containers = [container(requests={"cpu": cpu})]
    return {
        "metadata": metadata,
        "spec": {"containers": containers, "restartPolicy": "Never", **spec},
    }


def review(subject, namespace, kind="Pod", **fields):
    kind = {"group": "batch" if kind == "Job" else "", "version": "v1", "kind": kind}
    request = {"uid": str(uuid.uuid4()), "kind": kind, "namespace": namespace, "object": subject}
    request |= {"operation": "CREATE", **fields}
    return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}


def admit(rig, subject, namespace, replica=0, **fields):
    """The object as it would be stored, and the answer."""
    asked = review(subject, namespace, **fields)
    answer = rig.pools[replica].request("POST", "/mutate", json=asked).json()["response"]
    assert answer["uid"] == asked["request"]["uid"]
    patch = json.loads(base64.b64decode(answer.get("patch", "W10=")))
    return jsonpatch.apply_patch(subject, patch), answer


def is_converted(subject):
    return BATCH_CPU in subject["spec"]["containers"][0]["resources"]["requests"]


def test_a_pod_is_converted_once(rig):
    once, answer = admit(rig, pod(), "always")
    assert is_converted(once) and answer["allowed"] and "warnings" not in answer
    assert "patch" not in admit(rig, once, "always")[1]
    metrics = rig.pools[0].request("GET", "/metrics").data.decode()
    assert metric_in(metrics, "pumice_admission_reviews_total", {"outcome": "converted"}) >= 2


@pytest.mark.parametrize(
    ("subject", "namespace", "fields", "warning"),
    [
        (pod(), "kube-system", {}, None),
        (pod(), "volcano-system", {}, None),
        (pod(), "unknown", {}, None),
        (pod(labels={LABEL: "never"}), "always", {}, None),
        (pod(labels={"spark-role": "driver"}), "always", {}, None),
        (pod(), "always", {"operation": "UPDATE"}, None),
        (pod(), "always", {"kind": "ConfigMap"}, None),
        (None, "always", {}, None),
        (pod(), "misspelt", {}, "not always, prefer or never"),
        (pod(labels={LABEL: "always"}, priority=2 * 10**9), "always", {}, "system-critical"),
        (pod("many"), "always", {}, "admitted as it is, after an error"),
        ({"spec": {"containers": 1}}, "always", {}, "admitted as it is, after an error"),
    ],
)
def test_other_pods_are_admitted_as_they_are(rig, subject, namespace, fields, warning):
    _, answer = admit(rig, subject, namespace, **fields)
    assert answer["allowed"] and "patch" not in answer
    assert [warning in each for each in answer.get("warnings", [])] == [True] * bool(warning)


@pytest.mark.parametrize(
    ("subject", "namespace", "why"),
    [
        (pod(nodeName="no offer"), "always", "no node has room"),
        (pod(), "barred", "allows no further pod"),
        (pod(schedulingGates=[{"name": "kueue"}]), "prefer", "a scheduling gate"),
    ],
)
def test_a_pod_that_finds_no_room_gets_only_a_note_of_that(rig, subject, namespace, why):
    noted, answer = admit(rig, subject, namespace)
    assert noted["spec"] == subject["spec"] and why in answer["warnings"][0]
    note = json.loads(noted["metadata"]["annotations"].pop(NOTE))
    assert note["version"] == 1 and why in note["why"] and not noted["metadata"]["annotations"]


def test_a_copy_of_such_a_pod_loses_the_note_when_it_is_converted(rig):
    copy = pod()
    copy["metadata"]["annotations"] = {NOTE: '{"version":1,"why":"no room"}'}
    assert NOTE not in admit(rig, copy, "always")[0]["metadata"]["annotations"]


def test_two_replicas_promise_the_same_room_only_once_and_a_dry_run_takes_none(rig):
    wanted = pod(nodeSelector={"pool": "one"})
    assert all(is_converted(admit(rig, wanted, "shared", dryRun=True)[0]) for _ in range(3))
    found = [is_converted(admit(rig, wanted, "shared", n % 2)[0]) for n in range(4)]
    assert found == [True, True, False, False]


def test_room_that_a_slow_replica_may_have_promised_is_not_promised_by_another(rig):
    wanted = pod("1m")
    assert is_converted(admit(rig, wanted, "shared", 1, dryRun=True)[0])
    rig.oldest.send_signal(signal.SIGSTOP)
    try:
        stored_pod, answer = admit(rig, wanted, "shared", 1, dryRun=True)
    finally:
        rig.oldest.send_signal(signal.SIGCONT)
    assert answer["allowed"] and stored_pod == wanted


def test_a_pod_that_a_sidecar_makes_too_large_goes_back_and_frees_its_room(rig):
    wanted = pod("900m", nodeSelector={"pool": "two"})
    first, _ = admit(rig, wanted, "prefer")
    assert is_converted(first) and "patch" not in admit(rig, first, "prefer")[1]
    first["spec"]["containers"].append(container("proxy", {"cpu": "200m"}))
    second, _ = admit(rig, first, "prefer")
    assert second["spec"]["containers"][0]["resources"] == {"requests": {"cpu": "900m"}}
    assert list(second["metadata"]["annotations"]) == [NOTE]
    assert is_converted(admit(rig, wanted, "prefer")[0])


def test_a_quota_on_the_default_names_refuses_a_pod_or_under_prefer_makes_it_ordinary(rig):
    wanted = pod(nodeSelector={"pool": "three"})
    answers = [admit(rig, wanted, "capped", n % 2)[1] for n in range(3)]
    assert [each["allowed"] for each in answers] == [True, True, False]
    key = f"requests.{BATCH_CPU}"
    expected = f"exceeded quota: share, requested: {key}=400, used: {key}=800, limited: {key}=1000"
    assert answers[2]["status"]["message"] == expected
    ordinary, answer = admit(rig, pod(labels={LABEL: "prefer"}), "capped")
    assert answer["allowed"] and not is_converted(ordinary) and expected in answer["warnings"][0]
    by_hand = pod(labels={LABEL: "prefer"}, containers=[container(limits={BATCH_CPU: "400"})])
    assert not admit(rig, by_hand, "capped")[1]["allowed"]


def test_a_pod_that_a_later_webhook_makes_a_service_gets_its_resources_back(rig):
    first, _ = admit(rig, pod(), "always")
    first["metadata"]["annotations"]["volcano.sh/qos-level"] = "LS"
    second, _ = admit(rig, first, "always")
    assert second["metadata"]["annotations"] == {"volcano.sh/qos-level": "LS"}
    assert second["spec"]["containers"][0]["resources"] == {"requests": {"cpu": "400m"}}


def test_a_job_stays_as_it_is_written_and_its_author_gets_the_warnings(rig):
    job = {"metadata": {}, "spec": {"template": pod(runtimeClassName="kata")}}
    _, answer = admit(rig, job, "always", kind="Job")
    assert "patch" not in answer and "Kata sizes" in answer["warnings"][0]
    job["spec"]["template"] = pod()
    assert "patch" not in admit(rig, job, "always", kind="Job")[1]


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"", 400, "no AdmissionReview"),
        (b"\xff{", 400, "no AdmissionReview"),
        (b'{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}', 400, "`request`"),
        (b'{"a":' * 50_000, 400, "nested too deeply"),
        (b"[]," * 1_000_000, 400, "commas and brackets"),
        (b" " * 5 * 2**20, 413, "limit of 4 MiB"),
        ([b" " * 2**20] * 5, 413, "limit of 4 MiB"),
    ],
    ids=range(7),
)
def test_a_malformed_or_oversized_request_is_refused(rig, body, status, cause):
    response = rig.pools[0].request("POST", "/mutate", body=body)
    assert (response.status, cause in response.data.decode()) == (status, True)
    assert is_converted(admit(rig, pod(), "always", dryRun=True)[0])
