"""Says why a filter matched nothing, from a sample of the records. The app and the commands both ask it."""

import time
from collections.abc import Iterable, Iterator, Sequence

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from k2tui.capture import Block
from k2tui.decoding import Kind, decode
from k2tui.errors import SearchError
from k2tui.filters import EVERYTHING, Filter, ast, compile_filter, pack_contents
from k2tui.filters.compare import fits_wildcard
from k2tui.model import Decoding, Record, Window
from k2tui.query.base import A, MatchedBlock, Query, Reach, answer_part, time_span
from k2tui.query.captures import CapturedStream, LiveQuery
from k2tui.query.fields import Fields
from k2tui.query.misreadings import Doubts, Misreadings
from k2tui.query.pool import Workers
from k2tui.query.sample import Reservoir
from k2tui.query.search import Search
from k2tui.units import iso

_MOST_RECORDS = 2000
_MOST_BYTES = 4_000_000  # as they are stored, and again once they are decoded
_PATIENCE_SECONDS = 0.1
_TRIAL_SECONDS = 1.0  # of processor time, for all the guesses

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(tuple[str, Record]).decode


class Searched(Struct):
    """What there was to search."""

    sample: Reservoir
    decodings: dict[str, Decoding] = {}  # of each stream
    times: tuple[int, ...] = ()  # of the oldest and the newest record that has one
    doubts: Doubts = field(default_factory=Doubts)  # from the matches, if there are any

    def add(self, matched: MatchedBlock) -> None:
        block = matched.block
        if self.sample.threshold and len(block):
            self.sample.add(matched, range(len(block)), _packed)
            self.decodings[block.stream] = matched.decoding
            self.times = time_span([*self.times, *block.span])


class SampleSearched(Query[Searched]):
    """Samples all the records. Given the filter that the driver runs, it looks for misreadings of it too."""

    reach = Reach.ALL

    def __init__(self, wanted: Filter = EVERYTHING) -> None:
        self.misreadings = Misreadings(wanted)
        self._threshold = 1.0

    def answer(self, blocks: Iterable[MatchedBlock]) -> Searched:
        searched = Searched(Reservoir(_MOST_RECORDS, _MOST_BYTES, self._threshold))
        for matched in blocks:
            searched.add(matched)
        return searched

    def merge(self, total: Searched, part: Searched) -> Searched:
        total.sample.merge(part.sample)
        self.misreadings.merge(total.doubts, part.doubts)
        total.decodings |= part.decodings
        total.times = time_span([*total.times, *part.times])
        self._threshold = total.sample.threshold
        return total


class UntilMatch(Query[tuple[A, Searched]]):
    """Runs a command's query, and beside it samples the records for as long as none has matched."""

    reach = Reach.ALL

    def __init__(self, query: Query[A], sampler: SampleSearched) -> None:
        self._query, self._sampler = query, sampler

    def answer(self, blocks: Iterable[MatchedBlock]) -> tuple[A, Searched]:
        searched = self._sampler.answer(())

        def sampled(matched: MatchedBlock) -> MatchedBlock:
            if matched.rows:
                searched.sample = Reservoir(0, 0, threshold=0)
            searched.add(matched)
            self._sampler.misreadings.add(matched, searched.doubts)
            return matched

        return answer_part(self._query, map(sampled, blocks)).answer, searched

    def merge(self, total: tuple[A, Searched], part: tuple[A, Searched]) -> tuple[A, Searched]:
        return self._query.merge(total[0], part[0]), self._sampler.merge(total[1], part[1])


def _packed(matched: MatchedBlock, row: int) -> bytes:
    return _encode((matched.block.stream, matched.block.record(row)))


def why_no_matches(wanted: Filter, searched: Searched) -> list[str]:
    """Returns a sentence for each likely cause. The last may give the filter that was meant."""
    if wrong_time := _outside(wanted.window, searched):
        return [wrong_time]
    blocks = list(_blocks(searched))
    if not blocks:
        if wanted.window == Window():
            return []
        return ["No record is in these times."]
    if misread := Misreadings(wanted).answer(blocks).two_field_notes:
        return misread
    return _guesses(wanted, searched, blocks)


