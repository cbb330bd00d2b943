"""The encodings that can hide a secret inside a text: JSON's escapes, percent-encoding and base64."""

import binascii
import re
import string
from json.encoder import encode_basestring
from urllib.parse import quote_from_bytes, unquote_to_bytes

from k2tui.decoding.documents import unescaped, without_colour
from k2tui.masking.batch import BLANK, END, TextBatch
from k2tui.masking.pseudonyms import PSEUDONYM

_SHORTEST_LONG_WORD = 20
_MOST_STRAY_LEVELS = 4

_RESERVED_AS_SPACES = bytes.maketrans(END + BLANK, b"  ")
_ESCAPED_LETTER = re.compile(rb"\\\\|\\u00(2[dDeE]|3[0-9]|[46][1-9a-fA-F]|[57][0-9aA]|5[fF])")
_AT_SIGN_AS_ENTITY = re.compile(rb"&#(?:0*64|[xX]0*40);")
_ESCAPE_OUTSIDE_STRINGS = re.compile(rb'(?:[^"\\]++|"(?:[^"\\]++|\\.)*+"|\\[^"unrt/])*+\\', re.DOTALL)

_PERCENT_ONWARDS = re.compile(rb"%[0-9a-fA-F]{2}[\w.~+%!*()-]*+")
_PERCENT_BACKWARDS = re.compile(rb"[\w.~+!*()-]*+")
_AROUND_PSEUDONYMS = re.compile(b"(%b)" % PSEUDONYM.pattern)

_WORD_BYTES = (string.ascii_letters + string.digits + "+/_-").encode()
_WORDS_AS_LETTERS = bytes(ord("a") if byte in _WORD_BYTES else ord(" ") for byte in range(256))
_LONG_WORD = re.compile(b"a" * (_SHORTEST_LONG_WORD - 1) + b"a+")
_HEX_ID = re.compile(rb'(?<!"hex:)[0-9a-f-]*+')
_URL_SAFE = bytes.maketrans(b"-_", b"+/")


def normalised(text: bytes) -> bytes:
    """Returns a text without the spellings that would keep its names and values from being recognised.

    Those are terminal colours, letters and `@` written as escapes, and escapes outside any string.
    """
    text = without_colour(text)
    if b"\\" in text:
        for _ in range(_MOST_STRAY_LEVELS):
            if not _ESCAPE_OUTSIDE_STRINGS.match(text):
                break
            text = unescape(text)
        if b"\\u00" in text:
            text = _ESCAPED_LETTER.sub(_letter, text)
    if b"&#" in text:
        text = _AT_SIGN_AS_ENTITY.sub(b"@", text)
    return text.translate(_RESERVED_AS_SPACES)


def may_need_normalising(joined: bytes) -> bool:
    has_entity = b"#" in joined and b"&#" in joined  # one byte is found many times faster than two
    return has_entity or any(byte in joined for byte in (b"\\", b"\x1b", END, BLANK))


def _letter(escape: re.Match[bytes]) -> bytes:
    return binascii.unhexlify(escape[1]) if escape[1] else escape[0]


def unescape(inside: bytes) -> bytes:
    """Returns what the inside of a JSON string stands for."""
    return unescaped(inside.decode(errors="replace")).encode(errors="surrogatepass")


def escape(text: bytes) -> bytes:
    """Returns the inside of the JSON string for `text`."""
    return encode_basestring(text.decode(errors="replace"))[1:-1].encode()


def percent_encoded_spans(batch: TextBatch) -> list[tuple[int, int]]:
    """Returns each name, value or part of a path that has a %XX in it."""
    spans = []
    for rest in _PERCENT_ONWARDS.finditer(batch.plain):
        start, end = rest.span()
        if before := batch.match_before(_PERCENT_BACKWARDS, start):
            start -= len(before[0])
        spans.append((start, end))
    return spans


def percent_decode(encoded: bytes) -> bytes:
    return unquote_to_bytes(encoded.replace(b"+", b" "))


def percent_encode(text: bytes) -> bytes:
    """Encodes all but the pseudonyms, so that a search for one finds it here too."""
    parts = _AROUND_PSEUDONYMS.split(text)
    parts[::2] = [quote_from_bytes(part, safe="!*()").encode() for part in parts[::2]]
    return b"".join(parts)


def long_word_spans(batch: TextBatch) -> list[tuple[int, int]]:
    """Returns the runs of base64's characters that are long enough to be a token or to hold a secret."""
    plain, is_hex_id = batch.plain, _HEX_ID.fullmatch
    spans = map(re.Match.span, _LONG_WORD.finditer(plain.translate(_WORDS_AS_LETTERS)))
    return [(start, end) for start, end in spans if not is_hex_id(plain, start, end)]


def base64_decode(word: bytes) -> bytes:
    """Returns what a word holds as base64 of either alphabet, or b"" if it is plainly something else."""
    if word.islower() or word.isupper() or word.isdigit() or len(word) % 4 == 1:
        return b""
    return binascii.a2b_base64(word.translate(_URL_SAFE) + b"==")
