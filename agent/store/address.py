"""Where the agent listens. It leaves a note, so that the command needs no flags."""

import logging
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
