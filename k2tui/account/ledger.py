"""Remembers which dead letters this machine has redriven to which stream, so that a redrive can be repeated.

The ledger is an SQLite file with a row for each produce request. It holds hashes, and nothing of a record
but its time. Where several rows name a letter, the latest one counts.

A row's `version` says how its keys were made; see `origins.py`. Version 1 keys cannot be converted,
since they are hashes of whole letters, so those rows stay and a letter is looked up under both keys.

No row is ever dropped for its age: a saved file can bring a letter back long after retention has deleted it.
"""

import asyncio
import os
import sqlite3
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, closing, contextmanager
from enum import StrEnum
from itertools import zip_longest
from pathlib import Path

from filelock import FileLock, Timeout
from msgspec import Struct
from msgspec.structs import replace

from k2tui.account.origins import KEY_BYTES
from k2tui.errors import FileError
from k2tui.files import folder_advice

# The statements that bring a ledger from each version to the next. A new file is at version 0.
_MIGRATIONS = (
    (
        "create table secret (id integer primary key check (id = 1), salt blob not null)",
        "insert into secret values (1, randomblob(16))",
        """create table requests (
            id integer primary key autoincrement,
            destination text not null,  -- a stream's id
            source text not null,       -- a stream's id, or empty for a file that does not name its stream
            oldest_ms integer not null,
            newest_ms integer not null,
            state text not null,
            salt blob not null,         -- goes into the letters' new ids
            keys blob not null          -- 16 bytes for each letter
        )""",
        "create index by_time on requests (destination, newest_ms, oldest_ms, source)",
    ),
    (
        "alter table requests add column version integer not null default 1",
        "alter table requests add column fixed_ids blob not null default x''",  # 16 bytes for each, or none
    ),
)
FORMAT_VERSION = len(_MIGRATIONS)

_OVERLAPPING = """
    from requests where destination = :destination and newest_ms >= :oldest_ms and oldest_ms <= :newest_ms
    and (source in (:source, '') or :source = '')
"""
_INSERT = """
    insert into requests (destination, source, oldest_ms, newest_ms, state, version, salt, keys, fixed_ids)
    values (?, ?, ?, ?, ?, ?, ?, ?, ?)
"""
_LOCK_POLL_SECONDS = 0.1


class LetterState(StrEnum):
    UNSENT = "unsent"
    IN_DOUBT = "in doubt"
    SENT = "sent"


class LedgerEntry(Struct, frozen=True, gc=False):
    """What is known of a letter."""

    state: LetterState
    salt: bytes = b""  # random once the letter has been chosen to be sent again
    row: int = 0  # 0 if no row names the letter
    fixed_id: bytes = b""  # the id that a version 1 row gave it, which cannot be derived from its origin


NEVER_SENT = LedgerEntry(LetterState.UNSENT)


class LedgerLetter(Struct, frozen=True, gc=False):
    """A letter to write to the ledger, with the entry that its new id is made from."""

    key: bytes
    timestamp_ms: int
    entry: LedgerEntry


class Version1Row(Struct, frozen=True):
    oldest_ms: int
    newest_ms: int
    is_from_file: bool


def new_salt() -> bytes:
    return os.urandom(16)


def split_keys(joined: bytes) -> list[bytes]:
    return [joined[start : start + KEY_BYTES] for start in range(0, len(joined), KEY_BYTES)]


