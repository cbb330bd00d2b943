"""Answers an agent's calls, from captures that last as long as the server does."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, NamedTuple, Self

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from k2tui.account.catalogue import Catalogue, Target
from k2tui.account.health import HealthRow
from k2tui.account.lag import LagMonitor
from k2tui.account.monitor import HealthMonitor, watched_targets
from k2tui.agents.replies import ToolReply, with_instants
from k2tui.agents.tools import (
    TOOLS,
    ChangesArguments,
    FollowArguments,
    RecordsArguments,
    SqlArguments,
    StreamArguments,
    WindowArguments,
)
from k2tui.config import Paths, Settings
from k2tui.errors import ServiceError, SqlError, UsageError
from k2tui.filters import Filter, ast
from k2tui.filters.pseudonyms import with_pseudonyms
from k2tui.masking import mask_text
from k2tui.model import Window
from k2tui.printable import with_pointer
from k2tui.query import CapturedStream, Workers
from k2tui.query.sql.ask import ask_sql
from k2tui.query.sql.database import SqlDatabase
from k2tui.query.sql.tables import ALL_RECORDS, MATCHES
from k2tui.query.trails.follower import check_value
from k2tui.questions import QUESTIONS
from k2tui.questions.answer import Answer
from k2tui.questions.base import NOT_SHOWN, Question
from k2tui.questions.changes import USUAL_SINCE, ChangesQuestion
from k2tui.questions.follow import no_trail_note, trail_ids
from k2tui.questions.records import RecordsQuestion
from k2tui.reading import Progress
from k2tui.reading.progress import unless_empty
from k2tui.scanning.cutoff import DEFAULT_MAX_READ
from k2tui.scanning.held import HeldRecords
from k2tui.scanning.kept_streams import Fetched, KeptStreams
from k2tui.scanning.request import ScanRequest
from k2tui.temporary import TempResources
from k2tui.units import format_price, format_size, iso, parse_duration, plural

_RELIST_SECONDS = 60  # the control plane allows few requests, so the list of streams is reused for so long
_REAL_VALUE = (
    "This holds what looks like a secret or personal data, which is masked in the records and so is not "
    "found. Use its pseudonym, from a record that you find by another field."
)


class _Asked(NamedTuple):
    """The streams, the time and the filter of one call."""

    targets: list[Target]
    window: Window
    filter: Filter


class _Connection(NamedTuple):
    catalogue: Catalogue
    kept: KeptStreams
    database: SqlDatabase


class AgentSession:
    """`request` has the server's own options: the default streams, the decoding and the limit on reading.

    `load_settings` is first called by a tool, so that the agent gets its error and can tell the user.
    """

    def __init__(
        self, request: ScanRequest, load_settings: Callable[[], Settings], say: Callable[[str], None]
    ) -> None:
        # An agent must not learn real values: by testing guesses, or from the user's named filters.
        self._request = replace(request, pseudonymises_filters=False, named_filters=dict)
        self._max_read = DEFAULT_MAX_READ if request.max_read is None else request.max_read
        self._load_settings = load_settings
        self._say = say
        self._closing = AsyncExitStack()
        self._connection: _Connection | None = None
        self._listing = asyncio.Lock()
        self._listed: dict[str, Target] = {}  # by the name in lower case
        self._default_targets: list[Target] = []
        self._relist_at = 0.0

    async def __aenter__(self) -> Self:
        paths = Paths.default()
        resources = TempResources(paths.journal, paths.captures, self._say)
        self._resources = await self._closing.enter_async_context(resources)
        self._workers = await self._closing.enter_async_context(Workers(patience=None))
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._closing.aclose()

    @property
    def is_masked(self) -> bool:
        return self._request.decoding.masking is not None

    @property
    def progress(self) -> Progress | None:
        """That of the read that is going on, if one is."""
        if self._connection is None:
            return None
        return self._connection.kept.progress

    async def call(self, tool: str, given: dict[str, Any]) -> ToolReply:
        if tool not in TOOLS:
            raise UsageError("There is no such tool.", f"There are: {', '.join(TOOLS)}.")
        arguments = TOOLS[tool].parse(given)
        match arguments:
            case SqlArguments():
                reply = await self._sql(arguments)
            case FollowArguments():
                reply = await self._follow(arguments)
            case ChangesArguments():
                reply = await self._changes(arguments)
            case RecordsArguments():
                reply = await self._records(arguments)
            case WindowArguments():
                field, limit = getattr(arguments, "field", None), getattr(arguments, "limit", None)
                reply = await self._ask(QUESTIONS[tool].create(field, limit=limit), arguments)
            case _:
                return await self._status(arguments)
        if self._holds_real_value(arguments):
            reply.caveats.insert(0, _REAL_VALUE)
            reply.complete = False
        return reply

    # The tools

    async def _status(self, arguments: StreamArguments) -> ToolReply:
        catalogue = (await self._connect()).catalogue
        targets = await self._targets(arguments.streams)
        monitor = HealthMonitor(catalogue, self._resources, LagMonitor(catalogue, serves_reads=True))
        monitor.lag.watch(targets, None, trends=True)
        await monitor.measure()
        health = monitor.snapshot()
        views = [stream.view for stream in health.streams.values()]
        return ToolReply(
            summary=plural(len(targets), "stream"),
            rows=[_status_row(row) for row in health.rows()],
            complete=not any(view.problem or view.lag_problem for view in views),
            caveats=list(health.notes),
            details={"covers": [{"streams": _names(targets), "at": iso(catalogue.clock.now_ms())}]},
        )

    async def _ask(self, question: Question[Any], arguments: WindowArguments) -> ToolReply:
        asked = await self._resolve(arguments)
        question.check(asked.filter)
        async with self._held(asked.targets, asked.window) as (held, fetched):
            answer = await held.ask(question, asked.filter)
            return self._with_read(_answer_reply(answer), fetched, asked.window)

    async def _records(self, arguments: RecordsArguments) -> ToolReply:
        question = RecordsQuestion(limit=arguments.limit, newest=arguments.which == "newest")
        reply = await self._ask(question, arguments)
        return replace(reply, keeps_last=question.newest, complete=reply.complete and not reply.left_out)

    async def _changes(self, arguments: ChangesArguments) -> ToolReply:
        asked = await self._resolve(arguments)
        question = ChangesQuestion(window=asked.window, limit=arguments.limit)
        read_window = asked.window
        if arguments.vs:
            vs_ms = parse_duration(arguments.vs)
            now_ms = (await self._connect()).catalogue.clock.now_ms()
            window = asked.window & Window(None, now_ms)
            question = ChangesQuestion(window=window, vs_ms=vs_ms, limit=arguments.limit)
            read_window = Window((window.since_ms or 0) - vs_ms, asked.window.until_ms)
        question.check(asked.filter)
        async with self._held(asked.targets, read_window) as (held, fetched):
            answer = await held.ask(question, asked.filter)
            return self._with_read(_answer_reply(answer), fetched, read_window)

    async def _follow(self, arguments: FollowArguments) -> ToolReply:
        value = str(arguments.value)
        check_value(value)
        asked = await self._resolve(arguments)
        async with self._held(asked.targets, asked.window) as (held, fetched):
            trail = await held.trail(value, asked.window)
            answer = await held.ask(RecordsQuestion(limit=arguments.limit), trail.within(Window()))
            reply = self._with_read(_answer_reply(answer), fetched, asked.window)
        ids = trail_ids(trail)
        reply.summary = f"{answer.summary}. {ids.summary}"
        if not answer.rows:
            reply.summary = no_trail_note(trail)
        reply.caveats += ids.caveats
        reply.complete = reply.complete and ids.complete and not answer.is_cut
        known_ids = [{name: cell for name, cell in row.items() if cell is not None} for row in ids.rows]
        reply.details |= {"filter": trail.filter, "ids": known_ids}
        return reply

    async def _sql(self, arguments: SqlArguments) -> ToolReply:
        database = (await self._connect()).database
        try:
            if not arguments.streams:
                tables = list((await database.read(arguments.query)).tables)
                if not {ALL_RECORDS, MATCHES} & set(map(str.lower, tables)):
                    arguments = replace(arguments, streams=tables)
                if not tables:
                    raise UsageError(
                        "The query names no stream.", "Name one after FROM. `status` lists them."
                    )
            asked = await self._resolve(arguments)
            async with self._held(asked.targets, asked.window) as (held, fetched):
                wanted = held.within_window(asked.filter)
                result = await ask_sql(
                    database, held.streams, arguments.query, wanted, limit=arguments.limit, arrow=False
                )
                rows = msgspec.json.Decoder(dict[str, Raw]).decode_lines(result.json_lines)
                reply = ToolReply(
                    summary=plural(result.total, "row"),
                    rows=rows,
                    complete=result.complete,
                    caveats=result.caveats,
                )
                if len(rows) < result.total:
                    reply.left_out.append(reply.caveats.pop(0))
                return self._with_read(reply, fetched, asked.window & asked.filter.window)
        except SqlError as error:
            if error.span is None:
                raise
            raise SqlError(with_pointer(error.message, arguments.query, *error.span), error.advice) from None

    # What is asked

    async def _connect(self) -> _Connection:
        if self._connection is None:
            settings = replace(self._load_settings(), read_only=True)
            catalogue = await self._closing.enter_async_context(Catalogue(settings, on_notice=self._say))
            database = SqlDatabase(self._resources.scratch, self._workers, runner=self._workers)
            database.clock = catalogue.clock.now_ms
            kept = KeptStreams(
                catalogue,
                self._resources,
                self._workers,
                self._request.decoding,
                self._max_read,
                on_drop=database.forget,
            )
            self._connection = _Connection(catalogue, await self._closing.enter_async_context(kept), database)
        return self._connection

    async def _targets(self, names: Sequence[str]) -> list[Target]:
        catalogue = (await self._connect()).catalogue
        async with self._listing:
            if time.monotonic() > self._relist_at and catalogue.budget.remaining:
                earlier = self._listed, self._default_targets
                self._listed, self._default_targets = {}, []
                self._relist_at = time.monotonic() + _RELIST_SECONDS
                try:
                    return await self._look_up(catalogue, names)
                except ServiceError as error:
                    if not error.retryable:
                        raise
                    # Without the earlier list, the records that are kept could not be asked about.
                    self._listed, self._default_targets = earlier
                    self._relist_at = 0.0
                    if catalogue.budget.remaining:
                        raise
            return await self._look_up(catalogue, names)

    async def _look_up(self, catalogue: Catalogue, names: Sequence[str]) -> list[Target]:
        """Asks the control plane only for the streams that are not listed yet."""
        if not names:
            if not self._default_targets:
                self._default_targets = await watched_targets(catalogue, self._request.streams)
                self._listed |= {target.name.lower(): target for target in self._default_targets}
            return self._default_targets
        for name in names:
            if name.lower() not in self._listed:
                self._listed[name.lower()] = await catalogue.resolve(name)
        targets = [self._listed[name.lower()] for name in names]
        return list({target.id: target for target in targets}.values())

    async def _resolve(self, arguments: WindowArguments) -> _Asked:
        until = None if arguments.until in ("", "now") else arguments.until
        filters = [getattr(arguments, "filter", "")]
        request = replace(self._request, since=arguments.since or None, until=until, filters=filters)
        catalogue = (await self._connect()).catalogue
        named = _streams_in(request.filter(catalogue.clock.now_ms()))
        targets = await self._targets(arguments.streams or named)
        if not targets:
            raise UsageError("The account has no streams.")
        now_ms = await catalogue.now_ms(targets[0])
        wanted = request.filter(now_ms)
        return _Asked(targets, _window(request.window(now_ms), wanted.window, now_ms), wanted)

    def _holds_real_value(self, arguments: WindowArguments) -> bool:
        masking = self._request.decoding.masking
        if masking is None:
            return False
        filter_text = getattr(arguments, "filter", "")
        other_text = str(getattr(arguments, "value", getattr(arguments, "query", "")))
        return (
            with_pseudonyms(filter_text, masking) != filter_text
            or mask_text(other_text, masking) != other_text
        )

    # What was read

    @asynccontextmanager
    async def _held(
        self, targets: list[Target], window: Window
    ) -> AsyncIterator[tuple[HeldRecords, Fetched]]:
        connection = await self._connect()
        async with connection.kept.fetched(targets, window) as fetched:
            held = HeldRecords(fetched.streams, self._workers, self._request, window, names_streams=True)
            yield held, fetched

    def _with_read(self, reply: ToolReply, fetched: Fetched, window: Window) -> ToolReply:
        assert self._connection
        billed = self._connection.kept.billed_bytes
        spent = f"{format_size(billed)} ({format_price(billed)}) of the {format_size(self._max_read)} allowed"
        reply.caveats = [*fetched.notices, *reply.caveats]
        reply.details["covers"] = _coverage(fetched.streams, window)
        reply.details["downloaded"] = f"{plural(fetched.records, 'record')} for this call. So far, {spent}."
        return reply


def _answer_reply(answer: Answer) -> ToolReply:
    left_out = [caveat for caveat in answer.caveats if caveat.startswith(NOT_SHOWN)]
    caveats = [caveat for caveat in answer.caveats if caveat not in left_out]
    if not answer.rows:
        caveats.insert(0, answer.why_empty)
    return ToolReply(
        summary=answer.summary,
        rows=[with_instants(row) for row in answer.rows],
        complete=answer.complete,
        caveats=caveats,
        left_out=left_out,
    )


def _status_row(row: HealthRow) -> dict[str, object]:
    """Returns the row of `status --json` with the table's notes, and without what is unknown or false."""
    figures = row.as_json()
    del figures["measured_ms"]
    figures["notes"] = row.notes or None
    if row.only and row.only.lag and row.only.age.measured_ms is not None:
        figures["oldest_unread_about"] = _to_the_second(row.stream.now_ms - row.only.age.measured_ms)
    if len(row.members) > 1:
        figures["temporary_subscriptions"] = len(row.members)
    return {name: value for name, value in figures.items() if value is not None and value is not False}


