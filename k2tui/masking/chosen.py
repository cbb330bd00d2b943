"""Tells whether a name, at some place in a batch, is one of the fields that the user chose to mask."""

import re
from collections.abc import Sequence
from itertools import dropwhile

from k2tui.decoding.key_values import KEYS_AROUND_EVENTS
from k2tui.decoding.log_lines import PARAMETER_NAMES
from k2tui.masking.batch import ZEROS, TextBatch
from k2tui.model import MaskedField

_AROUND_EVENTS = {key.lower().encode() for key in KEYS_AROUND_EVENTS}
_RENAMED_PARAMETERS: dict[tuple[str, ...], str] = {
    (new_name,): name for name, new_name in PARAMETER_NAMES.items()
}
_STRUCTURE = re.compile(rb'"([^"\0]*+)"(\s*+:)?|[\[\]{}\0]')


class ChosenFields:
    """A bare name counts at any depth, and a path only at its own place. Case does not matter."""

    def __init__(self, batch: TextBatch, fields: Sequence[MaskedField], *, are_headers: bool) -> None:
        self._batch = batch
        self._anywhere: set[bytes] = set()
        self._paths: set[tuple[bytes, ...]] = set()
        for field in fields:
            if field.name is not None and (are_headers or field.keys):
                self._anywhere.add(field.name.encode().lower())
            if parameter := _RENAMED_PARAMETERS.get(field.keys):
                self._anywhere.add(parameter.encode())
            if field.keys and not are_headers:
                self._paths.add(tuple(key.encode().lower() for key in field.keys))
            if len(field.keys) > 1 and not are_headers:  # a log may have the whole path as one key
                self._anywhere.add(".".join(field.keys).encode().lower())
        self._last_keys = {path[-1] for path in self._paths}
        self._zeroed = {name.translate(ZEROS) for name in self._anywhere | self._last_keys}
        # How far the JSON has been read, and the key under which each open bracket stands.
        self._position = 0
        self._open: list[bytes | None] = []
        self._key: bytes | None = None

    def may_include(self, zeroed_name: bytes) -> bool:
        """Takes a name in which every digit is 0."""
        return zeroed_name.lower() in self._zeroed

    def includes(self, name: bytes, position: int) -> bool:
        """`position` is just after the name. It is quickest if it rises from call to call."""
        name = name.lower()
        if name in self._anywhere:
            return True
        if name not in self._last_keys:
            return False
        if (name,) in self._paths and self._is_key_of_pair(position):
            return True  # a pair is a top-level field, wherever its list stands
        keys = (*self._keys_around(position), name)
        if tuple(dropwhile(_AROUND_EVENTS.__contains__, keys)) in self._paths:
            return True
        if self._batch.depth:  # this JSON was inside a string, so the start of its path is not known
            return any(path[-len(keys) :] == keys[-len(path) :] for path in self._paths)
        # A decoded field may have put more keys in front of the path.
        return any(path == keys or (len(path) > 1 and path == keys[-len(path) :]) for path in self._paths)

    def _is_key_of_pair(self, position: int) -> bool:
        """The position of a pair's key is that of its value."""
        before = self._batch.plain[max(position - 20, 0) : position]
        return before.rstrip(b": \t\r\n").lower().endswith(b'"value"')

    def _keys_around(self, position: int) -> list[bytes]:
        start = self._batch.text_start(position)
        if not start <= self._position <= position:
            self._position, self._open, self._key = start, [], None
        for part in _STRUCTURE.finditer(self._batch.plain, self._position):
            if part.end() > position:
                break
            self._position = part.end()
            if part[2]:
                self._key = part[1].lower()
            elif part[0] in (b"[", b"{"):
                self._open.append(self._key)
                self._key = None
            else:
                self._key = None
                if part[1] is None:
                    del self._open[-1:]
        return [key for key in self._open if key is not None]
