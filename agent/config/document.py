"""The `colocation-config` document, and the configuration that it gives a node."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from agent.config.layers import HOMES, SECTIONS, Layer, merge, read_layer
from agent.config.schedule import KEYS as SCHEDULE_KEYS
from agent.config.schedule import Schedule, read_schedule
from agent.config.sections import Config
from kube.document.errors import DocumentError as ConfigError
from kube.document.syntax import Limits, line_of, read_documents
from kube.document.values import Value, Warnings
from kube.selectors import LabelSelector, Requirement
from kube.text import quoted

__all__ = ["LIMITS", "MAX_BYTES", "ConfigError", "Document", "parse"]

MAX_BYTES = 256 * 1024
# Far more than a configuration needs: manifests around it may hold resource definitions.
LIMITS = Limits(depth=100, alias_characters=1_000_000)
_MAX_SCHEDULES = 50

_TOP_KEYS = ("globalConfig", "nodesConfig")
_ENTRY_KEYS = (*SECTIONS, "selector", "schedule")
# Ignored like other keys that are out of place, these would let a node go live, or run hot all day.
_VITAL_HOMES = {
    **dict.fromkeys(map(str.lower, SCHEDULE_KEYS), "schedule"),
    **dict.fromkeys(map(str.lower, SECTIONS["modeConfig"]), "modeConfig"),
    "schedule": HOMES["schedule"],
}
_SELECTOR_KEYS = ("matchLabels", "matchExpressions")
_REQUIREMENT_KEYS = ("key", "operator", "values")


class _Entry(NamedTuple):
    selector: LabelSelector
    layer: Layer
    schedule: Schedule | None


@dataclass(frozen=True)
class Document:
    """A parsed configuration, from which each node takes its own settings."""

    warnings: tuple[str, ...]
    _global: Layer
    # Those that can apply, in order of precedence: without a schedule, and with one.
    _entries: tuple[_Entry, ...]
    _windows: tuple[_Entry, ...] = ()

    def for_node(self, labels: Mapping[str, str], at: float | None = None) -> Config:
        """Defaults, globalConfig, the last matching entry, and the last open at Unix time `at`.

        Raises ConfigError if the result would be invalid at any time, not only at night.
        """
        matching = (entry.layer for entry in self._entries if entry.selector.matches(labels))
        own = next(matching, {})
        config = merge(self._global, own)
        for window in reversed(self._windows):
            if window.schedule and window.selector.matches(labels):
                within = merge({**self._global, **own}, window.layer)
                if at is not None and window.schedule.is_open(at):
                    config = within
        return config

    def refusals(self) -> list[ConfigError]:
        """Every error that `for_node` can raise, whatever the labels, in order of line."""
        entries = list(self._entries)
        if all(entry.selector.requirements for entry in entries):
            entries.append(_Entry(LabelSelector(), {}, None))  # a node that no entry matches
        stacks = [(self._global, entry.layer) for entry in entries]
        for window in self._windows:
            for entry in entries:
                if _may_overlap(entry.selector, window.selector):
                    stacks.append(({**self._global, **entry.layer}, window.layer))
                if set(entry.selector.requirements) <= set(window.selector.requirements):
                    break  # It takes every node of the window, and leaves none to earlier entries.
        errors = {}
        for base, top in stacks:
            try:
                merge(base, top)
            except ConfigError as error:
                errors[error.line, error.cause] = error
        return [errors[key] for key in sorted(errors)]


def _may_overlap(one: LabelSelector, other: LabelSelector) -> bool:
    return all(
        other.match_labels.get(key, value) == value for key, value in one.match_labels.items()
    )


def parse(text: str, first_line: int = 1) -> Document:
    """Raises ConfigError, and nothing else, for a text that is not a configuration.

    `first_line` is the number of the text's first line, if it was cut from a larger file.
    """
    if len(text) > MAX_BYTES or len(text.encode(errors="replace")) > MAX_BYTES:
        raise ConfigError(first_line, f"larger than the limit of {MAX_BYTES // 1024} KiB")
    # Text pasted from a web page has no-break spaces, which no key or value can hold.
    roots = read_documents(text.replace("\xa0", " "), LIMITS, first_line)
    if not roots:
        raise ConfigError(first_line, "the document is empty; it needs globalConfig")
    if len(roots) > 1:
        raise ConfigError(
            line_of(roots[1]), "a second YAML document starts here; only one is allowed"
        )
    root = Value(roots[0], "", Warnings())
    top = root.fields(_TOP_KEYS, HOMES)
    if "globalConfig" not in top:
        found = "".join(f"; found {quoted(key)}" for key in root.unknown_keys(_TOP_KEYS)[:1])
        raise root.error(f"globalConfig is missing or null ({{}} gives the defaults){found}")
    _refuse_misplaced(top["globalConfig"], SECTIONS)
    base = read_layer(top["globalConfig"].fields(SECTIONS, HOMES))
    entries = tuple(_entries(top["nodesConfig"])) if "nodesConfig" in top else ()
    windows = tuple(entry for entry in entries if entry.schedule)
    if len(windows) > _MAX_SCHEDULES:
        raise top["nodesConfig"].error(f"more than the limit of {_MAX_SCHEDULES} schedules")
    plain = tuple(entry for entry in entries if not entry.schedule)
    return Document(root.warnings.lines(), base, plain, windows)


def _entries(nodes_config: Value) -> Iterator[_Entry]:
    """The entries, last first, without those that can apply to no node."""
    read = [(item, _entry(item)) for item in nodes_config.items() if not item.is_null]
    later: dict[frozenset[Requirement], str] = {}
    for item, entry in reversed(read):
        if entry is None:
            continue
        if entry.schedule:
            yield entry
            continue
        requirements = frozenset(entry.selector.requirements)
        if winner := later.get(frozenset()) or later.get(requirements):
            item.warn(f"never applies: {winner} matches the same nodes, and only the last counts")
        else:
            later[requirements] = item.path
            yield entry


def _entry(item: Value) -> _Entry | None:
    _refuse_misplaced(item, _ENTRY_KEYS)
    fields = item.fields(_ENTRY_KEYS, HOMES)
    if "schedule" not in fields and "schedule" in map(str.lower, item.unknown_keys(())):
        raise ConfigError(item.line, f"{item.path}.schedule is empty; indent its keys")
    schedule = read_schedule(fields.pop("schedule")) if "schedule" in fields else None
    written = fields.pop("selector", None)
    layer = read_layer(fields)
    if written is None:
        item.warn("matches no node: it has no selector ({} matches all)")
        return None
    selector = _selector(written)
    # Ignoring a misspelt key would leave an empty selector, which matches every node.
    unknown = written.unknown_keys(_SELECTOR_KEYS)
    problem = "it may hold only matchLabels and matchExpressions" if unknown else selector.problem()
    if problem:
        written.warn(f"matches no node: {problem}")
        return None
    return _Entry(selector, layer, schedule)


def _refuse_misplaced(written: Value, known: Collection[str]) -> None:
    """Refuses a vital key that is among the sections, or in an object that is none of them."""
    values = written.entries(with_nulls=True) if written.unknown_keys(known) else {}
    for name in written.unknown_keys(known):
        inner = values[name].unknown_keys(()) if values[name].is_object else ()
        for key in (name, *inner):
            if home := _VITAL_HOMES.get(key.lower()):
                raise written.error(f"{quoted(key)} belongs in {home}")
        if values[name].node.tag.endswith(":bool") and name.lower() not in HOMES:
            raise written.error(
                f"unknown switch {quoted(name)}; dryRun and pause are in modeConfig"
            )


def _selector(written: Value) -> LabelSelector:
    fields = written.fields(_SELECTOR_KEYS, HOMES)
    entries = fields["matchLabels"].entries(with_nulls=True) if "matchLabels" in fields else {}
    labels = {key: value.as_written() for key, value in entries.items()}
    expressions = fields["matchExpressions"].items() if "matchExpressions" in fields else ()
    return LabelSelector(labels, tuple(map(_requirement, expressions)))


def _requirement(written: Value) -> Requirement:
    fields = written.fields(_REQUIREMENT_KEYS, HOMES)
    values = fields["values"].items() if "values" in fields else ()
    return Requirement(
        key=fields["key"].as_written() if "key" in fields else "",
        operator=fields["operator"].as_written() if "operator" in fields else "",
        values=tuple(value.as_written() for value in values),
    )
