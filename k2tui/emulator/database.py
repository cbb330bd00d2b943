"""An account that is kept in SQLite, so that it outlives the process and its records take no memory.

Each request is one transaction, committed before its reply is sent. The format is `_SCHEMA` and the
`_Saved` structs. Any change but a new field with a default needs a new FORMAT_VERSION, and an upgrade step.
"""

import secrets
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from msgspec import DecodeError, Struct, json

from k2tui.emulator.account import Account, Stream
from k2tui.emulator.log import Bucket, Log, Segment
from k2tui.emulator.replies import OVER_QUOTA, Refusal
from k2tui.emulator.subscription import Lease, Subscription

FORMAT_VERSION = 1
FILE_NAME = "k2.sqlite3"

_CHUNK_BYTES = 1 << 18  # so that a small consume reads little more than it sends
_SCHEMA = f"""
    begin;
    create table streams (id text primary key, state text not null);  -- a _SavedStream, as JSON
    create table chunks (  -- the records before position `stop`: K2's JSON for each, one a line
        stream text not null, stop integer not null, stored_ms integer not null, records blob not null,
        primary key (stream, stop)
    );
    create index chunks_by_age on chunks (stream, stored_ms, stop);
    create table traffic (  -- bytes of content in each five minutes
        stream text not null, start_ms integer not null, input text not null, bytes integer not null,
        primary key (stream, start_ms, input)
    ) without rowid;
    pragma user_version = {FORMAT_VERSION};
    commit;
"""


class UnusableFolder(Exception):
    """A data folder cannot be opened. The arguments are the cause, and what to do about it."""


class _SavedSubscription(Struct):
    id: str
    name: str
    start_at: str
    created_ms: int
    cursor: int
    leases: dict[str, tuple[str, int, int, int]]  # by worker: the batch's id, start, stop and expiry
    returned: list[tuple[int, int]]
    repeats: set[int] = set()


class _SavedStream(Struct):
    name: str
    settings: dict[str, Any]
    created_ms: int
    modified_ms: int
    first: int
    end: int
    size: int
    loaded_files: list[str]
    subscriptions: list[_SavedSubscription]


class StoredLog(Log):
    def __init__(self, database: sqlite3.Connection, stream_id: str) -> None:
        super().__init__()
        self._execute = database.execute
        self._id = stream_id

    def add(self, segment: Segment, now_ms: int) -> None:
        for chunk in _chunks(segment):
            records = b"\n".join(chunk)
            self.end += len(chunk)
            self.size += len(records)
            self._execute("insert into chunks values (?, ?, ?, ?)", (self._id, self.end, now_ms, records))

    def end_at(self, moment_ms: int) -> int:
        newest = self._execute(
            "select stop from chunks where stream = ? and stored_ms <= ? "
            "order by stored_ms desc, stop desc limit 1",
            (self._id, moment_ms),
        ).fetchone()
        return int(newest[0]) if newest else 0

    def expire(self, position: int) -> None:
        position = min(position, self.end)
        if position <= self.first:
            return
        self.first = position
        expired = "from chunks where stream = ? and stop <= ?"
        [size] = self._execute(f"select total(length(records)) {expired}", (self._id, position)).fetchone()
        self.size -= int(size)
        self._execute(f"delete {expired}", (self._id, position))

    def count_traffic(self, sizes: Counter[Bucket]) -> None:
        for bucket, size in sizes.items():
            self._execute(
                "insert into traffic values (?, ?, ?, ?) "
                "on conflict (stream, start_ms, input) do update set bytes = bytes + excluded.bytes",
                (self._id, *bucket, size),
            )

    def _counted_traffic(self, starts: range) -> Counter[Bucket]:
        query = (
            "select start_ms, input, bytes from traffic where stream = ? and start_ms >= ? and start_ms < ?"
        )
        rows = self._execute(query, (self._id, starts.start, starts.stop))
        return Counter({(start_ms, source): size for start_ms, source, size in rows})

    def _slices(self, start: int, stop: int) -> Iterator[tuple[Segment, int, int]]:
        query = "select stop, records from chunks where stream = ? and stop > ? order by stop"
        with closing(self._execute(query, (self._id, start))) as rows:
            while start < stop:
                end, blob = next(rows)
                records = blob.split(b"\n")
                base = end - len(records)
                yield records, start - base, min(end, stop) - base
                start = end


def _chunks(segment: Segment) -> Iterator[list[bytes]]:
    chunk = []
    size = 0
    for start in range(0, len(segment), 1000):
        for record in segment[start : start + 1000]:
            chunk.append(record)
            size += len(record)
            if size >= _CHUNK_BYTES:
                yield chunk
                chunk = []
                size = 0
    if chunk:
        yield chunk


