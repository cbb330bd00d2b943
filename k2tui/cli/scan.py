"""Runs a command's filter and a query over its streams or files, and tells the user how the reading went."""

import asyncio
from argparse import Namespace
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from k2tui.account.catalogue import Catalogue, Target
from k2tui.account.source import ReplayCost, source_of
from k2tui.api import MAX_BATCH_RECORDS
from k2tui.capture import Capture, DiskCap
from k2tui.cli import options, stdout
from k2tui.cli.inputs import FileInput, ScanInput, StreamInput, copy_pipe, file_inputs, time_held
from k2tui.cli.progress import ProgressLine, closing_line
from k2tui.errors import K2tuiError, UsageError
from k2tui.filters import EVERYTHING, Filter
from k2tui.model import Decoding, Gap, Window
from k2tui.query import CapturedStream, Query, Reach, Workers
from k2tui.query.arrivals import FilterStage, FullOffload, Offload, Pack
from k2tui.query.base import A, PartialAnswer, named_caveats, time_span, unsearched_note
from k2tui.query.formats import LineFormat, Printed, cut_cells_note
from k2tui.query.merge import FanIn, Liveness, Put, merged_by_time
from k2tui.query.no_matches import SampleSearched, UntilMatch, why_no_matches
from k2tui.query.pool import usable_cores
from k2tui.reading import THE_LIMIT, MemoryBudget, Phase, Plan, Progress, Reader, Source, Tuning
from k2tui.temporary import TempResources
from k2tui.units import is_time_of_day, iso, now_ms, plural

_COST_SECONDS = 2  # the longest that a replay waits to be told its price
_PATIENT_RECORDS = 200  # a tail that has matched none of so many says what may be wrong with its filter


