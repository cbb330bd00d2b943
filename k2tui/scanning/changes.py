"""Reads what `changes` compares: a window of every stream, and with `vs_ms` the same window earlier."""

from msgspec.structs import replace

from k2tui.errors import UsageError
from k2tui.filters import with_window
from k2tui.model import Window
from k2tui.questions.answer import Answer
from k2tui.questions.base import Scope, StreamCoverage, with_scope
from k2tui.questions.changes import USUAL_SINCE, ChangesQuestion
from k2tui.scanning.asking import scope_of
from k2tui.scanning.download import Download
from k2tui.scanning.inputs import FileInput
from k2tui.scanning.listener import ScanListener
from k2tui.scanning.request import ScanRequest
from k2tui.scanning.scan import Scan
from k2tui.units import iso, now_ms, parse_duration


async def read_changes(
    request: ScanRequest, listener: ScanListener, vs_ms: int | None = None
) -> tuple[Answer, list[Scan]]:
    """Returns the answer and the scans that it rests on, each of which the caller should `finish`."""
    if vs_ms is not None and request.files and request.since is None:
        raise UsageError("With a file, --vs needs --since.", "That says which part of it to compare.")
    request = request.with_account_defaults()
    scan = Scan(request, listener)
    if vs_ms is None:
        async with scan.opened():
            window = scan.window
            if not request.files:
                # With the end known, a stream's size can be estimated from its first block.
                window &= Window(None, scan.now_ms())
            question = ChangesQuestion(window=window)
            counts = await scan.answer(question.query(scope_of(scan)))
        return question.answer(counts, _scope(scan)), [scan]
    ChangesQuestion(vs_ms=vs_ms).check(scan.filter)
    if request.files:
        return await _read_files_once(scan, vs_ms), [scan]

    async with scan.opened():
        question = ChangesQuestion(window=scan.window & Window(None, scan.now_ms()), vs_ms=vs_ms)
        query = question.query(scope_of(scan))
        counts = await scan.answer(query)
    earlier_scan = Scan(_earlier_request(scan, question), listener)
    async with earlier_scan.opened():
        earlier_counts = await earlier_scan.answer(question.query(scope_of(earlier_scan)))
    counts.earlier = earlier_counts.earlier
    scope, earlier = scope_of(scan), scope_of(earlier_scan)
    answer = question.present(counts, scope, earlier)
    return with_scope(replace(answer, complete=earlier.is_complete), scope), [scan, earlier_scan]


async def changes_in_download(
    download: Download, filter_text: str = "", vs_ms: int | None = None, limit: int | None = None
) -> Answer:
    """With `vs_ms`, it compares the filter's times, or else the usual span up to the end of the download."""
    wanted = download.filter(filter_text)
    if vs_ms is None:
        return await download.ask(ChangesQuestion(window=download.scan.window, limit=limit), wanted)
    ends = [stream.capture.span[1] + 1 for stream in download.streams if stream.capture.span]
    ends += [stream.covered.until_ms or 0 for stream in download.streams if stream.covered]
    until_ms = wanted.window.until_ms or max(ends, default=now_ms())
    since_ms = wanted.window.since_ms or until_ms - min(parse_duration(USUAL_SINCE), vs_ms)
    question = ChangesQuestion(window=Window(since_ms, until_ms), vs_ms=vs_ms, limit=limit)
    return await download.ask(question, download.filter(with_window(wanted.expanded, Window(), {})))


def _scope(scan: Scan) -> Scope:
    """Returns the scan's scope, with what saved files say of the reads that made them."""
    scope = scope_of(scan)
    manifests = [source.file.manifest for source in scan.inputs if isinstance(source, FileInput)]
    saved = [stream for manifest in manifests if manifest for stream in manifest.streams]
    names = [stream.name for stream in saved]
    streams = [
        StreamCoverage(stream.name, stream.covered, tuple(entry.gap for entry in stream.gaps))
        for stream in saved
        if names.count(stream.name) == 1  # if several files hold a stream, none gives its whole coverage
    ]
    return replace(scope, streams=[*scope.streams, *streams])


async def _read_files_once(scan: Scan, vs_ms: int) -> Answer:
    """Takes both windows in one pass, since a pipe cannot be read twice."""
    async with scan.opened():
        asked = scan.window
        since_ms = asked.since_ms or 0
        # With no end given, the window is as long as it can be without meeting the earlier one.
        window = Window(since_ms, asked.until_ms or since_ms + vs_ms)
        scan.window = Window(since_ms - vs_ms, window.until_ms)
        question = ChangesQuestion(window=window, vs_ms=vs_ms)
        counts = await scan.answer(question.query(scope_of(scan)))
    return question.answer(counts, _scope(scan))


def _earlier_request(scan: Scan, question: ChangesQuestion) -> ScanRequest:
    """Returns the request for the same streams earlier, with what is left of `max_read`."""
    window, request = question.earlier_window or Window(), scan.request
    left = None
    if request.max_read is not None:
        left = max(request.max_read - scan.snapshot().billed_bytes, 0)
    return replace(request, since=iso(window.since_ms or 0), until=iso(window.until_ms or 0), max_read=left)
