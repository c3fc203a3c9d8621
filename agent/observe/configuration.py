"""The configuration in force: the ConfigMap, merged for this node, or the last good one."""

from collections.abc import Mapping
from functools import lru_cache

from msgspec.structs import replace

from agent.config.document import ConfigError, Document, parse
from agent.config.sections import Config
from agent.model.names import CONFIGMAP_KEY
from agent.model.statement import EventReason, Importance, Statement
from agent.model.story import Kind
from agent.store.last_config import LastConfig
from kube.objects import ConfigMap, Reference

_DEFAULTS = '{"globalConfig": {}}'


class Configuration:
    def __init__(self, last_good: LastConfig) -> None:
        self._last_good = last_good
        self._news: list[Statement] = []
        self._inputs: tuple[Mapping[str, str] | None, Mapping[str, str]] | None = None
        self._minute = 0
        self._warned_of = ""
        self._config: Config | None = None
        self.error: str | None = None

    def current(
        self, configmap: ConfigMap | None, labels: Mapping[str, str], unix_time: float = 0
    ) -> Config | None:
        """None if no configuration has been valid yet."""
        data, minute = configmap.data if configmap else None, int(unix_time // 60)
        if self._inputs == (data, labels) and minute == self._minute:
            return self._config
        self._minute = minute  # Schedules open and close on the minute.
        edited = self._inputs is None or self._inputs[0] != data
        self._inputs = (data, labels)
        earlier_config, earlier_error = self._config, self.error
        self.error = self._adopt_configmap(data, labels)
        if self.error and self._last_good.text is not None:
            # It is merged again, since the labels may select another entry now.
            self._adopt(self._last_good.text, labels)
            if self._config is None:  # It is an invalid entry, and the agent has just started.
                self._adopt(self._last_good.text, self._last_good.labels)

        if self.error and (edited or self.error != earlier_error):
            outcome = "keeping the last good one" if self._config else "only observing until then"
            line = f"the configuration must be corrected; {outcome}: {self.error}"
            self._news += [
                Statement(None, line, importance=Importance.ERROR, kind=Kind.WARNING),
                _event(EventReason.CONFIG_APPLY_FAILED, f"Failed to apply config({self.error})"),
            ]
        elif not self.error and (edited or earlier_error or self._config != earlier_config):
            line = "applied the configuration" if data else "no ConfigMap: using the defaults"
            success = _event(EventReason.CONFIG_APPLY_SUCCESS, "Successfully applied config")
            self._news += [Statement(None, line), success]
        return self._config

    def news(self, own_pod: Reference) -> list[Statement]:
        """Each outcome since the last call. Volcano's events about them are on the agent's pod."""
        news, self._news = self._news, []
        return [replace(each, subject=own_pod) if each.event else each for each in news]

    def _adopt_configmap(
        self, data: Mapping[str, str] | None, labels: Mapping[str, str]
    ) -> str | None:
        if data is None:
            # The defaults could lower a watermark or end a pause, now or at any later restart.
            if self._last_good.text not in (None, _DEFAULTS):
                return "the ConfigMap was deleted"
            return self._adopt(_DEFAULTS, labels)
        if CONFIGMAP_KEY not in data:
            return f"the ConfigMap has no key {CONFIGMAP_KEY}"
        return self._adopt(data[CONFIGMAP_KEY], labels)

    def _adopt(self, text: str, labels: Mapping[str, str]) -> str | None:
        """Returns why the text was refused, or None."""
        document = _parsed(text)
        if isinstance(document, str):
            return document
        for warning in document.warnings if text != self._warned_of else ():
            self._news.append(Statement(None, f"configuration: {warning}", "", Importance.WARNING))
        self._warned_of = text
        try:
            self._config = document.for_node(labels, self._minute * 60)
        except ConfigError as error:
            return str(error)
        self._last_good.keep(text, labels)
        return None


def _event(reason: EventReason, message: str) -> Statement:
    return Statement(None, message, importance=Importance.QUIET, event=reason)


def read_ahead(configmap: ConfigMap) -> ConfigMap:
    """Parses in the watch's thread, since a large text would take too long in the tick."""
    if CONFIGMAP_KEY in configmap.data:
        _parsed(configmap.data[CONFIGMAP_KEY])
    return configmap


# The defaults, the last good text, the one in force, and the one that waits its turn.
@lru_cache(4)
def _parsed(text: str) -> Document | str:
    try:
        return parse(text)
    except ConfigError as error:
        return str(error)
    except Exception as error:  # A text that trips the parser is one more invalid text.
        return f"it cannot be parsed: {error!r}"
