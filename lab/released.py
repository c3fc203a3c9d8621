"""The releases, from git history, for the tests that upgrade from them."""

from pathlib import Path

from lab.commands import run
from lab.errors import LabError
from lab.layout import CHECKOUT

FIRST, LAST = "78f2cea189c90ac96da26fc77375c1059d5cdf41", "91fa01143b5e6fa9a6d6c2523dfb060f154e7269"


def unpack(commit: str, directory: Path) -> Path:
    """Write that release's source tree into the directory, and return it."""
    archive = directory / "release.tar"
    # The lab runs as root, and git distrusts a checkout that another user owns.
    git = ("git", "-c", f"safe.directory={CHECKOUT}", "-C", CHECKOUT)
    try:
        run(*git, "archive", f"--output={archive}", commit)
    except LabError as error:
        hint = "in a shallow clone, run `git fetch --unshallow`"
        raise LabError(f"cannot get the release from git history; {hint}: {error}") from None
    run("tar", "--extract", f"--file={archive}", f"--directory={directory}")
    return directory
