"""Paces bytes to a rate, for a slow link and for a stream's intake."""

import time


class Throttle:
    """One queue for all callers. After a pause, `slack` seconds' worth may pass at once."""

    def __init__(self, slack: float) -> None:
        self._slack = slack
        self._free_at = float("-inf")

    def delay(self, size: int, bytes_a_second: float) -> float:
        """The seconds until `size` more bytes have passed. A rate of 0 is unlimited."""
        if not bytes_a_second:
            return 0
        now = time.monotonic()
        self._free_at = max(self._free_at, now - self._slack) + size / bytes_a_second
        return max(self._free_at - now, 0)
