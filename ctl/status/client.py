"""Asks the agent that runs on this node for its report."""

from click import ClickException

from agent.serve.status.model import Report
from ctl.remote.agents import MAX_ANSWER_BYTES, decoded
from kube.sources.endpoint import Endpoint
from kube.sources.errors import SourceError
from kube.text import printable

_TIMEOUT_S = 15
_LOOPBACK_FOR = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}


def fetch(address: str, port: int) -> Report:
    host = _LOOPBACK_FOR.get(address.strip("[]"), address.strip("[]"))
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    try:
        body = Endpoint(url, timeout_s=_TIMEOUT_S, max_bytes=MAX_ANSWER_BYTES).get("/status")
    except SourceError as error:
        fix = "Give --node, or run this in the agent's pod, or give --healthz-address and its port"
        raise ClickException(printable(f"no report from {error}. {fix}")) from None
    if isinstance(report := decoded(body, Report), str):
        raise ClickException(printable(f"no report from {url}: {report}"))
    return report
