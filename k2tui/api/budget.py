"""Keeps k2tui well inside the allowance that a user's dashboard and deploys share with it."""

import math
import time
from collections import deque
from collections.abc import Callable

from k2tui.errors import RateLimited

PERIOD_S = 300


class RequestBudget:
    """At most `limit` control-plane requests in five minutes, and none while Cloudflare says to wait."""

    def __init__(self, limit: int = 59, clock: Callable[[], float] = time.monotonic) -> None:
        self.limit = limit
        self._clock = clock
        self._sent: deque[float] = deque()
        self._blocked_until = -math.inf

    @property
    def remaining(self) -> int:
        """How many requests may be sent now."""
        now = self._clock()
        while self._sent and self._sent[0] <= now - PERIOD_S:
            self._sent.popleft()
        return 0 if now < self._blocked_until else self.limit - len(self._sent)

    def block(self, seconds: float) -> None:
        self._blocked_until = max(self._blocked_until, self._clock() + seconds)

    def spend(self) -> None:
        now = self._clock()
        if self.remaining > 0:
            self._sent.append(now)
            return
        if now < self._blocked_until:
            cause, wait = "Cloudflare has asked k2tui to wait.", self._blocked_until - now
        else:
            cause = f"k2tui has made the {self.limit} API requests that it allows itself in five minutes."
            wait = self._sent[0] + PERIOD_S - now
        error = RateLimited(cause, f"Try again in {math.ceil(wait)} s.")
        error.retryable, error.retry_after = True, wait
        raise error
