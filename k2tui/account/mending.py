"""Pipes the content of dead letters through the user's shell command, one line in and one line out."""

import asyncio
import re
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from os.path import commonprefix
from pathlib import Path
from typing import BinaryIO

import msgspec

from k2tui.api.produce import MAX_RECORD_BYTES
from k2tui.background import in_background
from k2tui.capture import Capture
from k2tui.capture.visible import visible_text
from k2tui.errors import FileError, K2tuiError
from k2tui.files import LineTooLong, split_lines
from k2tui.model import Masking, Record
from k2tui.printable import printable, shortened
from k2tui.units import iso, plural

_READ_BYTES = 1 << 18
_SHOWN_DIFFERENCES = 3
_SHOWN_CHARACTERS = 70
_SHOWN_BEFORE_DIFFERENCE = 25
# Protobuf and the like are often valid UTF-8, but hold control characters that text does not.
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1a\x1c-\x1f]")
_OTHER_WAYS = "Leave it out with a filter, or save it with `replay --json`, mend that and give it to --file."


class Mending:
    """One run of a command over the letters. `folder` holds the command's input and output."""

    def __init__(self, command: str, folder: Path, masking: Masking | None = None) -> None:
        self._command = command
        self._masking = masking  # for the differences that are shown
        self._input_path = folder / "input"
        self._output_path = folder / "output"
        self._count = 0
        self._changed = 0
        self._no_longer_json = 0
        self._differences: list[str] = []

    async def run(self, letters: Capture) -> None:
        """Runs the command once for all the letters. Raises unless it gives one line for each."""
        with _reporting_os_errors():
            with self._input_path.open("wb") as file:
                for records in _blocks(letters):
                    file.writelines(_as_line(letter) + b"\n" for letter in records)
                    await asyncio.sleep(0)
            with self._input_path.open("rb") as file:
                process = subprocess.Popen(self._command, shell=True, stdin=file, stdout=subprocess.PIPE)
            try:
                line_count = await in_background(partial(self._save_output, process, len(letters)))
            finally:
                process.kill()
                process.wait()
        if process.returncode:
            raise _failure(f"The command failed, with exit status {process.returncode}.", "Correct it.")
        if line_count != len(letters):
            raise _wrong_count(plural(line_count, "line"), len(letters))

    def mended(self, letters: Capture) -> Iterator[list[Record]]:
        """Yields the letters, a block at a time, with the content that the command gave for each."""
        with _reporting_os_errors(), self._output_path.open("rb") as output:
            for records in _blocks(letters):
                yield [self._mend(letter, _next_line(output)) for letter in records]

    def summary(self) -> list[str]:
        """Returns the lines for the preview, once `mended` has been read to its end."""
        if not self._changed:
            return ["The command changed none of them."]
        lines = [f"The command changed {self._changed:,} of them. The first differences:", *self._differences]
        if self._no_longer_json:
            lines.append(f"No longer valid JSON: {self._no_longer_json:,} of them.")
        return lines

    def _save_output(self, process: "subprocess.Popen[bytes]", expected_lines: int) -> int:
        """Copies the output to disk until the command ends, and returns the number of lines."""
        assert process.stdout
        line_count = 0
        with process.stdout as pipe, self._output_path.open("wb") as file:
            try:
                for _, data in split_lines(iter(partial(pipe.read, _READ_BYTES), b""), MAX_RECORD_BYTES):
                    line_count += data.removesuffix(b"\n").count(b"\n") + 1
                    if line_count > expected_lines:
                        raise _wrong_count(f"more than {plural(expected_lines, 'line')}", expected_lines)
                    file.write(data)
            except LineTooLong as error:
                message = f"Line {error.number} of the command's output is too long for a record."
                raise _failure(message, f"K2 allows {MAX_RECORD_BYTES:,} bytes.") from None
        process.wait()
        return line_count

    def _mend(self, letter: Record, line: bytes) -> Record:
        self._count += 1
        given = _as_line(letter)
        if line == given:
            return letter
        compact = _compact_json(given)
        if line == compact:  # `jq -c` also takes the spaces out of the lines that it does not change
            return letter
        if not _is_text(line):
            raise _failure(f"Line {self._count} of the command's output is not UTF-8 text.", "Correct it.")
        new_compact = _compact_json(line)
        self._changed += 1
        if compact and not new_compact:
            self._no_longer_json += 1
        if self._changed <= _SHOWN_DIFFERENCES:
            before = compact if compact and line == new_compact else given
            shown = [visible_text(content.decode(), self._masking) for content in (before, line)]
            self._differences.append(_difference(self._count, *shown))
        return Record(letter.timestamp_ms, line, letter.headers)


def _blocks(letters: Capture) -> Iterator[Iterable[Record]]:
    for row in letters.block_bounds(0)[:-1]:
        yield letters.block_at(row).load().records


def _as_line(letter: Record) -> bytes:
    """Returns the letter's content as one line of text, with no line end."""
    content = letter.content
    if not _is_text(content):
        raise _failure(f"The record from {iso(letter.timestamp_ms)} is not plain UTF-8 text.", _OTHER_WAYS)
    if b"\n" not in content and b"\r" not in content:
        return content
    if compact := _compact_json(content):
        return compact
    message = f"The record from {iso(letter.timestamp_ms)} has a line break and is not JSON."
    raise _failure(message, _OTHER_WAYS)


def _next_line(file: BinaryIO) -> bytes:
    return file.readline().removesuffix(b"\n").removesuffix(b"\r")


def _is_text(data: bytes) -> bool:
    try:
        return not _CONTROL.search(data.decode())
    except UnicodeError:
        return False


def _compact_json(data: bytes) -> bytes | None:
    """Returns JSON with no white space between its tokens, which keep their spelling. None if not JSON."""
    try:
        return msgspec.json.format(data, indent=-1)
    except (msgspec.DecodeError, RecursionError):
        return None


def _difference(number: int, before: str, after: str) -> str:
    """Shows both texts from a little before the first character that differs."""
    same = len(commonprefix([before, after]))  # noqa: RUF071 - these are not paths
    start = max(same - _SHOWN_BEFORE_DIFFERENCE, 0)
    ellipsis = "…" if start else ""
    lines = [f"  no. {number}"]
    for sign, text in (("-", before), ("+", after)):
        lines.append(f"  {sign} {ellipsis}{printable(shortened(text[start:], _SHOWN_CHARACTERS))}")
    return "\n".join(lines)


def _wrong_count(lines: str, letter_count: int) -> K2tuiError:
    return _failure(
        f"The command printed {lines} for {plural(letter_count, 'record')}.",
        "It must print one line for each, as `jq -c` does. To leave records out, use a filter.",
    )


def _failure(message: str, advice: str) -> K2tuiError:
    return K2tuiError(message, f"{advice} Nothing was sent.")


@contextmanager
def _reporting_os_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        message = f"The records cannot be piped through the command: {error.strerror}."
        raise FileError(message, "Nothing was sent.") from None
