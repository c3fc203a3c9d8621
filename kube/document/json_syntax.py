"""Reads JSON, with comments and trailing commas, into a tree.

The standard parser gives no line for a value, and a YAML parser accepts some JSON mistakes.
"""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from kube.document.errors import DocumentError
from kube.document.limits import Meter
from kube.document.tree import Array, Node, Object, Scalar, Style
from kube.text import quoted

_BLANK = r"(?:\s+|//[^\n]*|\#[^\n]*|/\*.*?\*/)*+"
# YAML may open with a brace too, but then goes on with a key that JSON would not allow.
_OPENING = re.compile(rf"{_BLANK}(?:/\*|\{{{_BLANK}(?![\w'])|\[)", re.DOTALL)
_TOKEN = re.compile(
    rf"""{_BLANK}(?:
        (?P<string>"(?:[^"\\\n]+|\\[^\n])*+")
      | (?P<mark>[][{{}}:,])
      | (?P<unclosed>"|/\*)
      | (?P<word>.[^][{{}}:,"\s/\#]*)
      | (?P<end>\Z)
    )""",
    re.DOTALL | re.VERBOSE,
)
_LITERAL = re.compile(r"true|false|null|-?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?")


class _Token(NamedTuple):
    kind: str
    text: str
    line: int

    def __str__(self) -> str:
        return quoted(self.text.strip('"'))


def looks_like_json(text: str) -> bool:
    return _OPENING.match(text) is not None


def read_json(text: str, first_line: int, meter: Meter) -> Node:
    tokens = _tokens(text, first_line)
    root = _value(next(tokens), tokens, meter, depth=1)
    extra = next(tokens)
    if extra.kind != "end":
        raise DocumentError(extra.line, f"found {extra} after the document's closing bracket")
    return root


def _tokens(text: str, line: int) -> Iterator[_Token]:
    for match in _TOKEN.finditer(text):
        kind = match.lastgroup or "end"
        if kind != "end":  # the end is reported on the last line that holds a token
            line += match[0].count("\n")
        if kind == "unclosed":
            what = "string" if match[kind] == '"' else "comment"
            raise DocumentError(line, f"this {what} is never closed")
        yield _Token(kind, match[kind], line)


def _value(token: _Token, tokens: Iterator[_Token], meter: Meter, depth: int) -> Node:
    meter.count(token.line)
    if token.text == "{":
        meter.check_depth(token.line, depth)
        pairs = [_pair(key, tokens, meter, depth) for key in _members(token, "}", tokens)]
        return Object(token.line, pairs)
    if token.text == "[":
        meter.check_depth(token.line, depth)
        items = [_value(item, tokens, meter, depth + 1) for item in _members(token, "]", tokens)]
        return Array(token.line, items)
    if token.kind == "string":
        return _string(token)
    if _LITERAL.fullmatch(token.text):
        return Scalar(token.line, token.text, Style.BARE)
    raise _unexpected(token, "a JSON value (text goes in double quotes)")


def _members(opening: _Token, closing: str, tokens: Iterator[_Token]) -> Iterator[_Token]:
    """The first token of each member; the caller reads the rest of it before asking again."""
    token = next(tokens)
    while token.text != closing:
        if token.kind == "end":
            raise DocumentError(token.line, f"the {opening} of line {opening.line} is never closed")
        yield token
        token = next(tokens)
        if token.text == ",":
            token = next(tokens)
        elif token.text != closing and token.kind != "end":
            raise _unexpected(token, f'a comma or "{closing}"')


def _pair(key: _Token, tokens: Iterator[_Token], meter: Meter, depth: int) -> tuple[Scalar, Node]:
    if key.kind != "string":
        raise _unexpected(key, "a key in double quotes")
    colon = next(tokens)
    if colon.text != ":":
        raise _unexpected(colon, f"a colon after {key}")
    meter.count(key.line)
    return _string(key), _value(next(tokens), tokens, meter, depth + 1)


def _string(token: _Token) -> Scalar:
    try:
        return Scalar(token.line, json.loads(token.text, strict=False), Style.STRING)
    except ValueError:
        raise DocumentError(token.line, f"invalid backslash escape in {token}") from None


def _unexpected(token: _Token, wanted: str) -> DocumentError:
    found = "the end of the document" if token.kind == "end" else token
    return DocumentError(token.line, f"expected {wanted}, found {found}")
