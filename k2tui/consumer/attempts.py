"""Counts failed deliveries, which K2 does not: a batch comes back under a new id, perhaps cut differently."""

from collections import OrderedDict
from collections.abc import Sequence

from k2tui.model import Record


class Attempts:
    """The failures of the `size` records that failed last. A success costs nothing while none has failed."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._failures: OrderedDict[int, int] = OrderedDict()

    def number(self, records: Sequence[Record]) -> int:
        """One more than the most failures of any of `records`."""
        if not self._failures:
            return 1
        return 1 + max((self._failures.get(mark, 0) for mark in _marks(records)), default=0)

    def failed(self, records: Sequence[Record]) -> None:
        for mark in _marks(records):
            self._failures[mark] = self._failures.pop(mark, 0) + 1
        for _ in range(len(self._failures) - self._size):
            self._failures.popitem(last=False)

    def forget(self, records: Sequence[Record]) -> None:
        if self._failures:
            for mark in _marks(records):
                self._failures.pop(mark, None)


def _marks(records: Sequence[Record]) -> set[int]:
    # Twins share a mark. That can put a count out, but it never decides whether a record is handled.
    return {hash((record.timestamp_ms, record.content, record.id)) for record in records}
