"""Under the README's install a Job ends as it would have without Pumice, and blocks no service."""

import json
import re

import yaml

from lab import names, workloads
from lab.cluster import condition
from lab.webhook import create, is_converted, labelled
from tests.lab.admission import ALLOWED, applied, pod_verdict
from tests.lab.other_webhooks import deriving
from tests.lab.steps import MIB, becomes, configure, is_running
from tests.lab.test_batch_workloads import ALWAYS, SMALL, core, with_labels

UNPACED = "--set=maxEvictionsPerMinute=600"
FINALIZER = "batch.kubernetes.io/job-tracking"
# An exec fails if its container ends first.
FINISH = "(sleep 0.5; killall sleep) >/dev/null 2>&1 &"


def job(name, on_sigterm="exit 143", pod_fields=None, **spec):
    pod = workloads.pod(name, **{"requests": SMALL, **(pod_fields or {})})
    script = f'trap "{on_sigterm}" TERM; sleep 600 & wait'
    pod["spec"]["containers"][0] |= {"command": ["sh", "-c"], "args": [script]}
    return workloads.job(pod, **{"backoffLimit": 0, **spec})


def counted(cluster, name):
    status = cluster.get("Job", name)["status"]
    ends = [each["type"] for each in status.get("conditions", [])]
    return status.get("succeeded", 0), status.get("failed", 0), ends


def running_uids(cluster, *apps):
    return {pod["metadata"]["uid"] for app in apps for pod in cluster.pods(app, "Running")}


def test_an_eviction_is_free_for_every_kind_of_job(cluster, node, install):
    configure(cluster)
    install(UNPACED)
    fails_at_once = {"action": "FailJob", "onExitCodes": {"operator": "NotIn", "values": [0]}}
    disrupted = {"action": "FailJob", "onPodConditions": [{"type": "DisruptionTarget"}]}
    policy = {"podFailurePolicy": {"rules": [fails_at_once, disrupted]}}
    jobs = [
        job("slow-zero", "sleep 4; exit 0"),
        job("quick-zero", "exit 0"),
        job("awaited-zero", "exit 0", podReplacementPolicy="Failed"),
        job("indexed", "exit 0", completionMode="Indexed", backoffLimitPerIndex=0),
        job("indexed-fails", completionMode="Indexed", backoffLimitPerIndex=0),
        job("restarting", pod_fields={"restartPolicy": "OnFailure"}),
        job("own-policy", **policy),
        # By then its Job has nothing else that would make its controller look at it again.
        job("slow-policy", "sleep 4; exit 1", **policy),
        job("manual", manualSelector=True, selector={"matchLabels": {"app": "manual"}}, **policy),
    ]
    # With a higher priority, its replacement would preempt the guarded pod.
    written = {"level": "BE", "requests": workloads.batch(10), "priorityClassName": "pumice-batch"}
    by_hand = job("by-hand", "exit 1", written, **policy)
    by_hand["spec"]["template"]["metadata"]["labels"][names.BATCH_LABEL] = "never"
    queue = job("queue", "exit 0", parallelism=2, completions=None)
    converted = [each["metadata"]["name"] for each in jobs]
    apps = [*converted, "by-hand", "queue"]
    with labelled(cluster, "default", ALWAYS):
        for each in (*jobs, by_hand, queue, job("guarded")):
            node.apply(each)
        assert all(is_converted(cluster.wait_running(app)[0]) for app in (*converted, "guarded"))
        assert not is_converted(cluster.wait_running("by-hand")[0])
        # After one success, a work queue's own controller starts no further pod.
        cluster.exec(cluster.wait_running("queue", 2)[0], FINISH)
        becomes(cluster, lambda: counted(cluster, "queue")[0], 1, 40)
        cluster.apply(workloads.disruption_budget("guarded", 1))
        first, (guarded,) = running_uids(cluster, *apps), cluster.pods("guarded")

        configure(cluster, oversubscription={"enable": False})
        every = cluster.objects
        cluster.wait_until(
            lambda: first.isdisjoint(pod["metadata"]["uid"] for pod in every("Pod")),
            60,
            "evictions",
        )
        configure(cluster)
        cluster.wait_until(
            lambda: all(cluster.pods(app, "Running") or counted(cluster, app)[2] for app in apps),
            60,
            "each Job to go on or to end",
        )
    expected = dict.fromkeys(apps, (0, 0, [])) | {"queue": (1, 0, [])}
    assert {app: counted(cluster, app) for app in apps} == expected
    (stand_in,) = cluster.pods("queue", "Running")
    assert is_converted(stand_in)
    cluster.exec(stand_in, FINISH)

    # A pod that stayed is counted again, and so is its end.
    name = guarded["metadata"]["name"]
    becomes(
        cluster, lambda: cluster.get("Pod", name)["metadata"].get("finalizers"), [FINALIZER], 30
    )
    cluster.exec(guarded, FINISH)
    becomes(cluster, lambda: counted(cluster, "guarded")[0], 1, 40)
    becomes(cluster, lambda: counted(cluster, "queue"), (2, 0, ["SuccessCriteriaMet", "Complete"]))


