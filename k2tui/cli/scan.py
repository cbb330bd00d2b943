"""Runs a command's filter and a query over its streams or files, and tells the user how the reading went."""

import asyncio
import shutil
from abc import ABC, abstractmethod
from argparse import Namespace
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from k2tui.account.catalogue import Catalogue, Target
from k2tui.account.source import source_of
from k2tui.api import MAX_BATCH_RECORDS
from k2tui.background import in_background
from k2tui.capture import Capture, DiskCap, RecordFile
from k2tui.capture.record_file import ParsedChunk, open_input
from k2tui.cli import options
from k2tui.cli.progress import ProgressLine, closing_line
from k2tui.errors import FileError, K2tuiError, UsageError
from k2tui.filters import EVERYTHING, Filter
from k2tui.model import Decoding, Gap, Window
from k2tui.query import CapturedStream, Count, Query, Reach, Workers
from k2tui.query.arrivals import FileLoader, FilterStage, Offload, Pack, file_answers
from k2tui.query.base import A, PartialAnswer, named_caveats, unsearched_note
from k2tui.query.formats import LineFormat, Printed, cut_cells_note
from k2tui.query.merge import FanIn, Liveness, Producer, Put, merged_by_time
from k2tui.query.no_matches import SampleSearched, UntilMatch, why_no_matches
from k2tui.query.pool import usable_cores
from k2tui.reading import END_OF_FILE, THE_LIMIT, MemoryBudget, Phase, Plan, Progress, Reader, Source, Tuning
from k2tui.temporary import TempResources
from k2tui.units import is_time_of_day, iso, plural

_COST_SECONDS = 2  # the longest that a replay waits to be told its price
_PATIENT_RECORDS = 200  # a tail that has matched none of so many says what may be wrong with its filter


class _Input(ABC):
    """One stream or file that a command reads."""

    def __init__(self, name: str, offload: Offload) -> None:
        self.name = name
        self.error: K2tuiError | None = None
        self.caveats: dict[str, None] = {}  # what a file says that it lacks
        self.span: tuple[int, ...] = ()  # of a file's records, in the window or not
        self.untimed = 0  # a file's records that the window left out for having no time
        self._offload = offload

    @abstractmethod
    def snapshot(self) -> Progress: ...

    @abstractmethod
    async def read(self, stage: FilterStage[A], put: Put[PartialAnswer[A]], *, ordered: bool) -> None: ...


class _StreamInput(_Input):
    """A stream that a command reads, as the sink of its reader."""

    def __init__(
        self, name: str, offload: Offload, start: "_StartReader", tell: Callable[[Gap], None]
    ) -> None:
        super().__init__(name, offload)
        self.gap_listeners = [tell]
        self._start = start
        self._reader: Reader | None = None

    def snapshot(self) -> Progress:
        return self._reader.snapshot() if self._reader else Progress()

    async def read(self, stage: FilterStage[A], put: Put[PartialAnswer[A]], *, ordered: bool) -> None:
        self.transform, self.needs_order, self._put = stage, ordered, put
        self._reader = self._start(self, stage.window)
        await self._reader.run()

    async def compute(self, function: Callable[..., Any], /, *arguments: Any) -> Any:
        return await self._offload.run(function, *arguments)

    async def put(self, part: PartialAnswer[Any]) -> bool:
        await self._put(part)
        return True

    def mark(self, gap: Gap) -> None:
        for listener in self.gap_listeners:
            listener(gap)


_StartReader = Callable[[Any, Window], Reader]


