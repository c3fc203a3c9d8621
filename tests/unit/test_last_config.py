"""The last good configuration, on a disk that fails."""

from agent.store import last_config
from agent.store.last_config import LastConfig
from lab.waiting import wait_until


def test_the_latest_configuration_is_saved_once_the_disk_works_again(tmp_path, monkeypatch):
    monkeypatch.setattr(last_config, "_RETRY_S", 0.01)
    directory = tmp_path / "not yet there"
    kept = LastConfig(directory)
    for text in ("older", "latest"):
        kept.keep(text)
        kept.flush()
    directory.mkdir()
    wait_until(lambda: LastConfig(directory).text, 30, "a saved configuration")
    assert LastConfig(directory).text == "latest"