class Ledger:
    """The letters that went from one stream to another. Write to it only while it is `locked`."""

    def __init__(self, path: Path, source_id: str, destination_id: str) -> None:
        self._path = path
        self._source = source_id
        self._destination = destination_id
        self._entries: dict[bytes, LedgerEntry] = {}
        self._loaded_rows: set[int] = set()
        with self._opened() as database:
            (self.secret,) = database.execute("select salt from secret").fetchone()  # for version 1 keys

    def look_up(self, keys: Sequence[bytes], span: tuple[int, int]) -> list[LedgerEntry]:
        """Returns the entry of each letter. `span` is their oldest time and their newest."""
        with self._opened() as database:
            found = database.execute(f"select id {_OVERLAPPING}", self._overlap(span))
            for row in {row for (row,) in found} - self._loaded_rows:
                self._load(database, row)
        return [self._entries.get(key, NEVER_SENT) for key in keys]

    def version_1_rows(self, span: tuple[int, int]) -> list[Version1Row]:
        """Returns the version 1 rows whose times overlap `span`."""
        query = f"select oldest_ms, newest_ms, source = '' {_OVERLAPPING} and version = 1"
        with self._opened() as database:
            return [Version1Row(*values) for values in database.execute(query, self._overlap(span))]

    @asynccontextmanager
    async def locked(self, on_wait: Callable[[], object]) -> AsyncIterator[None]:
        """Waits until no other redrive is sending to the destination, and forgets the cached entries."""
        lock = FileLock(self._path.with_suffix(f".{self._destination}.lock"), mode=0o600, thread_local=False)
        if not self._try_lock(lock):
            on_wait()
            while not self._try_lock(lock):
                await asyncio.sleep(_LOCK_POLL_SECONDS)
        try:
            self._entries = {}
            self._loaded_rows = set()
            yield
        finally:
            lock.release()

    def mark_unsent(self, joined_keys: bytes, span: tuple[int, int], salt: bytes) -> None:
        """Records that the letters are to be sent under ids made with `salt`, whatever came before."""
        with self._opened() as database:
            self._insert(database, LetterState.UNSENT, span, salt, joined_keys)

    def mark_in_doubt(self, letters: Sequence[LedgerLetter]) -> list[int]:
        """Records a request on disk before it returns. Returns the rows that it added, for `settle`."""
        # The letters of a row share a salt, and either all or none of them have a fixed id.
        groups = defaultdict[tuple[bytes, bool], list[LedgerLetter]](list)
        for letter in letters:
            groups[letter.entry.salt, bool(letter.entry.fixed_id)].append(letter)
        times = [letter.timestamp_ms for letter in letters]
        span = min(times), max(times)
        rows = []
        with self._opened() as database:
            for (salt, _), group in groups.items():
                keys = b"".join([letter.key for letter in group])
                fixed_ids = b"".join([letter.entry.fixed_id for letter in group])
                rows.append(self._insert(database, LetterState.IN_DOUBT, span, salt, keys, fixed_ids))
        return rows

    def settle(self, rows: Sequence[int], *, stored: bool) -> None:
        """Marks a request's rows as sent or, if K2 refused it, deletes them so that earlier rows count."""
        if stored:
            change = f"update requests set state = '{LetterState.SENT}'"
        else:
            change = "delete from requests"
        with self._opened() as database:
            database.executemany(f"{change} where id = ?", [(row,) for row in rows])

    def _insert(
        self,
        database: sqlite3.Connection,
        state: LetterState,
        span: tuple[int, int],
        salt: bytes,
        keys: bytes,
        fixed_ids: bytes = b"",
    ) -> int:
        values = self._destination, self._source, *span, state, FORMAT_VERSION, salt, keys, fixed_ids
        row = database.execute(_INSERT, values).lastrowid or 0
        self._loaded_rows.add(row)  # there is no need to load it, as a redrive sends each letter once
        return row

    def _overlap(self, span: tuple[int, int]) -> dict[str, object]:
        """Returns the parameters of `_OVERLAPPING`."""
        oldest_ms, newest_ms = span
        return {
            "destination": self._destination,
            "source": self._source,
            "oldest_ms": oldest_ms,
            "newest_ms": newest_ms,
        }

    def _load(self, database: sqlite3.Connection, row: int) -> None:
        query = "select state, salt, keys, fixed_ids from requests where id = ?"
        for state, salt, keys, fixed_ids in database.execute(query, [row]):  # none if it was just deleted
            shared = LedgerEntry(LetterState(state), salt, row)
            for key, fixed_id in zip_longest(split_keys(keys), split_keys(fixed_ids)):
                if self._entries.get(key, NEVER_SENT).row < row:
                    self._entries[key] = replace(shared, fixed_id=fixed_id) if fixed_id else shared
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
                version = _version(database)
                if version > FORMAT_VERSION:
                    raise FileError(f"{self._path} is from a later k2tui.", "Upgrade k2tui to redrive.")
                if version < FORMAT_VERSION:
                    _migrate(database)
                yield database
        except (OSError, sqlite3.Error) as error:
            raise self._unusable(error) from None

    def _unusable(self, error: Exception) -> FileError:
        return FileError(
            f"The redrive ledger {self._path} cannot be used: {getattr(error, 'strerror', error)}.",
            "k2tui sends no letter that it could lose track of. "
            + folder_advice("Make the folder writable", "XDG_STATE_HOME")
            + " If the file is damaged, move it away: what was sent is then forgotten.",
        )


def _version(database: sqlite3.Connection) -> int:
    return int(database.execute("pragma user_version").fetchone()[0])


def _migrate(database: sqlite3.Connection) -> None:
    database.execute("begin immediate")
    # The version is read again, since another redrive may have migrated the file meanwhile.
    for version in range(_version(database), FORMAT_VERSION):
        for statement in _MIGRATIONS[version]:
            database.execute(statement)
        database.execute(f"pragma user_version = {version + 1}")
    database.commit()