class _FileInput(_Input):
    def __init__(self, file: RecordFile, offload: Offload) -> None:
        super().__init__(file.name, offload)
        self.file = file
        self.last_parsed = ParsedChunk()
        self._progress = Progress(Phase.REPLAYING)

    def snapshot(self) -> Progress:
        return replace(self._progress, phase=Phase.FAILED, error=self.error) if self.error else self._progress

    async def read(self, stage: FilterStage[A], put: Put[PartialAnswer[A]], *, ordered: bool) -> None:
        if self.file.manifest and stage.decoding == Decoding():
            stage = replace(
                stage, decodings={each.name: each.decoding for each in self.file.manifest.streams}
            )
        answers = file_answers(self.file, stage, self._offload.run, self._offload.most_sent)
        async with aclosing(answers):
            async for part, self.last_parsed in answers:
                self._note(self.last_parsed)
                await put(part)
        self._progress = replace(self._progress, phase=Phase.FINISHED, ending=END_OF_FILE)

    def _note(self, parsed: ParsedChunk) -> None:
        self._progress = replace(self._progress, records=self._progress.records + parsed.count)
        if times := (*self.span, *(parsed.span or ())):
            self.span = min(times), max(times)
        self.untimed += parsed.untimed
        for manifest in parsed.manifests:
            self.caveats |= dict.fromkeys(named_caveats([(s.name, s.caveats) for s in manifest.streams]))


