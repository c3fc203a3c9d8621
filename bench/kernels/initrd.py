"""The guest's files: Debian with Python and the agent's packages, and this checkout on top."""

import hashlib
import shutil
import sys
import tempfile
from pathlib import Path

from lab.commands import run
from lab.layout import CHECKOUT, tools_dir
from lab.tools import debian
from lab.tools.catalog import ToolSet
from lab.tools.install import install
from lab.tools.rootfs import debian_root

_CPIO = ToolSet("cpio", ("cpio",), ("cpio",), debian.fetch)
_PACKAGES = ("python3", "mount")
_PYTHON_VERSION = "3.11"
_SITE_PACKAGES = f"usr/local/lib/python{_PYTHON_VERSION}/dist-packages"
_REQUIREMENTS = CHECKOUT / "requirements/runtime.txt"
_UNWANTED = ("usr/share/doc", "usr/share/locale", "usr/share/man", "var/cache", "var/lib/apt")
_PROGRAMS = ("timed_service", "timed_jobs")
_PIP = (sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile")
_TIMEOUT_S = 1200
# The kernel panics when this ends, and the emulator then exits.
_INIT = """#!/bin/sh
export PATH=/usr/bin:/usr/sbin
python3 -u -m bench.kernels.guest
sleep 1
"""


def common() -> bytes:
    """All but the trials. The kernel unpacks archives that follow each other."""
    with tempfile.TemporaryDirectory() as folder:
        tree = Path(folder)
        site = tree / _SITE_PACKAGES
        run(*_PIP, "--no-build-isolation", "--target", site, CHECKOUT, timeout_s=_TIMEOUT_S)
        shutil.copytree(CHECKOUT / "bench/kernels", site / "bench/kernels")
        for name in _PROGRAMS:
            source = CHECKOUT / f"bench/programs/{name}.c"
            run("cc", "-O1", "-static", "-pthread", "-o", tree / name, source)
        (tree / "init").write_text(_INIT)
        (tree / "init").chmod(0o755)
        return _base().read_bytes() + _archive(tree)


def of_file(name: str, content: bytes) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, name).write_bytes(content)
        return _archive(Path(folder))


def _base() -> Path:
    root = debian_root("kernels", _PACKAGES)
    recipe = _REQUIREMENTS.read_bytes() + Path(__file__).read_bytes()
    path = tools_dir() / f"kernels-{hashlib.sha256(recipe).hexdigest()[:16]}.cpio"
    if path.exists():
        return path
    with tempfile.TemporaryDirectory(dir=tools_dir()) as folder:
        tree = Path(folder, "tree")
        run("cp", "--archive", root, tree, timeout_s=_TIMEOUT_S)
        for name in _UNWANTED:
            shutil.rmtree(tree / name, ignore_errors=True)
        run(
            *(*_PIP, "--only-binary=:all:", f"--python-version={_PYTHON_VERSION}"),
            *("--require-hashes", "--target", tree / _SITE_PACKAGES, "-r", _REQUIREMENTS),
            timeout_s=_TIMEOUT_S,
        )
        # Or an emulated CPU would do it at each boot.
        compile_all = ("/usr/bin/python3", "-m", "compileall", "-q", f"/{_SITE_PACKAGES}")
        run("chroot", tree, *compile_all, timeout_s=_TIMEOUT_S)
        Path(folder, "archive").write_bytes(_archive(tree))
        for outdated in tools_dir().glob("kernels-*.cpio"):
            outdated.unlink()
        return Path(folder, "archive").rename(path)


def _archive(tree: Path) -> bytes:
    cpio = install([_CPIO])["cpio"].path
    with tempfile.NamedTemporaryFile() as file:
        script = 'cd "$1" && find . -mindepth 1 | "$2" --create --format=newc --quiet >"$3"'
        run("sh", "-c", script, "sh", tree, cpio, file.name, timeout_s=_TIMEOUT_S)
        return file.read()