def test_a_service_preempts_batch_pods_for_a_slot_or_for_storage_and_no_job_fails(
    cluster, node, install
):
    node.restart_kubelet({"maxPods": 6})
    install()
    storage = {"ephemeral-storage": str(node.allocatable("ephemeral-storage") * 2 // 3)}
    with labelled(cluster, "default", ALWAYS):
        node.start(job("writer", pod_fields={"requests": SMALL | storage}))
        node.start(workloads.deployment(workloads.pod("stores", requests=storage)))
        node.apply(job("many", completions=5, parallelism=5))
        cluster.wait_running("many", 2)
        service = node.start(workloads.deployment(workloads.pod("service", requests=SMALL)))
        assert not is_converted(service)

        # The offer can fall between the scheduler's choice and kubelet's.
        node.apply(job("large", pod_fields={"requests": {"cpu": "64"}}))
        (large,) = cluster.wait_until(lambda: cluster.pods("large"), 20, "its pod")
        cluster.delete("Deployment", "stores")
        assert [counted(cluster, app) for app in ("writer", "many")] == [(0, 0, [])] * 2
        for app in ("writer", "many"):
            cluster.delete("Job", app)
        becomes(cluster, lambda: len(cluster.objects("Pod")), 2, timeout_s=40)
        name = large["metadata"]["name"]
        binding = {"metadata": {"name": name}, "target": {"name": node.name}}
        cluster.request("POST", f"/api/v1/namespaces/default/pods/{name}/binding", binding)
        becomes(cluster, lambda: len(cluster.pods("large")), 2)
        assert cluster.get("Pod", name)["status"]["reason"] == f"OutOf{names.BATCH_CPU}"
        # A real eviction by kubelet would close the node for minutes, so only its report is sent.
        why = {"message": "The node was low on resource: memory. "}
        disrupted = {"type": "DisruptionTarget", "status": "True", "reason": "TerminationByKubelet"}
        for pods, status in (
            (3, {"phase": "Failed", "reason": "Evicted", **why}),
            (4, {"phase": "Succeeded", "conditions": [disrupted | why]}),
        ):
            (name,) = (pod["metadata"]["name"] for pod in cluster.pods("large", "Pending"))
            cluster.patch("Pod", name, {"status": status}, subresource="status")
            becomes(cluster, lambda: len(cluster.pods("large")), pods)
    assert counted(cluster, "large") == (0, 0, [])


def applies(cluster, manifest, folder):
    """What kubectl says of it."""
    text = re.sub(r".*: \{\}\n", "", yaml.safe_dump(manifest))  # kubectl sends those every time.
    (path := folder / "manifest.yaml").write_text(text)
    return cluster.kubectl("apply", "-f", str(path)).split()[-1]


def test_conversion_changes_nothing_that_an_author_or_another_tool_relies_on(
    cluster, node, install, tmp_path
):
    install()
    with labelled(cluster, "default", ALWAYS):
        lingering = {"terminationGracePeriodSeconds": 55}
        named = job(
            "named", "", lingering, podReplacementPolicy="TerminatingOrFailed", backoffLimit=1
        )
        bare = workloads.pod("bare", requests=SMALL)
        for each in (named, bare):
            assert [applies(cluster, each, tmp_path) for _ in "12"] == ["created", "unchanged"]
        assert not is_converted(cluster.get("Pod", "bare"))
        # A pod that does not end, as on a node that is lost, is replaced all the same.
        (stuck,) = cluster.wait_running("named")
        cluster.delete("Pod", stuck["metadata"]["name"])

        opted_in = with_labels(workloads.with_tmpfs(workloads.pod("own", limits=SMALL)), ALWAYS)
        applies(cluster, opted_in, tmp_path)
        (own,) = cluster.wait_running("own")
        applies(cluster, opted_in, tmp_path)
        assert is_converted(own) and cluster.get("Pod", "own")["spec"] == own["spec"]
        assert cluster.exec(own, "df -k /shm").split()[-5] == str(32 * 1024)

        unsized = node.start(workloads.job(workloads.pod("unsized")))
        requests = unsized["spec"]["containers"][0]["resources"]["requests"]
        assert requests == {names.BATCH_CPU: "100", names.BATCH_MEMORY: str(200 * MIB)}

        with deriving(cluster, tmp_path):
            limited = with_labels(workloads.pod("derived", limits={"memory": "512Mi"}), ALWAYS)

            def requested():
                spec = create(cluster, limited, dry_run=True)["spec"]
                return spec["containers"][0]["resources"]["requests"][names.BATCH_MEMORY]

            becomes(cluster, requested, "256Mi")
        cluster.wait_running("named", timeout_s=30)
        assert cluster.find("Pod", stuck["metadata"]["name"])
        (replacement,) = cluster.wait_running("named")
        cluster.delete("Job", "named")
        for pod in (stuck, replacement):
            cluster.exec(pod, "(sleep 1; killall -9 sleep) >/dev/null 2>&1 &")

    probe = with_labels(workloads.pod("probe", requests=SMALL), ALWAYS)
    for key, scope in (
        ("count/pods", {"scopeName": "BestEffort", "operator": "Exists"}),
        ("pods", {"scopeName": "PriorityClass", "operator": "Exists"}),
    ):
        quota = core("ResourceQuota", hard={key: "0"}, scopeSelector={"matchExpressions": [scope]})
        with applied(cluster, [quota]):
            becomes(cluster, lambda: is_converted(create(cluster, probe, dry_run=True)), False)
        becomes(cluster, lambda: is_converted(create(cluster, probe, dry_run=True)), True)

    by_hand = workloads.pod("by-hand", level="BE", requests=workloads.batch(900))
    with applied(cluster, [core("ResourceQuota", hard={f"requests.{names.BATCH_CPU}": "500"})]):
        cluster.wait_until(lambda: pod_verdict(cluster, by_hand) != ALLOWED, 20, "the quota")
        never = with_labels(by_hand, {names.BATCH_LABEL: "never"})
        assert pod_verdict(cluster, never).startswith("admission webhook")
        assert "exceeded quota: team" in pod_verdict(cluster, never)


def test_an_uninstall_replaces_the_converted_pods_that_wait(cluster, node, install, release):
    install(with_agent=False)
    with labelled(cluster, "default", ALWAYS):
        node.apply(job("waits"))
        node.apply(with_labels(workloads.pod("bare", requests=SMALL), ALWAYS))
        for app in ("waits", "bare"):
            (pod,) = cluster.wait_until(lambda app=app: cluster.pods(app), 20, "its pod")
            assert is_converted(pod) and condition(pod, "Ready")["status"] != "True"
        done = release.helm("uninstall", "pumice")
        assert done.returncode == 0, done.stderr
        for app in ("waits", "bare"):
            (pod,) = cluster.wait_running(app)
            assert is_running(cluster, pod) and "pumice.io/converted" not in json.dumps(pod)
            assert pod["spec"]["containers"][0]["resources"]["requests"] == SMALL
    assert counted(cluster, "waits") == (0, 0, [])
