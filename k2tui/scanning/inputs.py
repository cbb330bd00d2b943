"""The two kinds of input that a scan reads: a stream, and a file."""

import shutil
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import aclosing, suppress
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from k2tui.background import in_background
from k2tui.capture import RecordFile
from k2tui.capture.chunk import ParsedChunk
from k2tui.capture.file_bytes import open_input
from k2tui.capture.saved import Manifest
from k2tui.capture.time_fields import TimeRules
from k2tui.errors import FileError, K2tuiError
from k2tui.model import Gap, Window
from k2tui.query import CapturedStream, Count
from k2tui.query.arrivals import (
    FileLoader,
    FilterStage,
    FullOffload,
    KeepPrepared,
    Offload,
    PackedRecords,
    file_answers,
)
from k2tui.query.base import A, PartialAnswer, named_caveats, time_span
from k2tui.query.merge import Producer, Put
from k2tui.query.pool import usable_cores
from k2tui.reading import END_OF_FILE, Phase, Progress, Reader

_OpenStream = Callable[[str], CapturedStream]
_Packed = PartialAnswer[list[PackedRecords]]

_ANY_TIME = Window(-(2**63))  # with no window, the records' times would not be read
_LARGE_BYTES = 50_000_000  # one core parses less in about the time that a worker takes to start


class ScanInput(ABC):
    def __init__(self, name: str, offload: Offload) -> None:
        self.name = name
        self.error: K2tuiError | None = None
        self._offload = offload

    @abstractmethod
    def snapshot(self) -> Progress: ...

    @abstractmethod
    async def read(self, stage: FilterStage[A], put: Put[PartialAnswer[A]], *, ordered: bool) -> None:
        """Gives `put` the stage's answer for each run of records in its window."""

    @abstractmethod
    async def capture(self, read: Producer[_Packed], open_stream: _OpenStream, keep: KeepPrepared) -> None:
        """Stores what `read` takes from this input, with its gaps, in the captures of its streams."""


class StreamInput(ScanInput):
    """A stream, which is also the sink of its own reader."""

    def __init__(
        self,
        name: str,
        offload: Offload,
        make_reader: Callable[[Any, Window], Reader],
        on_gap: Callable[[Gap], None],
    ) -> None:
        super().__init__(name, offload)
        self._make_reader = make_reader
        self._gap_listeners = [on_gap]
        self._reader: Reader | None = None

    def snapshot(self) -> Progress:
        if self._reader:
            return self._reader.snapshot()
        return Progress()

    async def read(self, stage: FilterStage[A], put: Put[PartialAnswer[A]], *, ordered: bool) -> None:
        self.transform, self.needs_order, self._put = stage, ordered, put
        self._reader = self._make_reader(self, stage.window)
        await self._reader.run()

    async def capture(self, read: Producer[_Packed], open_stream: _OpenStream, keep: KeepPrepared) -> None:
        async def store(part: _Packed) -> None:
            capture.append(block for packed in part.answer for block in packed.blocks)

        capture = open_stream(self.name).capture
        self._gap_listeners.append(capture.mark)
        await read(store)

    async def compute(self, function: Callable[..., Any], /, *arguments: Any) -> Any:
        return await self._offload.run(function, *arguments)

    async def put(self, part: PartialAnswer[Any]) -> bool:
        await self._put(part)
        return True

    def mark(self, gap: Gap) -> None:
        for listener in self._gap_listeners:
            listener(gap)


