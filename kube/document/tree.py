"""Parsed JSON or YAML in which every value keeps its line and its text as written."""

from enum import Enum, auto

from msgspec import Struct

from kube.text import quoted

_NULLS = frozenset({"", "~", "null", "Null", "NULL"})


class Style(Enum):
    BARE = auto()
    STRING = auto()
    LITERAL_BLOCK = auto()  # YAML's `|`, whose lines are the file's own lines


class Scalar(Struct, frozen=True):
    line: int
    text: str
    style: Style


class Array(Struct, frozen=True):
    line: int
    items: list["Node"]


class Object(Struct, frozen=True):
    """Pairs in the order written, duplicates included."""

    line: int
    pairs: list[tuple[Scalar, "Node"]]


Node = Scalar | Array | Object


def is_null(node: Node) -> bool:
    return isinstance(node, Scalar) and node.style is Style.BARE and node.text in _NULLS


def describe(node: Node) -> str:
    if isinstance(node, Scalar):
        return "null" if is_null(node) else quoted(node.text)
    return "a list" if isinstance(node, Array) else "an object"
