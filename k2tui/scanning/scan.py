"""Reads a request's streams or files once, and runs its filter and one query as the records arrive."""

import asyncio
import os
from collections import defaultdict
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
from k2tui.capture.saved import with_caveats
from k2tui.capture.time_fields import USUAL_TIMES
from k2tui.capture.visible import visible_text
from k2tui.config import Paths, Settings, load_settings
from k2tui.errors import IncompleteRead, K2tuiError, UsageError
from k2tui.filters import EVERYTHING, Filter
from k2tui.model import Gap, Window
from k2tui.query import CapturedStream, Query, Reach, Selection, Workers
from k2tui.query.arrivals import ONLY_PACK, FilterStage, FullOffload, Offload, Preparation
from k2tui.query.base import A, PartialAnswer, named_caveats, time_span, unsearched_note
from k2tui.query.content_report import ContentReport
from k2tui.query.export import count_masked
from k2tui.query.formats import LineFormat, Printed, SavedLines, cut_cells_note
from k2tui.query.merge import FanIn, Liveness, Put, merged_by_time
from k2tui.query.no_matches import SampleSearched, UntilMatch, no_matches_note, why_no_matches
from k2tui.reading import THE_LIMIT, MemoryBudget, Phase, Plan, Progress, Reader, Source, Tuning
from k2tui.scanning.cutoff import Cutoff
from k2tui.scanning.inputs import (
    FileInput,
    ScanInput,
    StreamInput,
    copy_pipe,
    file_inputs,
    file_offload,
    time_held,
)
from k2tui.scanning.listener import ScanListener
from k2tui.scanning.request import ScanRequest
from k2tui.temporary import TempResources
from k2tui.units import is_time_of_day, iso, now_ms, plural

_COST_SECONDS = 2  # the longest that a replay waits to be told its price
_PATIENT_RECORDS = 200  # a tail that has matched none of so many says what may be wrong with its filter


