"""Prints results to stdout, as tables or JSON, and everything else to stderr."""

import errno
import select
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime

import msgspec

from k2tui.errors import FileError
from k2tui.printable import aligned_table, json_line, printable_lines
from k2tui.units import iso, to_ms


def say(text: str) -> None:
    with suppress(OSError):  # a closed terminal must not stop the work, or the clean-up
        if sys.stderr:  # with none, print would fall back to stdout
            print(printable_lines(text), file=sys.stderr, flush=True)


def print_table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print_text(aligned_table([columns, *rows]))


def print_json(values: Iterable[object]) -> None:
    """One object a line, with its times written as K2 writes them."""
    for value in values:
        builtins = msgspec.to_builtins(value, builtin_types=[datetime])
        write_all(json_line(builtins, default=lambda moment: iso(to_ms(moment))))


def print_text(text: str) -> None:
    write_all(f"{text}\n".encode(errors="backslashreplace"))


def write_all(data: bytes) -> None:
    rest = memoryview(data)
    try:
        with open(1, "wb", buffering=0, closefd=False) as raw:  # unlike os.write, UTF-8 to a Windows console
            while rest:
                if (written := raw.write(rest)) is None:  # another program made it non-blocking
                    select.select([], [raw], [])
                rest = rest[written:]
    except OSError as error:
        if error.errno == errno.EPIPE or (error.errno == errno.EINVAL and sys.platform == "win32"):
            raise BrokenPipeError from None
        raise FileError(
            f"The output cannot be written: {error.strerror}.", "It is incomplete. Send it somewhere else."
        ) from None
