"""When to send a request again, and how long to wait first."""

import asyncio
import itertools
import random
from collections.abc import Awaitable, Callable
from typing import TypeVar

from msgspec import Struct

from k2tui.errors import ServiceError

T = TypeVar("T")


class Backoff(Struct, frozen=True):
    """Waits that double from `first` seconds up to `longest`."""

    first: float = 0.05
    longest: float = 5.0
    jitter: Callable[[float, float], float] = random.uniform

    def delay(self, failures: int) -> float:
        """The wait after so many failures in a row, counted from 1."""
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
        failures = itertools.count(1)
        while True:
            try:
                return await attempt()
            except ServiceError as error:
                count, asked = next(failures), error.retry_after or 0
                spent = self.attempts is not None and (
                    count >= self.attempts or asked > self.longest_retry_after
                )
                if spent or not error.retryable:
                    raise
                if on_retry:
                    on_retry(error)
            await sleep(max(asked, self.backoff.delay(count)))
