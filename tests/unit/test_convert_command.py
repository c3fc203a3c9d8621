"""`pumice convert`."""

import itertools
import json
import re
import sys

import pytest
import yaml
from click.testing import CliRunner

from ctl.cli import main
from tests.unit.builders import BATCH_CPU, BATCH_MEMORY

JOB = """\
apiVersion: batch/v1
kind: Job
metadata: {name: report, labels: {version: 1.10}}
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: no
      volumes: [{name: v, secret: {secretName: s, defaultMode: 0440}}]
      containers:
        - name: main
          args: ["5", "é"]
          resources:
            requests: {cpu: 0.5, memory: 1Gi}
            limits:
"""


NESTED_ALIASES = "".join(f"a{n + 1}: &a{n + 1} {'[' * 60}*a{n}{']' * 60}\n" for n in range(38))


def run(content, *flags):
    return CliRunner().invoke(main, ["convert", "-", *flags], input=content)


def test_a_job_comes_out_converted_and_otherwise_as_it_was():
    done = run(JOB)
    assert done.stderr == "Job report: converted by the namespace label pumice.io/batch=always\n"
    job = yaml.safe_load(done.stdout)
    spec = job["spec"]["template"]["spec"]
    assert spec["containers"][0] == {
        "name": "main",
        "args": ["5", "é"],
        "resources": {
            "requests": {"cpu": "0", "memory": "0", BATCH_CPU: "500", BATCH_MEMORY: "1Gi"}
        },
    }
    assert job["spec"].keys() == {"backoffLimit", "template"}
    assert job["metadata"]["labels"] == {"version": "1.10"}
    assert spec["automountServiceAccountToken"] is False
    assert spec["volumes"][0]["secret"]["defaultMode"] == 0o440
    assert run(done.stdout).stdout == done.stdout


@pytest.mark.parametrize(
    "content",
    [
        JOB.replace("\n", "\r\n").encode("utf-8-sig"),
        f"# A comment\n---\n{JOB}---\n",
        json.dumps({"kind": "List", "items": [yaml.safe_load(JOB.replace("1.10", '"1.10"'))]}),
    ],
    ids=["Windows", "separators", "a List"],
)
def test_a_file_reads_the_same_however_it_was_saved(content):
    assert yaml.safe_load(run(content).stdout) == yaml.safe_load(run(JOB).stdout)


def test_other_manifests_keep_their_types():
    other = {"kind": "HelmRelease", "spec": {"values": {"enabled": False, "limits": {"most": 2}}}}
    assert next(yaml.safe_load_all(run(f"{yaml.safe_dump(other)}---\n{JOB}").stdout)) == other


@pytest.mark.parametrize(
    "text", ["1e-4", "y", "N", "08", "0o17", "1_000", "0x1F", ".5", "1:30", "😀"]
)
def test_text_stays_text(text):
    pod = {"kind": "Pod", "spec": {"containers": [{"name": "main", "args": [text]}]}}
    (line,) = (each for each in run(json.dumps(pod)).stdout.splitlines()[1:] if "    - " in each)
    assert line.removeprefix("    - ") in (f"'{text}'", '"\\U0001F600"')


def test_spark_keeps_its_driver_and_argo_is_told_why_it_has_no_preview():
    roles = {role: {"template": template()} for role in ("driver", "executor")}
    spark = run(json.dumps({"kind": "SparkApplication", "metadata": {"name": "s"}, "spec": roles}))
    driver, executor = spark.stderr.splitlines()
    assert driver.endswith("left alone, because it is a Spark driver") and "converted" in executor
    assert yaml.safe_load(spark.stdout)["spec"]["driver"] == {
        "template": yaml.safe_load(yaml.safe_dump(template()).replace("cpu: 1", "cpu: '1'"))
    }
    steps = {"templates": [{"name": "a", "container": {"image": "x"}}]}
    argo = run(json.dumps({"kind": "Workflow", "spec": steps}))
    assert argo.exit_code == 0 and "no preview, because Argo builds its pods" in argo.stderr


