"""The chart as a Helm release in the lab."""

import json
import random
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from lab import agent_image, names, services, webhook
from lab.api import Json
from lab.cluster import condition
from lab.daemonset import agent_pods, import_image
from lab.errors import LabError
from lab.manifests import CHART, helm_command
from lab.node import Node

KINDS = "all,serviceaccounts,roles,rolebindings,clusterroles,clusterrolebindings"
KINDS += ",resourcequotas,validatingadmissionpolicies,validatingadmissionpolicybindings"
KINDS += ",mutatingwebhookconfigurations,priorityclasses,secrets"


class Release:
    def __init__(self, node: Node) -> None:
        self.node = node

    def helm(self, *arguments: str | Path) -> subprocess.CompletedProcess[str]:
        command = helm_command(*arguments)
        return subprocess.run(command, capture_output=True, text=True, timeout=200)

    def upgrade(self, *flags: str, chart: Path = CHART) -> str:
        """Installs if need be, and returns what Helm says."""
        server = urlsplit(self.node.cluster.server)
        repository, tag = agent_image.reference().split(":")
        values = {
            "image": {"repository": repository, "tag": tag},
            "apiServer": {"host": server.hostname, "port": server.port},
        }
        lab = [f"--set-json={key}={json.dumps(value)}" for key, value in values.items()]
        done = self.helm("upgrade", "--install", "pumice", chart, *lab, *flags)
        if done.returncode:
            raise LabError(f"helm failed: {done.stderr}")
        return done.stdout

    @contextmanager
    def as_in_the_readme(self, *flags: str, with_agent: bool = True) -> Iterator[None]:
        """Installs and labels the node. A relay stands in for kube-proxy meanwhile."""
        node, cluster = self.node, self.node.cluster

        def at_random() -> list[services.Address]:
            found = webhook.replicas(cluster)
            return random.sample(found, len(found))

        import_image(node)
        self.upgrade("--set=oversubscriptionPolicy=fill", *flags)
        address = cluster.get("Service", webhook.NAME, names.NAMESPACE)["spec"]["clusterIP"]
        with services.relay((address, 443), at_random):
            if with_agent:
                node.label({names.OVERSUBSCRIPTION_LABEL: "true"})
            webhook.wait_until_ready(cluster)
            if with_agent:
                cluster.wait_until(lambda: node.allocatable(names.BATCH_CPU), 90, "an offer")
            yield

    def ready_pod(self, other_than: Json | None = None) -> Json:
        def find() -> Json | None:
            for pod in agent_pods(self.node):
                is_new = not other_than or pod["metadata"]["uid"] != other_than["metadata"]["uid"]
                if is_new and condition(pod, "Ready")["status"] == "True":
                    return pod
            return None

        return self.node.cluster.wait_until(find, 90, "an agent to be Ready")

    def objects(self) -> list[str]:
        listing = self.node.cluster.kubectl("get", KINDS, "-n", names.NAMESPACE, "-o", "name")
        return [name for name in listing.split() if "/pumice" in name]