class FileInput(ScanInput):
    def __init__(self, file: RecordFile, offload: Offload) -> None:
        super().__init__(file.name, offload)
        self.file = file
        self._manifest_caveats: list[str] = []  # what the file says that it lacks
        self._saved_caveats: list[tuple[str, str]] = []
        # Of its records, in the window or not. It is known only if there is a window.
        self.span: tuple[int, ...] = ()
        self.untimed = 0  # records that the window left out for having no time
        self._manifests: Sequence[Manifest] = ()  # in the chunk that was read last
        self._progress = Progress(Phase.REPLAYING)

    @property
    def caveats(self) -> list[str]:
        """What the user must know of the part that has been read."""
        return [*self._manifest_caveats, *self.file.caveats]

    def snapshot(self) -> Progress:
        if self.error:
            return replace(self._progress, phase=Phase.FAILED, error=self.error)
        return self._progress

    async def read(self, stage: FilterStage[A], put: Put[PartialAnswer[A]], *, ordered: bool) -> None:
        if manifest := self.file.manifest:
            stage = replace(stage, decodings={saved.name: saved.decoding for saved in manifest.streams})
        answers = file_answers(self.file, stage, self._offload.run, self._offload.most_sent)
        async with aclosing(answers):
            async for part, parsed in answers:
                self._note(parsed)
                await put(part)
        self._progress = replace(self._progress, phase=Phase.FINISHED, ending=END_OF_FILE)

    async def capture(self, read: Producer[_Packed], open_stream: _OpenStream, keep: KeepPrepared) -> None:
        async def store(part: _Packed) -> None:
            loader.add(part.answer, self._manifests)

        loader = FileLoader(self.file, open_stream, keep)
        await read(store)
        loader.finish()

    def take_saved_caveats(self) -> list[tuple[str, str]]:
        """Returns each caveat in the manifests read since the last call, after its stream's name."""
        caveats, self._saved_caveats = self._saved_caveats, []
        return caveats

    def _note(self, parsed: ParsedChunk) -> None:
        self._progress = replace(self._progress, records=self._progress.records + parsed.count)
        self._manifests = parsed.manifests
        self.span = time_span([*self.span, *(parsed.span or ())])
        self.untimed += parsed.untimed
        for manifest in parsed.manifests:
            by_stream = [(saved.name, saved.caveats) for saved in manifest.streams]
            self._manifest_caveats += named_caveats(by_stream)
            for saved in manifest.streams:
                self._saved_caveats += [(saved.name, caveat) for caveat in saved.caveats]


def file_offload(paths: Iterable[Path], *, may_stop_early: bool) -> Offload:
    """Has a worker for each core: while this process parses, it is slow to hand out the next chunk.

    They do all the work, so at a low priority the command would crawl on a busy machine.
    """
    size = 0
    for path in paths:
        with suppress(OSError):  # opening it reports that
            size += path.stat().st_size
    return Offload(usable_cores(), is_large=size > _LARGE_BYTES and not may_stop_early, low_priority=False)


async def file_inputs(
    paths: Sequence[Path],
    offload: Offload,
    copies: Mapping[Path, Path],
    times: TimeRules,
    *,
    saved_only: bool = False,
) -> list[FileInput]:
    """Opens the files, or their `copies`. Those that would have the same name go by their paths."""
    in_bulk = isinstance(offload, FullOffload)
    open_file = partial(RecordFile, saved_only=saved_only, in_bulk=in_bulk, times=times)
    files = [await in_background(partial(open_file, path, copy=copies.get(path))) for path in paths]
    names = Counter(file.name for file in files)
    for path, file in zip(paths, files, strict=True):
        if names[file.name] > 1:
            file.name = str(path)
    return [FileInput(file, offload) for file in files]


async def time_held(paths: Iterable[Path], offload: Offload, rules: TimeRules) -> Window | None:
    """Reads the files through, and returns the time that their records cover."""

    async def drop(_: object) -> None:
        pass

    times: list[int] = []
    for path in paths:
        source = FileInput(await in_background(partial(RecordFile, path, times=rules)), offload)
        with suppress(FileError):  # the second reading reports that
            await source.read(FilterStage(Count(), window=_ANY_TIME), drop, ordered=False)
        times += source.span
    return Window.spanning(times)


async def copy_pipe(path: Path, target: Path) -> Path:
    """Copies a pipe to disk, so that it can be read twice."""

    def copy() -> None:
        with open_input(path) as pipe, target.open("wb") as file:
            shutil.copyfileobj(pipe, file)

    try:
        await in_background(copy)
    except OSError as error:
        raise FileError(f"{path} cannot be read: {error.strerror}.", "Check the path.") from None
    return target
