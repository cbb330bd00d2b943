"""`k2tui.read`: downloads streams or reads files once, for a script or a notebook to ask questions of."""

import heapq
import os
import weakref
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from k2tui.config import Flags
from k2tui.errors import UsageError
from k2tui.filters import Filter
from k2tui.loop_thread import LoopThread
from k2tui.model import Record, Token, Window
from k2tui.query import CapturedStream
from k2tui.query.mask_settings import masking_asked_for
from k2tui.questions import QUESTIONS
from k2tui.questions.answer import Answer
from k2tui.questions.follow import TrailAnswer
from k2tui.scanning.changes import changes_in_download
from k2tui.scanning.cutoff import DEFAULT_MAX_READ
from k2tui.scanning.download import open_download
from k2tui.scanning.listener import ScanListener
from k2tui.scanning.request import ScanRequest, decoding_of, saved_filters, time_rules_of
from k2tui.units import iso, parse_duration, parse_size, to_ms

if TYPE_CHECKING:
    from k2tui.query.sql.ask import SqlResult

TimeArgument = str | datetime | timedelta  # text as for --since, an instant, or how long ago
FilePath = str | os.PathLike[str]


class StreamRecord(Record, frozen=True, gc=False):
    """A record, with the name of its stream or file."""

    stream: str = ""


class MatchCount(int):
    """An int, which also has the `caveats` and `complete` of an answer."""

    caveats: list[str]
    complete: bool


def read(
    *streams: str,
    files: FilePath | Sequence[FilePath] = (),
    time_field: str | None = None,
    time_zone: str | None = None,
    all_streams: bool = False,
    since: TimeArgument | None = None,
    until: TimeArgument | None = None,
    partial: bool = False,
    max_read: int | str = DEFAULT_MAX_READ,
    skip: bool = True,
    decode: str | None = None,
    schema: FilePath | None = None,
    message: str | None = None,
    decode_fields: Sequence[str] = (),
    extract: str | Sequence[str] = (),
    mask: bool | None = None,
    mask_fields: Sequence[str] = (),
    profile: str | None = None,
    account: str | None = None,
    token: str | None = None,
    endpoint: str | None = None,
) -> "Records":
    """Reads the streams, or the files, into a private capture on disk, and returns when it has them.

    The options mean what those of `k2tui replay` do. By then its temporary subscriptions are deleted.
    If the read falls short it raises `IncompleteRead`, unless `partial` is set.
    """
    if isinstance(files, str | os.PathLike):
        files = [files]
    if not all(isinstance(name, str) for name in streams):
        raise UsageError("Each stream is an argument of its own.", 'Write read("orders", "payments").')
    if isinstance(extract, str):
        extract = [extract]
    if isinstance(mask_fields, str):
        mask_fields = [mask_fields]
    secret = None if token is None else Token(token)
    flags = Flags(
        account=account,
        token=secret,
        profile=profile,
        endpoint=endpoint,
        read_only=True,
        mask=mask,
        mask_fields=tuple(mask_fields),
    )
    schema_path = None if schema is None else Path(schema)
    decoding = decoding_of(decode, schema_path, message, decode_fields, extract)
    if isinstance(max_read, str):
        max_read = parse_size(max_read)
    request = ScanRequest(
        streams=streams,
        all_streams=all_streams,
        files=[Path(file) for file in files],
        file_times=time_rules_of(time_field, time_zone),
        connection=flags,
        since=_time_text(since),
        until=_time_text(until),
        skip=skip,
        named_filters=saved_filters,
        decoding=decoding.with_masking(masking_asked_for(flags)),
        max_read=max_read,
    )
    return Records(request, partial=partial)


def _time_text(moment: TimeArgument | None) -> str | None:
    if isinstance(moment, timedelta):
        return f"{round(moment.total_seconds() * 1000)}ms"
    if isinstance(moment, datetime):
        if moment.tzinfo is None:
            raise UsageError(f"The time {moment} has no zone.", "Give it one, such as datetime.UTC.")
        return iso(to_ms(moment))
    return moment


class _Notices(ScanListener):
    def __init__(self) -> None:
        self.said: list[str] = []

    def say(self, text: str) -> None:
        self.said.append(text)