class Scan:
    """One reading of a command's input. Make it before anything is created, since it may refuse the options.

    `filter` and `window` are final once it is open, when K2's clock or the files' times are known.
    """

    def __init__(self, args: Namespace, *, follow: bool = False, limit: int | None = None) -> None:
        self._args = args
        self._resolve_times()
        self.decoding = options.decoding(args)
        self.progress_line = ProgressLine()
        self.searched = self.matched = self.unsearched = 0
        self._follow = follow
        self._replays = not follow or args.since is not None
        self._limit = limit
        self._inputs: list[_Input] = []
        self._offload = Offload()
        self.now_ms: Callable[[], int] = lambda: 0  # K2's clock; files have none
        self._resources: TempResources | None = None
        self._limit_key: int | None = None  # the time of the last record that the limit let through
        self._has_timed_out = False
        self._sampler = SampleSearched()
        self._sampled = self._sampler.answer(())
        self._has_said_why = False
        timeout = getattr(args, "timeout", None)
        self._deadline = timeout and asyncio.get_running_loop().time() + timeout / 1000

    @property
    def names_streams(self) -> bool:
        """Whether output should say which stream each record is from."""
        named = any(isinstance(each, _FileInput) and each.file.names_streams for each in self._inputs)
        return named or len(self._inputs) > 1 or getattr(self._args, "all_streams", False)

    @property
    def is_merged(self) -> bool:
        return len(self._inputs) > 1

    @property
    def span(self) -> Window | None:
        """The time that the files' records cover, in the window or not."""
        return Window.spanning([time for each in self._inputs for time in each.span])

    @property
    def shortfall(self) -> str:
        """Says what the answer may lack. It is empty only if all that was asked for was read."""
        was_cut_on_purpose = self.matched == self._limit or self._follow
        lacks = []
        for each in self._inputs:
            progress = each.snapshot()
            if each.error or was_cut_on_purpose:
                progress = replace(progress, phase=Phase.FAILED if each.error else Phase.FINISHED)
            lacks.append((each.name, [progress.shortfall]))
        return " ".join(named_caveats(lacks))

    @asynccontextmanager
    async def opened(self, names: Sequence[str] = ()) -> AsyncIterator[None]:
        """Opens the files or streams that the options give, or else the streams `names`. It may be nested."""
        if self._inputs:
            yield
            return
        args = self._args
        async with AsyncExitStack() as stack:
            self._resources = await stack.enter_async_context(options.resources())
            try:
                async with asyncio.timeout_at(self._deadline):
                    if getattr(args, "file", None):
                        if args.streams or args.all_streams:
                            raise UsageError(
                                "--file cannot be used with -s or --all-streams.",
                                "To take one stream from a file, add -f stream:NAME.",
                            )
                        await self.open_files(self._resources, args.file)
                    else:
                        catalogue = await stack.enter_async_context(options.catalogue(args))
                        await self.open_streams(
                            catalogue, self._resources, await self._targets(catalogue, names)
                        )
            except TimeoutError:
                raise K2tuiError("--timeout passed before reading could begin.", "Give it longer.") from None
            yield

    async def open_streams(
        self, catalogue: Catalogue, resources: TempResources, targets: list[Target]
    ) -> None:
        if self.window != Window() or self.filter.window != Window():
            self._resolve_times(await catalogue.now_ms(targets[0]))
        if self.progress_line.is_watched and self._replays:
            await self._say_cost(catalogue, targets)
        self.now_ms, memory = catalogue.clock.now_ms, MemoryBudget()
        self._inputs = [
            _StreamInput(
                target.name,
                self._offload,
                partial(self._reader, source_of(catalogue, resources, target), memory),
                partial(self._tell_gap, target.name),
            )
            for target in targets
        ]

    async def open_files(
        self, resources: TempResources, paths: Sequence[Path], *, saved_only: bool = False
    ) -> None:
        """With `saved_only`, each must hold saved records of one stream."""
        paths = list(dict.fromkeys(paths))
        self._offload = Offload(max(usable_cores() - 1, 1))
        times = self._args.since, getattr(self._args, "until", None)
        copies = {}
        if self.filter.has_time_of_day or any(is_time_of_day(each or "") for each in times):
            copies = {
                path: await _copy(path, resources.scratch() / "input") for path in paths if not path.is_file()
            }
            self._resolve_times(held=await self._span_of([copies.get(path, path) for path in paths]))
        files = [
            await in_background(partial(RecordFile, path, saved_only=saved_only, copy=copies.get(path)))
            for path in paths
        ]
        names = Counter(file.name for file in files)
        for path, file in zip(paths, files, strict=True):
            file.name = file.name if names[file.name] == 1 else str(path)
        self._inputs = [_FileInput(file, self._offload) for file in files]

    async def answer(self, query: Query[A]) -> A:
        """Returns the answer for all the input, or for as much as it took to reach the limit."""
        total = query.answer(())

        async def merge(part: A) -> None:
            nonlocal total
            total = query.merge(total, part)

        await self.each(query, merge, ordered=False)
        return total

    async def each(
        self, query: Query[A], take: Callable[[A], Awaitable[None]], *, ordered: bool = True
    ) -> None:
        """Gives `take` each partial answer. Each input's come in log order, unless that is not needed."""
        async with self.opened(), self._reading():
            producers = [self._producer(each, query, self.filter, ordered=ordered) for each in self._inputs]
            async with FanIn(producers) as arrivals:
                while arrivals.open and self.matched != self._limit:
                    index, part = await arrivals.get()
                    if part:
                        await take(part.answer)
                        self.matched = min(self.matched + part.matched, self._limit or 2**63)
                        arrivals.release(index)

    async def print(self, form: LineFormat, write: Callable[[list[bytes]], Awaitable[None]]) -> None:
        """Gives `write` the matches as lines, merged by time."""

        async def produce(source: _Input, put: Put[list[Printed]]) -> None:
            await self._producer(source, form, self.filter)(lambda part: put(part.answer))

        cut = 0
        async with self.opened():
            names = [each.name for each in self._inputs] if self.names_streams else []
            form = form.for_streams(names, keyed=self.is_merged or bool(self._limit))
            producers = [partial(produce, each) for each in self._inputs]
            merged = merged_by_time(producers, form, self._liveness if self._follow else None)
            async with self._reading(), aclosing(merged):
                await write([form.heading()])
                async for parts in merged:
                    await write([self._within_limit(part, form) for part in parts])
                    cut += sum(part.cut for part in parts)
                    if self.matched == self._limit:
                        break
        if cut:
            self.progress_line.say(cut_cells_note(cut))

    @asynccontextmanager
    async def captured(
        self, names: Sequence[str] = ()
    ) -> AsyncIterator[tuple[list[CapturedStream], Workers]]:
        """Reads the window into a capture for each stream, unfiltered. Yields those, and some workers."""
        streams: dict[str, CapturedStream] = {}
        async with self.opened(names), AsyncExitStack() as stack:
            cap = DiskCap(options.settings(self._args, saved_token=False).capture_limit)

            def open_stream(name: str, source: _Input) -> CapturedStream:
                if name not in streams:
                    assert self._resources
                    capture = Capture(self._resources.scratch(), cap)
                    streams[name] = CapturedStream(capture, name, self.decoding, source.snapshot)
                    stack.callback(streams[name].close)
                return streams[name]

            async with self._reading():
                await self._fill(open_stream)
            for stream in streams.values() if self.decoding != Decoding() else ():
                stream.decoding = self.decoding
            yield list(streams.values()), await stack.enter_async_context(Workers())

    def finish(self) -> None:
        """Raises the error that gives a command exit status 1, if its answer may be incomplete."""
        if self.shortfall and (not self._follow or any(each.error for each in self._inputs)):
            advice = (
                "--timeout ended it. Give it longer."
                if self._has_timed_out
                else "Run it again for an exact result."
            )
            raise K2tuiError(self.shortfall, advice)
        if self._has_timed_out and (behind := self._snapshot().shortfall):
            self.progress_line.say(behind)  # a tail that had not caught up
        if getattr(self._args, "fail_if_empty", False) and not self.matched:
            raise K2tuiError("No record matched.")

    async def _fill(self, open_stream: Callable[[str, _Input], CapturedStream]) -> None:
        async def fill(source: _Input, _: Put[None]) -> None:
            read = self._producer(source, Pack(), EVERYTHING)
            if isinstance(source, _FileInput):
                async with one_file_at_a_time:  # two may hold records of one stream
                    loader = FileLoader(source.file, lambda name: open_stream(name, source))
                    await read(_as_put(lambda part: loader.add(part.answer, source.last_parsed.manifests)))
                    loader.finish()
            elif isinstance(source, _StreamInput):
                capture = open_stream(source.name, source).capture
                source.gap_listeners.append(capture.mark)
                await read(
                    _as_put(lambda part: capture.append(b for each in part.answer for b in each.blocks))
                )

        one_file_at_a_time = asyncio.Lock()
        async with FanIn([partial(fill, each) for each in self._inputs]) as filling:
            while filling.open:
                await filling.get()
        self.matched = self.searched

    def _producer(
        self, source: _Input, query: Query[A], wanted: Filter, *, ordered: bool = True
    ) -> Producer[PartialAnswer[A]]:
        window = self.window if query.reach is Reach.ALL else self.window & self.filter.window
        watched: Query[Any] = query if wanted.is_empty else UntilMatch(query, self._sampler)
        stage = FilterStage(watched, wanted, source.name, self.decoding, window=window)

        async def produce(put: Put[PartialAnswer[A]]) -> None:
            async def count(part: PartialAnswer[Any]) -> None:
                self.searched += part.searched
                self.unsearched += part.unsearched
                if not wanted.is_empty:
                    part.answer, searched = part.answer
                    self._sampler.merge(self._sampled, searched)
                    if self._follow and self.searched >= _PATIENT_RECORDS and self._sampled.sample.threshold:
                        self._say_why_no_matches()
                await put(part)

            try:
                async with asyncio.timeout_at(self._deadline):
                    await source.read(stage, count, ordered=ordered or bool(self._limit))
            except TimeoutError:
                self._has_timed_out = True
            except K2tuiError as error:
                source.error = error
                if not self.is_merged:
                    raise
                self.progress_line.say(
                    str(error) if isinstance(source, _FileInput) else f"{source.name}: {error}"
                )
                if not self.searched and all(each.error for each in self._inputs):
                    raise K2tuiError("None of them could be read, so there is no answer.") from None

        return produce

    @asynccontextmanager
    async def _reading(self) -> AsyncIterator[None]:
        """Shows the progress meanwhile, and at the end says what the user must know of the reading."""
        line = self.progress_line
        title = plural(len(self._inputs), "stream") if self.is_merged else self._inputs[0].name
        has_ended = False
        try:
            with line.following(title, self._snapshot):
                async with self._offload:
                    yield
            has_ended = True
        finally:
            if self.unsearched:
                line.say(unsearched_note(self.unsearched))
            if untimed := sum(each.untimed for each in self._inputs):
                line.say(f"The window leaves out {plural(untimed, 'record')} with no time.")
            for caveat in named_caveats([(each.name, list(each.caveats)) for each in self._inputs]):
                line.say(caveat)
            progress = self._snapshot()
            if self.matched == self._limit:
                until = Window(None, None if self._limit_key is None else self._limit_key + 1)
                progress = replace(
                    progress, ending=THE_LIMIT, covered=progress.covered and progress.covered & until
                )
            if line.is_watched and (progress.records or not progress.error):
                line.say(closing_line(progress, self.matched))
            if has_ended and not self.matched and not self.shortfall:
                self._say_why_no_matches()

    def _say_why_no_matches(self) -> None:
        if self._has_said_why or (self._follow and not self.searched):
            return
        self._has_said_why = True
        if span := self.span:
            self._sampled.times = tuple(filter(None, (span.since_ms, span.until_ms and span.until_ms - 1)))
        wanted = replace(self.filter, window=self.window & self.filter.window)
        if reasons := why_no_matches(wanted, self._sampled):
            self.progress_line.say(
                "\n".join([f"No matches{' so far' * self._follow}. {reasons[0]}", *reasons[1:]])
            )

    def _snapshot(self) -> Progress:
        return Progress.total([each.snapshot() for each in self._inputs])

    def _liveness(self) -> Liveness:
        """A stream that is in trouble counts as live, so that it does not hold up the rest."""
        states = [each.snapshot() for each in self._inputs]
        live = {
            n for n, now in enumerate(states) if now.phase is Phase.LIVE or now.trouble or not self._replays
        }
        return Liveness(live, self.now_ms())

    def _within_limit(self, part: Printed, form: LineFormat) -> bytes:
        count = min(part.count, self._limit - self.matched) if self._limit else part.count
        self.matched += count
        if self._limit and count:
            self._limit_key = part.keys[count - 1]
        return part.data if count == part.count else b"".join(form.split(part.data)[:count])

    def _reader(self, source: Source, memory: MemoryBudget, sink: Any, window: Window) -> Reader:
        tuning = None
        if self._limit and self.filter.is_empty and window == Window():
            tuning = Tuning(batch_records=min(self._limit, MAX_BATCH_RECORDS))  # every record counts
        return Reader(source, self._plan(window), sink, tuning, memory)

    async def _say_cost(self, catalogue: Catalogue, targets: list[Target]) -> None:
        from k2tui.account.cost import ReplayCost

        with suppress(TimeoutError):
            if cost := await asyncio.wait_for(ReplayCost.of(catalogue, targets), _COST_SECONDS):
                self.progress_line.say(cost.describe(self._plan(self.window & self.filter.window)))

    def _plan(self, window: Window) -> Plan:
        return Plan(window, self._replays, self._follow, not self._args.no_skip)

    def _tell_gap(self, name: str, gap: Gap) -> None:
        where = "here" if gap.after_ms is None else f"after {iso(gap.after_ms)}"
        heading = f"Gap in {name}" if self.is_merged else "Gap"
        self.progress_line.say(f"{heading}: {gap.reason}. Records may be missing or repeated {where}.")

    def _resolve_times(self, now: int | None = None, held: Window | None = None) -> None:
        self.filter = options.record_filter(self._args, now, held)
        self.window = options.window(self._args, now, held)

    async def _targets(self, catalogue: Catalogue, names: Sequence[str]) -> list[Target]:
        if not self._args.all_streams:
            return await catalogue.resolve_many(self._args.streams or names)
        if targets := await catalogue.all_targets():
            return targets
        raise K2tuiError("The account has no streams.", "Check --account, or create one.")

    async def _span_of(self, paths: Sequence[Path]) -> Window | None:
        """Reads the files once beforehand, since a time of day means the last such time that they hold."""
        times: list[int] = []
        for path in paths:
            source = _FileInput(await in_background(partial(RecordFile, path)), self._offload)
            with suppress(FileError):  # the second reading reports that
                await source.read(FilterStage(Count()), _as_put(lambda _: None), ordered=False)
            times += source.span
        return Window.spanning(times)


async def _copy(path: Path, target: Path) -> Path:
    """Copies a pipe to disk, so that it can be read twice."""

    def copy() -> None:
        with open_input(path) as pipe, target.open("wb") as file:
            shutil.copyfileobj(pipe, file)

    try:
        await in_background(copy)
    except OSError as error:
        raise FileError(f"{path} cannot be read: {error.strerror}.", "Check the path.") from None
    return target


def _as_put(take: Callable[[PartialAnswer[A]], None]) -> Put[PartialAnswer[A]]:
    async def put(part: PartialAnswer[A]) -> None:
        take(part)

    return put
