"""`k2tui serve`: a local K2 for other people's applications and tests, and loading saved records into it."""

import asyncio
import hashlib
import re
import sys
from argparse import Namespace
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from pathlib import Path

from k2tui.api.produce import Outgoing, all_have_room, check_record
from k2tui.background import in_background
from k2tui.capture import RecordFile
from k2tui.capture.chunk import FileBlock
from k2tui.cli.output import print_text, say
from k2tui.emulator import LocalK2, Refusal, Stream, UnusableFolder
from k2tui.errors import FileError, K2tuiError, RecordRefused, UsageError
from k2tui.units import format_size, plural

MEMORY_CAP_BYTES = 500_000_000

_LONGEST_RETENTION_S = 2_592_000


async def serve(args: Namespace) -> None:
    k2 = _local_k2(args)
    activity: Callable[[], Awaitable[object]] = asyncio.Event().wait
    if args.demo:
        from k2tui.demo.story import Story

        activity = Story(k2).play
    with ExitStack() as stack:
        try:
            stack.enter_context(k2)
        except OSError as error:
            cause = str(error.strerror).partition(" (while")[0]
            raise K2tuiError(
                f"Cannot listen on port {args.port}: {cause}.",
                "Choose another with --port, or let --port 0 pick a free one.",
            ) from None
        await _load_all(k2, args.load, args.stream)
        if args.stand_in:
            _write_stand_in(k2, args.stand_in)
        kept = f"up to {format_size(MEMORY_CAP_BYTES)} in memory"
        if args.data:
            kept = f"its data in {args.data}"
        say(f"A local K2 is at {k2.url}. It keeps {kept}; Ctrl+C ends it.")
        print_text(_setting_command(k2.env()))
        await activity()


def _setting_command(variables: dict[str, str]) -> str:
    """Returns a line that sets the variables: for PowerShell on Windows, and else for a POSIX shell."""
    if sys.platform == "win32":
        return "; ".join(f"$env:{name}='{value}'" for name, value in variables.items())
    return " ".join(["export", *map("=".join, variables.items())])


def _local_k2(args: Namespace) -> LocalK2:
    if args.demo and args.data:
        raise UsageError("The demo is made afresh each time, so it cannot go with --data.", "Leave one out.")
    try:
        k2 = LocalK2(port=args.port, data=args.data)
    except UnusableFolder as error:
        raise FileError(*error.args) from None
    k2.switches.latency = args.latency / 1000
    k2.switches.faults = args.faults / 100
    if not args.data:
        k2.switches.storage_bytes = MEMORY_CAP_BYTES
    return k2


def _write_stand_in(k2: LocalK2, folder: Path) -> None:
    try:
        config = k2.write_stand_in(folder)
    except OSError as error:
        raise FileError(f"{folder} cannot be written: {error.strerror}.", "Choose another folder.") from None
    say(f"The stand-in for K2 bindings is ready. Give wrangler dev a second -c {config}")


async def _load_all(k2: LocalK2, paths: list[Path], stream_name: str | None) -> None:
    """Loads every file or, if one fails or the user interrupts, none."""
    try:
        with k2.transaction():
            lines = [line for path in paths for line in await _load(k2, path, stream_name)]
    except Refusal as refusal:
        raise FileError(f"{refusal.message}.", "Nothing was loaded.") from None
    for line in lines:
        say(line)


async def _load(k2: LocalK2, path: Path, stream_name: str | None) -> list[str]:
    """Appends a file's records to each stream that has not had this very file. Returns the report."""
    file, digest = await in_background(lambda: (RecordFile(path, saved_only=True), _digest(path)))
    saved = file.manifest.streams if file.manifest else ()
    if not stream_name and len(saved) == 1:
        stream_name = saved[0].name
    unnamed = stream_name or file.name  # the stream for records that name none
    counts, blocks = Counter[Stream](), file.blocks(any_streams=True)
    while block := await in_background(lambda: next(blocks, None)):
        stream = _stream(k2, block.stream or unnamed)
        counts[stream] += len(block.records)
        if digest not in stream.loaded_files:
            _check_limits(block, file.source)
            k2.require_room()
            stream.append((record.timestamp_ms, record.content, record.headers) for record in block.records)
    lines = []
    for stream, count in counts.items() or [
        (_stream(k2, unnamed), 0)
    ]:  # an empty file still creates its stream
        if digest in stream.loaded_files:
            lines.append(f"{stream.name} has had {file.source} already, so it was not loaded again.")
            continue
        stream.loaded_files += filter(None, [digest])
        line = f"Loaded {plural(count, 'record')} into {stream.name}"
        if stream.log.end > count:
            line += f", after {stream.log.end - count:,} others"
        lines.append(f"{line}.")
    for saved_stream in saved:
        lines += [f"{saved_stream.name}: {caveat}" for caveat in saved_stream.caveats]
        if saved_stream.gaps:
            lines.append(f"{saved_stream.name}: the file has {plural(len(saved_stream.gaps), 'gap')}.")
    return lines


def _digest(path: Path) -> str:
    """Returns the file's SHA-256, or "" for a pipe, which can be read only once."""
    if str(path) == "-" or not path.is_file():
        return ""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _stream(k2: LocalK2, name: str) -> Stream:
    """Finds or creates a stream, with `_` for each character that K2 does not allow in a name."""
    name = re.sub(r"[^A-Za-z0-9_]", "_", name)[:128]
    existing = next((stream for stream in k2.streams.values() if stream.name.lower() == name.lower()), None)
    return existing or k2.add_stream(name, retention_seconds=_LONGEST_RETENTION_S)


def _check_limits(block: FileBlock, source: str) -> None:
    records = [Outgoing(record.content, record.headers) for record in block.records]
    if all_have_room(records):
        return
    for number, record in zip(block.line_numbers, records, strict=True):
        try:
            check_record(record)
        except RecordRefused as error:
            raise FileError(f"{source}, line {number}: {error.message}", error.advice) from None
