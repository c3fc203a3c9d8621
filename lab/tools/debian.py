"""Unpacking Debian packages into a folder. Nothing is installed and no package script runs."""

import functools
import re
import shutil
import tempfile
from pathlib import Path

from lab.commands import run
from lab.errors import LabError

PUBLIC_MIRROR = "http://deb.debian.org/debian"
_TIMEOUT_S = 1200

# The host's sources and proxies, but our own lists and cache, and none of the host's hooks.
_APT_CONFIG = """
Dir::State::Lists "{home}/lists";
Dir::Cache "{home}/cache";
Debug::NoLocking "true";
APT::Sandbox::User "root";
APT::Install-Recommends "false";
Acquire::Retries "3";
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
"""
_OTHER_RELEASE = """
Dir::Etc::SourceList "{home}/sources.list";
Dir::Etc::SourceParts "-";
Dir::State::Status "{home}/status";
"""


def fetch(packages: tuple[str, ...], prefix: Path) -> None:
    """Unpack the packages, and those of their dependencies that the host lacks."""
    _unpack(_updated_apt(prefix.parent / "apt"), ("--reinstall", *packages), prefix)


def fetch_with_dependencies(release: str, packages: tuple[str, ...], prefix: Path) -> None:
    """Unpack the packages of another release than the host's, with all that they need."""
    _unpack(_updated_apt(prefix.parent / f"apt-{release}", release), packages, prefix)


def fetch_newest(release: str, patterns: tuple[str, ...], prefix: Path) -> None:
    """Unpack the newest package whose name matches, without its dependencies."""
    config = _updated_apt(prefix.parent / f"apt-{release}", release)
    listing = run("apt-cache", "-c", config, "search", "--names-only", *patterns)
    if not (names := [line.split()[0] for line in listing.splitlines()]):
        raise LabError(f"Debian's {release} has no such package")
    newest = max(names, key=lambda name: [int(each) for each in re.findall(r"\d+", name)])
    with tempfile.TemporaryDirectory(dir=prefix.parent) as downloads:
        download = ("apt-get", "-c", config, "download", newest)
        run("env", f"--chdir={downloads}", *download, timeout_s=_TIMEOUT_S)
        _extract(Path(downloads), prefix)


def _unpack(config: Path, arguments: tuple[str, ...], prefix: Path) -> None:
    with tempfile.TemporaryDirectory(dir=prefix.parent) as downloads:
        apt = ("apt-get", "-c", config, "-o", f"Dir::Cache::Archives={downloads}", "--yes")
        run(*apt, "install", "--download-only", *arguments, timeout_s=_TIMEOUT_S)
        _extract(Path(downloads), prefix)


def _extract(downloads: Path, prefix: Path) -> None:
    for archive in sorted(downloads.glob("*.deb")):
        run("dpkg-deb", "--extract", archive, prefix, timeout_s=_TIMEOUT_S)


@functools.cache
def _updated_apt(home: Path, release: str | None = None) -> Path:
    """With no release, it has the host's sources and knows what the host has installed."""
    if not (shutil.which("apt-get") and shutil.which("dpkg-deb")):
        raise LabError("there is no apt-get to download it with")
    for folder in ("lists/partial", "cache"):
        (home / folder).mkdir(parents=True, exist_ok=True)
    config = home / "apt.conf"
    config.write_text((_APT_CONFIG + (_OTHER_RELEASE if release else "")).format(home=home))
    if release:
        (home / "status").touch()
        (home / "sources.list").write_text(f"deb {_mirror()} {release} main\n")
    try:
        run("apt-get", "-c", config, "update", timeout_s=_TIMEOUT_S)
    except LabError:
        # One broken third-party source fails the update, yet leaves the lists that matter.
        if not any((home / "lists").glob("*_Packages*")):
            raise
    return config


def _mirror() -> str:
    """The host's own for Debian, or else the public one."""
    listing = run("apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)")
    return next((uri for uri in listing.split() if uri.endswith("/debian/")), PUBLIC_MIRROR)
