"""What a question is: a query, and the step from that query's result to an `Answer`."""

import asyncio
import dataclasses
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import ClassVar, Generic, Self, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from k2tui.filters import EVERYTHING, Field, Filter
from k2tui.model import Gap, Window
from k2tui.query import CapturedStream, Query, Search
from k2tui.query.base import unsearched_note
from k2tui.questions.answer import Answer, AnswerRow
from k2tui.units import plural

QueryResult = TypeVar("QueryResult")

NOT_SHOWN = "Not shown: "

_REFRESH_SECONDS = 0.2
_CAUGHT_UP_SHARE = 0.99  # once an answer has been complete, it stays so while this share is scanned


class StreamCoverage(Struct, frozen=True):
    """How much of one stream or file was read."""

    name: str
    covered: Window | None = None  # the time for which every record was read, apart from the gaps
    gaps: tuple[Gap, ...] = ()
    shortfall: str = ""  # what the read lacks, if anything

    @classmethod
    def of_capture(cls, stream: CapturedStream) -> "StreamCoverage":
        gaps = tuple(stream.capture.gaps.values())
        return cls(stream.name, stream.covered, gaps, " ".join(stream.caveats))


class Scope(Struct, frozen=True, kw_only=True):
    """The records that a question is asked of. The counts are 0 until they have been read."""

    filter: Filter = EVERYTHING
    streams: Sequence[StreamCoverage] = ()
    names_streams: bool = False  # the records come from several streams, or say which theirs is
    has_other_times: bool = True  # the records outside the filter's times can be had at no further cost
    records: int = 0
    matches: int = 0
    unsearched: int = 0  # records that the filter could search only in part
    undecoded_note: str = ""  # why some records could not be decoded
    caveats: Sequence[str] = ()  # sentences on the read, which hold for any question
    is_complete: bool = True  # the read has all the records that were asked for
    share_read: float = 1.0  # the share of them that the query has been through

    @classmethod
    def of_search(cls, search: Search, share_read: float = 1.0) -> "Scope":
        status = search.snapshot()
        caveats = search.caveats
        return cls(
            filter=search.filter,
            streams=[StreamCoverage.of_capture(stream) for stream in search.streams],
            names_streams=len(search.streams) > 1,
            records=status.total,
            matches=status.matches,
            unsearched=status.unsearched,
            undecoded_note=search.content.undecoded_note,
            caveats=[*caveats, *search.filter_notes],
            is_complete=not caveats,
            share_read=share_read,
        )


@dataclass(frozen=True, kw_only=True)
class Question(ABC, Generic[QueryResult]):
    """A question and its parameters. A subclass gives `title`, `query` and `present`."""

    limit: int | None = None  # the most rows; None is the question's own default

    screen_limit: ClassVar[int | None] = None  # the limit in the app, which can scroll
    text_limit: ClassVar[int | None] = None  # the default for a printed table, if it is lower than for JSON
    is_searchable: ClassVar[bool] = False  # in the app, typing searches its rows

    @property
    @abstractmethod
    def title(self) -> str: ...

    @property
    def name(self) -> str:
        """The name that it is registered under, which is that of its module."""
        return type(self).__module__.rpartition(".")[2]

    @property
    def subject(self) -> Field | None:
        """The field that it is about, if it takes one."""
        return getattr(self, "field", None)

    def for_screen(self) -> Self:
        return dataclasses.replace(self, limit=self.limit or self.screen_limit)

    def check(self, wanted: Filter) -> None:
        """Raises UsageError if it cannot be asked with this filter. It is called before anything is read."""

    @abstractmethod
    def query(self, scope: Scope) -> Query[QueryResult]: ...

    @abstractmethod
    def present(self, result: QueryResult, scope: Scope) -> Answer:
        """Returns the query's result as rows, with only the caveats that are particular to this question."""

    def answer(self, result: QueryResult, scope: Scope) -> Answer:
        return with_scope(self.present(result, scope), scope)

    async def answers(self, search: Search) -> AsyncGenerator[Answer]:
        """Yields an early answer and then better ones, also as new records arrive. Use `aclosing`.

        A question whose `present` is too slow to run between two frames overrides this.
        """
        live = search.ask(self.query(Scope.of_search(search)), spread=True)
        needed_share = 1.0
        shown = None
        try:
            while True:
                with suppress(TimeoutError):
                    await asyncio.wait_for(live.wait(), _REFRESH_SECONDS)
                progress = live.progress()
                if progress.error:
                    raise progress.error
                state = progress, live.share, search.snapshot(), search.caveats
                if state != shown and live.share > 0:
                    shown = state
                    share = live.share
                    if share == 1 and progress.total:
                        share = progress.scanned / progress.total
                    if share >= needed_share:
                        share = 1.0
                        needed_share = _CAUGHT_UP_SHARE
                    scope = Scope.of_search(search, share)
                    if not scope.undecoded_note:
                        scope = replace(scope, undecoded_note=live.content.undecoded_note)
                    yield self.answer(live.answer, scope)
                if progress.done:
                    await asyncio.sleep(_REFRESH_SECONDS)
        finally:
            live.close()

    def row_for(self, typed: str, answer: Answer) -> AnswerRow | None:
        """Returns a row for a search that found none, if the question can make one."""
        return None


def with_scope(answer: Answer, scope: Scope) -> Answer:
    """Returns the answer with what is true of the read added to it."""
    caveats = list(scope.caveats)
    if scope.unsearched:
        caveats.append(unsearched_note(scope.unsearched))
    if scope.undecoded_note:
        caveats.append(scope.undecoded_note)
    return replace(
        answer,
        caveats=list(dict.fromkeys([*caveats, *answer.caveats])),
        complete=answer.complete and scope.is_complete and scope.share_read == 1,
        share_read=scope.share_read,
    )


def not_shown(count: int, noun: str) -> list[str]:
    """Returns the caveat on rows that the limit left out, if there are any."""
    if count <= 0:
        return []
    return [f"{NOT_SHOWN}{plural(count, noun)}."]