def test_the_work_for_each_pod_does_not_grow_with_their_number():
    def steps(count):
        pods = json.dumps({"kind": "List", "items": [{"kind": "Pod", **template()}] * count})
        lines = itertools.count()

        def trace(frame, *_):
            next(lines)
            return trace if frame.f_code.co_filename.endswith("ctl/convert.py") else None

        sys.settrace(trace)
        try:
            run(pods)
        finally:
            sys.settrace(None)
        return next(lines)

    steps(1)  # The first run imports.
    assert steps(200) < 2.05 * steps(100)


def template(**labels):
    containers = [{"name": "main", "resources": {"limits": {"cpu": 1, "memory": "1Gi"}}}]
    spec = {"containers": containers, "restartPolicy": "Never"}
    return {"metadata": {"labels": labels}, "spec": spec}


def test_every_template_gets_a_line_and_the_files_namespace_and_limit_range_count():
    def named(kind, name, spec, namespace="a"):
        return {"kind": kind, "metadata": {"name": name, "namespace": namespace}, "spec": spec}

    ray = {
        "headGroupSpec": {"template": template()},
        "workerGroupSpecs": [{"template": template()}],
    }
    manifests = [
        {"kind": "Namespace", "metadata": {"name": "a", "labels": {"pumice.io/batch": "prefer"}}},
        named("LimitRange", "r", {"limits": [{"type": "Container", "min": {"cpu": 0.1}}]}, "b"),
        named("CronJob", "c", {"jobTemplate": {"spec": {"template": template()}}}),
        named("DaemonSet", "d", {"template": template()}),
        named("Deployment", "e", {"template": template()}, "b"),
        named("RayCluster", "f", ray),
    ]
    prefer = "converted by the namespace label pumice.io/batch=prefer, where there is room"
    assert run(yaml.safe_dump_all(manifests)).stderr.splitlines() == [
        f"CronJob c: {prefer}",
        "DaemonSet d: left alone, because it is a DaemonSet",
        "Deployment e: left alone, because a LimitRange would refuse it on batch resources, by a "
        "min of 0.1 for the cpu of a container",
        "RayCluster f, spec.headGroupSpec.template: left alone, because it is a Ray head",
        f"RayCluster f, spec.workerGroupSpecs.0.template: {prefer}",
    ]


def test_rules_select_in_place_of_the_label(tmp_path):
    rules = tmp_path / "rules.yaml"
    rules.write_text("- {name: ci, percent: 25, podSelector: {matchLabels: {ci: true}}}")
    assert "no label or rule selects it" in run(JOB, f"--rules={rules}").stderr
    pod = json.dumps({"kind": "Pod", **template(ci="true")})
    assert "by the rule ci, for 25% of its pods" in run(pod, f"--rules={rules}").stderr
    rules.write_text("- {name: jobs, podSelector: {matchLabels: {job-name: report}}}")
    assert BATCH_CPU in run(JOB, f"--rules={rules}").stdout
    rules.write_text("- {name: ci, precent: 25}")
    assert "unknown field `precent`" in run(pod, f"--rules={rules}").stderr


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "found no pod or pod template"),
        ("kind: Service", "found no pod or pod template"),
        ("- 1", "not a Kubernetes manifest"),
        ("kind: Pod\n\tspec: {}", "line 2: invalid JSON or YAML"),
        (JOB.replace("1Gi", "1GB"), "line 1: Job report: .*resources.requests"),
        (JOB.replace("- name: main", "- image: x"), "missing required field `name`"),
        ("[" * 100_000, "nested deeper"),
        (b"kind: \xff\xfe\xfa", "not valid UTF-8"),
        (f"a0: &a0 {'[' * 60}{']' * 60}\n{NESTED_ALIASES}", "line 2: nested deeper"),
        ("#" * 5 * 2**20, "limit of 4 MiB"),
    ],
    ids=range(10),
)
def test_bad_input_names_its_cause(content, cause):
    done = run(content)
    assert (done.exit_code, done.stdout) == (1, "") and re.search(cause, done.stderr), done.stderr