class Scan:
    """One reading of a command's input: make it, open it, ask it one thing, and `finish`.

    Make it before anything is created, since it may refuse the options.
    `filter` and `window` are final once it is open, when K2's clock or the files' times are known.
    """

    def __init__(
        self,
        args: Namespace,
        *,
        follow: bool = False,
        limit: int | None = None,
        timeout_ms: int | None = None,
        workers: Workers | None = None,  # the command's own, which then parse its files
    ) -> None:
        self._args = args
        self._resolve_times(now_ms())
        self.decoding = options.decoding(args)
        self.progress_line = ProgressLine()
        self.searched = self.matched = self.unsearched = 0
        self.now_ms: Callable[[], int] = lambda: 0  # K2's clock; files have none
        self._plan = Plan(replay=not follow or args.since is not None, follow=follow, skip=not args.no_skip)
        self._inputs: Sequence[ScanInput] = []
        self._files: list[FileInput] = []  # the same, if they are files
        self._offload = Offload()
        self._workers = workers
        self._limit = limit
        self._limit_key: int | None = None  # the time of the last record that the limit let through
        self._deadline = timeout_ms and asyncio.get_running_loop().time() + timeout_ms / 1000
        self._has_timed_out = False
        self._sampler = SampleSearched()
        self._sampled = self._sampler.answer(())
        self._has_said_why = False

    # Opening

    @asynccontextmanager
    async def opened(self, names: Sequence[str] = ()) -> AsyncIterator[TempResources]:
        """Opens the files or streams that the options give, or else the streams `names`."""
        args = self._args
        if args.file and (args.streams or args.all_streams):
            raise UsageError(
                "--file cannot be used with -s or --all-streams.",
                "To take one stream from a file, add -f stream:NAME.",
            )
        async with options.resources() as resources, AsyncExitStack() as stack:
            try:
                async with asyncio.timeout_at(self._deadline):
                    if args.file:
                        await self.open_files(resources, args.file)
                    else:
                        catalogue = await stack.enter_async_context(options.catalogue(args))
                        await self.open_streams(catalogue, resources, await self._targets(catalogue, names))
            except TimeoutError:
                raise K2tuiError("--timeout passed before reading could begin.", "Give it longer.") from None
            yield resources

    async def open_streams(
        self, catalogue: Catalogue, resources: TempResources, targets: list[Target]
    ) -> None:
        if self.window & self.filter.window != Window():
            self._resolve_times(await catalogue.now_ms(targets[0]))
        if self.progress_line.is_watched and self._plan.replay:
            await self._say_cost(catalogue, targets)
        self.now_ms, memory = catalogue.clock.now_ms, MemoryBudget()
        self._inputs = [
            StreamInput(
                target.name,
                self._offload,
                partial(self._make_reader, source_of(catalogue, resources, target), memory),
                partial(self._say_gap, target.name),
            )
            for target in targets
        ]

    async def open_files(
        self, resources: TempResources, paths: Sequence[Path], *, saved_only: bool = False
    ) -> None:
        """With `saved_only`, each must hold saved records of one stream."""
        paths, copies = list(dict.fromkeys(paths)), {}
        offload = FullOffload(self._workers) if self._workers else Offload(max(usable_cores() - 1, 1))
        self._offload = offload
        times = filter(None, (self._args.since, self._args.until))
        if self.filter.has_time_of_day or any(map(is_time_of_day, times)):
            # That means the last such time that the files hold, so they are read twice.
            pipes = [path for path in paths if not path.is_file()]
            copies = {pipe: await copy_pipe(pipe, resources.scratch() / "input") for pipe in pipes}
            self._resolve_times(
                now_ms(), await time_held([copies.get(each, each) for each in paths], offload)
            )
        self._inputs = self._files = await file_inputs(paths, offload, copies, saved_only=saved_only)

    def _resolve_times(self, now: int, held: Window | None = None) -> None:
        self.filter = options.record_filter(self._args, now, held)
        self.window = options.window(self._args, now, held)

    async def _targets(self, catalogue: Catalogue, names: Sequence[str]) -> list[Target]:
        if not self._args.all_streams:
            return await catalogue.resolve_many(self._args.streams or names)
        if targets := await catalogue.all_targets():
            return targets
        raise K2tuiError("The account has no streams.", "Check --account, or create one.")

    def _make_reader(self, source: Source, memory: MemoryBudget, sink: Any, window: Window) -> Reader:
        tuning = None
        if self._limit and self.filter.is_empty and window == Window():
            tuning = Tuning(batch_records=min(self._limit, MAX_BATCH_RECORDS))  # every record counts
        return Reader(source, replace(self._plan, window=window), sink, tuning, memory)

    # Asking

    @property
    def names_streams(self) -> bool:
        """Whether output should say which stream each record is from."""
        return (
            self._is_merged or self._args.all_streams or any(each.file.names_streams for each in self._files)
        )

    async def answer(self, query: Query[A]) -> A:
        """Returns the answer for all the input, or for as much as it took to reach the limit."""
        total = query.answer(())

        async def merge(part: A) -> None:
            nonlocal total
            total = query.merge(total, part)

        await stdout.while_open(self.each(query, merge, ordered=bool(self._limit)))
        return total

    async def each(
        self, query: Query[A], take: Callable[[A], Awaitable[None]], *, ordered: bool = True
    ) -> None:
        """Gives `take` each partial answer. Each input's come in log order, unless that is not needed."""
        producers = [partial(self._read, each, query, self.filter, ordered=ordered) for each in self._inputs]
        async with self._reading(), FanIn[PartialAnswer[A]](producers) as arrivals:
            while arrivals.open and self.matched != self._limit:
                index, part = await arrivals.get()
                if part:
                    await take(part.answer)
                    self.matched += self._within_limit(part.matched)
                    arrivals.release(index)

    async def print(self, form: LineFormat) -> None:
        """Prints the matches as lines, merged by time."""

        async def produce(source: ScanInput, put: Put[list[Printed]]) -> None:
            await self._read(source, form, self.filter, lambda part: put(part.answer))

        names = [each.name for each in self._inputs] if self.names_streams else []
        form = form.for_streams(names, keyed=self._is_merged or bool(self._limit))
        producers = [partial(produce, each) for each in self._inputs]
        merged = merged_by_time(producers, form, self._liveness if self._plan.follow else None)
        cut = 0
        async with self._reading(), aclosing(merged):
            await self._write([form.heading()])
            async for parts in merged:
                await self._write([self._count_lines(part, form) for part in parts])
                cut += sum(part.cut for part in parts)
                del parts  # or a batch's lines would be kept until the next has come
                if self.matched == self._limit:
                    break
        if cut:
            self.progress_line.say(cut_cells_note(cut))

    @asynccontextmanager
    async def captured(self, names: Sequence[str] = ()) -> AsyncIterator[list[CapturedStream]]:
        """Opens the input, and reads its window, unfiltered, into a capture for each stream."""
        streams: dict[str, CapturedStream] = {}

        def open_stream(source: ScanInput, name: str) -> CapturedStream:
            if name not in streams:
                capture = Capture(resources.scratch(), cap)
                streams[name] = CapturedStream(capture, name, self.decoding, source.snapshot)
                stack.callback(streams[name].close)
            return streams[name]

        async def fill(source: ScanInput, _: Put[None]) -> None:
            async with turn:
                read = partial(self._read, source, Pack(), EVERYTHING)
                await source.capture(read, partial(open_stream, source))

        async with self.opened(names) as resources, AsyncExitStack() as stack:
            cap = DiskCap(options.settings(self._args, saved_token=False).capture_limit)
            turn = asyncio.Lock() if self._files else nullcontext()  # two files may hold one stream's records
            async with self._reading(), FanIn([partial(fill, each) for each in self._inputs]) as filling:
                while filling.open:
                    await filling.get()
                self.matched = self.searched
            for stream in streams.values() if self.decoding != Decoding() else ():
                stream.decoding = self.decoding  # in place of a file's own
            yield list(streams.values())

    async def _read(
        self,
        source: ScanInput,
        query: Query[A],
        wanted: Filter,
        put: Put[PartialAnswer[A]],
        *,
        ordered: bool = True,
    ) -> None:
        """Reads one input until its end or the timeout. Of several, one that fails does not stop the rest."""

        async def count(part: PartialAnswer[Any]) -> None:
            self.searched += part.searched
            self.unsearched += part.unsearched
            if not wanted.is_empty:
                part.answer, searched = part.answer
                self._sampler.merge(self._sampled, searched)
                if self._plan.follow and self.searched >= _PATIENT_RECORDS and self._sampled.sample.threshold:
                    self._say_why_no_matches()
            await put(part)

        window = self.window if query.reach is Reach.ALL else self.window & self.filter.window
        watched: Query[Any] = query if wanted.is_empty else UntilMatch(query, self._sampler)
        stage = FilterStage(watched, wanted, source.name, self.decoding, window=window)
        try:
            async with asyncio.timeout_at(self._deadline):
                await source.read(stage, count, ordered=ordered)
        except TimeoutError:
            self._has_timed_out = True
        except K2tuiError as error:
            source.error = error
            if not self._is_merged:
                raise
            self.progress_line.say(str(error) if self._files else f"{source.name}: {error}")
            if not self.searched and all(each.error for each in self._inputs):
                raise K2tuiError("None of them could be read, so there is no answer.") from None

    @property
    def _is_merged(self) -> bool:
        return len(self._inputs) > 1

    def _liveness(self) -> Liveness:
        """A stream that is in trouble counts as live, so that it does not hold up the rest."""
        states = enumerate(each.snapshot() for each in self._inputs)
        live = {n for n, now in states if now.phase is Phase.LIVE or now.trouble or not self._plan.replay}
        return Liveness(live, self.now_ms())

    def _within_limit(self, matches: int) -> int:
        return min(matches, self._limit - self.matched) if self._limit else matches

    def _count_lines(self, part: Printed, form: LineFormat) -> bytes:
        """Counts as matched those of the lines that the limit lets through, and returns them."""
        count = self._within_limit(part.count)
        self.matched += count
        if self._limit and count:
            self._limit_key = part.keys[count - 1]
        return part.data if count == part.count else b"".join(form.split(part.data)[:count])

    async def _write(self, pieces: list[bytes]) -> None:
        if any(pieces):
            with self.progress_line.hidden():
                await stdout.write(*pieces)

    # Telling the user

    @property
    def shortfall(self) -> str:
        """Says what the answer may lack. It is empty only if all that was asked for was read."""
        was_cut_on_purpose = self.matched == self._limit or self._plan.follow
        lacks = []
        for each in self._inputs:
            progress = each.snapshot()
            if each.error or was_cut_on_purpose:
                progress = replace(progress, phase=Phase.FAILED if each.error else Phase.FINISHED)
            lacks.append((each.name, [progress.shortfall]))
        return " ".join(named_caveats(lacks))

    def finish(self) -> None:
        """Raises the error that gives a command exit status 1, if its answer may be incomplete."""
        if self.shortfall and (not self._plan.follow or any(each.error for each in self._inputs)):
            if self._has_timed_out:
                raise K2tuiError(self.shortfall, "--timeout ended it. Give it longer.")
            raise K2tuiError(self.shortfall, "Run it again for an exact result.")
        if self._has_timed_out and (behind := self._snapshot().shortfall):
            self.progress_line.say(behind)  # a tail that had not caught up

    def _snapshot(self) -> Progress:
        return Progress.total([each.snapshot() for each in self._inputs])

    @asynccontextmanager
    async def _reading(self) -> AsyncIterator[None]:
        """Shows the progress meanwhile, and at the end says what the user must know of the reading."""
        title = plural(len(self._inputs), "stream") if self._is_merged else self._inputs[0].name
        try:
            with self.progress_line.following(title, self._snapshot):
                async with self._offload:
                    yield
        finally:
            self._say_caveats()
            self._say_what_was_read()
        if not self.matched and not self.shortfall:
            self._say_why_no_matches()

    async def _say_cost(self, catalogue: Catalogue, targets: list[Target]) -> None:
        with suppress(TimeoutError):
            if cost := await asyncio.wait_for(ReplayCost.of(catalogue, targets), _COST_SECONDS):
                plan = replace(self._plan, window=self.window & self.filter.window)
                self.progress_line.say(cost.describe(plan))

    def _say_gap(self, name: str, gap: Gap) -> None:
        where = "here" if gap.after_ms is None else f"after {iso(gap.after_ms)}"
        heading = f"Gap in {name}" if self._is_merged else "Gap"
        self.progress_line.say(f"{heading}: {gap.reason}. Records may be missing or repeated {where}.")

    def _say_caveats(self) -> None:
        if self.unsearched:
            self.progress_line.say(unsearched_note(self.unsearched))
        if untimed := sum(each.untimed for each in self._files):
            self.progress_line.say(f"The window leaves out {plural(untimed, 'record')} with no time.")
        for caveat in named_caveats([(each.name, each.caveats) for each in self._files]):
            self.progress_line.say(caveat)

    def _say_what_was_read(self) -> None:
        progress = self._snapshot()
        if self.matched == self._limit:
            until = Window(None, None if self._limit_key is None else self._limit_key + 1)
            covered = progress.covered and progress.covered & until
            progress = replace(progress, ending=THE_LIMIT, covered=covered)
        if self.progress_line.is_watched and (progress.records or not progress.error):
            self.progress_line.say(closing_line(progress, self.matched))

    def _say_why_no_matches(self) -> None:
        if self._has_said_why or (self._plan.follow and not self.searched):
            return
        self._has_said_why = True
        if held := time_span(time for each in self._files for time in each.span):
            self._sampled.times = held  # with the records outside the window
        wanted = replace(self.filter, window=self.window & self.filter.window)
        if reasons := "\n".join(why_no_matches(wanted, self._sampled)):
            self.progress_line.say(f"No matches{' so far' if self._plan.follow else ''}. {reasons}")
