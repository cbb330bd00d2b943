"""How a dead letter is recognised, and which `k2kit-id` it gets when it is redriven.

A letter is known by its origin: its timestamp and its own `k2kit-id`, which mending leaves alone.
One with no id is known by its timestamp, content and headers. Letters with the same origin are copies,
and are told apart by their order. Nothing here depends on the machine, so two machines give the same ids.

Ledgers and consumers store these hashes. A change to any of them would send letters twice.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import zip_longest

import msgspec

from k2tui.account.sending import derived_id
from k2tui.model import DEAD_LETTER_PREFIX, ID_HEADER, Record

KEY_BYTES = 16
ORIGINAL_ID_HEADER = "k2tui-original-id"

_canonical = msgspec.msgpack.Encoder(order="sorted").encode  # K2 may give headers in any order


def own_id(headers: dict[str, str]) -> str:
    """Returns the `k2kit-id`. A blank one counts as none, as it does for consumers."""
    value = headers.get(ID_HEADER, "")
    return value if value.strip() else ""


def first_id(headers: dict[str, str]) -> str:
    """Returns the id that the record had before it was ever redriven."""
    return headers.get(ORIGINAL_ID_HEADER) or own_id(headers)


def without_dead_letter_headers(record: Record) -> Record:
    headers = {
        name: value for name, value in record.headers.items() if not name.startswith(DEAD_LETTER_PREFIX)
    }
    return Record(record.timestamp_ms, record.content, headers)


def new_id(old_id: str, key: bytes, destination_id: str, salt: bytes) -> str:
    """Returns the id for a redriven letter. `salt` is empty unless the letter is to be handled again."""
    return derived_id(b"", _canonical((destination_id, salt, old_id or key)))


def version_1_id(letter: Record, version_1_key: bytes, salt: bytes) -> str:
    """Returns the id under which a redrive that wrote a version 1 ledger sent the letter."""
    if not own_id(letter.headers):
        return derived_id(salt, version_1_key)
    headers = without_dead_letter_headers(letter).headers
    return derived_id(salt, _canonical((letter.content, headers)))


class OriginKeys:
    """Makes the ledger's key for each letter. Give it the letters in log order."""

    def __init__(self) -> None:
        self._hasher = _CopyHasher(b"")

    def next_keys(self, letters: Sequence[Record], copies: Sequence[int]) -> list[bytes]:
        """`copies`, unless it is empty, says how many identical letters precede each."""
        return self._hasher.next_keys(map(_origin, letters), copies)


class Version1Keys:
    """Makes the keys of a version 1 ledger, which hashed the whole letter with the ledger's secret."""

    def __init__(self, secret: bytes) -> None:
        self._hasher = _CopyHasher(secret)

    def next_keys(self, letters: Sequence[Record], copies: Sequence[int]) -> list[bytes]:
        return self._hasher.next_keys(map(_whole, letters), copies)


def _origin(letter: Record) -> bytes:
    if letter_id := own_id(letter.headers):
        return _canonical((letter.timestamp_ms, letter_id))
    return _whole(letter)


def _whole(letter: Record) -> bytes:
    return _canonical((letter.timestamp_ms, letter.content, letter.headers))


class _CopyHasher:
    """Hashes values, and gives each repeat of a value a different hash."""

    def __init__(self, secret: bytes) -> None:
        self._blank = hashlib.blake2b(digest_size=KEY_BYTES, key=secret)
        # The first ten bytes of each hash so far: two choose a bucket, which holds the other eight.
        # That takes a tenth of the memory of a set.
        self._seen = defaultdict[bytes, bytearray](bytearray)
        self._counts: dict[bytes, int] = {}  # only of values that have had copies

    def next_keys(self, values: Iterable[bytes], copies: Sequence[int]) -> list[bytes]:
        keys = []
        for value, earlier_copies in zip_longest(values, copies):
            hasher = self._blank.copy()
            hasher.update(value)
            key = hasher.digest()
            counted = self._count_earlier(key)
            if earlier_copies is None:
                earlier_copies = counted
            if earlier_copies:
                number = earlier_copies + 1
                self._counts[key] = number
                key = hashlib.blake2b(b"%b%d" % (key, number), digest_size=KEY_BYTES).digest()
            keys.append(key)
        return keys

    def _count_earlier(self, key: bytes) -> int:
        """Returns how many times `key` has come before, and notes that it has now come."""
        bucket = self._seen[key[:2]]
        if bucket.find(key[2:10]) >= 0:  # twice as quick as `in`
            return self._counts.get(key, 1)
        bucket += key[2:10]
        return 0
