"""From a record's bytes to what the user sees: decompressed, decoded and safe to show."""

from k2tui.decoding.compression import MAX_DECODED
from k2tui.decoding.content import GLANCE_BYTES, Decoded, decode, glance, needs_decoding, unwrap_string
from k2tui.decoding.decoders import Converted, Decoder, check, decoder_named, decoder_names
from k2tui.decoding.kinds import MAX_DEPTH, Kind
from k2tui.decoding.outline import JsonPath, Node, Outline, in_any_element
from k2tui.decoding.schemas import message_names, schema_bytes
from k2tui.decoding.showing import Role, one_line, preview, resolve_escapes, tokens

__all__ = [
    "GLANCE_BYTES",
    "MAX_DECODED",
    "MAX_DEPTH",
    "Converted",
    "Decoded",
    "Decoder",
    "JsonPath",
    "Kind",
    "Node",
    "Outline",
    "Role",
    "check",
    "decode",
    "decoder_named",
    "decoder_names",
    "glance",
    "in_any_element",
    "message_names",
    "needs_decoding",
    "one_line",
    "preview",
    "resolve_escapes",
    "schema_bytes",
    "tokens",
    "unwrap_string",
]