def _names(targets: Sequence[Target]) -> list[str]:
    return [target.name for target in targets]


def _streams_in(wanted: Filter) -> list[str]:
    """Returns the stream that every match must be from, so that no other is read or compared with it."""
    terms = [term for term in wanted.conditions if isinstance(term, ast.InStream)]
    return [term.name for term in terms if "*" not in term.name]


def _window(given: Window, in_filter: Window, now_ms: int) -> Window:
    """Returns the time to read: what was given, or else the usual span, widened to the filter's times."""
    usual_ms = parse_duration(USUAL_SINCE)
    since_ms, until_ms = given.since_ms, given.until_ms
    if since_ms is None:
        if until_ms is None and in_filter.until_ms is not None and in_filter.until_ms < now_ms - usual_ms / 2:
            until_ms = in_filter.until_ms
        since_ms = min(until_ms or now_ms, now_ms) - usual_ms
        if in_filter.since_ms is not None:
            since_ms = min(since_ms, in_filter.since_ms)
    window = Window(since_ms, until_ms)
    if since_ms > now_ms:
        raise UsageError(f"`since` ({iso(since_ms)}) is in the future.", f"It is now {iso(now_ms)}.")
    if not unless_empty(window & in_filter):
        raise UsageError(
            "The filter's times are outside `since` and `until`.", "Leave those out, or widen them."
        )
    return window


def _coverage(streams: Sequence[CapturedStream], window: Window) -> list[dict[str, Any]]:
    """Lists the time for which each stream's records were read. Streams with the same time share a row."""
    names_by_time: dict[tuple[str | None, str | None], list[str]] = {}
    for stream in streams:
        covered = stream.covered and unless_empty(stream.covered & window)
        times: tuple[str | None, str | None] = None, None
        if covered:
            times = _to_the_second(covered.since_ms), _to_the_second(covered.until_ms)
        names_by_time.setdefault(times, []).append(stream.name)
    return [
        {"streams": names, "since": since, "until": until} for (since, until), names in names_by_time.items()
    ]


def _to_the_second(time_ms: int | None) -> str | None:
    return None if time_ms is None else f"{iso(time_ms)[:19]}Z"
