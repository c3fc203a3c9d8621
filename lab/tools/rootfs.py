"""Debian root file systems, made with mmdebstrap and kept beside the lab's programs."""

import fcntl
import os
import re
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from lab.commands import run
from lab.errors import LabError
from lab.layout import tools_dir
from lab.tools import debian
from lab.tools.catalog import ToolSet
from lab.tools.install import install

SUITE = "bookworm"
_PUBLIC_SOURCE = f"{debian.PUBLIC_MIRROR} {SUITE} main"
_KEYRING = "usr/share/keyrings/debian-archive-keyring.gpg"
_TIMEOUT_S = 1800
_MMDEBSTRAP = ToolSet(
    "mmdebstrap",
    ("mmdebstrap",),
    ("mmdebstrap", "debian-archive-keyring"),
    debian.fetch,
    usable=lambda _: Path("/", _KEYRING).exists(),
)
_DOWNLOAD_SETTING = re.compile(r"^Acquire::(?:https?::|Check-(?:Date|Valid-Until) ).*;$", re.M)


def debian_root(name: str, packages: Sequence[str]) -> Path:
    """A folder with minimal Debian, apt and these packages. It is shared: copy it to change it.

    The first call for a name and a list of packages needs root and the network.
    """
    root = tools_dir() / "roots" / name
    root.parent.mkdir(parents=True, exist_ok=True)
    receipt, wanted = root.with_name(f"{name}.made"), " ".join([SUITE, *sorted(packages)])
    with root.with_name(f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (root.is_dir() and receipt.exists() and receipt.read_text() == wanted):
            receipt.unlink(missing_ok=True)
            _bootstrap(root, packages)
            receipt.write_text(wanted)
    return root


def _bootstrap(root: Path, packages: Sequence[str]) -> None:
    if os.geteuid() != 0:
        raise LabError(f"making the Debian root {root} needs root")
    mmdebstrap = install([_MMDEBSTRAP])["mmdebstrap"].path
    unpacked = tools_dir() / _MMDEBSTRAP.name / _KEYRING
    print(f"lab: making a Debian root in {root}", file=sys.stderr, flush=True)
    shutil.rmtree(root, ignore_errors=True)
    settings = ['Acquire::Retries "3";', *_DOWNLOAD_SETTING.findall(run("apt-config", "dump"))]
    run(
        # Its mounts and its packages' scripts end with it, however it ends.
        *("unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"),
        mmdebstrap,
        "--mode=root",
        "--variant=apt",
        f"--keyring={unpacked if unpacked.exists() else Path('/', _KEYRING)}",
        *(f"--aptopt={setting}" for setting in settings),
        *(f"--include={package}" for package in packages),
        SUITE,
        root,
        *(f"deb {source}" for source in _sources()),
        timeout_s=_TIMEOUT_S,
    )
    # The host's proxies and names stay out of whatever is built from this.
    (root / "etc/apt/apt.conf.d/99mmdebstrap").unlink(missing_ok=True)
    for name in ("hostname", "resolv.conf"):
        (root / "etc" / name).unlink(missing_ok=True)


def _sources() -> list[str]:
    """The host's own sources for this release of Debian, or else the public one."""
    listing = run(
        *("apt-get", "indextargets", "--no-release-info", "Identifier: Packages"),
        *("--format", "$(REPO_URI) $(RELEASE) $(COMPONENT)"),
    )
    debian_source = rf"^\S+/debian(?:-security)?/? {SUITE}(?:-updates|-security)? main$"
    sources = sorted(set(re.findall(debian_source, listing, re.MULTILINE)))
    has_release = any(source.endswith(f" {SUITE} main") for source in sources)
    return sources if has_release else [_PUBLIC_SOURCE]
