"""Masks texts: finds secrets by name and by form, then does the same inside whatever is encoded."""

import binascii
import re
from collections.abc import Callable, Sequence

from k2tui.decoding.compression import codec_of, decompress
from k2tui.decoding.kinds import is_utf8
from k2tui.masking import encodings
from k2tui.masking.batch import Replacement, TextBatch
from k2tui.masking.cards import Cards
from k2tui.masking.forms import find_forms
from k2tui.masking.layouts import chosen_layout_fields, with_layout_masked
from k2tui.masking.named import NamedValues
from k2tui.masking.pseudonyms import PSEUDONYM, Pseudonyms, Secret
from k2tui.model import Masking

_DEEPEST = 8  # encodings within encodings; what lies deeper is masked whole
_MOST_INFLATED = 20_000_000  # bytes of compressed base64 in one call; any more is masked whole
_PRINTABLE = bytes(range(0x20, 0x7F))

_Span = tuple[int, int]


class Masker:
    """Masks JSON, so that it stays JSON, or any other text. What is not masked stays as it was written."""

    def __init__(self, masking: Masking, *, are_headers: bool = False) -> None:
        self.compared_values = False  # then a text may come out otherwise in the company of other texts
        self._pseudonyms = Pseudonyms(masking.key)
        self._fields = masking.fields
        self._are_headers = are_headers
        self._layout_fields = chosen_layout_fields(masking.fields)
        self._room = _MOST_INFLATED

    def mask(self, texts: Sequence[bytes], depth: int = 0) -> list[bytes]:
        if not texts:
            return []
        if self._layout_fields and not depth:
            texts = [with_layout_masked(text, self._layout_fields, self._pseudonyms) for text in texts]
        if not encodings.may_need_normalising(b"".join(texts)):
            return self._mask_batch(TextBatch(texts, depth))
        searched = list(map(encodings.normalised, texts))
        masked = self._mask_batch(TextBatch(searched, depth))
        return [text if new == old else new for text, old, new in zip(texts, searched, masked, strict=True)]

    def _mask_batch(self, batch: TextBatch) -> list[bytes]:
        """Of two replacements for the same bytes, the one that is found first here is made."""
        pseudonyms = self._pseudonyms
        long_words = encodings.long_word_spans(batch)
        cards = Cards(batch, pseudonyms)
        found = cards.replacements()
        found += [
            (start, end, pseudonyms.of(kind, value))
            for start, end, kind, value in find_forms(batch, long_words)
        ]
        named = NamedValues(batch, pseudonyms, self._fields, are_headers=self._are_headers)
        found += named.replacements(already_found=found)
        found += self._inside(batch, batch.escaped_strings, encodings.unescape, encodings.escape)
        percent_encoded = encodings.percent_encoded_spans(batch)
        found += self._inside(batch, percent_encoded, encodings.percent_decode, encodings.percent_encode)
        found += self._inside_base64(batch, long_words)
        self.compared_values |= cards.compared_values
        return batch.replaced(found) if found else list(batch.texts)

    def _inside(
        self,
        batch: TextBatch,
        spans: list[_Span],
        decode: Callable[[bytes], bytes],
        encode: Callable[[bytes], bytes],
    ) -> list[Replacement]:
        """Decodes each span and masks it. Those in which something was masked are encoded again."""
        if batch.depth == _DEEPEST:
            return [self._whole(batch, span) for span in spans]
        texts = [decode(batch.joined[start:end]) for start, end in spans]
        masked = self.mask(texts, batch.depth + 1)
        return [
            (*span, encode(new)) for span, old, new in zip(spans, texts, masked, strict=True) if new != old
        ]

    def _inside_base64(self, batch: TextBatch, words: list[_Span]) -> list[Replacement]:
        """Masks the whole of each word that holds a secret, or that cannot be searched to its end."""
        found, spans, texts = [], [], []
        for start, end in words:
            data = self._decoded_word(batch.plain, start, end)
            if data == b"":
                continue
            end += 2 - len(batch.plain[end : end + 2].lstrip(b"="))
            if data is None or batch.depth == _DEEPEST:
                found.append(self._whole(batch, (start, end)))
            else:
                spans.append((start, end))
                texts.append(data)
        masked = self.mask(texts, batch.depth + 1)
        changed = [span for span, old, new in zip(spans, texts, masked, strict=True) if new != old]
        return found + [self._whole(batch, span) for span in changed]

    def _decoded_word(self, plain: bytes, start: int, end: int) -> bytes | None:
        """Returns the text that a word holds: b"" if it holds none, and None if it holds too much."""
        word = plain[start:end]
        if plain.endswith(b'"hex:', 0, start):  # as a decoded field shows bytes
            try:
                data = binascii.unhexlify(word)
            except binascii.Error:
                return b""
        else:
            data = encodings.base64_decode(word)
        if data and (codec := codec_of(data[:64])):
            inflated = decompress(data, codec, self._room)
            self._room -= len(inflated.data)
            if inflated.problem and not inflated.damaged:
                return None
            data = inflated.data
        is_mostly_text = len(data.translate(None, _PRINTABLE)) * 3 < len(data)
        return data if is_mostly_text or is_utf8(data) else b""

    def _whole(self, batch: TextBatch, span: _Span) -> Replacement:
        start, end = span
        return start, end, self._pseudonyms.of(Secret.ENCODED, batch.joined[start:end])


def mask_text(text: str, masking: Masking | None) -> str:
    """Masks a note, a message or any other text that is not a record."""
    if masking is None:
        return text
    data = text.encode(errors="backslashreplace")
    [masked] = Masker(masking).mask([data], depth=1)
    if masked != data:
        text = masked.decode(errors="replace")
    return _without_known(text, dict(masking.known))


def _without_known(text: str, pseudonyms: dict[str, str]) -> str:
    """Replaces each known secret that stands whole, and leaves the pseudonyms that the text already has."""
    if not pseudonyms:
        return text
    secrets = "|".join(map(re.escape, sorted(pseudonyms, key=len, reverse=True)))
    pattern = rf"{PSEUDONYM.pattern.decode()}|(?<![^\W_])(?:{secrets})(?![^\W_])"
    return re.sub(pattern, lambda found: pseudonyms.get(found[0], found[0]), text)
