"""Decides when a read has had all that it was meant to have. K2 itself never says."""

import asyncio
import math

from k2tui.reading.link import Link
from k2tui.reading.plan import MARGIN_MS, Plan

END_OF_STREAM = "reached the end of the stream"
THE_PRESENT = "reached the moment that it began"
END_OF_WINDOW = "reached the end of the window"
END_OF_FILE = "reached the end of the file"
THE_LIMIT = "reached the limit"

STAMPING_MS = 5000  # by which K2's clocks may differ
_DELIVERY_MS = 10_000  # from a record's timestamp until it can be read
_LAG_EVERY_S = 2


class Ending:
    def __init__(self, link: Link, plan: Plan) -> None:
        self._link = link
        self._plan = plan
        self._quiet_since: float | None = None
        self._lag: int | None = None
        self._lag_at = -math.inf

    async def after_records(self, reached_ms: int, disorder_ms: int) -> str | None:
        self._quiet_since = None
        until = self._plan.window.until_ms
        if until is not None and self._plan.skip and reached_ms > until + max(MARGIN_MS, 2 * disorder_ms):
            return END_OF_WINDOW
        return THE_PRESENT if reached_ms > await self._link.created_ms() + STAMPING_MS else None

    async def after_nothing(self) -> str | None:
        """One empty reply is weak evidence, and lag is only an upper bound."""
        tuning, now = self._link.tuning, asyncio.get_running_loop().time()
        self._quiet_since = self._quiet_since or now
        if now - self._lag_at > _LAG_EVERY_S:
            self._lag, self._lag_at = (await self._link.lag()).count, now
        enough = tuning.quiet_despite_lag if self._lag else tuning.quiet
        return END_OF_STREAM if self._lag == 0 or now - self._quiet_since >= enough else None

    async def is_past_window(self, reached_ms: int | None) -> bool:
        """For a tail, after records or (with None) an empty reply. The clock alone hides a backlog."""
        until = self._plan.window.until_ms
        if until is None or await self._link.now_ms() <= until + _DELIVERY_MS:
            return False
        if reached_ms is None:
            return await self.after_nothing() is not None
        self._quiet_since = None
        return reached_ms > until + _DELIVERY_MS
