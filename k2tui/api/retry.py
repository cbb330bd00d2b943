"""When a request may be sent: retries with back-off, and the allowance on Cloudflare's API."""

import asyncio
import math
import random
import time
from collections import deque
from collections.abc import Awaitable, Callable
from typing import TypeVar

from msgspec import Struct

from k2tui.errors import RateLimited, ServiceError

T = TypeVar("T")

RATE_PERIOD_S = 300


class Backoff(Struct, frozen=True):
    """Waits that double from `first` seconds up to `longest`."""

    first: float = 0.05
    longest: float = 5.0
    jitter: Callable[[float, float], float] = random.uniform

    def delay(self, failures: int) -> float:
        """Returns the wait after so many failures in a row, counted from 1."""
        ceiling = min(self.first * 2.0 ** min(failures - 1, 32), self.longest)
        return self.jitter(ceiling / 2, ceiling)


class RetryPolicy(Struct, frozen=True):
    """Retries what K2 calls retryable. With `attempts=None` it never gives up."""

    attempts: int | None = 8
    backoff: Backoff = Backoff()
    longest_retry_after: float = 10.0  # asked to wait longer, a call with limited attempts fails at once

    async def run(
        self,
        attempt: Callable[[], Awaitable[T]],
        on_retry: Callable[[ServiceError], None] | None = None,
        *,
        sleep: Callable[[float], Awaitable[None]] = asyncio.sleep,
    ) -> T:
        failures = 0
        while True:
            try:
                return await attempt()
            except ServiceError as error:
                failures += 1
                retry_after = error.retry_after or 0
                if not error.retryable or self._should_give_up(failures, retry_after):
                    raise
                if on_retry:
                    on_retry(error)
            await sleep(max(retry_after, self.backoff.delay(failures)))

    def _should_give_up(self, failures: int, retry_after: float) -> bool:
        if self.attempts is None:
            return False
        return failures >= self.attempts or retry_after > self.longest_retry_after


class RequestBudget:
    """Allows `limit` control-plane requests in five minutes, and none while Cloudflare says to wait.

    Cloudflare's own limit is shared with the user's dashboard and deploys, and going over blocks them all.
    """

    def __init__(self, limit: int = 59, clock: Callable[[], float] = time.monotonic) -> None:
        self.limit = limit
        self._clock = clock
        self._sent: deque[float] = deque()
        self._blocked_until = -math.inf

    @property
    def remaining(self) -> int:
        """How many requests may be sent now."""
        now = self._clock()
        while self._sent and self._sent[0] <= now - RATE_PERIOD_S:
            self._sent.popleft()
        if now < self._blocked_until:
            return 0
        return self.limit - len(self._sent)

    def block(self, seconds: float) -> None:
        self._blocked_until = max(self._blocked_until, self._clock() + seconds)

    def spend(self) -> None:
        """Counts one request, or raises RateLimited if none may be sent now."""
        now = self._clock()
        if self.remaining > 0:
            self._sent.append(now)
            return
        if now < self._blocked_until:
            cause = "Cloudflare has asked k2tui to wait."
            wait = self._blocked_until - now
        else:
            cause = f"k2tui has made the {self.limit} API requests that it allows itself in five minutes."
            wait = self._sent[0] + RATE_PERIOD_S - now
        error = RateLimited(cause, f"Try again in {math.ceil(wait)} s.")
        error.retryable = True
        error.retry_after = wait
        raise error
