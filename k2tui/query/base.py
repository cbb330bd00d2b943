"""What a query is: a step from blocks and their matching rows to a partial answer, and a merge of those.

A driver runs the filter and calls the query: captures.py for the app, and arrivals.py for the commands.
"""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum, auto
from typing import ClassVar, Generic, NamedTuple, TypeVar

from msgspec import Struct, field

from k2tui.capture import NO_TIME, Block
from k2tui.capture.block import BlockSubset
from k2tui.capture.visible import visible
from k2tui.filters import Filter, Matches, compile_filter
from k2tui.model import Decoding, Masking, Window
from k2tui.query.content_report import ContentReport
from k2tui.units import plural

A = TypeVar("A")

_FEW = 10  # with under one row in so many to search, it is quicker to gather them first


class Reach(Enum):
    """The blocks that a query is given."""

    MATCHES = auto()  # those with a match, or with a record that could not be searched
    WINDOW = auto()  # those that overlap the filter's window, and perhaps others
    ALL = auto()


class MatchedBlock(NamedTuple):
    block: Block
    rows: Sequence[int]  # those that match, rising
    decoding: Decoding = Decoding()
    first_row: int = 0  # the block's place in its capture; a command has none
    span: Window = Window()  # the time that the whole answer is expected to cover, as far as it is known
    unsearched: int = 0  # records that the filter could search only in part

    def masked_with(self, masking: Masking) -> "MatchedBlock":
        """Returns the same matches masked, for an export of what the screen may be showing as it was sent."""
        if self.decoding.masking:
            return self
        decoding = self.decoding.with_masking(masking)
        return self._replace(block=visible(self.block, decoding), decoding=decoding)


class Query(ABC, Generic[A]):
    """A question about records, whose answer is an `A`. It is sent to workers, so both must be picklable."""

    reach: ClassVar[Reach] = Reach.MATCHES
    searches_text: ClassVar[bool] = False  # in every record, so that decompressed content is worth keeping
    rest_seconds: ClassVar[float] = 0.02  # after catching up, so that a trickle of records is taken together

    @property
    def reads_fields(self) -> bool:
        """Whether it reads the fields of most of its records, so that their decoded form is worth keeping."""
        return False

    @abstractmethod
    def answer(self, blocks: Iterable[MatchedBlock]) -> A:
        """Returns the answer for these blocks alone. With no block, that is the empty answer."""

    def merge(self, total: A, part: A) -> A:
        """Returns the sum of two answers, and may change `total`. The app has a millisecond or two for it."""
        total += part  # type: ignore[operator]  # numbers and lists need no merge of their own
        return total


class Count(Query[int]):
    def answer(self, blocks: Iterable[MatchedBlock]) -> int:
        return sum(len(matched.rows) for matched in blocks)


class CountMasked(Query[ContentReport]):
    """Counts what masking finds in the matches, whether or not it is on."""

    def __init__(self, masking: Masking) -> None:
        self._masking = masking

    def answer(self, blocks: Iterable[MatchedBlock]) -> ContentReport:
        report = ContentReport()
        for matched in blocks:
            report.add_masked(matched.masked_with(self._masking).block, matched.rows)
        return report

    def merge(self, total: ContentReport, part: ContentReport) -> ContentReport:
        total.merge(part)
        return total


class PartialAnswer(Struct, Generic[A]):
    """A query's answer for some blocks, and what the filter made of them."""

    answer: A
    searched: int = 0
    matched: int = 0
    unsearched: int = 0
    content: ContentReport = field(default_factory=ContentReport)


def find_matches(
    block: Block, wanted: Filter, decoding: Decoding, candidates: Sequence[int] | None = None
) -> Matches:
    """Returns the matches among `candidates`, or among all rows. Reads nothing that it need not."""
    rows = candidates
    if rows is None:
        rows = range(len(block))
    if not rows or wanted.is_empty or (not wanted.conditions and all(t in wanted.window for t in block.span)):
        return Matches(rows)
    match = compile_filter(wanted, decoding)
    if len(rows) * _FEW > len(block) or block.decoded or decoding.masking:
        return match(block, candidates)
    places, unsearched = match(BlockSubset(block, rows))
    return Matches([rows[place] for place in places], unsearched)


def answer_part(
    query: Query[A], blocks: Iterable[MatchedBlock], *, counts_masked: bool = False
) -> PartialAnswer[A]:
    """Gives `query` those of `blocks` that it reaches, and counts them all.

    With `counts_masked`, it also counts the pseudonyms in the matches whose content was read.
    """
    searched = matches = unsearched = 0
    content = ContentReport()

    def counted() -> Iterator[MatchedBlock]:
        nonlocal searched, matches, unsearched
        for matched in blocks:
            searched += len(matched.block)
            matches += len(matched.rows)
            unsearched += matched.unsearched
            if matched.rows or matched.unsearched or query.reach is not Reach.MATCHES:
                yield matched
            content.add_problems(matched.block, matched.decoding)
            if counts_masked and matched.rows and matched.block.has_masked_contents:
                content.add_masked(matched.block, matched.rows)

    reached = counted()
    answer = query.answer(reached)
    deque(reached, maxlen=0)  # the query may have stopped early
    return PartialAnswer(answer, searched, matches, unsearched, content)


def time_span(times: Iterable[int]) -> tuple[int, ...]:
    """Returns the oldest and the newest of the times that are known, or () if none is."""
    known = set(times) - {NO_TIME}
    if known:
        return (min(known), max(known))
    return ()


def unsearched_note(count: int) -> str:
    return f"{plural(count, 'record')} could not be fully searched: damaged, or past a limit on decoding."


def named_caveats(caveats: Sequence[tuple[str, Sequence[str]]]) -> list[str]:
    """Joins the caveats of several streams. One that is not true of them all gets its stream's name."""
    named = []
    for name, sentences in caveats:
        for sentence in filter(None, sentences):
            is_true_of_all = all(sentence in others for _, others in caveats)
            if is_true_of_all:
                named.append(sentence)
            else:
                named.append(f"{name}: {sentence}")
    return list(dict.fromkeys(named))
