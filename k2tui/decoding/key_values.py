"""Makes fields of the lists of key and value pairs in JSON, and events of an OTLP batch's records.

`{"tags":[{"Key":"env","Value":"prod"}]}` gets the top-level field `env`. A key that the record already has
keeps its own value, and the pair is then reached as `tags.env`.
"""

import re
from collections.abc import Iterator
from enum import Enum, auto
from itertools import islice
from typing import Any

import msgspec
from msgspec import Raw

from k2tui.decoding.documents import REFUSALS

MAX_GROWTH = 50  # how many times its own size a batch may become as events

_BATCH = re.compile(rb'"resource(?:Logs|Spans|Metrics|_logs|_spans|_metrics)"\s*+:\s*+\[')
# It starts with one literal character, so that a whole block is searched at little cost.
_LIST_OF_PAIRS_OR_RESOURCES = re.compile(
    rb"""\[ \s*+ \{ \s*+ "
    (?: [kK]ey" | [vV]alue"
      | (?:[nN]ame|type)" \s*+:\s*+ "(?:[^"\\]++|\\.)*+" \s*+,\s*+ "(?:[vV]alue|key)"
      | resource" | scope_?(?:[lL]ogs|[sS]pans|[mM]etrics)" | schema_?[uU]rl" )""",
    re.VERBOSE,
)
_INTEGER = re.compile(r"-?(?:0|[1-9][0-9]*)")

_PAIR_NAMES = (("key", "value"), ("Key", "Value"), ("name", "value"), ("Name", "Value"))
# Each key of a batch, with those of its scopes and of their events. Protobuf's field names are in snake case.
_BATCH_KEYS = {
    "resourceLogs": ("scopeLogs", "logRecords"),
    "resourceSpans": ("scopeSpans", "spans"),
    "resourceMetrics": ("scopeMetrics", "metrics"),
    "resource_logs": ("scope_logs", "log_records"),
    "resource_spans": ("scope_spans", "spans"),
    "resource_metrics": ("scope_metrics", "metrics"),
}
# The keys that lead from a batch to its events, and so are not in the paths of their fields.
KEYS_AROUND_EVENTS = frozenset(key for outer, inner in _BATCH_KEYS.items() for key in (outer, *inner))
# OTLP wraps each value in an object that names its type.
_WRAPPERS = {
    spelling: kind
    for kind in ("string", "int", "double", "bool", "bytes", "array", "kvlist")
    for spelling in (f"{kind}Value", f"{kind}_value")
}

_decode = msgspec.json.Decoder(float_hook=Raw).decode  # a Raw keeps the spelling of 19.90
_encode = msgspec.json.encode

_Object = dict[str, Any]
_Pair = tuple[str, Any]


class PairLists(Enum):
    """What stands in the place of a list whose pairs have become top-level fields."""

    DROPPED = auto()  # nothing, so that a walk over all fields meets each value once
    OBJECTS = auto()  # an object, so that a path such as `tags.env` leads through it
    KEPT = auto()  # the list as it was sent


def may_have_pairs(document: bytes) -> bool:
    return b"[" in document and _LIST_OF_PAIRS_OR_RESOURCES.search(document) is not None


def may_be_batch(document: bytes) -> bool:
    return _BATCH.search(document) is not None


def keyed_document(document: bytes, lists: PairLists) -> bytes:
    """Returns valid JSON with its pairs as fields, and a batch as a list of its events."""
    try:
        value = _decode(document)
        if type(value) is dict and not _is_batch(value):
            return _encode(_keyed(value, lists))
        events = value if type(value) is list else [value]
        return _encode([keyed for event in events for keyed in _keyed_events(event, lists)])
    except REFUSALS:
        return document


def batch_columns(document: bytes, keyed: bytes) -> bytes:
    """Returns a batch as one object: its own members, and each field of its events with all of its values.

    `keyed` is the list of its events. Returns b"" if the document is not one batch.
    """
    try:
        batch = _decode(document)
        if type(batch) is not dict or not _is_batch(batch):
            return b""
        events = _decode(keyed)
        shared = _gathered([pair for resource in _resources(batch) for pair in _resource_pairs(resource)])
        if len(events) == 1:
            return _encode(events[0] | batch)
        values: dict[str, list[Any]] = {}
        for event in events:
            for key, value in event.items():
                values.setdefault(key, []).append(value)
        return _encode(values | shared | batch)
    except REFUSALS:
        return b""


def _is_batch(value: _Object) -> bool:
    """A batch that would grow too much, as each event gets a copy of its resource, is left as one event."""
    if _BATCH_KEYS.keys().isdisjoint(value):
        return False
    event_count = sum(1 for _ in islice(_batch_events(value), MAX_GROWTH + 1))
    if event_count <= MAX_GROWTH:
        return event_count > 0
    room = MAX_GROWTH * len(_encode(value))
    for around, events in _scopes(value):
        room -= len(_encode(around)) * len(events)
        if room < 0:
            return False
    return True


