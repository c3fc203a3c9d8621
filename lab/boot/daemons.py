"""The cluster's long-running programs. Any process in the lab can stop and start them."""

import contextlib
import json
import os
import select
import signal
from pathlib import Path

from lab.layout import run_dir

_STOP_TIMEOUT_S = 10


def start(program: str, *arguments: str | Path) -> None:
    """Start it in a session of its own, out of reach of Ctrl-C, logging to $LAB/PROGRAM.log."""
    log = run_dir() / f"{program}.log"
    pid = os.posix_spawnp(
        program,
        (program, *arguments),
        os.environ,
        file_actions=[
            (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
            (os.POSIX_SPAWN_OPEN, 1, log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644),
            (os.POSIX_SPAWN_DUP2, 1, 2),
        ],
        setsid=True,
        setsigdef=[signal.SIGPIPE],
    )
    (run_dir() / f"{program}.pid").write_text(str(pid))
    (run_dir() / f"{program}.arguments").write_text(json.dumps(list(map(str, arguments))))


def start_again(program: str) -> None:
    """Start a stopped program as it was last started."""
    start(program, *arguments_of(program))


def arguments_of(program: str) -> list[str]:
    return list(json.loads((run_dir() / f"{program}.arguments").read_text()))


def stop(program: str, first: signal.Signals = signal.SIGTERM) -> None:
    pid = int((run_dir() / f"{program}.pid").read_text())
    # It may have ended already, and may be another process's child.
    with contextlib.suppress(ProcessLookupError, ChildProcessError):
        process = os.pidfd_open(pid)
        try:
            for number in (first, signal.SIGKILL):
                signal.pidfd_send_signal(process, number)
                if select.select([process], [], [], _STOP_TIMEOUT_S)[0]:
                    break
        finally:
            os.close(process)
        os.waitpid(pid, os.WNOHANG)


def is_running(program: str) -> bool:
    pid = (run_dir() / f"{program}.pid").read_text()
    try:
        # A process that has ended has no command line, also before it has been waited for.
        return bool(Path(f"/proc/{pid}/cmdline").read_bytes())
    except OSError:
        return False


def last_words() -> str:
    """The end of every log, for when the cluster does not come up."""
    return "\n".join(
        f"{log.stem}: {line[:400]}"
        for log in sorted(run_dir().glob("*.log"))
        for line in log.read_text(errors="replace").splitlines()[-3:]
    )
