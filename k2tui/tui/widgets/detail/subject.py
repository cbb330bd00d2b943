"""What the keys of the detail pane act on: a header, a JSON field or the whole content."""

import json
from base64 import b64encode
from dataclasses import dataclass

from msgspec.structs import replace

from k2tui.decoding import JsonPath, Kind, Outline, decode, in_any_element, unwrap_string
from k2tui.errors import UsageError
from k2tui.filters import Field, term
from k2tui.model import Decoding, Record

_LONGEST_IN_FILTER = 2000


@dataclass(frozen=True)
class Header:
    name: str
    text: str

    @property
    def field(self) -> Field:
        return Field.header(self.name)

    exact_field = field

    def term(self, negate: bool) -> str:
        return _term(self.field, self.text, negate=negate, is_text=True)


@dataclass(frozen=True)
class Member:
    """A value in the JSON. Only what is asked for is read, since it may be megabytes."""

    outline: Outline
    index: int

    @property
    def field(self) -> Field:
        """Its path, with any index in place of a list's index, since the order differs among records."""
        return Field.json(in_any_element(self.outline.path(self.index)))

    @property
    def exact_field(self) -> Field:
        return Field.json(self.outline.path(self.index))

    @property
    def text(self) -> str:
        """A string's characters, and any other value as it was written."""
        written = self.outline.value(self.index)
        if self._is_string:
            return str(json.loads(written))
        return written

    @property
    def _is_string(self) -> bool:
        return self.outline.text[self.outline.node(self.index).start] == '"'

    def term(self, negate: bool) -> str:
        """Returns a filter term for this value. For an object or a list, it asks only that it is there."""
        if self.outline.node(self.index).is_branch:
            return term(self.field, None, negate=negate)
        return _term(self.field, self.text, negate=negate, is_text=self._is_string)

    @property
    def _may_be_encoded(self) -> bool:
        """Masking hides the whole of a base64 value that holds a secret, until the field is decoded."""
        return self.text.startswith("[encoded:") or unwrap_string(self.text, limit=1) is not None

    def toggled_in(self, decoding: Decoding) -> Decoding:
        """Returns `decoding` with this field unwrapped. If it or a parent already is, undoes that."""
        path = self.outline.path(self.index)
        around = [known for known in decoding.unwrap if _lies_in(path, known)]
        innermost = max(around, key=len, default=None)
        is_decoded = innermost is not None and len(innermost) == len(path)
        if not is_decoded and self._is_string and self._may_be_encoded:
            return replace(decoding, unwrap=(*decoding.unwrap, path))
        if innermost is None:
            raise UsageError("This field holds neither base64 nor JSON.")
        kept = tuple(known for known in decoding.unwrap if not _lies_in(known, innermost))
        return replace(decoding, unwrap=kept)


def _lies_in(path: JsonPath, outer: JsonPath) -> bool:
    return in_any_element(path[: len(outer)]) == in_any_element(outer)


def _term(field: Field, value: str, *, negate: bool, is_text: bool) -> str:
    if len(value) > _LONGEST_IN_FILTER:
        raise UsageError("This value is too long for a filter.", "Press / and type a part of it.")
    return term(field, value, negate=negate, is_text=is_text)


def content_to_copy(record: Record, decoding: Decoding | None) -> tuple[str, str]:
    """Returns the text and what to call it. Bytes that are not text, or have no `decoding`, are base64."""
    if decoding:
        decoded = decode(record.content, record.headers, replace(decoding, unwrap=()))
        is_whole = decoded.complete or not decoded.steps
        if is_whole and decoded.kind is not Kind.BINARY and _is_pasteable(decoded.data):
            name = "the decoded content" if decoded.steps else "the content"
            return decoded.data.decode(), name
    return b64encode(record.content).decode(), "the content as base64"


def _is_pasteable(data: bytes) -> bool:
    return b"\0" not in data and len(data.decode(errors="ignore").encode()) == len(data)
