"""Remembers which dead letters this machine has redriven to which stream, so that a redrive can be repeated.

The ledger is an SQLite file with a row for each produce request. It holds hashes, and nothing of a record
but its time. Where several rows name a letter, the latest one counts.

No row is ever dropped for its age: a saved file can bring a letter back long after retention has deleted it.
"""

import asyncio
import hashlib
import os
import sqlite3
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, closing, contextmanager
from enum import StrEnum
from pathlib import Path

from filelock import FileLock, Timeout
from msgspec import Struct

from k2tui.errors import FileError

FORMAT_VERSION = 1
KEY_BYTES = 16

_SCHEMA = f"""
    begin immediate;
    create table if not exists secret (id integer primary key check (id = 1), salt blob not null);
    insert or ignore into secret values (1, randomblob(16));
    create table if not exists requests (
        id integer primary key autoincrement,
        destination text not null,  -- a stream's id
        source text not null,       -- a stream's id, or empty for a file that does not name its stream
        oldest_ms integer not null,
        newest_ms integer not null,
        state text not null,
        salt blob not null,         -- what the letters' new ids are made from
        keys blob not null          -- {KEY_BYTES} bytes for each letter
    );
    create index if not exists by_time on requests (destination, newest_ms, oldest_ms, source);
    pragma user_version = {FORMAT_VERSION};
    commit;
"""
_LOCK_POLL_SECONDS = 0.1


class LetterState(StrEnum):
    UNSENT = "unsent"
    IN_DOUBT = "in doubt"
    SENT = "sent"


class LedgerEntry(Struct, frozen=True, gc=False):
    """What is known of the letters of one request."""

    state: LetterState
    salt: bytes
    row: int = 0


def new_salt() -> bytes:
    return os.urandom(16)


class Ledger:
    """The letters that went from one stream to another. Write to it only while it is `locked`."""

    def __init__(self, path: Path, source_id: str, destination_id: str) -> None:
        self._path = path
        self._source = source_id
        self._destination = destination_id
        self._entries: dict[bytes, LedgerEntry] = {}
        self._loaded_rows: set[int] = set()
        with self._opened() as database:
            (self.secret,) = database.execute("select salt from secret").fetchone()
        # The same in every run, so that copies of a letter get one id even if they are sent apart.
        salt = hashlib.blake2b(f"{source_id} {destination_id}".encode(), key=self.secret, digest_size=16)
        self._unsent = LedgerEntry(LetterState.UNSENT, salt.digest())

    def look_up(self, keys: Sequence[bytes], span: tuple[int, int]) -> list[LedgerEntry]:
        """Returns the entry of each letter. `span` is their oldest time and their newest."""
        with self._opened() as database:
            rows = database.execute(
                "select id from requests where destination = ? and newest_ms >= ? and oldest_ms <= ?"
                " and (source in (?4, '') or ?4 = '')",
                (self._destination, *span, self._source),
            )
            for row in {row for (row,) in rows} - self._loaded_rows:
                self._load(database, row)
        return [self._entries.get(key, self._unsent) for key in keys]

    @asynccontextmanager
    async def locked(self, on_wait: Callable[[], object]) -> AsyncIterator[None]:
        """Waits until no other redrive is sending to the destination, and then sees what that one did."""
        lock = FileLock(self._path.with_suffix(f".{self._destination}.lock"), mode=0o600, thread_local=False)
        if not self._try_lock(lock):
            on_wait()
            while not self._try_lock(lock):
                await asyncio.sleep(_LOCK_POLL_SECONDS)
        try:
            self._entries, self._loaded_rows = {}, set()
            yield
        finally:
            lock.release()

    def add(
        self, state: LetterState, keys: Sequence[bytes], stamps: Sequence[int], salts: Sequence[bytes]
    ) -> list[int]:
        """Records the letters on disk before it returns. Returns their rows, one for each salt."""
        by_salt = defaultdict[bytes, list[bytes]](list)
        for key, salt in zip(keys, salts, strict=True):
            by_salt[salt].append(key)
        common = self._destination, self._source, min(stamps), max(stamps), state
        insert = "insert into requests values (null, ?, ?, ?, ?, ?, ?, ?)"
        with self._opened() as database:
            rows = [
                database.execute(insert, (*common, salt, b"".join(group))).lastrowid or 0
                for salt, group in by_salt.items()
            ]
        self._loaded_rows.update(rows)  # a redrive meets each letter once
        return rows

    def settle(self, rows: Sequence[int], *, stored: bool) -> None:
        """Ends the doubt about a request. The letters of one that was refused go back to what they were."""
        change = f"update requests set state = '{LetterState.SENT}'" if stored else "delete from requests"
        with self._opened() as database:
            database.executemany(f"{change} where id = ?", [(row,) for row in rows])

    def _load(self, database: sqlite3.Connection, row: int) -> None:
        for state, salt, keys in database.execute(
            "select state, salt, keys from requests where id = ?", [row]
        ):
            entry = LedgerEntry(LetterState(state), salt, row)
            for start in range(0, len(keys), KEY_BYTES):
                key = keys[start : start + KEY_BYTES]
                if self._entries.get(key, self._unsent).row < row:
                    self._entries[key] = entry
        self._loaded_rows.add(row)

    def _try_lock(self, lock: FileLock) -> bool:
        try:
            lock.acquire(blocking=False)
        except Timeout:
            return False
        except OSError as error:
            raise self._unusable(error) from None
        return True

    @contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        """Yields a connection, whose changes are committed together at the end."""
        try:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with closing(sqlite3.connect(self._path, timeout=30)) as database, database:
                (version,) = database.execute("pragma user_version").fetchone()
                if version > FORMAT_VERSION:
                    raise FileError(f"{self._path} is from a later k2tui.", "Upgrade k2tui to redrive.")
                if not version:
                    database.executescript(_SCHEMA)
                yield database
        except (OSError, sqlite3.Error) as error:
            raise self._unusable(error) from None

    def _unusable(self, error: Exception) -> FileError:
        return FileError(
            f"The redrive ledger {self._path} cannot be used: {getattr(error, 'strerror', error)}.",
            "k2tui sends no letter that it could lose track of. Make the folder writable, or set "
            "XDG_STATE_HOME. If the file is damaged, move it away: what was sent is then forgotten.",
        )
