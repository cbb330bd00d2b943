"""Recognises a stream of dead letters by its name, and guesses where its letters came from."""

import re
from collections.abc import Sequence

from k2tui.account.catalogue import Target

_DEAD_LETTER_NAME = re.compile(r"(?:^|_)(?:dlq|dlt|dead_?letters?(?:_queue)?)(?=_|$)", re.IGNORECASE)


def is_dead_letter_stream(target: Target) -> bool:
    """Returns whether its name says so, as `orders_dlq` does. K2 has no other mark for one."""
    return _DEAD_LETTER_NAME.search(target.name) is not None


def likely_destination(source: Target | None, names: Sequence[str]) -> str:
    """Returns `orders` for `orders_dlq`. Dead letters do not name their stream, so this is a guess."""
    if source is None or not is_dead_letter_stream(source):
        return ""
    stem = _DEAD_LETTER_NAME.sub("", source.name).strip("_").lower()
    return next((name for name in names if name.lower() == stem), "")
