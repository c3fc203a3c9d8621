"""`python -m lab.manifests`: writes the plain manifests, which are the chart's own output."""

import re
import sys
from pathlib import Path

from lab import names
from lab.commands import run
from lab.errors import LabError
from lab.layout import CHECKOUT
from lab.tools import catalog
from lab.tools.install import install

MANIFESTS = CHECKOUT / "manifests"
CHART = MANIFESTS / "chart"
CRD = MANIFESTS / "taspolicy-crd.yaml"

WITHOUT_WEBHOOK = "--set=admission.enabled=false"  # The plain manifests are the agent alone.

_HEADER = "# Written by `make manifests` from manifests/chart. Change the chart, not this file.\n"
_COPY_HEADER = f"# Copied by `make manifests` from manifests/{CRD.name}. Change that file.\n"
# What `pumice doctor --node` needs before Pumice is installed.
_FOR_DOCTOR, _OF_THE_AGENT = (
    CHECKOUT / "ctl/doctor/agent.yaml",
    ("rbac.yaml", "daemonset.yaml"),
)
_BASE = (
    "rbac.yaml",
    "viewer.yaml",
    "node-policy.yaml",
    "pod-policy.yaml",
    "priority-quota.yaml",
    "daemonset.yaml",
)
_KUSTOMIZATION = "apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization\nresources:\n"
_HELM_ONLY_LINE = re.compile(r"^(# Source: | +helm\.sh/hook).*\n", re.MULTILINE)
_EMPTY_ANNOTATIONS = re.compile(r"^  annotations:\n(?!    )", re.MULTILINE)


def helm_command(*arguments: str | Path) -> list[str]:
    program = install([catalog.HELM])["helm"].path
    return [str(program), f"--namespace={names.NAMESPACE}", *map(str, arguments)]


def render(*flags: str) -> str:
    """The chart's output, with no cluster to look at."""
    return run(*helm_command("template", "pumice", CHART, *flags))


def generated() -> dict[Path, str]:
    """Each generated file with its text.

    The base has neither the namespace nor the ConfigMap, so that applying and deleting it cannot
    harm those that were there before.
    """
    files = {
        f"base/{name}": _plain(name, "--set=config.create=false", WITHOUT_WEBHOOK) for name in _BASE
    }
    files["base/kustomization.yaml"] = _KUSTOMIZATION + "".join(f"  - {name}\n" for name in _BASE)
    files["configmap.yaml"] = re.sub(
        r"  annotations:\n(    .*\n)+", "", _plain("configmap.yaml", "--set=config.overwrite=true")
    )
    files["tenant-policy.yaml"] = _plain("tenant-policy.yaml", "--set=tenantPolicy.enabled=true")
    files["uninstall.yaml"] = _plain("uninstall.yaml")
    plain = {MANIFESTS / name: _HEADER + text for name, text in files.items()}
    plain[_FOR_DOCTOR] = _HEADER + "---\n".join(files[f"base/{name}"] for name in _OF_THE_AGENT)
    # A chart cannot read a file outside its folder.
    return {**plain, CHART / "files" / CRD.name: _COPY_HEADER + CRD.read_text()}


def _plain(template: str, *flags: str) -> str:
    text = _HELM_ONLY_LINE.sub("", render(f"--show-only=templates/{template}", *flags))
    return _EMPTY_ANNOTATIONS.sub("", text).removeprefix("---\n")


if __name__ == "__main__":
    try:
        for path, content in generated().items():
            path.write_text(content)
    except LabError as failure:
        sys.exit(f"manifests: {failure}")
