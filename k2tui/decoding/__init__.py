"""From a record's bytes to what the user sees: decompressed, decoded and safe to show."""

from k2tui.decoding.compression import MAGICS, MAX_DECODED
from k2tui.decoding.content import GLANCE_BYTES, Decoded, decode, glance, needs_decoding, unwrap_string
from k2tui.decoding.formats import FORMAT_NAMES, format_named_by
from k2tui.decoding.kinds import MAX_DEPTH, Kind
from k2tui.decoding.outline import Node, Outline, Path, in_any_element
from k2tui.decoding.schemas import check, message_names
from k2tui.decoding.showing import Role, one_line, preview, resolve_escapes, tokens

__all__ = [
    "FORMAT_NAMES",
    "GLANCE_BYTES",
    "MAGICS",
    "MAX_DECODED",
    "MAX_DEPTH",
    "Decoded",
    "Kind",
    "Node",
    "Outline",
    "Path",
    "Role",
    "check",
    "decode",
    "format_named_by",
    "glance",
    "in_any_element",
    "message_names",
    "needs_decoding",
    "one_line",
    "preview",
    "resolve_escapes",
    "tokens",
    "unwrap_string",
]
