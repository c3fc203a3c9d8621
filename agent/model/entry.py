"""What the ledger knows of one cgroup file: the value to restore, and which values are ours."""

import msgspec

from cgroups.knobs import Knob
from cgroups.model import is_tighter


class Entry(msgspec.Struct, frozen=True, omit_defaults=True):
    before: int
    # The value being written and, until that is seen to hold, the one it replaces. Any other
    # value in the file was put there by someone else.
    written: tuple[int, ...]
    # The value changes often. For a quota, `written` is then empty on disk.
    is_volatile: bool = False

    def is_ours(self, value: int) -> bool:
        return value in self.written if self.written else is_tighter(value, self.before)


# By the group's path within its pod, and the knob.
PodEntries = dict[str, dict[Knob, Entry]]
