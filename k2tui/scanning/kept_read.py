"""One stream's capture and the read that fills it, which runs only while a question is waiting for it."""

import asyncio
import time
from collections.abc import Callable, Sequence
from typing import Any

from msgspec.structs import replace

from k2tui.account.catalogue import Catalogue, Target
from k2tui.account.source import source_of
from k2tui.background import cancel_and_wait
from k2tui.capture import Capture, PackedBlock, pack_blocks
from k2tui.errors import K2tuiError
from k2tui.model import DELIVERY_MS, Decoding, Gap, Window
from k2tui.query import CapturedStream, Workers
from k2tui.reading import MemoryBudget, Phase, Plan, Progress, Reader, Tuning
from k2tui.temporary import TempResources
from k2tui.units import format_duration

_POLL_SECONDS = 0.01
_CLOCK_ERROR_MS = 1000  # K2's clock is known from the Date header, which has whole seconds
_RESERVED_REQUESTS = 20  # of the control plane's budget, which first reads need more than catching up does
# So soon after an end was confirmed, a short silence stands in for a lag request that cannot be afforded.
_RECENT_MS = 300_000


class KeptRead:
    """With no end to its `window`, it keeps its subscription, so that `reach` fetches only what is new."""

    transform = staticmethod(pack_blocks)
    needs_order = True
    patience_s = 45.0  # with no reply from K2. Most clients give up on a call after a minute

    def __init__(
        self,
        target: Target,
        window: Window,
        capture: Capture,
        decoding: Decoding,
        catalogue: Catalogue,
        resources: TempResources,
        workers: Workers,
        memory: MemoryBudget,
    ) -> None:
        self.target = target
        self.window = window
        self.stream = CapturedStream(capture, target.name, decoding, self.snapshot)
        self.error: K2tuiError | None = None  # once it is set, nothing more is read
        self.caveat = ""  # says so if the end of what was read rests on silence alone
        self._catalogue = catalogue
        self._workers = workers
        self._tuning = Tuning()
        self._source = source_of(catalogue, resources, target)
        plan = Plan(window, replay=True, follow=window.until_ms is None)
        self._reader = Reader(self._source, plan, self, self._tuning, memory)
        self._task: asyncio.Task[None] | None = None
        self._read_to_ms: int | None = None  # every record before this time is in the capture
        self._confirmed_ms: int | None = None  # the last such time that did not rest on silence alone
        self._has_reached = False  # the time that the latest question asked for

    def snapshot(self) -> Progress:
        """Returns the progress towards the time that the latest question asked for."""
        progress = replace(self._reader.snapshot(), caveat="")
        if self._read_to_ms is not None and progress.covered:
            progress = replace(progress, covered=Window(progress.covered.since_ms, self._read_to_ms))
        if self._has_reached:
            return replace(progress, phase=Phase.FINISHED)
        if self.error:
            return replace(progress, phase=Phase.FAILED, error=self.error)
        if progress.phase is Phase.LIVE:
            return replace(progress, phase=Phase.REPLAYING)
        return progress

    @property
    def has_replayed(self) -> bool:
        """Whether it has once reached the present, or the end of its window."""
        return self._read_to_ms is not None

    def holds(self, until_ms: int | None) -> bool:
        """Whether the records before this time are all in the capture. None is the present."""
        if self._read_to_ms is None or until_ms is None:
            return False
        return self.window.until_ms is not None or until_ms + DELIVERY_MS <= self._read_to_ms

    async def reach(self, until_ms: int | None) -> None:
        """Reads up to that time or the present, and then rests. If it is cancelled, a later call goes on."""
        self._has_reached = self.holds(until_ms)
        if self._has_reached or self.error:
            return
        goal_ms = self._catalogue.clock.now_ms()
        is_continued = self._task is not None
        if self._task is None:
            self._task = asyncio.create_task(self._reader.run())
        try:
            if not self.has_replayed:
                await self._replay()
            if is_continued and not self.holds(until_ms):
                await self._catch_up(goal_ms)
            self._has_reached = True
        except K2tuiError as error:
            await self.end(error)
        finally:
            if trouble := self._reader.snapshot().trouble:
                self._abandon(trouble)  # a stopped reader would go on retrying between questions
            self._reader.stop()

    async def end(self, error: K2tuiError) -> None:
        """Deletes the subscription, and keeps the capture."""
        self._abandon(error)
        if self._task:
            await asyncio.wait([self._task])

    async def close(self) -> None:
        try:
            await cancel_and_wait(self._task)
        finally:
            self.stream.close()

    def _abandon(self, error: K2tuiError) -> None:
        self.error = self.error or error
        if self._task:
            self._task.cancel()

    async def _replay(self) -> None:
        await self._read_until(lambda: self._reader.is_live)
        progress = self._reader.snapshot()
        self.caveat = progress.caveat
        self._read_to_ms = self.window.until_ms or (progress.covered or Window()).until_ms or 0
        if not self.caveat:
            self._confirmed_ms = self._read_to_ms

    async def _catch_up(self, goal_ms: int) -> None:
        """Reads until a record from after `goal_ms` has come, or else K2 has nothing and its lag agrees."""
        reader = self._reader

        def has_passed_goal() -> bool:
            return (reader.snapshot().reached_ms or 0) > goal_ms + _CLOCK_ERROR_MS

        empty_replies = reader.empty_replies
        subscription_id = await self._read_until(
            lambda: reader.empty_replies > empty_replies or has_passed_goal()
        )
        caveat = ""
        if not has_passed_goal():
            lag = None
            quiet_s = self._tuning.quiet_without_lag
            if self._catalogue.budget.remaining > _RESERVED_REQUESTS:
                lag = (await self._source.lag(subscription_id)).count
            elif goal_ms - (self._confirmed_ms or 0) < _RECENT_MS:
                quiet_s = self._tuning.quiet_at_zero_lag
            if lag is None:
                caveat = await self._wait_for_silence(has_passed_goal, quiet_s)
            elif lag:
                await self._read_lagging(lag, has_passed_goal)
        self._read_to_ms = max(goal_ms, self._read_to_ms or 0)
        self.caveat = caveat
        if not caveat:
            self._confirmed_ms = self._read_to_ms

    async def _wait_for_silence(self, has_passed_goal: Callable[[], bool], quiet_s: float) -> str:
        """Reads until replies have been empty for a while. Returns a caveat if nothing else shows the end."""
        silence = _Silence(self._reader)
        await self._read_until(lambda: has_passed_goal() or silence.seconds() >= quiet_s)
        if has_passed_goal():
            return ""
        return (
            f"No lag confirms that nothing is new: that rests on {quiet_s:g} s of empty replies. "
            "If K2 had stalled, the latest records are left out."
        )

    async def _read_lagging(self, lag: int, has_passed_goal: Callable[[], bool]) -> None:
        """Reads the records that the lag counted."""
        reader = self._reader
        expected = reader.snapshot().records + lag
        quiet_s = self._tuning.quiet_despite_lag
        silence = _Silence(reader)

        def has_them() -> bool:
            return has_passed_goal() or reader.snapshot().records >= expected

        await self._read_until(lambda: has_them() or silence.seconds() >= quiet_s)
        if not has_them():
            raise K2tuiError(f"K2 sent nothing for {quiet_s:g} s, although by its lag records are unread.")

    async def _read_until(self, is_enough: Callable[[], bool]) -> str:
        """Reads until there is enough, and rests. Returns the subscription's id, or "" if the read ended."""
        assert self._task

        async def read_and_rest() -> str:
            self._reader.resume()
            while not is_enough():
                await asyncio.sleep(_POLL_SECONDS)
            self._reader.stop()
            async with self._reader.at_rest() as (subscription_id, _):
                return subscription_id

        resting = asyncio.create_task(read_and_rest())
        try:
            while not (resting.done() or self._task.done()):
                before = self._reader.snapshot().bytes
                done, _ = await asyncio.wait(
                    [resting, self._task], timeout=self.patience_s, return_when=asyncio.FIRST_COMPLETED
                )
                progress = self._reader.snapshot()
                if not done and progress.bytes == before:
                    raise progress.trouble or K2tuiError(
                        f"K2 has not answered for {format_duration(self.patience_s)}.", "Try again."
                    )
        finally:
            resting.cancel()
        if self.error:
            raise self.error
        if self._task.done():
            self._task.result()
            return ""
        return resting.result()

    # The reader's sink

    async def compute(self, function: Callable[..., Any], /, *arguments: Any) -> Any:
        return await self._workers.run(function, *arguments)

    async def put(self, blocks: Sequence[PackedBlock]) -> bool:
        self.stream.capture.append(blocks)
        return True

    def mark(self, gap: Gap) -> None:
        self.stream.capture.mark(gap)


class _Silence:
    """Measures for how long a reader has had only empty replies."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._records = reader.snapshot().records
        self._empty_replies = reader.empty_replies
        self._began_at = self._last_empty_at = time.monotonic()

    def seconds(self) -> float:
        records = self._reader.snapshot().records
        if records != self._records:
            self._records = records
            self._began_at = self._last_empty_at = time.monotonic()
        elif self._reader.empty_replies != self._empty_replies:
            self._empty_replies = self._reader.empty_replies
            self._last_empty_at = time.monotonic()
        return self._last_empty_at - self._began_at
