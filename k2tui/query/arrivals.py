"""The driver over arriving blocks, from K2 or from a file: each is filtered, answered for and let go.

It is also the one way in which a file comes into captures.
"""

import asyncio
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Mapping
from contextlib import aclosing
from pathlib import Path
from typing import Any, Generic, NamedTuple, Self

from msgspec import Raw, Struct
from msgspec.structs import replace

from k2tui.background import cancel_and_wait, in_background, run_together
from k2tui.capture import Block, Chunk, PackedBlock, RecordFile
from k2tui.capture.chunk import ParsedChunk
from k2tui.capture.saved import Manifest, SavedStream
from k2tui.capture.store import pack_rows
from k2tui.capture.time_fields import USUAL_TIMES, TimeRules
from k2tui.capture.visible import visible
from k2tui.errors import FileError
from k2tui.filters import EVERYTHING, Filter
from k2tui.model import Decoding, Window
from k2tui.query.base import A, MatchedBlock, PartialAnswer, Query, answer_part, find_matches
from k2tui.query.captures import CapturedStream
from k2tui.query.pool import Workers

Compute = Callable[..., Awaitable[Any]]  # calls its first argument with the rest, here or in a worker

MOST_STREAMS_A_FILE = 100

# A worker costs 45 MB, so it starts only if this process has been this busy, for this long or more.
_BUSY_SHARE, _BUSY_SECONDS = 0.75, 0.1
_LARGEST_BODY = 8_000_000  # beyond it the records are large, and copying them costs more than it saves
# Answers are taken in order, so those made here pile up behind one that a worker is slow with.
_MOST_OVERTAKING_BYTES = 20_000_000


class FilterStage(Struct, Generic[A], frozen=True):
    """Runs a filter and then a query on one input's blocks, in whichever process it is sent to."""

    query: Query[A]
    filter: Filter = EVERYTHING
    stream: str = ""  # for the blocks that name none
    decoding: Decoding = Decoding()
    decodings: Mapping[str, Decoding] = {}  # by stream, as a file saved them
    window: Window = Window()  # what is read

    def __call__(self, blocks: Iterable[Block]) -> PartialAnswer[A]:
        return answer_part(self.query, map(self._matched, blocks), counts_masked=True)

    def _matched(self, block: Block) -> MatchedBlock:
        block.stream = block.stream or self.stream
        decoding = self.decoding
        if saved := self.decodings.get(block.stream):
            decoding = decoding.over(saved)
        block = visible(block, decoding)
        rows, unsearched = find_matches(block, self.filter, decoding)
        return MatchedBlock(block, rows, decoding, 0, self.window, unsearched)


def _answer_chunk(chunk: Chunk, stage: FilterStage[A]) -> tuple[PartialAnswer[A], ParsedChunk]:
    """Returns the answer for a chunk of a file, and all that its parsing found but the records."""
    parsed = chunk.parse(stage.window)
    return stage(parsed.blocks), replace(parsed, blocks=[])


async def file_answers(
    file: RecordFile, stage: FilterStage[A], compute: Compute, width: int
) -> AsyncGenerator[tuple[PartialAnswer[A], ParsedChunk]]:
    """Yields each chunk's answer in order, with up to `width` in the making. Raises FileError at damage."""
    chunks = file.chunks()
    making: asyncio.Queue[asyncio.Task[Any] | None] = asyncio.Queue()
    room = asyncio.Semaphore(width)

    async def read() -> None:
        """Reads apart from the answering, or a pipe that goes quiet would hold back what it has sent."""
        try:
            while await room.acquire() and (chunk := await in_background(lambda: next(chunks, None))):
                making.put_nowait(asyncio.ensure_future(compute(_answer_chunk, chunk, stage)))
        finally:
            making.put_nowait(None)

    reading = asyncio.create_task(read())
    try:
        while task := await making.get():
            part, parsed = await task
            file.check.add(parsed)  # first, since the caller may stop at this chunk
            yield part, parsed
            if parsed.damage:
                raise parsed.damage
            room.release()
        await reading
        file.check.finish()
    finally:
        await cancel_and_wait(reading, *(making.get_nowait() for _ in range(making.qsize())))


