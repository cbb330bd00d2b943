"""The decoders of binary formats, which are plug-ins under the entry point group `k2tui.decoders`.

The built-in ones are in formats.py, and pyproject.toml registers them like any other.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from k2tui.decoding.json_text import json_text
from k2tui.errors import UsageError
from k2tui.model import Decoding, Format

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

ENTRY_POINT_GROUP = "k2tui.decoders"
MAX_CONVERTED = 2_000_000  # one byte of a binary format can become an object of 80 bytes
WITHOUT_DECODER = (Format.AUTO, Format.JSON, Format.TEXT, Format.BINARY)


class Converted(NamedTuple):
    """What a decoder returns in place of one value, if it has several or must explain something."""

    values: list[object]
    left_out: str | None = None  # a sentence on what the values lack


@dataclass(frozen=True)
class Decoder:
    """An entry point names one of these, or just a function from a record's bytes to its value."""

    title: str
    read: Callable[[bytes, Decoding], object]
    schema_hint: str = ""  # describes the file to give as the schema; empty if it takes none
    check: Callable[[Decoding], None] | None = None  # raises a K2tuiError if the settings cannot work


class Undecodable(Exception):
    """The content is not in the decoder's format. The message is the reason, as a phrase."""


class DecoderUnavailable(Exception):
    """A decoder is not installed, or cannot be loaded. The message is a sentence."""


def decoder_names() -> list[str]:
    """Returns the names of the installed decoders, the built-in ones first. It imports none of them."""
    built_in = [name for name in Format if name in _entry_points()]
    return list(dict.fromkeys([*map(str, built_in), *sorted(_entry_points())]))


def decoder_named(name: str) -> Decoder:
    """Returns a decoder. For one that is missing or broken, `read` raises DecoderUnavailable."""
    return _load(str(name))


def check(decoding: Decoding) -> None:
    """Raises unless content can be read this way. A schema's file is read afresh."""
    decoder = None
    if decoding.format not in WITHOUT_DECODER:
        decoder = decoder_named(decoding.format)
    if (decoding.schema or decoding.message) and not (decoder and decoder.schema_hint):
        raise UsageError("That format takes no schema.", "Protobuf and Avro do. Say which the content is.")
    if decoder and decoder.check:
        decoder.check(decoding)


def to_json(data: bytes, decoder: Decoder, decoding: Decoding) -> tuple[bytes, str | None]:
    """Returns JSON text, a line for each value, and a sentence on what it leaves out.

    Raises Undecodable or DecoderUnavailable.
    """
    try:
        result = decoder.read(data, decoding)
        values, left_out = result if isinstance(result, Converted) else Converted([result])
        text = "\n".join(map(json_text, values)) or "[]"
        return text.encode(errors="backslashreplace"), left_out
    except DecoderUnavailable:
        raise
    except RecursionError:
        raise Undecodable("it is nested too deeply") from None
    except (Exception, SystemExit) as error:  # on bad bytes, a decoder may raise anything
        raise Undecodable(_reason(error) or "it ends too soon") from error


@cache
def _entry_points() -> dict[str, "EntryPoint"]:
    from importlib.metadata import entry_points  # this takes 30 ms, which most runs are spared

    found = {}
    for entry in entry_points(group=ENTRY_POINT_GROUP):
        # Headers and received files can choose a built-in name, so no other package may take one.
        is_reserved = entry.name in list(Format)
        if not is_reserved or entry.module.startswith("k2tui."):
            found[entry.name] = entry
    return found


@cache
def _load(name: str) -> Decoder:
    entry = _entry_points().get(name)
    if entry is None:
        return _unavailable(name, f"The decoder {name} is not installed.")
    try:
        loaded = entry.load()
    except (Exception, SystemExit) as error:  # noqa: BLE001 - a plug-in's import may raise anything
        reason = _reason(error) or type(error).__name__
        return _unavailable(name, f"The decoder {name} cannot be loaded: {reason}.")
    if isinstance(loaded, Decoder):
        return loaded
    if not callable(loaded):
        return _unavailable(name, f"The decoder {name} is neither a function nor a Decoder.")
    return Decoder(name, lambda data, _: loaded(data))


def _unavailable(name: str, sentence: str) -> Decoder:
    def refuse(data: bytes, decoding: Decoding) -> object:
        raise DecoderUnavailable(sentence)

    return Decoder(name, refuse)


def _reason(error: BaseException) -> str:
    return str(error).partition("\n")[0][:200].rstrip(".")
