"""`pumice agent`."""

import gc
from typing import Any

import click

from agent.daemon.flags import AGENT_FLAG_STYLE, agent_flags, settings_from
from kube import logs
from kube.flags import switch


@click.command(context_settings=AGENT_FLAG_STYLE)
@agent_flags(daemon=True)
@switch("--dry-run", help="Log every decision and change nothing.")
def agent(**flags: Any) -> None:
    """Run the node daemon.

    \b
    It also reads these variables. A path under /host that is missing is tried without /host.
      SYS_FS_PATH                  /host/sys/fs, which holds cgroup/
      PROC_STAT_PATH               /host/proc/stat
      MEM_INFO_PATH_ENV            /host/proc/meminfo
      KUBELET_ROOT_DIR             /var/lib/kubelet, which holds cpu_manager_state
      CGROUP_DRIVER                systemd or cgroupfs; else discovered
      VOLCANO_TEST_CGROUP_VERSION  v1 or v2; else discovered

    Kubernetes' other logging flags, such as --logtostderr, are accepted and ignored.
    """
    gc.disable()  # Imports make no garbage, and looking for it would delay the first limits.
    from agent.daemon.process import Daemon  # Other commands need not load the API client.

    gc.freeze()  # Nor need later collections walk what they made.
    gc.enable()
    logs.configure(flags["verbosity"], as_json=flags["logging_format"] == "json")
    Daemon(settings_from(flags)).run()