class StoredAccount(Account):
    FULL = "The account's storage is full, at {size}. Delete a stream, or shorten its retention"

    def __init__(self, clock: Callable[[], int], folder: Path) -> None:
        super().__init__(clock, seed=secrets.randbits(128))  # ids must not repeat those of an earlier run
        self._folder = folder
        self._is_changing = False
        self._saved: dict[str, str] = {}  # each stream's state as the database has it
        self._database = _open(folder)
        try:
            self._restore()
        except (sqlite3.Error, DecodeError) as error:
            self.close()
            raise _unusable(folder, error) from None

    def close(self) -> None:
        with self.lock:
            self._database.close()

    def new_log(self, stream_id: str) -> Log:
        return StoredLog(self._database, stream_id)

    @contextmanager
    def change(self) -> Iterator[None]:
        with self.lock:
            if self._is_changing:
                yield
                return
            self._is_changing = True
            try:
                yield
                self._commit()
            except BaseException as error:
                self._database.rollback()
                self._restore()
                if isinstance(error, sqlite3.Error):
                    raise Refusal(OVER_QUOTA, f"The local K2 cannot use {self._folder}: {error}") from None
                raise
            finally:
                self._is_changing = False

    def _commit(self) -> None:
        states = {stream.id: json.encode(_saved(stream)).decode() for stream in self.streams.values()}
        for stream_id, state in states.items():
            if state != self._saved.get(stream_id):
                upsert = (
                    "insert into streams values (?, ?) on conflict (id) do update set state = excluded.state"
                )
                self._database.execute(upsert, (stream_id, state))
        for stream_id in self._saved.keys() - states.keys():
            for rows in ("streams where id", "chunks where stream", "traffic where stream"):
                self._database.execute(f"delete from {rows} = ?", (stream_id,))
        self._database.commit()
        self._saved = states

    def _restore(self) -> None:
        """Loads the saved state. Existing `Stream` objects are reused, since callers hold them."""
        self._saved = dict(self._database.execute("select id, state from streams order by rowid"))
        known = self.streams
        self.streams = {}
        for stream_id, state in self._saved.items():
            saved = json.decode(state, type=_SavedStream)
            stream = known.get(stream_id) or Stream(self, stream_id, saved.name, {})
            self.streams[stream_id] = stream
            stream.settings = saved.settings
            stream.subscriptions = {}
            stream.created_ms = saved.created_ms
            stream.modified_ms = saved.modified_ms
            stream.log.first = saved.first
            stream.log.end = saved.end
            stream.log.size = saved.size
            stream.loaded_files = saved.loaded_files
            for subscription in saved.subscriptions:
                leases = {worker_id: Lease(*lease) for worker_id, lease in subscription.leases.items()}
                stream.subscriptions[subscription.id] = Subscription(
                    subscription.id,
                    subscription.name,
                    subscription.start_at,
                    subscription.created_ms,
                    subscription.cursor,
                    leases,
                    subscription.returned,
                )
                stream.subscriptions[subscription.id].repeats = subscription.repeats


def _saved(stream: Stream) -> _SavedStream:
    subscriptions = [
        _SavedSubscription(
            subscription.id,
            subscription.name,
            subscription.start_at,
            subscription.created_ms,
            subscription.cursor,
            leases={
                worker: (lease.batch_id, lease.start, lease.stop, lease.until_ms)
                for worker, lease in subscription.leases.items()
            },
            returned=subscription.unleased_runs(),
            repeats=subscription.repeats,
        )
        for subscription in stream.subscriptions.values()
    ]
    return _SavedStream(
        name=stream.name,
        settings=stream.settings,
        created_ms=stream.created_ms,
        modified_ms=stream.modified_ms,
        first=stream.log.first,
        end=stream.log.end,
        size=stream.log.size,
        loaded_files=stream.loaded_files,
        subscriptions=subscriptions,
    )


def _open(folder: Path) -> sqlite3.Connection:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not (folder / FILE_NAME).exists():
            (folder / FILE_NAME).touch(mode=0o600)  # it may come to hold production's records
        database = sqlite3.connect(folder / FILE_NAME, timeout=0, check_same_thread=False)
    except (OSError, sqlite3.Error) as error:
        raise _unusable(folder, error) from None
    try:
        database.execute("pragma locking_mode = exclusive")  # held until the process ends, however it does
        database.execute("begin exclusive")
        [version] = database.execute("pragma user_version").fetchone()
        is_new = not database.execute("select 1 from sqlite_master").fetchall()
        database.commit()
        if version > FORMAT_VERSION:
            raise UnusableFolder(f"A later release of k2tui wrote {folder}.", "Upgrade k2tui to use it.")
        if not version and not is_new:
            raise sqlite3.DatabaseError(f"{FILE_NAME} is some other program's database")
        database.execute("pragma journal_mode = wal")
        database.execute("pragma synchronous = normal")  # a commit survives a kill, if not a power cut
        database.execute(f"pragma journal_size_limit = {64 << 20}")
        if is_new:
            database.executescript(_SCHEMA)
    except (sqlite3.Error, UnusableFolder) as error:
        database.close()
        if isinstance(error, UnusableFolder):
            raise
        raise _unusable(folder, error) from None
    return database


def _unusable(folder: Path, error: Exception) -> UnusableFolder:
    if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
        return UnusableFolder(f"Another local K2 is using {folder}.", "Stop it, or choose another folder.")
    cause = getattr(error, "strerror", None) or error
    if isinstance(error, FileExistsError):
        cause = "it is a file"
    return UnusableFolder(f"The local K2 cannot use {folder}: {cause}.", "Choose another folder.")
