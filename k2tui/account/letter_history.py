"""Finds what the ledger knows of each dead letter, under its origin's key or its version 1 key."""

from collections.abc import Sequence

from msgspec.structs import replace

from k2tui.account.ledger import NEVER_SENT, Ledger, LedgerEntry, LetterState
from k2tui.account.origins import OriginKeys, Version1Keys, own_id, version_1_id
from k2tui.model import Record


class LetterHistory:
    """Looks letters up in the ledger, and counts those that may have been sent without its showing it."""

    def __init__(self, ledger: Ledger, *, from_file: bool) -> None:
        self.unknown_origins = 0  # letters from a file with no id, which mending would make unrecognisable
        self.near_version_1_rows = 0  # letters from the times of a version 1 row, which may be in it, mended
        self._ledger = ledger
        self._from_file = from_file
        self._origin_keys = OriginKeys()
        self._version_1_keys = Version1Keys(ledger.secret)
        self._unfinished: dict[bytes, LedgerEntry] = {}  # by origin: what version 1 rows left to send

    def identify(
        self, letters: Sequence[Record], copies: Sequence[int]
    ) -> tuple[list[bytes], list[LedgerEntry]]:
        """Returns the key and the entry of each of the next letters, which come in log order."""
        times = [letter.timestamp_ms for letter in letters]
        span = min(times), max(times)
        keys = self._origin_keys.next_keys(letters, copies)
        entries = self._ledger.look_up(keys, span)
        if version_1_rows := self._ledger.version_1_rows(span):
            entries = self._with_version_1(letters, copies, keys, entries, span)
            # A letter's bytes can differ between two redrives only if one of them was from a file.
            rows = [row for row in version_1_rows if self._from_file or row.is_from_file]
            for time, entry in zip(times, entries, strict=True):
                if entry is NEVER_SENT and any(row.oldest_ms <= time <= row.newest_ms for row in rows):
                    self.near_version_1_rows += 1
        if self._from_file:
            for letter, entry in zip(letters, entries, strict=True):
                if entry is NEVER_SENT and not own_id(letter.headers):
                    self.unknown_origins += 1
        return keys, entries

    def look_up(self, keys: Sequence[bytes], span: tuple[int, int]) -> list[LedgerEntry]:
        """Returns the present entries of letters that have been identified and were then not yet sent."""
        entries = self._ledger.look_up(keys, span)
        for index, key in enumerate(keys):
            if entries[index] is NEVER_SENT:
                entries[index] = self._unfinished.get(key, NEVER_SENT)
        return entries

    def _with_version_1(
        self,
        letters: Sequence[Record],
        copies: Sequence[int],
        keys: Sequence[bytes],
        entries: Sequence[LedgerEntry],
        span: tuple[int, int],
    ) -> list[LedgerEntry]:
        """Returns `entries`, with that of a version 1 row for each letter that no later row names."""
        old_keys = self._version_1_keys.next_keys(letters, copies)
        merged = list(entries)
        for index, old_entry in enumerate(self._ledger.look_up(old_keys, span)):
            if entries[index] is not NEVER_SENT or old_entry is NEVER_SENT:
                continue
            merged[index] = old_entry
            if old_entry.state is not LetterState.SENT:
                # Consumers may have seen the id that it was given then, so it keeps that one.
                old_id = version_1_id(letters[index], old_keys[index], old_entry.salt)
                self._unfinished[keys[index]] = replace(old_entry, fixed_id=bytes.fromhex(old_id))
        return merged
