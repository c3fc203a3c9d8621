"""Real Spark on converted executors, through a rollout and two spikes of a service's memory.

The driver runs beside the control plane. The same job runs once more with nothing happening.
"""

import json
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from bench import job_stream, rig
from bench.benchmark import Benchmark
from lab import daemonset, names, webhook
from lab.agents import Agent
from lab.api import Json
from lab.commands import run
from lab.errors import LabError
from lab.node import Node
from lab.release import Release
from lab.story import Figure, Say
from lab.tools import catalog
from lab.tools.install import fetched

_EXECUTORS, _ROWS_PER_TASK, _LONGEST_S = 3, 8_000_000, 420
_EXECUTOR_MIB, _HEAP_MIB = 630, 480  # Spark refuses a much smaller heap.
CALM, EVENTFUL = "with nothing happening", "through a rollout and two spikes"
# As the guide gives them.
_CHEAP_EVICTIONS = {
    "spark.decommission.enabled": "true",
    "spark.storage.decommission.enabled": "true",
    "spark.storage.decommission.shuffleBlocks.enabled": "true",
    "spark.executor.maxNumFailures": "1000",
}
# What the entry point of Spark's image does. The heap is touched, as a real job's would be.
_EXECUTOR = (
    'exec "$JAVA" $SPARK_JAVA_OPTIONS -XX:+AlwaysPreTouch -XX:+UseSerialGC '
    '-Xms$SPARK_EXECUTOR_MEMORY -Xmx$SPARK_EXECUTOR_MEMORY -cp "$SPARK_HOME/jars/*" '
    "org.apache.spark.scheduler.cluster.k8s.KubernetesExecutorBackend "
    "--driver-url $SPARK_DRIVER_URL --executor-id $SPARK_EXECUTOR_ID --cores $SPARK_EXECUTOR_CORES "
    "--app-id $SPARK_APPLICATION_ID --hostname $SPARK_EXECUTOR_POD_IP "
    "--resourceProfileId $SPARK_RESOURCE_PROFILE_ID --podName $SPARK_EXECUTOR_POD_NAME"
)
_JAVA_OPTIONS = "SPARK_JAVA_OPTIONS=$(env | sed -n 's/^SPARK_JAVA_OPT_[0-9]*=//p'); "
_DECOMMISSION = "kill -PWR 1; while [ -e /proc/1/exe ]; do sleep 1; done"


@dataclass(frozen=True)
class Settings:
    tasks: int = 120


def _from_pypi(packages: tuple[str, ...], folder: Path) -> None:
    run(sys.executable, "-m", "pip", "install", f"--target={folder}", *packages, timeout_s=900)


_PYSPARK = catalog.ToolSet("pyspark", (), ("pyspark==4.0.1",), _from_pypi)


def _folders() -> tuple[Path, Path]:
    return fetched(catalog.JAVA), fetched(_PYSPARK)


def _template(folder: Path) -> Path:
    java, packages = _folders()
    (script := folder / "decommission").write_text(f"#!/bin/sh\n{_DECOMMISSION}\n")
    script.chmod(0o755)
    mounted = {"java": str(java), "spark": str(packages), "own": str(folder)}
    variables = {"JAVA": java / "bin/java", "SPARK_HOME": packages / "pyspark"}
    container = {
        "name": "executor",
        "command": ["sh", "-c", (_JAVA_OPTIONS + _EXECUTOR).replace("$(", "$$(")],
        "env": [{"name": name, "value": str(value)} for name, value in variables.items()],
        "volumeMounts": [{"name": name, "mountPath": path} for name, path in mounted.items()],
    }
    volumes = [{"name": name, "hostPath": {"path": path}} for name, path in mounted.items()]
    pod = {
        "apiVersion": "v1",
        "kind": "Pod",
        "spec": {"containers": [container], "volumes": volumes},
    }
    (path := folder / "executor.json").write_text(json.dumps(pod))
    return path


