"""Versioned JSON files in the state directory."""

import contextlib
import logging
import os
from functools import partial
from pathlib import Path
from typing import TypeVar

import msgspec

log = logging.getLogger(__name__)


class Versioned(msgspec.Struct):
    version: int


Content = TypeVar("Content", bound=Versioned)


def version_of(path: Path) -> int | None:
    """None if the file is absent or damaged."""
    try:
        return msgspec.json.decode(path.read_bytes(), type=Versioned).version
    except (OSError, ValueError, RecursionError, msgspec.DecodeError):
        return None


def load(path: Path, kind: type[Content], version: int) -> Content | None:
    """None if the file is absent. One that can't be read is set aside, not overwritten."""
    try:
        data = path.read_bytes()
        if (found := msgspec.json.decode(data, type=Versioned).version) != version:
            raise ValueError(f"it has format {found}; this agent reads {version}")
        return msgspec.json.decode(data, type=kind)
    except FileNotFoundError:
        return None
    except (OSError, ValueError, RecursionError, msgspec.DecodeError) as cause:
        kept = path.with_suffix(".unreadable")
        try:
            path.replace(kept)
        except OSError as error:
            log.warning("cannot read %s (%s) or set it aside (%s)", path, cause, error)
        else:
            log.warning("cannot read %s (%s); it is kept as %s", path, cause, kept.name)
        return None


def save(path: Path, content: Versioned, durable: bool) -> None:
    replace(path, msgspec.json.encode(content), durable)


def replace(path: Path, data: bytes, durable: bool, mode: int = 0o666) -> None:
    """Atomic. A durable write waits for the disk, so it does not belong in the tick."""
    draft = path.with_suffix(".new")
    with open(draft, "wb", opener=partial(os.open, mode=mode)) as file:
        # Renaming a file whose blocks are not allocated yet makes ext4 start writing it out.
        with contextlib.suppress(OSError):
            os.posix_fallocate(file.fileno(), 0, len(data))
        file.write(data)
        if durable:
            file.flush()
            os.fsync(file.fileno())
    draft.replace(path)
