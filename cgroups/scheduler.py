"""The switches of the host's CPU scheduler, in debugfs. They apply to every process."""

import os

from cgroups.textfile import read_text, write_text

_OFF = "NO_"


def features(path: str) -> frozenset[str]:
    """Each as it is now: NAME where it is on, and NO_NAME where it is off."""
    return frozenset(read_text(path).split())


def set_feature(path: str, feature: str) -> None:
    write_text(path, feature)


def opposite(feature: str) -> str:
    return feature.removeprefix(_OFF) if feature.startswith(_OFF) else _OFF + feature


def refusal(path: str) -> str:
    """Why the features can't be changed, or nothing. Opening the file tells."""
    try:
        os.close(os.open(path, os.O_RDWR | os.O_CLOEXEC))
    except FileNotFoundError:
        return f"there is no {path}, so debugfs is not mounted or the kernel has no such switches"
    except OSError as error:
        return f"the kernel refuses {path} ({error.strerror}), as it does under lockdown"
    return ""
