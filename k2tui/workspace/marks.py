"""A stream's marks and notes, and how they find their records again when the stream is read a second time."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from hashlib import blake2b
from typing import NamedTuple

import msgspec
from msgspec import Struct

from k2tui.capture import Capture
from k2tui.capture.visible import visible_record, visible_text
from k2tui.model import Masking, Record
from k2tui.query import CapturedStream


class Fingerprint(NamedTuple):
    """Identifies a record in its stream. K2 gives records no id or offset."""

    timestamp_ms: int
    digest: str
    copy: int = 0  # the number of identical records before it

    @classmethod
    def of(cls, record: Record) -> "Fingerprint":
        data = msgspec.json.encode(record.headers, order="sorted") + record.content
        return cls(record.timestamp_ms, blake2b(data, digest_size=16).hexdigest())


def fingerprints(capture: Capture, rows: Collection[int]) -> dict[int, Fingerprint]:
    """Returns the fingerprint of each of `rows` that is in the capture."""
    kept = {row for row in rows if capture.first_row <= row < capture.end_row}
    if not kept:
        return {}
    timestamps = sorted({capture.record_as_sent(row).timestamp_ms for row in sorted(kept)})
    searched = range(capture.first_row_from(timestamps[0]), max(kept) + 1)
    candidates = _fingerprints_at(capture, searched, timestamps, Counter())
    return {row: fingerprint for row, fingerprint in candidates if row in kept}


def _fingerprints_at(
    capture: Capture, rows: range, timestamps: Sequence[int], copies: Counter[Fingerprint]
) -> Iterator[tuple[int, Fingerprint]]:
    """Yields the rows that have one of the sorted `timestamps`. `copies` counts the records seen so far."""
    row = max(rows.start, capture.first_row)
    while row < rows.stop:
        stored = capture.block_at(row)
        start, stop = bisect_left(timestamps, stored.oldest_ms), bisect_left(timestamps, stored.newest_ms + 1)
        if wanted := set(timestamps[start:stop]):
            block = stored.load().as_sent
            for offset, timestamp_ms in enumerate(block.timestamps):
                if timestamp_ms in wanted:
                    first_copy = Fingerprint.of(block.record(offset))
                    yield stored.first_row + offset, first_copy._replace(copy=copies[first_copy])
                    copies[first_copy] += 1
        row = stored.end_row


class RecordFinder:
    """Watches a capture fill, and reports the rows of records that are known by their fingerprints."""

    def __init__(self, capture: Capture) -> None:
        self._capture = capture
        self._wanted: dict[Fingerprint, list[Callable[[int], None]]] = {}
        self._copies = Counter[Fingerprint]()
        self._checked_until = 0
        capture.listeners.append(self._check)

    def expect(self, fingerprint: Fingerprint, on_found: Callable[[int], None]) -> None:
        """Call it before the first record arrives, or else follow it with `check_again`."""
        self._wanted.setdefault(fingerprint, []).append(on_found)

    def check_again(self) -> None:
        """Searches the records that have already arrived."""
        self._copies.clear()
        self._checked_until = 0
        self._check()

    def _check(self) -> None:
        rows = range(self._checked_until, self._capture.end_row)
        self._checked_until = rows.stop
        if timestamps := sorted({fingerprint.timestamp_ms for fingerprint in self._wanted}):
            for row, fingerprint in _fingerprints_at(self._capture, rows, timestamps, self._copies):
                for on_found in self._wanted.pop(fingerprint, ()):
                    on_found(row)


class AbsentRecord(Record, frozen=True):
    """Stands for a resumed mark's record until that is found again. Only its time is known."""


class KeptMark(Struct, frozen=True, omit_defaults=True):
    """A mark without its record, as it is kept for `--resume`."""

    fingerprint: Fingerprint
    note: str = ""
    is_saved: bool = False
    row: int | None = None  # only in a file, whose rows keep their numbers


class Mark(NamedTuple):
    record: Record  # as it was sent, except from the methods that take a masking
    note: str = ""


