"""Makes the ids by which consumers tell a repeat from a new record."""

import os

from k2tui.api.outgoing import ID_DIGITS, Outgoing, has_room
from k2tui.model import ID_HEADER

_ID_BYTES = ID_DIGITS // 2


def new_ids(count: int) -> list[str]:
    return os.urandom(_ID_BYTES * count).hex(" ", _ID_BYTES).split()


def with_new_id(record: Outgoing) -> Outgoing:
    """`record` with a new `k2kit-id` or, if there is no room for one, with none."""
    stamped = Outgoing(record.content, {**record.headers, ID_HEADER: new_ids(1)[0]})
    if has_room(stamped):
        return stamped
    return Outgoing(
        record.content, {name: value for name, value in record.headers.items() if name != ID_HEADER}
    )
