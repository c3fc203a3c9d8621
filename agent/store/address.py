"""Where the agent listens. It leaves a note, so that the command needs no flags."""

import contextlib
import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import msgspec

from agent.store import statefile

log = logging.getLogger(__name__)

_FILE = "address.json"
_VERSION = 1
_MAX_FILE_BYTES = 4096


class _Note(statefile.Versioned):
    address: str
    port: Annotated[int, msgspec.Meta(ge=1, le=65535)]


def leave(state_dir: Path, address: str, port: int) -> None:
    try:
        statefile.save(state_dir / _FILE, _Note(_VERSION, address, port), durable=False)
    except OSError as error:
        log.warning("cannot note the agent's address in %s: %s", state_dir, error.strerror)


def noted(state_dir: Path) -> tuple[str, int] | None:
    # Not `statefile.load`, which would move a file that it cannot read.
    try:
        with (state_dir / _FILE).open("rb") as file:
            note = msgspec.json.decode(file.read(_MAX_FILE_BYTES), type=_Note)
    except (OSError, ValueError, RecursionError, msgspec.DecodeError):
        return None
    return (note.address, note.port) if note.version == _VERSION else None


def agents_arguments() -> Iterator[list[str]]:
    """Of the agents in this container, for a dry run that has written nothing."""
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if os.readlink(process / "ns/mnt") != os.readlink("/proc/self/ns/mnt"):
                continue
            words = os.fsdecode((process / "cmdline").read_bytes()).rstrip("\0").split("\0")
            # `pumice agent`, after an interpreter or not, or `python -m agent agent`.
            for index, word in enumerate(words[:3]):
                is_ours = os.path.basename(word) in ("pumice", "agent")
                if is_ours and words[index + 1 : index + 2] == ["agent"]:
                    yield words[index + 2 :]
                    break
