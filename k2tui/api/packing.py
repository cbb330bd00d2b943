"""Packs records into produce requests."""

from collections.abc import Iterable, Iterator

from msgspec import Struct, json

from k2tui.api.outgoing import Outgoing

MAX_REQUEST_BYTES = 4_950_000  # K2's 5,000,000, less the 1% that it asks to be left spare
MAX_REQUEST_RECORDS = 50_000

_OPENING, _CLOSING = b'{"records":[', b"]}"
_ENCODER = json.Encoder(enc_hook=str.__str__)  # a header may be of a subclass, such as NumPy's string


class ProduceRequest(Struct, frozen=True):
    """The body of one produce call, which stores all of its `count` records or none."""

    body: bytes
    count: int


class RequestPacker:
    """Gathers checked records into requests, in order."""

    def __init__(self, max_records: int = MAX_REQUEST_RECORDS, max_bytes: int = MAX_REQUEST_BYTES) -> None:
        self._max_records = max_records
        self._room = max_bytes - len(_OPENING) - len(_CLOSING)
        self._encoded: list[bytes] = []
        self.size = 0

    def __len__(self) -> int:
        return len(self._encoded)

    def add(self, record: Outgoing) -> ProduceRequest | None:
        """Returns the records before this one, if it does not fit in with them."""
        encoded = _ENCODER.encode(record)
        is_full = self.size + len(encoded) > self._room or len(self._encoded) == self._max_records
        full = self.flush() if is_full else None
        self._encoded.append(encoded)
        self.size += len(encoded) + 1
        return full

    def flush(self) -> ProduceRequest | None:
        if not self._encoded:
            return None
        request = ProduceRequest(b"".join((_OPENING, b",".join(self._encoded), _CLOSING)), len(self._encoded))
        self._encoded, self.size = [], 0
        return request

    def pack(self, records: Iterable[Outgoing]) -> Iterator[ProduceRequest]:
        """Every request for `records`, the last one too."""
        yield from filter(None, map(self.add, records))
        if last := self.flush():
            yield last
