"""K2's clock, measured from its replies, since a time such as "2h" must not depend on this machine's."""

from collections.abc import Callable
from contextlib import suppress

from k2tui.units import format_duration, now_ms, to_ms

_TOLERANCE_MS = 3000  # within this, this machine's clock is used, since a Date header has only seconds


class K2Clock:
    """This machine's clock, corrected by the Date headers of the replies that have come so far."""

    def __init__(
        self, on_notice: Callable[[str], object] = lambda notice: None, local_ms: Callable[[], int] = now_ms
    ) -> None:
        self._on_notice = on_notice
        self._has_told = False
        self.local_ms = local_ms
        self._bounds: tuple[int, int] | None = None  # the least and the most by which K2 can be ahead

    @property
    def is_measured(self) -> bool:
        return self._bounds is not None

    @property
    def offset_ms(self) -> int:
        """How far K2's clock is ahead of this machine's. It is 0 until they are known to differ."""
        least, most = self._bounds or (0, 0)
        if least <= _TOLERANCE_MS and most >= -_TOLERANCE_MS:
            return 0
        # A reply is dated as it leaves, so the lower bound stays close however long the request took.
        return least + min(most - least, 1000) // 2

    def now_ms(self) -> int:
        """Returns the time by K2's clock. The first time that it is not this machine's, the user is told."""
        offset = self.offset_ms
        if offset and not self._has_told:
            self._has_told = True
            apart = format_duration(abs(offset) / 1000 * 1.01)  # adds 1%, so that 2:59:59 reads as 3h
            way = "behind" if offset > 0 else "ahead of"
            self._on_notice(f"This machine's clock is {apart} {way} K2's. Times and ages are by K2's clock.")
        return self.local_ms() + offset

    def observe(self, k2_ms: int, asked_ms: int, *, precision_ms: int = 1) -> None:
        """Takes a time that K2 stated between `asked_ms`, by this machine's clock, and now."""
        least = k2_ms - self.local_ms()
        most = k2_ms + precision_ms - asked_ms
        known_least, known_most = self._bounds or (least, most)
        narrowed_least = max(least, known_least)
        narrowed_most = min(most, known_most)
        if narrowed_least <= narrowed_most:
            self._bounds = narrowed_least, narrowed_most
        else:  # one of the clocks has been set, so the earlier bounds no longer hold
            self._bounds = least, max(least, most)

    def observe_date(self, header: str, asked_ms: int) -> None:
        from email.utils import parsedate_to_datetime  # slow to import, and httpx has loaded it by now

        with suppress(ValueError, TypeError, OverflowError):  # it is missing, malformed or has no zone
            self.observe(to_ms(parsedate_to_datetime(header)), asked_ms, precision_ms=1000)