def _keyed_events(value: Any, lists: PairLists) -> Iterator[Any]:
    if type(value) is not dict:
        yield value
    elif not _is_batch(value):
        yield _keyed(value, lists)
    else:
        if lists is PairLists.KEPT:  # no path leads to an event's lists as they were sent
            lists = PairLists.DROPPED
        for event in _batch_events(value):
            yield _keyed(event, lists)


def _batch_events(batch: _Object) -> Iterator[_Object]:
    """Yields each span, log record or metric, together with its resource and its scope."""
    for around, events in _scopes(batch):
        for event in events:
            if "body" in event:
                yield around | event | {"body": _unwrapped(event["body"])}
            else:
                yield around | event


def _scopes(batch: _Object) -> Iterator[tuple[_Object, list[_Object]]]:
    """Yields what the events of each scope share, and those events."""
    envelope = {key: value for key, value in batch.items() if key not in _BATCH_KEYS}
    for batch_key, (scopes_key, events_key) in _BATCH_KEYS.items():
        for resource in _objects(batch, batch_key):
            for scope in _objects(resource, scopes_key):
                if events := _objects(scope, events_key):
                    yield envelope | _only("resource", resource) | _only("scope", scope), events


def _resources(batch: _Object) -> Iterator[_Object]:
    for batch_key in _BATCH_KEYS:
        yield from _objects(batch, batch_key)


def _resource_pairs(resource: _Object) -> list[_Pair]:
    pairs: list[_Pair] = []
    _take_pairs(resource.get("resource"), {}, pairs, PairLists.DROPPED)
    return pairs


def _objects(parent: _Object, key: str) -> list[_Object]:
    values = parent.get(key)
    if type(values) is not list:
        return []
    return [value for value in values if type(value) is dict]


def _only(key: str, parent: _Object) -> _Object:
    if key in parent:
        return {key: parent[key]}
    return {}


def _keyed(event: _Object, lists: PairLists) -> _Object:
    pairs: list[_Pair] = []
    rest: _Object = _take_pairs(event, event, pairs, lists)
    if lists is PairLists.KEPT:
        rest = event
    return rest | _gathered(pairs)


def _take_pairs(value: Any, event: _Object, taken: list[_Pair], lists: PairLists) -> Any:
    """Adds to `taken` the pairs in `value` whose keys `event` lacks. Returns what stands in its place."""
    if type(value) is dict:
        rest = {}
        for key, member in value.items():
            if member and type(member) in (dict, list):
                member = _take_pairs(member, event, taken, lists)
                if not member:  # it held only pairs
                    continue
            rest[key] = member
        return rest
    if type(value) is not list:
        return value
    pairs = _pairs_of(value)
    if not pairs:
        return [_take_pairs(element, event, taken, lists) for element in value]
    taken += [pair for pair in pairs if pair[0] not in event]
    if lists is not PairLists.OBJECTS:
        pairs = [pair for pair in pairs if pair[0] in event]
    return _gathered(pairs)


def _pairs_of(elements: list[Any]) -> list[_Pair]:
    """Returns none unless each element has just a key, a value, and perhaps a type as in Jaeger's tags."""
    if not elements or type(elements[0]) is not dict:
        return []
    for key_name, value_name in _PAIR_NAMES:
        if key_name in elements[0]:
            allowed = {key_name, value_name, "type"}
            if all(_is_pair(element, key_name, allowed) for element in elements):
                pairs = [element for element in elements if value_name in element]
                return [(pair[key_name], _unwrapped(pair[value_name])) for pair in pairs]
    return []


def _is_pair(element: Any, key_name: str, allowed: set[str]) -> bool:
    return type(element) is dict and type(element.get(key_name)) is str and allowed.issuperset(element)


def _gathered(pairs: list[_Pair]) -> _Object:
    """Returns the pairs as an object. A key with several different values has a list of them."""
    gathered = dict(pairs)
    if len(gathered) == len(pairs):
        return gathered
    distinct: dict[str, dict[bytes, Any]] = {key: {} for key in gathered}
    for key, value in pairs:
        distinct[key][_encode(value)] = value
    return gathered | {key: list(values.values()) for key, values in distinct.items() if len(values) > 1}


def _unwrapped(value: Any) -> Any:
    """Returns 7 for `{"intValue":"7"}`. Any value that is not wrapped stays as it is."""
    if type(value) is not dict or len(value) != 1:
        return value
    [(wrapper, inner)] = value.items()
    kind = _WRAPPERS.get(wrapper)
    if kind is None:
        return value
    if kind == "int" and type(inner) is str and _INTEGER.fullmatch(inner):
        return Raw(inner)
    if kind in ("array", "kvlist") and type(inner) is dict:
        elements = _objects(inner, "values")
        if kind == "array":
            return list(map(_unwrapped, elements))
        return _gathered(_pairs_of(elements))
    return inner
