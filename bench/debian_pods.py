"""Pods that run real programs from Debian: services, and the batch work to put beside them."""

import os
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from bench.open_loop import Client, Request
from lab import workloads
from lab.api import Json
from lab.errors import LabError
from lab.layout import KUBELET_ROOT
from lab.tools.rootfs import debian_root
from lab.waiting import wait_until

_PACKAGES = ("gcc", "libc6-dev", "make", "nginx-light", "redis-server", "xz-utils", "zlib1g-dev")
_PORT = 7000
_CPUS = os.cpu_count() or 1
# Batch CPU limits. `fill` rounds the first up to whole CPUs.
LIMITS = {"limited": 600 * _CPUS, "limited to whole CPUs": 1000 * max(1, _CPUS // 2)}

REDIS = f"exec redis-server --port {_PORT} --save '' --protected-mode no"
_NGINX = f"""
cat /usr/share/common-licenses/GPL-3 /usr/share/common-licenses/GFDL-1.3 | head -c 40000 >page.html
echo 'daemon off; user root; worker_processes 4; pid /tmp/pid; events {{}}
  http {{
    access_log off; gzip on; gzip_comp_level 5; keepalive_requests 100000000; keepalive_timeout 1h;
    client_body_temp_path /tmp; proxy_temp_path /tmp; fastcgi_temp_path /tmp;
    uwsgi_temp_path /tmp; scgi_temp_path /tmp;
    server {{ listen {_PORT} reuseport; root /tmp; }}
  }}' >nginx.conf
exec /usr/sbin/nginx -e /tmp/errors -c /tmp/nginx.conf
"""
_PAGE = b"GET /page.html HTTP/1.1\r\nHost: service\r\nAccept-Encoding: gzip\r\n\r\n"


def _compiled(name: str, *arguments: int) -> str:
    source = shlex.quote((Path(__file__).parent / "programs" / f"{name}.c").read_text())
    command = shlex.join([f"./{name}", *map(str, arguments)])
    return f"printf %s {source} | gcc -O2 -pthread -x c -o {name} - && exec {command} >>done"


# Each adds a byte to the file `done` for every piece of work.
BATCH_WORK = {
    "compile": f"""
        printf '%%:\\n\\t@gcc -O2 -w -c -o /dev/null $(FILE) && echo >>done\\n' >Makefile
        while make -j{2 * _CPUS} FILE=/usr/share/doc/zlib1g-dev/examples/zpipe.c $(seq 9999)
        do :; done""",
    "compress": f"""
        while :; do tar -C /usr -c include; done | xz -1 -T{2 * _CPUS} --block-size=1M | xz -d |
        tr -dc Q >>done""",
    "spinning": _compiled("jobs", 2 * _CPUS, 0),
    "waking": _compiled("jobs", 2 * _CPUS + 1, 800),
    **dict.fromkeys(LIMITS, _compiled("jobs", 2 * _CPUS, 0)),
}


@dataclass(frozen=True)
class Service:
    name: str
    script: str
    request: Callable[[Client], Request]  # Made on an idle node.
    interval_us: int  # In step with neither the scheduler's tick nor a quota's period.
    share_of_turn: float


def lua_loop(microseconds: int) -> Callable[[Client], Request]:
    """A script that takes Redis about so long."""

    def script(steps: int) -> Request:
        text = f'EVAL "local x = 0 for i = 1, {steps} do x = x + i end return 1" 0\r\n'
        return Request(text.encode(), b":1\r\n")

    def calibrated(client: Client) -> Request:
        empty_us, long_us = (median(client.run(script(n), 10_000, 0.5)) for n in (0, 500_000))
        return script(int(500_000 * microseconds / (long_us - empty_us)))

    return calibrated


FIXED_WORK = Service(
    "16 threads, 2 ms",
    _compiled("fixed_work", _PORT),
    lambda _: Request(b"2000\n", b"done\r\n"),
    7700,
    0.25,
)
SERVICES = (
    Service("Redis, 0.2 ms", REDIS, lua_loop(200), 1730, 0.15),
    Service("nginx, 2 ms", _NGINX, lambda _: Request(_PAGE, b"\r\n0\r\n\r\n"), 7700, 0.25),
    FIXED_WORK,
    Service("Redis, 8 ms", REDIS, lua_loop(8000), 31_100, 0.35),
)


def root() -> Path:
    """The first call needs the network, so make it before a lab starts."""
    return debian_root("bench", _PACKAGES)


def redis_root() -> Path:
    """A smaller one, for the demo's sake."""
    return debian_root("redis", ("redis-server",))


def pod(name: str, script: str, debian: Path, **fields: Any) -> Json:
    """The script runs in the Debian root, in a /tmp of its own."""
    inside = shlex.quote(f"cd /tmp; export PATH=/usr/bin; unset LD_LIBRARY_PATH\n{script}")
    made = workloads.pod(name, f"exec chroot /debian /bin/sh -c {inside}", **fields)
    made["spec"]["volumes"] = [
        {"name": "debian", "hostPath": {"path": str(debian)}},
        {"name": "null", "hostPath": {"path": "/dev/null"}},
        {"name": "tmp", "emptyDir": {"medium": "Memory"}},
    ]
    made["spec"]["containers"][0]["volumeMounts"] = [
        {"name": "debian", "mountPath": "/debian", "readOnly": True},
        {"name": "null", "mountPath": "/debian/dev/null"},
        {"name": "tmp", "mountPath": "/debian/tmp"},
    ]
    return made


def connect(running: Json) -> Client:
    def attempt() -> Client:
        try:
            return Client(running["status"]["podIP"], _PORT)
        except OSError as error:
            raise LabError(str(error)) from None

    return wait_until(attempt, 30, f"{running['metadata']['name']} to listen")


def work_done(running: Json) -> int:
    volume = "volumes/kubernetes.io~empty-dir/tmp"
    done = KUBELET_ROOT / "pods" / running["metadata"]["uid"] / volume / "done"
    return done.stat().st_size if done.exists() else 0
