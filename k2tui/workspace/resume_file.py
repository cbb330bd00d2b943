"""The private file in which a run keeps its unsaved marks and notes, for `k2tui --resume`.

Each run writes only in a folder of its own, and holds that folder's lock until it ends. So two apps never
overwrite each other's notes, and a folder that is not locked belongs to a run that has ended.
"""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import Struct

from k2tui.background import in_thread
from k2tui.capture.time_fields import USUAL_TIMES, TimeRules
from k2tui.config import Paths
from k2tui.config.files import read_text
from k2tui.errors import FileError, UsageError
from k2tui.model import Decoding
from k2tui.reading import Plan
from k2tui.temporary.journal import RunFolder
from k2tui.units import plural
from k2tui.workspace.marks import KeptMark

VERSION = 1

_FILE_NAME = "run.json"
_LARGEST_FILE = 100_000_000


class KeptTab(Struct, frozen=True, omit_defaults=True):
    filter: str | None = None  # with instants for its times; None if the tab has none of its own
    had_secret_filter: bool = False  # then the filter was left out
    columns: list[str] | None = None  # None for the automatic ones


class KeptStream(Struct, frozen=True, omit_defaults=True):
    """An open stream. It has a `stream_id` if it is read from K2, and a `file` if it is not."""

    title: str
    stream_id: str | None = None
    endpoint: str | None = None  # only if the user gave one
    file: str | None = None
    plan: Plan = Plan(replay=True)
    decoding: Decoding | None = None  # None leaves it to the file
    tab: KeptTab = KeptTab()
    marks: list[KeptMark] = []


class KeptRun(Struct, frozen=True, omit_defaults=True):
    """It holds no record and no token. A new field must have a default, or else a new `VERSION`."""

    version: int
    process_id: int
    streams: list[KeptStream]
    all_tab: KeptTab = KeptTab()
    current: int = 0  # the place of the tab on show, where `all` comes first
    profile: str | None = None
    account_id: str | None = None
    api_base_url: str | None = None
    read_only: bool = False
    mask: bool = False
    mask_fields: tuple[str, ...] = ()
    file_times: TimeRules = USUAL_TIMES

    @property
    def files(self) -> tuple[Path, ...]:
        return tuple(dict.fromkeys(Path(stream.file) for stream in self.streams if stream.file))

    @property
    def summary(self) -> str:
        """Such as `2 notes and 1 mark in orders`."""
        marked = [stream for stream in self.streams if stream.marks]
        notes = [mark.note for stream in marked for mark in stream.marks if not mark.is_saved]
        place = plural(len(marked), "stream")
        if len(marked) == 1:
            place = marked[0].title
        return f"{' and '.join(count_marks(notes))} in {place}"


class _Versioned(Struct):
    version: int


class EndedRun(NamedTuple):
    folder: RunFolder
    run: KeptRun
    changed_ms: int


class KeptRuns(NamedTuple):
    ended: list[EndedRun]  # the latest first
    running: list[KeptRun]
    problems: list[FileError]  # one for each file that cannot be read


def count_marks(notes: list[str]) -> list[str]:
    """Returns phrases such as `2 notes` and `1 mark`, given the note of each mark."""
    written = sum(map(bool, notes))
    counts = {"note": written, "mark": len(notes) - written}
    return [plural(count, noun) for noun, count in counts.items() if count]


def write_run(folder: RunFolder, data: bytes) -> None:
    """Replaces the folder's file, whole or not at all. Raises OSError.

    `atomic_write` would wait for the disk before it renames, which can take seconds while a capture is being
    written. A process that was killed in that time would lose the note.
    """
    path = folder.claim() / _FILE_NAME
    draft = path.with_suffix(".part")
    draft.touch(mode=0o600)
    draft.write_bytes(data)
    draft.replace(path)
    in_thread(lambda: _flush_to_disk(path))


def _flush_to_disk(path: Path) -> None:
    with suppress(OSError), path.open("rb+") as file:
        os.fsync(file.fileno())


def kept_runs(paths: Paths) -> KeptRuns:
    found = KeptRuns([], [], [])
    for folder in RunFolder.all_in(paths.resume):
        path = folder.path / _FILE_NAME
        try:
            changed_ms = path.stat().st_mtime_ns // 1_000_000
        except OSError:  # its run has not yet written it, or has just deleted it
            continue
        try:
            run = _read_run(path)
        except FileError as error:
            if path.exists():
                found.problems.append(error)
            continue
        if folder.is_in_use():
            found.running.append(run)
        else:
            found.ended.append(EndedRun(folder, run, changed_ms))
    found.ended.sort(key=lambda ended: ended.changed_ms, reverse=True)
    return found


def claim_latest(runs: KeptRuns) -> EndedRun:
    """Returns the run that ended last, locked so that no other app resumes it too."""
    for ended in runs.ended:
        with suppress(OSError):  # another app has just taken it
            ended.folder.claim()
            return ended
    if runs.running:
        run = runs.running[0]
        raise UsageError(
            f"The k2tui with {run.summary} is still running.",
            f"If its terminal is gone, end it with `kill {run.process_id}`, and then resume.",
        )
    if runs.problems:
        raise FileError("No run with unsaved marks or notes could be read.")
    raise UsageError("There is nothing to resume.", "No run has ended with unsaved marks or notes.")


def _read_run(path: Path) -> KeptRun:
    text = read_text(path, _LARGEST_FILE)
    try:
        if msgspec.json.decode(text, type=_Versioned).version > VERSION:
            raise FileError(f"{path} is from a newer k2tui.", "Upgrade to resume it. It is kept as it is.")
        return msgspec.json.decode(text, type=KeptRun)
    except (msgspec.DecodeError, RecursionError) as error:
        raise FileError(
            f"{path} is damaged: {error}.",
            "It is kept, and an editor can show its notes. Delete its folder when you have them.",
        ) from None
