"""Writes a file so that it appears whole or not at all, and over another only when that is asked for."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from k2tui.errors import FileError
from k2tui.files import atomic_write
from k2tui.printable import printable


def check_destination(path: Path, overwrite: bool) -> None:
    name = printable(str(path))
    if os.path.exists(path) and not os.path.isfile(path):  # noqa: PTH110, PTH113 - these never raise
        raise FileError(f"{name} is a folder or a device.", "Give the name of a file.")
    if not os.path.isdir(path.parent):  # noqa: PTH112
        raise FileError(f"There is no folder {printable(str(path.parent))}.", "Choose another place.")
    if os.path.lexists(path) and not overwrite:
        raise FileError(f"{name} already exists.", "Choose another name.")


@contextmanager
def whole_file(path: Path, *, overwrite: bool) -> Iterator[BinaryIO]:
    """Only its owner can read the file, as records may be private."""
    check_destination(path, overwrite)
    try:
        with atomic_write(path) as file:
            yield file
            check_destination(path, overwrite)
    except OSError as error:
        raise FileError(
            f"{printable(str(path))} cannot be written: {error.strerror}.",
            "Nothing was saved. Choose another place.",
        ) from None
