"""Pseudonyms: how they are made, how they are recognised, and how they are counted for the user."""

import re
from binascii import hexlify
from collections import Counter
from collections.abc import Mapping
from enum import Enum
from hashlib import blake2b

from k2tui.units import plural

WITHHELD = "withheld"  # among the counts by kind, the records whose content could not be masked

_DIGEST_BYTES = 6
_EMAIL_DOMAIN = b"@masked.example"


class Secret(Enum):
    """The kinds of value that are masked. Each has the word in its pseudonyms, and a noun for the user."""

    TOKEN = b"token", "token"
    PASSWORD = b"password", "password"
    PRIVATE_KEY = b"key", "private key"
    CARD = b"card", "card number"
    IBAN = b"iban", "bank account number"
    EMAIL = b"email", "e-mail address"
    PHONE = b"phone", "phone number"
    IDENTITY = b"identity", "identity number"
    FIELD = b"field", "chosen field value"
    ENCODED = b"encoded", "encoded value"

    def __init__(self, word: bytes, noun: str) -> None:
        self.word = word
        self.noun = noun


_EMAIL, _CARD, _IBAN = Secret.EMAIL, Secret.CARD, Secret.IBAN  # looking one up takes as long as a hash
_WORDS = b"|".join(kind.word for kind in Secret)
_BRACKETED = re.compile(rb"\[(%b):[0-9a-f]{12}\]" % _WORDS)
PSEUDONYM = re.compile(rb"\[(?:%b):[0-9a-f]{12}\]|[0-9a-f]{12}%b" % (_WORDS, re.escape(_EMAIL_DOMAIN)))


class Pseudonyms:
    """Makes pseudonyms with a keyed hash, so that without the key nobody can test a guess."""

    def __init__(self, key: bytes) -> None:
        self._keyed = blake2b(key=key, digest_size=_DIGEST_BYTES)

    def of(self, kind: Secret, value: bytes) -> bytes:
        """Returns a value's pseudonym. Spellings of one address, card or account all get the same."""
        hashed = self._keyed.copy()
        if kind is _EMAIL:
            hashed.update(value.lower())
            return hexlify(hashed.digest()) + _EMAIL_DOMAIN
        if kind is _CARD or kind is _IBAN:
            value = value.translate(None, b" +-.").upper()
        hashed.update(value)
        return b"[%b:%b]" % (kind.word, hexlify(hashed.digest()))


def count_pseudonyms(masked: bytes) -> Counter[str]:
    """Returns how many pseudonyms of each kind `masked` holds, by the kind's name."""
    words = Counter(_BRACKETED.findall(masked))
    words[Secret.EMAIL.word] = masked.count(_EMAIL_DOMAIN)
    return Counter({kind.name: words[kind.word] for kind in Secret if words[kind.word]})


def describe_counts(counts: Mapping[str, int]) -> str:
    """Returns `3,407 tokens, 212 card numbers`, the commonest first, or "" if there are none."""
    kinds = [kind for kind in Secret if counts.get(kind.name)]
    kinds.sort(key=lambda kind: -counts[kind.name])
    phrases = []
    for kind in kinds:
        count = counts[kind.name]
        if count == 1:
            phrases.append(f"1 {kind.noun}")
        elif kind.noun.endswith("s"):
            phrases.append(f"{count:,} {kind.noun}es")
        else:
            phrases.append(f"{count:,} {kind.noun}s")
    return ", ".join(phrases)


def masked_sentences(counts: Mapping[str, int]) -> list[str]:
    """Says what was masked and what was withheld."""
    found = describe_counts(counts)
    sentences = [f"Masked {found}." if found else "Masking recognised no sensitive value."]
    if withheld := counts.get(WITHHELD):
        sentences.append(f"Withheld the content of {plural(withheld, 'record')} that could not be masked.")
    return sentences
