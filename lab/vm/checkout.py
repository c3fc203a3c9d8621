"""A copy of the checkout in the guest, for running the lab and its tests on that kernel."""

import io
import os
import tarfile
from collections.abc import Sequence

from lab.layout import CHECKOUT
from lab.vm import channel
from lab.vm.layout import GUEST_CHECKOUT

_COPIED = (
    "agent",
    "cgroups",
    "ctl",
    "kube",
    "lab",
    "manifests",
    "netqos",
    "tests",
    "pyproject.toml",
)
_REPLACE = 'rm -rf "$1" && mkdir -p "$1" && tar -x -C "$1" --warning=no-timestamp'


def copy() -> None:
    """Replace the guest's copy with the files as they are now."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name in _COPIED:
            tar.add(CHECKOUT / name, name)
    channel.run("sh", "-c", _REPLACE, "sh", str(GUEST_CHECKOUT), stdin=buffer.getvalue())


def within(command: Sequence[str]) -> list[str]:
    """The guest's command line that runs a command in the copy."""
    inherited = [f"CI={os.environ['CI']}"] if "CI" in os.environ else []
    return ["env", f"--chdir={GUEST_CHECKOUT}", *inherited, *command]


def pytest_in_lab(arguments: Sequence[str]) -> list[str]:
    """The command for pytest in a lab without a cluster."""
    return ["python", "-m", "lab", "run", "--no-cluster", "python", "-m", "pytest", *arguments]
