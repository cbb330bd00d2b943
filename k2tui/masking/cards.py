"""Finds card numbers. One 16-digit id in forty looks like one, so a bare number needs more evidence."""

import re

from k2tui.masking.batch import ZEROS, Replacement, TextBatch
from k2tui.masking.names import says_card, says_ordinary_number
from k2tui.masking.pseudonyms import Pseudonyms, Secret

# In `TextBatch.shapes`: 13 to 19 digits, bare or grouped, that are no part of a word or a decimal.
_NUMBER_SHAPE = re.compile(
    rb"""0000 (?<![\w-]0000) (?<!0\.0000)
    (?: 0{9,15}+ | ([ +-]) (?: 0000\1 0000\1 0{1,4}+ | 000000\1 0{4,5}+ ) ) (?![\w]|[.-]0|-\w)""",
    re.VERBOSE,
)
_ISSUED = re.compile(
    rb"""4\d{12}(?:\d{3}){0,2}                                                 # Visa
    | (?:5[1-5]\d\d|222[1-9]|22[3-9]\d|2[3-6]\d\d|27[01]\d|2720)\d{12}         # Mastercard
    | 3[47]\d{13}                                                              # American Express
    | 3(?:0[0-5]|[689]\d)\d{11}(?:\d\d)?                                       # Diners Club
    | (?:6011|64[4-9]\d|6[25]\d\d|35[2-8]\d|220[0-4])\d{12}(?:\d{3})?          # Discover, UnionPay, JCB, Mir
    | (?:5018|5020|5038|5893|6304|6759|676[1-3])\d{12}(?:\d{3})?               # Maestro
    """,
    re.VERBOSE,
)
_DOUBLED = bytes.maketrans(b"0123456789", b"0246813579")
_WORDS_BACKWARDS = re.compile(rb"[^A-Za-z\0]{0,200}+([\w-]{0,60}+)(?: ([A-Za-z]{1,20}+))?")
_AFTER_KEY_BACKWARDS = re.compile(rb'\s*+:\s*+"')
_NEIGHBOURS = 60  # long numbers on each side
_USUAL_LENGTHS = (14, 15, 16)
_FEWEST_IF_UNLIKELY = 4  # so many ids all look like cards about once in three million times


class Cards:
    """Finds the card numbers of one batch."""

    def __init__(self, batch: TextBatch, pseudonyms: Pseudonyms) -> None:
        self.compared_values = False  # some number was judged by the other values of its field
        self._batch = batch
        self._pseudonyms = pseudonyms
        self._shapes = list(_NUMBER_SHAPE.finditer(batch.shapes))
        self._words: dict[int, tuple[bytes, bytes]] = {}

    def replacements(self) -> list[Replacement]:
        found = []
        verdicts: dict[tuple[bytes, bytes], bool] = {}  # by the words before the number
        for index, shape in enumerate(self._shapes):
            start, end = shape.span()
            if self._batch.plain[start] not in b"23456" or not _looks_like_card(self._batch.plain[start:end]):
                continue
            is_grouped = shape[1] is not None
            if not is_grouped:
                words = self._words_before(index)
                if words not in verdicts:
                    verdicts[words] = says_card(b" ".join(words)) or self._most_are_cards(index)
                if not verdicts[words]:
                    continue
            found.append((start, end, self._pseudonym(start, end)))
        return found

    def _words_before(self, index: int) -> tuple[bytes, bytes]:
        """Returns the two words before a number. The second is its key, or stands for one in prose."""
        if index not in self._words:
            words = self._batch.match_before(_WORDS_BACKWARDS, self._shapes[index].start())
            assert words  # every part of the pattern is optional
            self._words[index] = (words[2] or b"")[::-1], words[1][::-1].translate(ZEROS)
        return self._words[index]

    def _most_are_cards(self, index: int) -> bool:
        """Judges a field by the distinct long numbers that it has near the one at `index`."""
        self.compared_values = True
        key = self._words_before(index)[1]
        nearby = range(max(index - _NEIGHBOURS, 0), min(index + _NEIGHBOURS, len(self._shapes)))
        same_field = [self._shapes[other] for other in nearby if self._words_before(other)[1] == key]
        values = {self._batch.plain[shape.start() : shape.end()] for shape in same_field}
        cards = sum(map(_looks_like_card, values))
        is_unlikely = says_ordinary_number(key) or len(self._shapes[index][0]) not in _USUAL_LENGTHS
        fewest = _FEWEST_IF_UNLIKELY if is_unlikely else 1
        return cards >= fewest and cards * 2 > len(values)

    def _pseudonym(self, start: int, end: int) -> bytes:
        """Returns the pseudonym, as a string if it takes the place of a JSON number."""
        batch = self._batch
        pseudonym = self._pseudonyms.of(Secret.CARD, batch.plain[start:end])
        if batch.plain[start - 1] == ord('"'):
            return pseudonym
        is_whole_record = not batch.depth and batch.plain[start - 1] == batch.plain[end] == 0
        if is_whole_record or batch.match_before(_AFTER_KEY_BACKWARDS, start):
            is_number = is_whole_record or not (batch.is_in_json(start) and batch.is_in_quotes(start))
        else:
            is_number = batch.is_in_json(start) and not batch.is_in_quotes(start)
        return b'"%b"' % pseudonym if is_number else pseudonym


def _looks_like_card(number: bytes) -> bool:
    """Whether it has an issuer's prefix and length, and passes the Luhn check."""
    digits = number.translate(None, b" +-")
    if not _ISSUED.fullmatch(digits):
        return False
    weighted = digits[-1::-2] + digits[-2::-2].translate(_DOUBLED)
    return (sum(weighted) - ord("0") * len(weighted)) % 10 == 0
