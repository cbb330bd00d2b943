"""Checks and stamps records a batch at a time, which is several times as quick as one by one."""

import os
from collections.abc import Sequence
from itertools import chain

from k2tui.api import Outgoing, has_room
from k2tui.model import ID_HEADER

_ID_BYTES = 16
_WIDEST_CHARACTER = 4  # bytes of UTF-8


def new_ids(count: int) -> list[str]:
    return os.urandom(_ID_BYTES * count).hex(" ", _ID_BYTES).split()


def all_have_room(records: Sequence[Outgoing], *more_names: str) -> bool:
    """Whether K2 is sure to take each, with an id and `more_names` added. If not, ask record by record."""
    headers = [record.headers for record in records]
    names = {ID_HEADER, *more_names}.union(*headers)
    longest = max(map(len, chain.from_iterable(map(dict.values, headers))), default=0)
    value = "x" * max(_WIDEST_CHARACTER * longest, 2 * _ID_BYTES)
    content = max([record.content for record in records], key=len, default=b"")
    return has_room(Outgoing(content, dict.fromkeys(names, value)))
