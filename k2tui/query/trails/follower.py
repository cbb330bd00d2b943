"""Follows a value hop by hop. Each hop is one scan, for all the ids that the hop before found."""

from collections.abc import AsyncGenerator, Collection, Iterable, Sequence
from contextlib import aclosing

from msgspec import Struct

from k2tui.errors import UsageError
from k2tui.filters import Filter
from k2tui.filters.ast import Holds
from k2tui.filters.holding import holds_term, whole_value
from k2tui.model import Window
from k2tui.query.base import unsearched_note
from k2tui.query.block_scan import BlockScan, Selection
from k2tui.query.captures import CapturedStream
from k2tui.query.pool import Workers
from k2tui.query.trails.habits import Habits
from k2tui.query.trails.judging import IdCandidate, Judge
from k2tui.query.trails.sightings import MOST_RECORDS, FindValues, Sightings, TrailEvent
from k2tui.query.trails.tokens import MOST_TOKENS

MOST_HOPS = 8
MOST_IDS = 80  # that are searched for in one hop, and that a trail may have
LONGEST_VALUE = 2000


class TrailId(Struct, frozen=True):
    value: str
    hop: int = 0  # 0 for a value that the user gave
    stream: str = ""  # where it was first found
    place: str = ""
    records: int | None = None  # None if they were not all counted
    reason: str = ""  # why it is left alone

    @property
    def where(self) -> str:
        """Such as `jobs .job.id`, or `app.log after "job"`."""
        field, _, word = self.place.partition(" #")[0].partition(": ")
        return " ".join(filter(None, [self.stream, field, word and f'after "{word}"']))


class Trail(Struct, frozen=True):
    followed: tuple[TrailId, ...] = ()
    left_alone: tuple[TrailId, ...] = ()
    caveats: tuple[str, ...] = ()  # on the limits that it met
    is_done: bool = False

    @property
    def filter(self) -> str:
        """Selects the trail's records."""
        return holds_term(found.value for found in self.followed)

    def within(self, window: Window) -> Filter:
        """Returns that filter, for the records of `window`."""
        term = Holds(tuple(found.value for found in self.followed))
        return Filter(self.filter, (term,), window, self.filter)


def check_value(value: str) -> None:
    if not value.strip():
        raise UsageError("There is no value to follow.", "Give an id, such as a request's or an order's.")
    if len(value) > LONGEST_VALUE:
        raise UsageError("This value is too long to follow.", "Follow a part of it.")


class Follower:
    """Remembers what it has found, so following again with an id dropped or added scans only for new ids."""

    def __init__(self, streams: Sequence[CapturedStream], workers: Workers, window: Window) -> None:
        self._streams = streams
        self._workers = workers
        self._window = window
        self._sightings: dict[str, list[TrailEvent]] = {}
        self._habits: Habits | None = None
        self._unsearched = 0

    async def trails(self, values: Sequence[str], dropped: Collection[str] = ()) -> AsyncGenerator[Trail]:
        """Yields the trail after each hop. It starts from `values`, and never takes in a `dropped` id."""
        habits = await self._search(values)
        followed = {value: TrailId(value, records=self._count(value)) for value in values}
        left_alone: dict[str, TrailId] = {}
        caveats: list[str] = []
        newest = list(followed)
        for hop in range(1, MOST_HOPS + 2):
            judge = Judge(habits, followed, self._sightings)
            candidates = self._candidates(newest, habits, [*followed], left_alone, caveats)
            doubtful = []
            for candidate in candidates:
                value = candidate.token.text
                reason = "you dropped it" if value in dropped else judge.why_plainly_shared(candidate)
                if reason:
                    left_alone[value] = self._found(candidate, hop, reason)
                else:
                    doubtful.append(candidate)
            doubtful = _within_limits(doubtful, hop, len(followed), caveats)
            if not doubtful:
                break

            yield Trail(tuple(followed.values()), tuple(left_alone.values()), tuple(caveats))
            await self._search(candidate.token.text for candidate in doubtful)
            fellows = {candidate.token.text for candidate in candidates}
            newest = []
            for candidate in doubtful:
                value = candidate.token.text
                if reason := judge.why_shared(candidate, fellows):
                    left_alone[value] = self._found(candidate, hop, reason)
                else:
                    followed[value] = self._found(candidate, hop)
                    newest.append(value)

        if self._unsearched:
            caveats.append(unsearched_note(self._unsearched))
        # An id in a single record adds nothing to the trail.
        linking = [found for found in followed.values() if found.hop == 0 or found.records != 1]
        yield Trail(tuple(linking), tuple(left_alone.values()), tuple(dict.fromkeys(caveats)), is_done=True)

    def _candidates(
        self,
        newest: Sequence[str],
        habits: Habits,
        followed: Sequence[str],
        left_alone: Collection[str],
        caveats: list[str],
    ) -> list[IdCandidate]:
        """Returns the new ids in the events of `newest`, the earliest first. Adds to `caveats`."""
        candidates: dict[str, IdCandidate] = {}
        seen = set(left_alone)
        for via in newest:
            events = self._sightings[via]
            if len(events) > MOST_RECORDS:
                caveats.append(f"{via} is in over {MOST_RECORDS:,} records, so their ids are not followed.")
                continue
            for event in sorted(events, key=lambda event: event.timestamp_ms):
                if len(event.tokens) >= MOST_TOKENS:
                    caveats.append(f"Only the first {MOST_TOKENS} values of a large record were looked at.")
                for token in event.tokens:
                    if token.text in seen or not habits.is_id(token, event):
                        continue
                    seen.add(token.text)
                    # A token such as ord_1001 has no record that 1001 lacks.
                    if not any(whole_value(value).search(token.text) for value in followed):
                        candidates[token.text] = IdCandidate(token, event, via)
        return list(candidates.values())

    def _found(self, candidate: IdCandidate, hop: int, reason: str = "") -> TrailId:
        value, place = candidate.token
        return TrailId(value, hop, candidate.event.stream, place, self._count(value), reason)

    def _count(self, value: str) -> int | None:
        events = self._sightings.get(value)
        if events is None or len(events) > MOST_RECORDS:
            return None
        return len(events)

    async def _search(self, values: Iterable[str]) -> Habits:
        """Finds the events of the values that are new. The first scan also takes the sample."""
        new = [value for value in values if value not in self._sightings]
        if self._habits and not new:
            return self._habits
        sampled = {}
        if not self._habits:
            sampled = {stream.name: len(stream.capture) for stream in self._streams}
        query = FindValues(new, sampled)
        found = Sightings()
        scan = BlockScan(query, self._streams, self._workers, Selection(Filter(window=self._window)))
        async with aclosing(scan.parts()) as parts:
            async for part in parts:
                if part:
                    query.merge(found, part.answer)
        for value in new:
            self._sightings[value] = found.events.get(value, [])
        self._unsearched = max(self._unsearched, found.unsearched)
        self._habits = self._habits or Habits(found.sample)
        return self._habits


def _within_limits(
    candidates: list[IdCandidate], hop: int, followed: int, caveats: list[str]
) -> list[IdCandidate]:
    """Returns the candidates that this hop may search for. Adds to `caveats` if that is not all of them."""
    if candidates and hop > MOST_HOPS:
        caveats.append(f"It stopped after {MOST_HOPS} hops, so the trail may go on.")
        return []
    room = max(MOST_IDS - followed, 0)
    if len(candidates) > room:
        caveats.append(f"It follows at most {MOST_IDS} ids, so the trail may have more.")
    return candidates[:room]
