"""Runs users' regular expressions, so that none can hang a search or fill memory."""

import re
from collections.abc import Callable
from functools import partial
from math import inf
from time import process_time
from typing import TypeVar

from k2tui.background import in_thread, wait_unless_signalled
from k2tui.errors import SearchError
from k2tui.filters.patterns import compiled

Found = TypeVar("Found")

MAX_SECONDS = 2.0  # of processor time, for one expression on one block of records

_SECONDS_PER_CHARACTER = 0.5e-6  # more is allowed for a large block
_SECONDS_WITH_STACK = 0.15  # on one text, for an expression that takes memory as fast as it takes time
_LONG_TEXT = 1_000_000


class TimedSearch:
    """Searches many texts within one allowance of processor time, and then raises SearchError."""

    def __init__(self, source: str, seconds: float | None = None) -> None:
        self._source = source
        self._pattern = compiled(source)
        self._deadline = process_time() + (seconds or MAX_SECONDS)
        # The library stacks up each turn of a repeated group, and has no other limit that can be set.
        self._longest = _SECONDS_WITH_STACK if re.search(r"(?:\)|\\[XR])[*+{]", source) else inf

    def __call__(self, text: str) -> bool:
        return self._timed(self._pattern.search, text) is not None

    def spans(self, text: str) -> list[tuple[int, int]]:
        def find_all(text: str, timeout: float) -> list[tuple[int, int]]:
            return [found.span() for found in self._pattern.finditer(text, timeout=timeout)]

        return self._timed(find_all, text)

    def _timed(self, search: Callable[..., Found], text: str) -> Found:
        """The library's timeout is by the wall clock, so a search that was starved is run again."""
        self._deadline += len(text) * _SECONDS_PER_CHARACTER
        now = process_time()
        timeout = min(self._deadline - now, self._longest)
        fair_try = now + timeout / 2
        while now < fair_try:
            try:
                if len(text) > _LONG_TEXT:
                    # The library looks at its clock once in 256 passes over the text, which can take 10 s.
                    return wait_unless_signalled(in_thread(partial(search, text, timeout=timeout)), timeout)
                return search(text, timeout=timeout)
            except InterruptedError:
                raise SearchError("The search was interrupted.") from None
            except TimeoutError:
                now, timeout = process_time(), timeout * 2
            except MemoryError:
                break
        raise SearchError(
            f"The regular expression /{self._source[:60]}/ takes too long, and was stopped.",
            "Avoid a repeat inside a repeat, as in (a+)+, and do not start with a repeat, as in .* or \\w+",
        )