class Marks:
    """Edits the marks of a captured stream, and keeps those whose records the capture no longer holds."""

    def __init__(self, stream: CapturedStream, finder: RecordFinder) -> None:
        self._stream = stream
        self._finder = finder
        self._copies: dict[int, Record] = {}  # of marked rows, which a full capture may drop
        self._awaited: dict[Fingerprint, Mark] = {}  # from an earlier read, and not yet found in this one
        self._unsaved: set[int | Fingerprint] = set()
        self._removed_notes: dict[int, str] = {}
        self._fingerprints: dict[int, Fingerprint] = {}  # of marked rows, since finding one reads blocks
        self.drafts: dict[int, Mark] = {}  # the notes that are being typed, by row

    def __len__(self) -> int:
        return len(self._stream.marks) + len(self._awaited)

    def __iter__(self) -> Iterator[int]:
        """Yields the marked rows that are in the capture."""
        return (row for row in self._stream.marks if row >= self._stream.capture.first_row)

    def note(self, row: int) -> str | None:
        """Returns None if the row is not marked."""
        return self._stream.marks.get(row)

    def mark(self, row: int, note: str = "", record: Record | None = None) -> None:
        """`record` is that of the row, for one that may have been dropped."""
        if note != self.note(row):
            self._put(row, Mark(record or self._stream.capture.record_as_sent(row), note))
            self._unsaved.add(row)

    def toggle(self, row: int) -> None:
        """Marks the row or unmarks it. Marking it again restores its note."""
        if (note := self.note(row)) is None:
            self.mark(row, self._removed_notes.pop(row, ""))
            return
        self._removed_notes[row] = note
        self._stream.marks = {other: note for other, note in self._stream.marks.items() if other != row}
        self._copies.pop(row, None)
        self._unsaved.discard(row)

    def clear(self) -> None:
        self._stream.marks = {}
        self._copies.clear()
        self._awaited.clear()
        self._unsaved.clear()

    @property
    def strays(self) -> list[Mark]:
        """The marks whose records were dropped, or lie outside this read."""
        first_row = self._stream.capture.first_row
        dropped = [self._mark(row) for row in sorted(self._copies) if row < first_row]
        return sorted([*self._awaited.values(), *dropped], key=lambda mark: mark.record.timestamp_ms)

    @property
    def captured(self) -> list[Mark]:
        """The other marks, in log order."""
        return list(map(self._mark, sorted(self)))

    def visible_strays(self, masking: Masking | None) -> list[Mark]:
        decoding = self._stream.decoding.with_masking(masking)
        marks = []
        for record, note in self.strays:
            shown = record
            if not isinstance(record, AbsentRecord):
                shown = visible_record(record, decoding)
            marks.append(Mark(shown, visible_text(note, masking)))
        return marks

    def visible_captured(self, masking: Masking | None) -> list[Mark]:
        decoding = self._stream.decoding.with_masking(masking)
        marks = []
        for row in sorted(self):
            stored = self._stream.capture.block_at(row, decoding)
            record = stored.load().record(row - stored.first_row)
            marks.append(Mark(record, visible_text(self._stream.marks[row], masking)))
        return marks

    @property
    def notes(self) -> int:
        """The number of marks that have a note."""
        return sum(map(bool, (*self._stream.marks.values(), *(mark.note for mark in self._awaited.values()))))

    @property
    def unsaved(self) -> list[str]:
        """The note of each mark that was made or changed since the last save."""
        notes = []
        for key in self._unsaved:
            if isinstance(key, int):
                notes.append(self._stream.marks[key])
            else:
                notes.append(self._awaited[key].note)
        return notes

    @property
    def has_unsaved_work(self) -> bool:
        return bool(self._unsaved or self.drafts)

    def set_saved(self) -> None:
        self._unsaved.clear()

    def take_over(self, old: "Marks") -> None:
        """Inherits the marks of an earlier read of the same stream, whose rows are numbered otherwise."""
        for row, fingerprint in old._fingerprints_of(old._stream.marks).items():
            self._await(fingerprint, old._mark(row), is_saved=row not in old._unsaved)
        for fingerprint, mark in old._awaited.items():
            self._await(fingerprint, mark, is_saved=fingerprint not in old._unsaved)

    def kept(self, *, by_row: bool) -> list[KeptMark]:
        """Returns every mark and draft without its record. `by_row` is for a file."""
        notes = {**self._stream.marks, **{row: draft.note for row, draft in self.drafts.items()}}
        marks = []
        for row, fingerprint in self._fingerprints_of(notes, count_copies=not by_row).items():
            is_saved = row not in self._unsaved and row not in self.drafts
            if by_row:
                marks.append(KeptMark(fingerprint, notes[row], is_saved, row))
            else:
                marks.append(KeptMark(fingerprint, notes[row], is_saved))
        for fingerprint, mark in self._awaited.items():
            marks.append(KeptMark(fingerprint, mark.note, fingerprint not in self._unsaved))
        return marks

    def resume(self, marks: Iterable[KeptMark], on_found: Callable[[int], None]) -> None:
        """Takes an ended run's marks. `on_found` gets the row of each, once its record is there."""
        for kept in marks:
            fingerprint = kept.fingerprint
            if kept.row is not None and self._holds(kept.row, fingerprint):
                self._put(kept.row, Mark(self._stream.capture.record_as_sent(kept.row), kept.note))
                if not kept.is_saved:
                    self._unsaved.add(kept.row)
                on_found(kept.row)
                continue
            if fingerprint.copy < 0 and fingerprint in self._awaited:  # `add_strays` has it from the file
                continue
            while fingerprint in self._awaited:  # identical lines of a file, whose copies were not counted
                fingerprint = fingerprint._replace(copy=fingerprint.copy + 1)
            absent = AbsentRecord(fingerprint.timestamp_ms, b"")
            self._await(fingerprint, Mark(absent, kept.note), is_saved=kept.is_saved)
            self._finder.expect(fingerprint, on_found)
        self._finder.check_again()

    def add_strays(self, marks: Iterable[Mark]) -> None:
        """Takes the saved marks whose records a file does not hold."""
        for number, mark in enumerate(marks, 1):
            # No record has a negative `copy`, so these are distinct and are never found.
            self._awaited[Fingerprint.of(mark.record)._replace(copy=-number)] = mark

    def _holds(self, row: int, fingerprint: Fingerprint) -> bool:
        capture = self._stream.capture
        is_captured = capture.first_row <= row < capture.end_row
        return is_captured and Fingerprint.of(capture.record_as_sent(row)).digest == fingerprint.digest

    def _fingerprints_of(self, rows: Collection[int], *, count_copies: bool = True) -> dict[int, Fingerprint]:
        """To count copies is to hash each record with that timestamp, which in a file may be every one."""
        new_rows = [row for row in rows if row not in self._fingerprints]
        if count_copies:
            self._fingerprints |= fingerprints(self._stream.capture, new_rows)
        for row in new_rows:
            if row not in self._fingerprints:
                mark = self.drafts.get(row) or self._mark(row)
                self._fingerprints[row] = Fingerprint.of(mark.record)
        return {row: self._fingerprints[row] for row in rows}

    def _mark(self, row: int) -> Mark:
        record = self._copies.get(row) or self._stream.capture.record_as_sent(row)
        return Mark(record, self._stream.marks[row])

    def _put(self, row: int, mark: Mark) -> None:
        # A new dict, since a view finds changes by comparing it with the one that it last saw.
        self._stream.marks = {**self._stream.marks, row: mark.note}
        self._copies[row] = mark.record

    def _await(self, fingerprint: Fingerprint, mark: Mark, *, is_saved: bool) -> None:
        def found(row: int) -> None:
            if not self._awaited.pop(fingerprint, None):
                return
            self._put(row, Mark(self._stream.capture.record_as_sent(row), mark.note))
            self._fingerprints[row] = fingerprint
            if fingerprint in self._unsaved:
                self._unsaved.remove(fingerprint)
                self._unsaved.add(row)

        self._awaited[fingerprint] = mark
        self._finder.expect(fingerprint, found)
        if not is_saved:
            self._unsaved.add(fingerprint)