class Records:
    """The records that `read` got. Each method asks one question of them, and downloads nothing.

    `filter` is always in the language of `-f`. Closing deletes the capture; so does the interpreter's exit.
    """

    def __init__(self, request: ScanRequest, *, partial: bool) -> None:
        self._thread = LoopThread()
        self._listener = _Notices()
        self._finalizer = weakref.finalize(self, self._thread.close)
        try:
            self._download = self._thread.enter(open_download(request, self._listener))
            if not partial:
                self._download.scan.finish()
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._finalizer()

    def __repr__(self) -> str:
        return f"<Records of {', '.join(self.streams)}: {self._download.scan.searched:,}>"

    @property
    def streams(self) -> list[str]:
        return [stream.name for stream in self._download.streams]

    @property
    def complete(self) -> bool:
        """Whether the read got every record that was asked for."""
        return not self.caveats

    @property
    def caveats(self) -> list[str]:
        """Sentences on what the records lack. Every answer repeats them."""
        return self._download.caveats

    @property
    def notices(self) -> list[str]:
        """What a command would have said on stderr during the read, such as why a stream failed."""
        return list(self._listener.said)

    def count(self, filter: str = "") -> MatchCount:
        """Returns the number of matches."""
        answer = self.ask("count", filter=filter)
        count = MatchCount(answer.rows[0]["count"])
        count.caveats = answer.caveats
        count.complete = answer.complete
        return count

    def top(self, field: str, filter: str = "", *, limit: int = 20) -> Answer:
        """Lists a field's commonest values among the matches, beside their counts among all records."""
        return self.ask("top", field, filter=filter, limit=limit)

    def describe(self, filter: str = "", *, limit: int = 3) -> Answer:
        """Lists the matches' headers and fields, with up to `limit` examples of each."""
        return self.ask("describe", filter=filter, limit=limit)

    def explain(self, filter: str, *, limit: int | None = None) -> Answer:
        """Ranks what sets the matches apart from the other records."""
        return self.ask("explain", filter=filter, limit=limit)

    def patterns(self, field: str = ".", filter: str = "", *, limit: int | None = None) -> Answer:
        """Groups a field's values by pattern. The field `.` is the whole content."""
        return self.ask("patterns", field, filter=filter, limit=limit)

    def changes(
        self, filter: str = "", *, vs: str | timedelta | None = None, limit: int | None = None
    ) -> Answer:
        """Says what changed, when and for whom.

        With `vs`, such as "1d", the same time so long before is normal, and must have been read too. It then
        compares the time in the filter's `since:` and `until:`, or else the last three hours.
        """
        vs_text = _time_text(vs)
        vs_ms = None if vs_text is None else parse_duration(vs_text)
        return self._thread.run(changes_in_download(self._download, filter, vs_ms, limit))

    def follow(self, value: str | int) -> TrailAnswer:
        """Finds the records that hold a value, and those that hold the ids that it leads to."""
        return self._thread.run(self._download.follow(str(value), Window()))

    def ask(self, question: str, field: str | None = None, *, filter: str = "", **parameters: Any) -> Answer:
        """Asks any question by its name."""
        if question not in QUESTIONS:
            raise UsageError(f"There is no question {question!r}.", f"There are: {', '.join(QUESTIONS)}.")
        asked = QUESTIONS[question].create(field, **parameters)
        return self._thread.run(self._download.ask(asked, self._download.filter(filter)))

    def sql(self, query: str, filter: str = "") -> "SqlResult":
        """Runs a SELECT in which each stream is a table. `polars.DataFrame(result)` takes the result."""
        return self._thread.run(self._download.sql(query, filter))

    def records(self, filter: str = "") -> Iterator[StreamRecord]:
        """Yields the matches, merged by time, with each stream's in its log order."""
        wanted = self._download.filter(filter)
        streams = [self._keyed_matches(stream, wanted) for stream in self._download.streams]
        return map(itemgetter(1), heapq.merge(*streams, key=itemgetter(0)))

    def _keyed_matches(self, stream: CapturedStream, wanted: Filter) -> Iterator[tuple[int, StreamRecord]]:
        """Yields each match with a key to merge by: the newest timestamp so far, which never falls."""
        newest_ms = -(2**63)
        for batch in self._thread.iterate(self._download.matches(stream, wanted)):
            for record in batch:
                newest_ms = max(newest_ms, record.timestamp_ms)
                yield (
                    newest_ms,
                    StreamRecord(record.timestamp_ms, record.content, record.headers, stream.name),
                )
