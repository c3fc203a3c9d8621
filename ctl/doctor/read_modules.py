"""Whether the kernel has what shaping needs, found out without loading anything."""

import gzip
import os
import re
from pathlib import Path

from ctl.doctor.facts import Presence

# Each module's build option, and a function that only it has.
_MODULES = {
    "ifb": ("IFB", "ifb_xmit"),
    "sch_htb": ("NET_SCH_HTB", "htb_enqueue"),
    "sch_ingress": ("NET_SCH_INGRESS", "clsact_init"),
    "cls_u32": ("NET_CLS_U32", "u32_classify"),
    "act_mirred": ("NET_ACT_MIRRED", "tcf_mirred_init"),
}


def read_modules(root: Path = Path("/")) -> dict[str, Presence]:
    release = os.uname().release
    symbols = _text(root / "proc/kallsyms")
    build = _text(root / "proc/config.gz") or _text(root / f"boot/config-{release}")
    installed = _text(root / f"lib/modules/{release}/modules.dep")
    may_load = _text(root / "proc/sys/kernel/modules_disabled").strip() != "1"

    def presence(module: str, option: str, symbol: str) -> Presence:
        if (
            (root / "sys/module" / module).exists()
            or f"\nCONFIG_{option}=y" in build
            or re.search(rf" {symbol}\b", symbols)
        ):
            return Presence.PRESENT
        is_module = f"\nCONFIG_{option}=m" in build
        if f"/{module}.ko" in installed or (is_module and not installed):
            return Presence.LOADABLE if may_load else Presence.MISSING
        return Presence.MISSING if build else Presence.UNKNOWN

    return {module: presence(module, *signs) for module, signs in _MODULES.items()}


def _text(path: Path) -> str:
    try:
        data = path.read_bytes()
        return (gzip.decompress(data) if path.suffix == ".gz" else data).decode(errors="replace")
    except (OSError, EOFError):
        return ""