def _job(node: Node, settings: Settings, meanwhile: Callable[[], None]) -> Json:
    java, packages = _folders()
    node.cluster.wait_until(
        lambda: (node.allocatable(names.BATCH_MEMORY) or 0) >= _EXECUTORS * _EXECUTOR_MIB * rig.MIB,
        120,
        "an offer that holds every executor",
    )
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name)).chmod(0o755)
        conf = _CHEAP_EVICTIONS | {
            "spark.master": f"k8s://{node.cluster.server}",
            "spark.driver.host": node.address(),
            "spark.ui.enabled": "false",
            "spark.executor.instances": str(_EXECUTORS),
            "spark.executor.memory": f"{_HEAP_MIB}m",
            "spark.executor.memoryOverhead": f"{_EXECUTOR_MIB - _HEAP_MIB}m",
            "spark.kubernetes.executor.request.cores": "500m",
            "spark.kubernetes.container.image": daemonset.import_image(node),
            "spark.kubernetes.container.image.pullPolicy": "Never",
            "spark.kubernetes.executor.podTemplateFile": str(_template(folder)),
            "spark.kubernetes.decommission.script": str(folder / "decommission"),
            "spark.eventLog.enabled": "true",
            "spark.eventLog.dir": name,
            "spark.eventLog.compress": "false",
            "spark.eventLog.rolling.enabled": "false",
        }
        given = {"conf": conf, "tasks": settings.tasks, "rows_per_task": _ROWS_PER_TASK}
        program = Path(__file__).parent / "programs/spark_job.py"
        environment = os.environ | {
            "PYTHONPATH": str(packages),
            "JAVA_HOME": str(java / "lib/jvm"),
            "SPARK_LOCAL_IP": node.address(),
        }
        started_at, command = time.monotonic(), (sys.executable, str(program), json.dumps(given))
        with (
            (folder / "driver.log").open("w") as log,
            subprocess.Popen(command, env=environment, stdout=log, stderr=log) as driver,
        ):
            try:
                found = node.cluster.wait_until(lambda: _executors(node), 180, "the executors")
                meanwhile()
                driver.wait(_LONGEST_S)
            finally:
                driver.kill()
                if driver.wait():
                    print((folder / "driver.log").read_text()[-6000:])
        said = (folder / "driver.log").read_text().splitlines()
        events = map(json.loads, next(folder.glob("spark-*")).read_text().splitlines())
        ends = [each for each in events if each["Event"] == "SparkListenerTaskEnd"]
    return {
        "seconds": time.monotonic() - started_at,
        "sums": [line for line in said if line.startswith("sum ")],
        "converted": sum(map(webhook.is_converted, found)),
        "tasks": [
            {
                "ms": each["Task Info"]["Finish Time"] - each["Task Info"]["Launch Time"],
                "is_lost": each["Task End Reason"]["Reason"] != "Success",
            }
            for each in ends
        ],
    }


def _executors(node: Node) -> list[Json] | None:
    pods = node.cluster.objects("Pod", labels="spark-role=executor", fields="status.phase=Running")
    return pods if len(pods) >= _EXECUTORS else None


def _measure(agent: Agent, settings: Settings, say: Say) -> Json:
    node, cluster, evictions = agent.node, agent.node.cluster, dict[str, int]()

    def count(what: str) -> None:
        found = {
            e["involvedObject"]["uid"] for e in cluster.objects("Event") if e["reason"] == "Evicted"
        }
        evictions[what] = len(found) - sum(evictions.values())
        say(f"{what}: {evictions[what]} evictions")

    def happenings() -> None:
        time.sleep(25)
        cluster.kubectl("rollout", "restart", "deployment/service")
        cluster.kubectl("rollout", "status", "deployment/service", "--timeout=30s")
        time.sleep(10)
        count("the rollout")
        for number in (1, 2):
            time.sleep(40 * (number - 1))
            if not cluster.objects("Pod", labels="spark-role=executor"):
                raise LabError(f"the job was over before spike {number}")
            with job_stream.peak(node):
                time.sleep(job_stream.PEAK_S)
            count(f"spike {number}")

    node.start(job_stream.service())
    prefers = webhook.labelled(cluster, "default", {names.BATCH_LABEL: "prefer"})
    with Release(node).as_in_the_readme(), prefers:
        say(CALM)
        runs = {CALM: _job(node, settings, lambda: None)}
        cluster.wait_until(lambda: len(cluster.objects("Pod")) == 1, 90, "the executors to go")
        say(EVENTFUL)
        runs[EVENTFUL] = _job(node, settings, happenings)
    return {"runs": runs, "evictions": evictions}


def _figures(raw: Json) -> Iterator[Figure]:
    for name, job in raw["runs"].items():
        lost_ms = sum(task["ms"] for task in job["tasks"] if task["is_lost"])
        yield Figure(f"The job, {name}", job["seconds"], "s")
        yield Figure("  executors converted at first", job["converted"], low=_EXECUTORS)
        yield Figure("  task time lost", 100 * lost_ms / sum(t["ms"] for t in job["tasks"]), "%")
    first, second = (job["sums"] for job in raw["runs"].values())
    yield Figure("Results that agree", int(bool(first) and first == second), low=1)
    for what, number in raw["evictions"].items():
        yield Figure(f"Evictions for {what}", number, high=0 if "rollout" in what else math.inf)


BENCHMARK = Benchmark(
    "spark", Settings(), Settings(110), _measure, _figures, needs_python=True, prepare=_folders
)
