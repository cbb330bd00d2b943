"""Splits a record into the tokens that could be ids, each with its place."""

import re
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any, NamedTuple

from k2tui.decoding import Kind
from k2tui.decoding.key_values import PairLists
from k2tui.filters import Contents
from k2tui.filters.holding import whole_value
from k2tui.query.walker import DEEPEST, WrittenNumber, load_documents

MOST_TOKENS = 500  # of one event

_LONGEST_TOKEN = 200
_LONGEST_TEXT = 100_000
_WORD = re.compile(
    r"""(?P<skipped> \d{4}-\d\d-\d\d(?:T[\d:.]+Z?)? | \d\d?:\d\d(?::\d\d)?(?:[.,]\d+)? | \x1b\[[\d;]*m )
    | [\w.+-]{1,64}@[A-Za-z0-9-]+(?:\.[A-Za-z0-9-]+)+     # an e-mail address
    | \d{1,3}(?:\.\d{1,3}){3}                             # an IP address
    | (?P<measure> v?\d+(?:\.\d+)+[A-Za-z]* | \d{1,6}(?:[mun]?s|[mhd]|[kKMG]?i?[bB])\b(?!-\w) )
    | [A-Za-z0-9]+(?:[_-]+[A-Za-z0-9]+)*""",
    re.VERBOSE | re.ASCII,
)
_LONG_HEX = re.compile(r"(?<![A-Za-z0-9])[0-9a-f]{16,}(?![A-Za-z0-9])")
_DIGIT = re.compile(r"[0-9]")


class IdToken(NamedTuple):
    text: str
    place: str  # such as `.job.id`, `h:trace-id`, or `.message: job` for a token after the word "job"


def event_tokens(contents: Contents, row: int, value: str = "") -> list[IdToken]:
    """Returns up to MOST_TOKENS tokens of a row. Of a batch, those of the events that do not hold `value`
    are left out.
    """
    tokens = _header_tokens(contents.block.headers_at(row))
    if contents.kind(row) in (Kind.JSON, Kind.BAD_JSON):
        [document] = load_documents(contents.keyed_documents([row], PairLists.DROPPED))
        content = _json_tokens(document, "", value, 0)
    else:
        content = _line_tokens(contents.text(row)[:_LONGEST_TEXT], value)
    tokens += islice(content, MOST_TOKENS)
    return list(dict.fromkeys(tokens))


def has_digit(text: str) -> bool:
    return _DIGIT.search(text) is not None


def _header_tokens(headers: Mapping[str, str]) -> list[IdToken]:
    return [token for name, text in headers.items() for token in _text_tokens(text, f"h:{name.lower()}")]


def _json_tokens(node: Any, place: str, value: str, depth: int) -> Iterator[IdToken]:
    if depth > DEEPEST or isinstance(node, WrittenNumber | bool):
        return
    if isinstance(node, str):
        yield from _text_tokens(node[:_LONGEST_TEXT], place)
    elif isinstance(node, int):
        yield IdToken(str(node), place)
    elif isinstance(node, dict):
        for key, member in node.items():
            yield from _json_tokens(member, f"{place}.{key}", value, depth + 1)
    elif isinstance(node, list) and all(map(_is_pair, node)):
        for pair in node:
            yield from _json_tokens(
                pair["value"], f"{place}.{pair.get('key', pair.get('name'))}", value, depth + 1
            )
    elif isinstance(node, list):
        holders = [element for element in node if _holds(element, value)] if value else []
        for element in holders or node:
            yield from _json_tokens(element, place, value, depth + 1)


def _is_pair(element: Any) -> bool:
    """A list of keys and values describes one event, and is not a batch of them."""
    return isinstance(element, dict) and element.keys() in ({"key", "value"}, {"name", "value"})


def _holds(node: Any, value: str) -> bool:
    waiting = [node]
    while waiting:
        node = waiting.pop()
        if isinstance(node, dict):
            waiting += node.values()
        elif isinstance(node, list):
            waiting += node
        elif whole_value(value).search(str(node)):
            return True
    return False


def _line_tokens(text: str, value: str) -> Iterator[IdToken]:
    """Yields the tokens of all lines or, if the lines are separate events, only of those that hold `value`.

    They are separate events if some line has a different token in the place where `value` stands.
    """
    lines = text.splitlines()
    tokens = [list(_text_tokens(line, "")) for line in lines]
    holders = [index for index, line in enumerate(lines) if value and whole_value(value).search(line)]
    places = {token.place for index in holders for token in tokens[index] if value in token.text}
    is_batch = any(token.place in places and value not in token.text for line in tokens for token in line)
    if is_batch:
        tokens = [tokens[index] for index in holders]
    for line_tokens in tokens:
        yield from line_tokens


def _text_tokens(text: str, place: str) -> Iterator[IdToken]:
    previous_word = ""
    tokens_since = 0  # since that word, so that the two ids of /files/t-1/f-2 have different places
    for found in _WORD.finditer(text):
        word = found[0]
        if found.lastgroup or len(word) > _LONGEST_TOKEN:
            continue
        if len(word) == len(text):
            yield from _parts(word, place)
            continue
        is_value = has_digit(word) or text[found.start() - 1 : found.start()] == "="
        is_key = text[found.end() : found.end() + 1] in ("=", ":")
        is_joined = "-" in word or "_" in word
        if is_value or (is_joined and not is_key):
            yield from _parts(word, f"{place}: {previous_word} #{tokens_since}")
            tokens_since += 1
        if not is_value:
            previous_word, tokens_since = word, 0


def _parts(word: str, place: str) -> list[IdToken]:
    """A traceparent header joins a trace's id to a span's, and other records hold each alone."""
    if word.count("-") > 1 and (parts := _LONG_HEX.findall(word)):
        return [IdToken(part, f"{place} #{index}") for index, part in enumerate(parts)]
    return [IdToken(word, place)]