def _guesses(wanted: Filter, searched: Searched, blocks: list[MatchedBlock]) -> list[str]:
    """Tries the filter, and others like it, on the sample in `blocks`."""
    from k2tui.filters.hints import Evidence, suggestions  # few commands ever need it

    sampled = sum(len(matched.block) for matched in blocks)
    deadline = time.process_time() + _TRIAL_SECONDS

    def count(guess: Filter) -> int:
        if time.process_time() > deadline:
            raise SearchError("There is no time for more guesses.")
        timeless = replace(guess, window=Window())
        return sum(len(compile_filter(timeless, matched.decoding)(matched.block).rows) for matched in blocks)

    evidence = Evidence(Fields().answer(blocks).listing().seen, count, sampled == searched.sample.seen)
    try:
        if wanted.window != Window() and count(wanted):
            if wanted.conditions:
                return ["It has matches, but not in these times."]
            return ["No record is in these times."]
        if wanted.reads_content:
            binary = count(Filter(conditions=(ast.Is("binary"),)))
        else:
            binary = 0
        hints = suggestions(wanted, evidence)
    except SearchError:
        return []
    if binary * 2 > sampled:
        advice = "Choose its decoding with V in the app, or with --decode."
        amount = "The" if binary == sampled else "Most"
        hints.insert(0, f"{amount} content is binary, and has no fields. {advice}")
    return [*_missing_streams(wanted, list(searched.decodings)), *hints]


def _outside(window: Window, searched: Searched) -> str:
    if window == Window() or not (searched.times or searched.sample.seen):
        return ""
    if not searched.times:
        return "These records have no time, so none is in any span of it."
    oldest, newest = searched.times
    if window.since_ms is not None and window.since_ms > newest:
        return f"The newest record is from {iso(newest)}, which is before {iso(window.since_ms)}."
    if window.until_ms is not None and window.until_ms <= oldest:
        return f"The oldest record is from {iso(oldest)}, which is not before {iso(window.until_ms)}."
    return ""


def _missing_streams(wanted: Filter, names: list[str]) -> Iterator[str]:
    for term, negated in ast.terms(wanted.conditions):
        if isinstance(term, ast.InStream) and not negated:
            if not any(fits_wildcard(name.lower(), term.name.lower()) for name in names):
                yield f"No record is from a stream named {term.name}. There are: {', '.join(sorted(names))}."
        elif term == ast.Is("marked") and not negated and len(wanted.conditions) == 1:
            yield "No record is marked."


def _blocks(searched: Searched) -> Iterator[MatchedBlock]:
    """Yields the sample of each stream, decoded once. It leaves out what would decode to too much."""
    streams: dict[str, list[Record]] = {}
    room = _MOST_BYTES
    for _, packed in sorted(searched.sample.kept):
        stream, record = _decode(packed)
        streams.setdefault(stream, []).append(record)
        decoded = decode(record.content, record.headers, searched.decodings[stream])
        if decoded.kind is not Kind.BINARY:
            room -= len(decoded.data)
        if room < 0:
            break
    for stream, records in streams.items():
        block, decoding = Block(records), searched.decodings[stream]
        block.stream, block.decoded = stream, pack_contents(block, decoding)
        yield MatchedBlock(block, range(len(block)), decoding)


def no_matches_note(reasons: Sequence[str], *, so_far: bool = False) -> str:
    opening = "No matches so far." if so_far else "No matches."
    return f"{opening} " + "\n".join(reasons)


async def why_search_is_empty(search: Search) -> list[str]:
    return await why_captures_have_no_match(search.streams, search.workers, search.filter)


async def why_captures_have_no_match(
    streams: Sequence[CapturedStream], workers: Workers, wanted: Filter
) -> list[str]:
    """Returns `why_no_matches` for captures, from a sample of them if they are large."""
    total = sum(len(stream.capture) for stream in streams)
    live = LiveQuery(SampleSearched(), streams, workers, EVERYTHING, spread=True, patience=_PATIENCE_SECONDS)
    try:
        await live.wait(lambda: live.share > 0)
    finally:
        live.close()
    searched = Searched(
        replace(live.answer.sample, seen=max(total, live.answer.sample.seen)),
        {stream.name: stream.decoding for stream in streams},
        time_span(time for stream in streams for time in stream.capture.span or ()),
    )
    return await workers.scan(why_no_matches, wanted, searched)


async def filter_notes(streams: Sequence[CapturedStream], workers: Workers, wanted: Filter) -> list[str]:
    """Returns sentences on terms that probably do not mean what was intended, from the captures' matches."""
    query = Misreadings(wanted)
    if query.is_settled:
        return []
    live = LiveQuery(query, streams, workers, wanted)
    try:
        await live.wait(lambda: query.is_settled)
    finally:
        live.close()
    return live.answer.notes
