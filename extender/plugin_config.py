"""Reads `--config`: a Trimaran plugin's arguments, with as much around them as was pasted."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from extender.strategies.arguments import RECIPES, Fields
from extender.strategies.file import PluginConfigError, documents_in
from extender.strategies.model import Strategy
from kube.document.values import Value
from kube.text import quoted

__all__ = ["STRATEGIES", "MetricProvider", "PluginConfig", "PluginConfigError", "load"]

STRATEGIES = tuple(RECIPES)
PROVIDER_TYPES = ("KubernetesMetricsServer", "Prometheus", "SignalFx")

_SPELLINGS = {name.lower(): name for name in STRATEGIES}
_SHARED_KEYS = ("watcherAddress", "metricProvider", "apiVersion", "kind")
_OWNERS = {key: name for name, recipe in RECIPES.items() for key in recipe.keys}


@dataclass(frozen=True)
class MetricProvider:
    type: str = ""  # One of `PROVIDER_TYPES`, if set.
    address: str = ""
    token: str = field(default="", repr=False)
    insecure_skip_verify: bool = False


@dataclass(frozen=True)
class PluginConfig:
    name: str
    strategy: Strategy
    watcher_address: str = ""
    metric_provider: MetricProvider = MetricProvider()
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Mention:
    """A place where the file names a strategy, gives arguments, or both."""

    place: Value
    name: str | None
    arguments: Value | None


def load(path: Path | None, strategy: str | None) -> PluginConfig:
    """`strategy` is the flag's value. Without it the file decides, and else the default."""
    warnings: list[str] = []
    with documents_in(path, warnings) as documents:
        mentions = [mention for document in documents for mention in _mentions(document)]
        if documents and not mentions:
            documents[0].warn(f"none of {', '.join(STRATEGIES[1:])} is named, so nothing is used")
        name = _flagged(strategy) if strategy else _named(mentions)
        fields = _fields(name, mentions)
        built = RECIPES[name].build(fields, warnings)
        address = fields["watcherAddress"].trimmed() if "watcherAddress" in fields else ""
        provider = _provider(fields.get("metricProvider"))
    return PluginConfig(name, built, address, provider, tuple(warnings))


def _mentions(value: Value) -> Iterator[_Mention]:
    if value.is_list:
        for item in value.items():
            yield from _mentions(item)
        return
    keys = ("profiles", "pluginConfig", "plugins", "schedulerName", "name", "args", "kind")
    fields = value.fields(keys, others_are_fine=True)
    kind = fields["kind"].trimmed() if "kind" in fields else ""
    if "name" in fields:
        yield from _plugin(value)
    elif "args" in fields:
        yield _Mention(value, None, fields["args"])
    elif fields.keys() - {"kind"} or kind == "KubeSchedulerConfiguration":
        for key in ("profiles", "pluginConfig"):
            if key in fields:
                yield from _mentions(fields[key])
        if "plugins" in fields:
            yield from _enabled(fields["plugins"])
    elif not kind or kind.endswith("Args"):
        yield _Mention(value, _SPELLINGS.get(kind.removesuffix("Args").lower()), value)
    elif kind == "ConfigMap":
        raise value.error("this is a ConfigMap; give the file that is under its data")


def _plugin(value: Value) -> Iterator[_Mention]:
    fields = value.fields(("name", "args", "weight"))
    written = fields["name"].trimmed()
    if name := _SPELLINGS.get(written.lower()):
        yield _Mention(value, name, fields.get("args"))


def _enabled(plugins: Value) -> Iterator[_Mention]:
    """A profile can enable a plugin and give it no arguments."""
    for point in plugins.fields(("score", "multiPoint"), others_are_fine=True).values():
        if enabled := point.fields(("enabled", "disabled")).get("enabled"):
            yield from (mention for mention in _mentions(enabled) if mention.name)


def _flagged(strategy: str) -> str:
    if name := _SPELLINGS.get(strategy.lower()):
        return name
    raise PluginConfigError(f"no strategy {quoted(strategy)}; there are {', '.join(STRATEGIES)}")


def _named(mentions: list[_Mention]) -> str:
    places = {mention.name: mention.place for mention in mentions if mention.name}
    if len(places) > 1:
        raise [*places.values()][1].error(
            f"{' and '.join(places)} are named, but only one strategy runs at a time: one packs "
            "where another spreads, so their scores would cancel out. Choose with --strategy"
        )
    return next(iter(places), STRATEGIES[0])


def _fields(name: str, mentions: list[_Mention]) -> Fields:
    """The arguments that are meant for this strategy."""
    given = []
    for mention in mentions:
        if mention.arguments and mention.name in (name, None):
            given.append(mention.arguments)
        elif mention.arguments:
            mention.place.warn(f"the strategy is {name}, so {mention.name}'s args are ignored")
    if not given:
        return {}
    for other in given[1:]:
        if _content(other) != _content(given[0]):
            line = given[0].line
            raise other.error(f"{name} has other arguments at line {line}; keep one set")
    fields = given[0].fields((*_SHARED_KEYS, *_OWNERS))
    for key, value in fields.items():
        if (owner := _OWNERS.get(key, name)) != name:
            value.warn(f"ignored, since it is for --strategy {owner} and the strategy is {name}")
    return fields


def _content(value: Value) -> object:
    if value.is_list:
        return [_content(item) for item in value.items()]
    if value.is_object:
        return {key: _content(entry) for key, entry in value.entries().items()}
    return value.trimmed()


def _provider(value: Value | None) -> MetricProvider:
    if value is None:
        return MetricProvider()
    fields = value.fields(("type", "address", "token", "insecureSkipVerify"))
    kind, address, token = (
        fields[key].trimmed() if key in fields else "" for key in ("type", "address", "token")
    )
    spellings = {name.lower(): name for name in ("", *PROVIDER_TYPES)}
    if kind.lower() not in spellings:
        raise fields["type"].expected(f"one of {', '.join(PROVIDER_TYPES)}")
    insecure = "insecureSkipVerify" in fields and fields["insecureSkipVerify"].boolean()
    return MetricProvider(spellings[kind.lower()], address, token, insecure)
