"""Flags, --config and load-watcher's variables. Nothing here asks a default address."""

import click
import pytest

from extender.nodes import NodeFacts
from extender.plugin_config import MetricProvider, PluginConfig, load
from extender.sources import choice
from extender.sources.flags import source_flags
from extender.sources.model import SourceError
from lab.standins import load_watcher
from lab.standins.certificate import Certificate


def parsed(*arguments):
    command = click.command()(source_flags(lambda **flags: flags))
    return command.main(list(arguments), standalone_mode=False)


def source_from(*arguments, api=None, watcher="", **provider):
    default = load(None, None)
    config = PluginConfig(default.name, default.strategy, watcher, MetricProvider(**provider))
    return choice.build_source(parsed(*arguments), config, api)


def facts(*names, address="", has_agent=False):
    size = (4000, 2**33)
    return {name: NodeFacts(name, size, size, address, has_agent) for name in names}


@pytest.fixture
def server():
    """It knows no provider's paths, but it keeps the requests."""
    with load_watcher.serving() as server:
        yield server


def headers_sent(source, server):
    with pytest.raises(SourceError):
        source.fetch(facts("n"))
    return server.requests[-1].headers


def test_defaults():
    flags = parsed()
    assert (flags["metrics_interval_s"], flags["metrics_window_s"]) == (30, 900)
    assert source_from().name == "KubernetesMetricsServer"


@pytest.mark.parametrize(("text", "seconds"), [("45", 45), ("1m30s", 90), ("500ms", 0.5)])
def test_durations(text, seconds):
    assert parsed(f"--metrics-interval={text}")["metrics_interval_s"] == seconds


@pytest.mark.parametrize("text", ["", "0", "-5s", "nan", "5 minutes", "2h", "9" * 400])
def test_bad_durations(text):
    with pytest.raises(click.BadParameter, match="is not"):
        parsed(f"--metrics-interval={text}")


def test_a_flag_beats_the_file_which_beats_the_environment(monkeypatch, server, tmp_path):
    monkeypatch.setenv("METRICS_PROVIDER_NAME", "Prometheus")
    monkeypatch.setenv("METRICS_PROVIDER_ADDRESS", f"{server.url}/variable")
    monkeypatch.setenv("METRICS_PROVIDER_TOKEN", "variable\n")
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbfflag\r\n")
    flags = (
        f"--metric-provider-address={server.url}/flag/",
        f"--metric-provider-token-file={tmp_path / 'token'}",
    )
    file = {"address": f"{server.url}/file", "token": "file"}
    for winner, source in (
        ("variable", source_from()),
        ("file", source_from(**file)),
        ("flag", source_from(*flags, **file)),
    ):
        assert headers_sent(source, server)["authorization"] == f"Bearer {winner}"
        assert server.requests[-1].path == f"/{winner}/api/v1/query"
    assert source_from(type="KubernetesMetricsServer").name == "KubernetesMetricsServer"
    assert source_from("--metric-provider=pumice", type="Prometheus").name == "Pumice"


def test_a_token_goes_only_to_the_provider_that_it_is_for(server):
    other = {"type": "SignalFx", "token": "secret"}
    prometheus = ("--metric-provider=Prometheus", f"--metric-provider-address={server.url}")
    assert "secret" not in str(headers_sent(source_from(*prometheus, **other), server))

    watcher = source_from(*prometheus, watcher=server.url, token="secret")
    assert "secret" not in str(headers_sent(watcher, server))
    assert server.requests[-1].path == "/watcher"


def test_the_token_file_rotates(server, tmp_path):
    file = tmp_path / "token"
    file.write_text("first")
    flag = f"--metric-provider-token-file={file}"
    source = source_from(flag, type="Prometheus", address=server.url)
    file.write_text("second")
    assert headers_sent(source, server)["authorization"] == "Bearer second"


def test_whom_it_trusts(monkeypatch, tmp_path):
    certificate = Certificate.made_in(tmp_path, "ca")
    with load_watcher.LoadWatcher().serving(certificate.server_context()) as server:

        def is_reached(*flags, **provider):
            source = source_from("--metric-provider=Prometheus", *flags, **provider)
            with pytest.raises(SourceError, match=r"HTTP 404|verify failed") as raised:
                source.fetch(facts("n"))
            return "HTTP 404" in str(raised.value)

        monkeypatch.setenv("METRICS_PROVIDER_ADDRESS", server.url)
        assert not is_reached()
        assert is_reached(insecure_skip_verify=True)
        monkeypatch.setenv("INSECURE_SKIP_VERIFY", "true")
        assert is_reached()
        assert not is_reached("--metric-provider-insecure-skip-verify=false")
        assert not is_reached(address=server.url)
        monkeypatch.delenv("INSECURE_SKIP_VERIFY")
        monkeypatch.setattr(choice, "ACCOUNT_DIR", tmp_path)
        monkeypatch.setenv("ENABLE_OPENSHIFT_AUTH", "")
        assert is_reached()
        certificate.file.write_bytes(b"\xef\xbb\xbf" + certificate.file.read_bytes())
        assert is_reached()


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--metric-provider=Datadog", '"Datadog" is none of KubernetesMetricsServer'),
        ("--metric-provider=SignalFx", "SignalFx needs"),
        ("--metric-provider-address=127.0.0.1:9", "is not a URL like"),
        ("--metric-provider-address=http://127.0.0.1:99999", "Port out of range"),
        ("--metric-provider-address=http://[::1", "is not a URL like"),
        ("--watcher-address=http://me:secret@127.0.0.1:9", "may not hold a user"),
        ("--metric-provider-token-file=absent", "absent: No such file"),
        ("--metric-provider-token-file=empty", "empty is empty"),
        ("--metric-provider-token-file=lines", "not one word"),
        ("--metric-provider-ca-file=absent", "absent: No such file"),
        ("--metric-provider-ca-file=empty", "no PEM certificate"),
        ("--metric-provider-ca-file=lines", "no PEM certificate"),
        ("--fallback-metric-provider=SignalFx", "when Pumice is the first"),
    ],
)
def test_the_start_fails_with_the_cause(flag, cause, tmp_path, monkeypatch, server):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").touch()
    (tmp_path / "lines").write_text("secret\nsecret")
    with pytest.raises(click.ClickException, match=cause) as raised:
        source_from(flag, type="Prometheus", address=server.url)
    assert "secret" not in raised.value.message