class Offload:
    """Shares a command's work with `helpers` workers, once this process, and not its input, holds it up."""

    def __init__(self, helpers: int = 1, *, is_large: bool = False, low_priority: bool = True) -> None:
        """With `is_large` the job is known to need the workers, so they start with its first call."""
        self.most_sent = 2 * helpers  # each worker's batch and its next
        self._workers = Workers(shared=helpers - 1, low_priority=low_priority)
        self._is_large = is_large
        self._began: tuple[float, float] | None = None  # by the clock, and in processor time
        self._bytes_done_here = 0
        self._sent: dict[asyncio.Event, int] = {}  # each call's end, and the bytes done here before it
        self._starting: asyncio.Task[None] | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await cancel_and_wait(self._starting)
        self._workers.close()

    async def run(self, function: Callable[..., Any], body: bytearray | Chunk, *arguments: Any) -> Any:
        size = len(body)
        if size <= _LARGEST_BODY and not self._starting and (self._is_large or self._is_busy()):
            # The work goes on here until the workers have imported what they need.
            calls = (self._start_worker(function, arguments) for _ in range(self._workers.width))
            self._starting = asyncio.create_task(run_together(calls))
        while size > _LARGEST_BODY or not self._has_room():
            oldest = next(iter(self._sent), None)
            if not oldest or self._bytes_done_here + size - self._sent[oldest] <= _MOST_OVERTAKING_BYTES:
                self._bytes_done_here += size
                return function(body, *arguments)
            await oldest.wait()
        self._sent[ended := asyncio.Event()] = self._bytes_done_here
        try:
            return await self._workers.run(function, body, *arguments)
        finally:
            del self._sent[ended]
            ended.set()

    async def _start_worker(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        await self._workers.run(len, (function, *arguments))  # unpickling them imports their modules

    def _has_room(self) -> bool:
        is_ready = self._starting and self._starting.done() and not self._starting.exception()
        return bool(is_ready) and len(self._sent) < self.most_sent

    def _is_busy(self) -> bool:
        now, processor_now = time.monotonic(), time.process_time()
        if self._began is None:
            self._began = now, processor_now
        began, processor_began = self._began
        passed = now - began
        spent = processor_now - processor_began
        return passed >= _BUSY_SECONDS and spent >= _BUSY_SHARE * passed


class FullOffload(Offload):
    """Gives all the work to a pool that the command has anyway, and that it closes itself.

    That keeps every core busy: while this process works, it is slow to hand a worker its next call.
    """

    def __init__(self, workers: Workers) -> None:
        super().__init__(workers.width)
        self._lent = workers

    async def run(self, function: Callable[..., Any], body: bytearray | Chunk, *arguments: Any) -> Any:
        return await self._lent.scan(function, body, *arguments)


class PackedRecords(NamedTuple):
    stream: str
    blocks: list[PackedBlock]
    notes: dict[int, str]  # by each marked record's place among these
    prepared: Any = None  # what else a subclass of Pack has made of them


class Pack(Query[list[PackedRecords]]):
    """The matches, ready for a capture. Its partial answers are taken in order."""

    def answer(self, blocks: Iterable[MatchedBlock]) -> list[PackedRecords]:
        return [
            PackedRecords(block.stream, pack_rows(block.as_sent, rows), block.as_sent.notes_among(rows))
            for block, rows, *_ in blocks
        ]


KeepPrepared = Callable[[CapturedStream, int, Any], None]  # the number is the records' first row


class Preparation(NamedTuple):
    """Work that is done on a file's records while a worker has them parsed, and what takes its results."""

    pack: Pack
    keep: KeepPrepared


ONLY_PACK = Preparation(Pack(), lambda stream, first_row, prepared: None)


class FileLoader:
    """Puts one file's records into a capture for each stream in it, with all that the file says of them."""

    def __init__(
        self,
        file: RecordFile,
        open_stream: Callable[[str], CapturedStream],
        keep: KeepPrepared = ONLY_PACK.keep,
    ) -> None:
        self.streams: dict[str, CapturedStream] = {}
        self._file = file
        self._open_stream = open_stream
        self._keep = keep
        self._described: dict[str, SavedStream] = {}
        self._describe(filter(None, [file.manifest]))

    def add(self, packed: Iterable[PackedRecords], manifests: Iterable[Manifest] = ()) -> None:
        self._describe(manifests)
        for name, blocks, notes, prepared in packed:
            stream = self._stream(name)
            first_row = stream.capture.end_row
            stream.capture.append(blocks)
            if prepared:
                self._keep(stream, first_row, prepared)
            if notes:
                stream.marks = {**stream.marks, **{first_row + row: note for row, note in notes.items()}}

    def finish(self) -> None:
        """Adds the gaps and the caveats, which are known only once the records are in."""
        for stream in self.streams.values() or [self._stream(self._file.name)]:
            stream.saved = replace(stream.saved, caveats=(*stream.saved.caveats, *self._file.caveats))
            capture = stream.capture
            for saved in stream.saved.gaps:
                row = saved.row
                if row is None and saved.gap.before_ms is not None:
                    row = capture.first_row_from(saved.gap.before_ms)
                capture.mark(saved.gap, row and min(max(row, 0), capture.end_row))

    def _describe(self, manifests: Iterable[Manifest]) -> None:
        for saved in (saved for manifest in manifests for saved in manifest.streams):
            stream = self._stream(saved.name)
            if self._described.setdefault(saved.name, saved) is saved and not stream.capture:
                stream.saved, stream.decoding = saved, saved.decoding
            elif saved != stream.saved:  # files were joined, so only what they lack is still true
                caveats = tuple(dict.fromkeys((*stream.saved.caveats, *saved.caveats)))
                stream.saved = SavedStream(stream.name, caveats=caveats)

    def _stream(self, name: str) -> CapturedStream:
        if name not in self.streams:
            if len(self.streams) == MOST_STREAMS_A_FILE:
                raise FileError(
                    f"{self._file.source} names over {MOST_STREAMS_A_FILE} streams.",
                    "Take out the ones that you need with `k2tui replay --file FILE -f stream:NAME --json`.",
                )
            self.streams[name] = self._open_stream(name)
        return self.streams[name]


async def load_file(
    path: Path,
    workers: Workers,
    open_stream: Callable[[str], CapturedStream],
    on_view: Callable[[Raw], None] = lambda view: None,
    times: TimeRules = USUAL_TIMES,
    on_notice: Callable[[str], None] = lambda text: None,
) -> None:
    """Fills the streams that `open_stream` makes, one for each name in the file.

    `on_view` gets an investigation's view before any record. After a FileError, the captures hold the
    records before the damage.
    """
    file = await in_background(lambda: RecordFile(path, times=times))
    loader = FileLoader(file, open_stream)
    if file.manifest and bytes(file.manifest.view) != b"null":
        on_view(file.manifest.view)
    stage = FilterStage(Pack(), stream=file.name)
    async with aclosing(file_answers(file, stage, workers.run, 2 * workers.width)) as answers:
        async for part, parsed in answers:
            loader.add(part.answer, parsed.manifests)
    loader.finish()
    for caveat in file.caveats:
        on_notice(f"{file.source}: {caveat}")
