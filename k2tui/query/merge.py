"""Reads several inputs side by side, and merges their lines by time in bounded memory.

A line's place is set by the newest timestamp up to its record, so each input keeps its own order.
Of lines with the same key, those of the earlier input come first.
"""

import asyncio
import math
import time
from bisect import bisect_left
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection, Sequence
from functools import partial
from operator import itemgetter
from typing import Generic, NamedTuple, Self, TypeVar

from k2tui.background import cancel_and_wait, outlast_cancellation
from k2tui.model import DELIVERY_MS
from k2tui.query.formats import LineFormat, Printed

T = TypeVar("T")

Put = Callable[[T], Awaitable[None]]
Producer = Callable[[Put[T]], Awaitable[None]]

# How long a line waits for a live input that may yet bring an older one. With the poll, that is under 2 s.
HOLD_SECONDS = 1.2

_TICK_SECONDS = 0.1
_HELD_BYTES = 16_000_000  # between all the inputs; each may pass its share by what it last put


class FanIn(Generic[T]):
    """Runs each producer in a task of its own, and hands on what they put, one item at a time.

    A producer's `put` returns when it is released, so none runs ahead. On exit all are cancelled and awaited.
    """

    def __init__(self, producers: Sequence[Producer[T]]) -> None:
        self.open = set(range(len(producers)))  # those whose end `get` has not yet given
        self._producers = producers
        self._arrived: deque[tuple[int, T | None]] = deque()
        self._has_arrived = asyncio.Event()
        self._released = [asyncio.Event() for _ in producers]
        self._given: set[int] = set()  # those whose item has been got, and which are not yet released

    async def __aenter__(self) -> Self:
        self._tasks = [asyncio.create_task(self._produce(index)) for index in range(len(self._producers))]
        return self

    async def __aexit__(self, *_: object) -> None:
        for index in list(self._given):
            self.release(index)  # so that each can count what was taken, before it is cancelled
        await outlast_cancellation(asyncio.create_task(cancel_and_wait(*self._tasks)))

    async def get(self) -> tuple[int, T | None]:
        """Returns a producer's index and its next item, or None at its end. Raises what it raised."""
        await self.wait()
        index, item = self._arrived.popleft()
        self._given.add(index)
        if item is None:
            self.open.remove(index)
            await self._tasks[index]
        return index, item

    async def wait(self, timeout: float | None = None) -> bool:
        """Returns whether there is something to get."""
        if not self._arrived:
            self._has_arrived.clear()
            try:
                async with asyncio.timeout(timeout):
                    await self._has_arrived.wait()
            except TimeoutError:
                return False
        return True

    def release(self, index: int) -> None:
        if index in self._given:
            self._given.remove(index)
            self._released[index].set()

    async def _produce(self, index: int) -> None:
        try:
            await self._producers[index](partial(self._put, index))
        finally:
            self._arrived.append((index, None))
            self._has_arrived.set()

    async def _put(self, index: int, item: T) -> None:
        self._released[index].clear()
        self._arrived.append((index, item))
        self._has_arrived.set()
        await self._released[index].wait()


class _Held:
    """One input's lines that are waiting for their turn."""

    def __init__(self) -> None:
        self.reached: float = -math.inf  # no line to come has a lower key
        self.size = 0
        self._parts: deque[Printed] = deque()
        self._lines: list[bytes] = []  # of the first part, once it has been split
        self._taken = 0  # of those

    def add(self, part: Printed) -> None:
        if part.count:
            if early := bisect_left(part.keys, self.reached):
                part.keys = [*[int(self.reached)] * early, *part.keys[early:]]
            self._parts.append(part)
            self.size += len(part.data)
        self.reached = max(self.reached, part.newest_ms)

    def take(self, before: float, split: Callable[[bytes], list[bytes]]) -> list[tuple[int, bytes]]:
        """Returns the lines whose keys are below `before`, each with its key."""
        taken: list[tuple[int, bytes]] = []
        while self._parts and (end := bisect_left(self._parts[0].keys, before)) > self._taken:
            part = self._parts[0]
            self._lines = self._lines or split(part.data)
            taken += zip(part.keys[self._taken : end], self._lines[self._taken : end], strict=True)
            self._taken = end
            if end == part.count:
                self.size -= len(self._parts.popleft().data)
                self._lines, self._taken = [], 0
        return taken


class Liveness(NamedTuple):
    """Which inputs of a tail have caught up, and the time by the clock that stamps their records."""

    inputs: Collection[int] = ()
    now_ms: int = 0


class TimeMerge:
    """Decides which lines may go out. It does no I/O, and is told the time."""

    def __init__(self, inputs: int, split: Callable[[bytes], list[bytes]]) -> None:
        self._held = [_Held() for _ in range(inputs)]
        self._split = split
        self._cut = 0
        self._arrivals: deque[tuple[float, int]] = deque()  # when each part came, and its last key
        self._overdue: float = -math.inf  # lines up to this key have waited long enough

    def add(self, index: int, parts: Sequence[Printed], seconds: float = 0) -> None:
        for part in parts:
            self._held[index].add(part)
            self._cut += part.cut
            if part.count:
                self._arrivals.append((seconds, part.keys[-1]))

    def finish(self, index: int) -> None:
        self._held[index].reached = math.inf

    def has_room(self, index: int) -> bool:
        return self._held[index].size * len(self._held) < _HELD_BYTES

    def take(self, live: Liveness = Liveness(), seconds: float = math.inf) -> Printed:  # noqa: B008
        """Returns the lines that no input can now precede. A live input is waited for only a little."""
        is_crowded = not all(map(self.has_room, live.inputs))
        while self._arrivals and (is_crowded or self._arrivals[0][0] <= seconds - HOLD_SECONDS):
            self._overdue = max(self._overdue, self._arrivals.popleft()[1])
        given_up = max(self._overdue + 1, live.now_ms - DELIVERY_MS)
        reached = [held.reached for held in self._held]
        for index in live.inputs:
            reached[index] = max(reached[index], given_up)
        bound = min(reached)
        first = reached.index(bound)
        lines = []
        for index, held in enumerate(self._held):
            if index <= first:  # no earlier input can still bring a line with the key `bound`
                lines += held.take(bound + 1, self._split)
            else:
                lines += held.take(bound, self._split)
        lines.sort(key=itemgetter(0))
        cut, self._cut = self._cut, 0
        return Printed(
            b"".join(map(itemgetter(1), lines)), len(lines), list(map(itemgetter(0), lines)), cut=cut
        )


async def merged_by_time(
    producers: Sequence[Producer[list[Printed]]],
    form: LineFormat,
    liveness: Callable[[], Liveness] | None = None,
) -> AsyncGenerator[list[Printed]]:
    """Yields the lines of all the producers, which must be `keyed` if there are several. Use `aclosing`."""
    merge = TimeMerge(len(producers), form.split)
    async with FanIn(producers) as inputs:
        while inputs.open:
            if await inputs.wait(_TICK_SECONDS if liveness and len(producers) > 1 else None):
                index, parts = await inputs.get()
                if parts is None:
                    merge.finish(index)
                elif len(producers) == 1:
                    yield parts
                else:
                    merge.add(index, parts, time.monotonic())
                del parts  # or a batch's lines would be kept until the next has come
            if liveness:
                ready = merge.take(liveness(), time.monotonic())
            else:
                ready = merge.take()
            if ready.count or ready.cut:
                yield [ready]
            for index in filter(merge.has_room, inputs.open):
                inputs.release(index)
