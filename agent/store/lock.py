"""One agent at a time for a state directory."""

import fcntl
import os
from pathlib import Path


class StateLock:
    """Held until the process ends, however it ends."""

    def __init__(self, state_dir: Path) -> None:
        state_dir.mkdir(parents=True, exist_ok=True, mode=0o700)
        self._descriptor = os.open(state_dir / "lock", os.O_RDONLY | os.O_CREAT, 0o600)

    @staticmethod
    def exists(state_dir: Path) -> bool:
        """Whether an agent has ever been live on this directory."""
        return os.path.exists(state_dir / "lock")

    def try_acquire(self) -> bool:
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True