class Scan:
    """One reading of a request: make it, open it, ask it one thing, and `finish`.

    Make it before anything is created, since it may refuse the request.
    `filter` and `window` are final once it is open, when K2's clock or the files' times are known.
    """

    def __init__(self, request: ScanRequest, listener: ScanListener, workers: Workers | None = None) -> None:
        """`workers` is a pool that the caller has anyway. If it is given, it also parses the files."""
        self.request = request
        self.listener = listener
        self.searched = self.matched = self.unsearched = 0
        self.content = ContentReport()
        self.no_matches = ""  # why nothing matched, if that is known
        self.filter_notes: list[str] = []  # on terms that probably do not mean what was intended
        self.now_ms: Callable[[], int] = lambda: 0  # K2's clock; files have none
        self.file_span: Window | None = None  # the time that the files cover, if a time of day needed it
        self.scratch: Callable[[], Path]  # makes a folder that is deleted when the scan is closed
        self.inputs: Sequence[ScanInput] = []
        self._files: list[FileInput] = []  # the same, if they are files
        self._resolve_times(now_ms())
        is_replay = not request.follow or request.since is not None
        self._plan = Plan(replay=is_replay, follow=request.follow, skip=request.skip)
        self._offload = Offload()
        self._workers = workers
        self._limit = request.limit
        self._limit_key: int | None = None  # the time of the last record that the limit let through
        self._cutoff = Cutoff(request.timeout_ms, request.max_read, self.snapshot)
        self._sampler = SampleSearched(self.filter)
        self._sampled = self._sampler.answer(())
        self._has_said_why = False
        self._is_capturing = False

    # Opening

    def settings(self, *, saved_token: bool = True) -> Settings:
        flags, wait = self.request.connection, self.listener.token_wait()
        return load_settings(flags, os.environ, Paths.default(), saved_token=saved_token, wait=wait)

    @asynccontextmanager
    async def opened(self, names: Sequence[str] = ()) -> AsyncIterator[TempResources]:
        """Opens the files or streams that the request gives, or else the streams `names`."""
        request = self.request
        if request.files and (request.streams or request.all_streams):
            raise UsageError(
                "--file cannot be used with -s or --all-streams.",
                "To take one stream from a file, add -f stream:NAME.",
            )
        if not request.files and request.file_times != USUAL_TIMES:
            raise UsageError(
                "--time-field and --time-zone are for log files.",
                "Leave them out: a stream's records have the times that K2 gave them.",
            )
        paths, say = Paths.default(), self.listener.say
        async with TempResources(paths.journal, paths.captures, say) as resources, AsyncExitStack() as stack:
            self.scratch = resources.scratch
            try:
                async with asyncio.timeout_at(self._cutoff.deadline):
                    if request.files:
                        await self.open_files(resources, request.files)
                    else:
                        catalogue = await stack.enter_async_context(Catalogue(self.settings(), on_notice=say))
                        await self.open_streams(catalogue, resources, await self._targets(catalogue, names))
            except TimeoutError:
                raise K2tuiError("--timeout passed before reading could begin.", "Give it longer.") from None
            yield resources

    async def open_streams(
        self, catalogue: Catalogue, resources: TempResources, targets: list[Target]
    ) -> None:
        if self.window & self.filter.window != Window():
            self._resolve_times(await catalogue.now_ms(targets[0]))
        if self.listener.shows_cost and self._plan.replay:
            await self._say_cost(catalogue, targets)
        self.now_ms = catalogue.clock.now_ms
        memory = MemoryBudget()
        self.inputs = [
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
        paths = list(dict.fromkeys(paths))
        if self._workers:
            self._offload = FullOffload(self._workers)
        else:
            self._offload = file_offload(paths, may_stop_early=bool(self._limit))
        copies: dict[Path, Path] = {}
        rules = self.request.file_times
        times = filter(None, (self.request.since, self.request.until))
        if self.filter.has_time_of_day or any(map(is_time_of_day, times)):
            # A time of day means the last such time that the files hold, so they are read twice.
            pipes = [path for path in paths if not path.is_file()]
            copies = {pipe: await copy_pipe(pipe, resources.scratch() / "input") for pipe in pipes}
            self.file_span = await time_held([copies.get(path, path) for path in paths], self._offload, rules)
            self._resolve_times(now_ms())
        self.inputs = self._files = await file_inputs(
            paths, self._offload, copies, rules, saved_only=saved_only
        )

    def _resolve_times(self, now: int) -> None:
        self.filter = self.request.filter(now, self.file_span)
        self.window = self.request.window(now, self.file_span)

    async def _targets(self, catalogue: Catalogue, names: Sequence[str]) -> list[Target]:
        if not self.request.all_streams:
            return await catalogue.resolve_many(self.request.streams or names)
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
        if self._is_merged or self.request.all_streams:
            return True
        return any(source.file.names_streams for source in self._files)

    async def answer(self, query: Query[A]) -> A:
        """Returns the answer for all the input, or for as much as it took to reach the limit."""
        total = query.answer(())

        async def merge(part: A) -> None:
            nonlocal total
            total = query.merge(total, part)

        await self.each(query, merge, ordered=bool(self._limit))
        return total

    async def each(
        self, query: Query[A], take: Callable[[A], Awaitable[None]], *, ordered: bool = True
    ) -> None:
        """Gives `take` each partial answer. Each input's come in log order, unless that is not needed."""
        producers = [
            partial(self._read, source, query, self.filter, ordered=ordered) for source in self.inputs
        ]
        async with self._reading(), FanIn[PartialAnswer[A]](producers) as arrivals:
            while arrivals.open and self.matched != self._limit:
                index, part = await arrivals.get()
                if part:
                    await take(part.answer)
                    self.matched += self._within_limit(part.matched)
                    arrivals.release(index)

    async def write_lines(self, form: LineFormat, write: Callable[[list[bytes]], Awaitable[None]]) -> None:
        """Gives `write` the matches as lines, merged by time."""

        async def produce(source: ScanInput, put: Put[list[Printed]]) -> None:
            await self._read(source, form, self.filter, lambda part: put(part.answer))

        names = [source.name for source in self.inputs] if self.names_streams else []
        form = form.for_streams(names, keyed=self._is_merged or bool(self._limit))
        producers = [partial(produce, source) for source in self.inputs]
        if self._plan.follow:
            merged = merged_by_time(producers, form, self._liveness)
        else:
            merged = merged_by_time(producers, form)
        cut = 0
        async with self._reading(), aclosing(merged):
            await write([form.heading()])
            async for parts in merged:
                lines = [self._count_lines(part, form) for part in parts]
                if isinstance(form, SavedLines):
                    lines = self._with_saved_caveats(lines)
                await write(lines)
                cut += sum(part.cut for part in parts)
                del parts, lines  # or a batch's lines would be kept until the next has come
                if self.matched == self._limit:
                    break
        if cut:
            self.listener.say(cut_cells_note(cut))

    @asynccontextmanager
    async def captured(
        self, names: Sequence[str] = (), preparation: Preparation = ONLY_PACK
    ) -> AsyncIterator[list[CapturedStream]]:
        """Opens the input, and reads its window, unfiltered, into a capture for each stream."""
        streams: dict[str, CapturedStream] = {}
        self._is_capturing = True

        def open_stream(source: ScanInput, name: str) -> CapturedStream:
            if name not in streams:
                capture = Capture(resources.scratch(), cap)
                streams[name] = CapturedStream(capture, name, self.request.decoding, source.snapshot)
                stack.callback(streams[name].close)
            return streams[name]

        async def fill(source: ScanInput, _: Put[None]) -> None:
            async with turn:
                read = partial(self._read, source, preparation.pack, EVERYTHING)
                await source.capture(read, partial(open_stream, source), preparation.keep)

        async with self.opened(names) as resources, AsyncExitStack() as stack:
            cap = DiskCap(self.settings(saved_token=False).capture_limit)
            turn = asyncio.Lock() if self._files else nullcontext()  # two files may hold one stream's records
            async with self._reading(), FanIn([partial(fill, source) for source in self.inputs]) as filling:
                while filling.open:
                    await filling.get()
                self.matched = self.searched
            for stream in streams.values():
                stream.decoding = self.request.decoding.over(stream.decoding)  # a file may have its own
            if self._workers and (masking := self.request.decoding.masking):
                # This also fills the cache of masked blocks, so the first question need not mask them again.
                self.content = await count_masked(list(streams.values()), self._workers, Selection(), masking)
                for sentence in self.content.sentences():
                    self.listener.say(sentence)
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
        """Reads one input until its end or the cutoff. Of several, one that fails does not stop the rest."""

        async def count(part: PartialAnswer[Any]) -> None:
            self.searched += part.searched
            self.unsearched += part.unsearched
            self.content.merge(part.content)
            if not wanted.is_empty:
                part.answer, searched = part.answer
                self._sampler.merge(self._sampled, searched)
                if self._plan.follow:
                    self._say_filter_notes()
                if self._plan.follow and self.searched >= _PATIENT_RECORDS and self._sampled.sample.threshold:
                    self._say_why_no_matches()
            await put(part)

        window = self.window
        if query.reach is not Reach.ALL:
            window &= self.filter.window
        watched: Query[Any] = query
        if not wanted.is_empty:
            watched = UntilMatch(query, self._sampler)
        stage = FilterStage(watched, wanted, source.name, self.request.decoding, window=window)
        try:
            async with self._cutoff.guard():
                await source.read(stage, count, ordered=ordered)
        except K2tuiError as error:
            source.error = error
            if not self._is_merged:
                raise
            self._say_failure(source, error)
            if not self.searched and all(other.error for other in self.inputs):
                raise K2tuiError("None of them could be read, so there is no answer.") from None

    @property
    def _is_merged(self) -> bool:
        return len(self.inputs) > 1

    def _liveness(self) -> Liveness:
        """A stream that is in trouble counts as live, so that it does not hold up the rest."""
        live = set()
        for index, source in enumerate(self.inputs):
            progress = source.snapshot()
            if progress.phase is Phase.LIVE or progress.trouble or not self._plan.replay:
                live.add(index)
        return Liveness(live, self.now_ms())

    def _within_limit(self, matches: int) -> int:
        if not self._limit:
            return matches
        return min(matches, self._limit - self.matched)

    def _count_lines(self, part: Printed, form: LineFormat) -> bytes:
        """Counts as matched those of the lines that the limit lets through, and returns them."""
        count = self._within_limit(part.count)
        self.matched += count
        if self._limit and count:
            self._limit_key = part.keys[count - 1]
        if count == part.count:
            return part.data
        return b"".join(form.split(part.data)[:count])

    def _with_saved_caveats(self, lines: list[bytes]) -> list[bytes]:
        """Passes on what the files say that they lack, or the printed lines would seem complete."""
        if not any(lines):
            return lines
        masking = self.request.decoding.masking  # a caveat may quote a filter
        caveats = defaultdict[str, list[str]](list)  # by stream
        for source in self._files:
            for name, caveat in source.take_saved_caveats():
                caveats[name].append(visible_text(caveat, masking))
        if not caveats:
            return lines
        return [with_caveats(b"".join(lines), caveats)]

    # Telling the user

    @property
    def shortfall(self) -> str:
        """Says what the answer may lack. It is empty only if all that was asked for was read."""
        was_cut_on_purpose = self.matched == self._limit or self._plan.follow
        shortfalls = []
        for source in self.inputs:
            progress = source.snapshot()
            if source.error:
                progress = replace(progress, phase=Phase.FAILED)
            elif was_cut_on_purpose:
                progress = replace(progress, phase=Phase.FINISHED)
            shortfalls.append((source.name, [progress.shortfall]))
        return " ".join(named_caveats(shortfalls))

    @property
    def caveats(self) -> list[str]:
        """Sentences on what the files or the window leave out, and on an end that rests on silence."""
        caveats = []
        if untimed := sum(source.untimed for source in self._files):
            caveats.append(f"The window leaves out {plural(untimed, 'record')} with no time.")
        caveats += named_caveats([(source.name, source.caveats) for source in self._files])
        caveats += named_caveats([(source.name, [source.snapshot().caveat]) for source in self.inputs])
        masking = self.request.decoding.masking  # a caveat may quote a filter
        return [visible_text(caveat, masking) for caveat in caveats]

    def finish(self) -> None:
        """Raises IncompleteRead if the answer may lack records."""
        has_failed = any(source.error for source in self.inputs)
        if self.shortfall and (has_failed or not self._plan.follow):
            raise IncompleteRead(self.shortfall, self._cutoff.advice or "Run it again for an exact result.")
        if self._cutoff.advice and (behind := self.snapshot().shortfall):
            self.listener.say(behind)  # a tail that had not caught up

    def snapshot(self) -> Progress:
        return Progress.total([source.snapshot() for source in self.inputs])

    @asynccontextmanager
    async def _reading(self) -> AsyncIterator[None]:
        """Reports the progress meanwhile, and at the end says what the user must know of the reading."""
        title = self.inputs[0].name
        if self._is_merged:
            title = plural(len(self.inputs), "stream")
        try:
            with self.listener.following(title, self.snapshot):
                async with self._offload, self._cutoff:
                    yield
        finally:
            if self.unsearched:
                self.listener.say(unsearched_note(self.unsearched))
            for caveat in (*self.content.sentences(), *self.caveats):
                self.listener.say(caveat)
            self._say_filter_notes()
            self._report_end()
        if not self.matched and not self.shortfall:
            self._say_why_no_matches()

    async def _say_cost(self, catalogue: Catalogue, targets: list[Target]) -> None:
        with suppress(TimeoutError):
            if cost := await asyncio.wait_for(ReplayCost.of(catalogue, targets), _COST_SECONDS):
                plan = replace(self._plan, window=self.window & self.filter.window)
                self.listener.say(cost.describe(plan))

    def _say_failure(self, source: ScanInput, error: K2tuiError) -> None:
        if self._files:
            self.listener.say(str(error))  # it names the file
        else:
            self.listener.say(f"{source.name}: {error}")

    def _say_gap(self, name: str, gap: Gap) -> None:
        where = "here"
        if gap.after_ms is not None:
            where = f"after {iso(gap.after_ms)}"
        heading = "Gap"
        if self._is_merged:
            heading = f"Gap in {name}"
        self.listener.say(f"{heading}: {gap.reason}. Records may be missing or repeated {where}.")

    def _report_end(self) -> None:
        progress = self.snapshot()
        if self.matched == self._limit:
            covered = progress.covered
            if covered and self._limit_key is not None:
                covered &= Window(None, self._limit_key + 1)
            progress = replace(progress, ending=THE_LIMIT, covered=covered)
        self.listener.read_ended(progress, None if self._is_capturing else self.matched)

    def _say_filter_notes(self) -> None:
        for note in self._sampled.doubts.notes:
            if note not in self.filter_notes:
                self.filter_notes.append(note)
                self.listener.say(note)

    def _say_why_no_matches(self) -> None:
        if self._has_said_why or (self._plan.follow and not self.searched):
            return
        self._has_said_why = True
        if file_span := time_span(time for source in self._files for time in source.span):
            self._sampled.times = file_span  # with the records outside the window
        wanted = replace(self.filter, window=self.window & self.filter.window)
        if reasons := why_no_matches(wanted, self._sampled):
            self.no_matches = no_matches_note(reasons, so_far=self._plan.follow)
            self.listener.say(self.no_matches)
