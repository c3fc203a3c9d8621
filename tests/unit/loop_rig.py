"""The real loop on a fake cgroup tree, with its watches filled by hand."""

from types import SimpleNamespace
from unittest.mock import MagicMock

from agent.daemon import tick
from agent.daemon.settings import Settings
from agent.observe.host import Host
from agent.policy.options import Options
from agent.serve.metrics import Metrics
from kube.objects import ConfigMap
from tests.unit.builders import node

AGENTS_POD, AGENTS_NAMESPACE = "agent", "default"


def watched(*items):
    return SimpleNamespace(items=lambda: items, failure=None)


def rig(tmp_path, monkeypatch, config_text, *pods):
    """Returns the loop, its metrics, and the cluster, whose watches a test may replace."""
    cluster = SimpleNamespace(
        nodes=watched(node()),
        pods=watched(*pods),
        configmaps=watched(ConfigMap(data={"colocation-config": config_text})),
    )
    cluster.watches, cluster.notices = {"Node": cluster.nodes}, list
    monkeypatch.setattr(tick, "Cluster", lambda *_: cluster)
    monkeypatch.setattr(
        "agent.apply.appliers.NetworkWriter", lambda *_: MagicMock(apply=lambda *_: [])
    )
    host = Host.from_environment({"SYS_FS_PATH": str(tmp_path), "KUBELET_ROOT_DIR": str(tmp_path)})
    names = ("n", AGENTS_POD, AGENTS_NAMESPACE)
    settings = Settings(*names, None, tmp_path, "", 0, False, False, 6, 0, host, Options())
    metrics = Metrics("n")
    return tick.Loop(settings, MagicMock(), tmp_path, metrics, lambda: None), metrics, cluster
