"""Reads and replaces small settings files, naming any that is damaged."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from k2tui.errors import FileError, UsageError
from k2tui.files import atomic_write
from k2tui.units import format_size

MAX_FILE_BYTES = 1_000_000
_LOCK_SECONDS = 5
_MEND = "Mend it, or move it away. k2tui has not changed it."


def read_text(path: Path, limit: int = MAX_FILE_BYTES) -> str:
    """The file's text. A missing file reads as an empty one."""
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except (FileNotFoundError, NotADirectoryError):
        return ""
    except OSError as error:
        raise FileError(f"Cannot read {path}: {error.strerror}.", "Check its permissions.") from None
    if len(data) > limit:
        raise FileError(f"{path} is larger than {format_size(limit)}, the most that k2tui reads.", _MEND)
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise FileError(f"{path} is not UTF-8 text.", "Save it again as UTF-8.") from None


@contextmanager
def parsing(path: Path) -> Iterator[None]:
    """Turns a parser's complaint into an error that names the file."""
    try:
        yield
    except RecursionError:
        raise FileError(f"{path} is damaged: it is nested too deeply.", _MEND) from None
    except UsageError as error:
        raise FileError(f"{path} is damaged: {error.message}", f"{error.advice} {_MEND}") from None
    except ValueError as error:
        raise FileError(f"{path} is damaged: {error}", _MEND) from None


@contextmanager
def changing(path: Path) -> Iterator[None]:
    """Keeps other k2tui processes from changing the file between our read and our write."""
    from filelock import FileLock

    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(path.with_name(f".{path.name}.lock"), timeout=_LOCK_SECONDS):
            yield
    except OSError as error:
        raise FileError(
            f"Cannot write {path}: {error.strerror or 'another k2tui holds its lock'}.",
            "Check the folder's permissions and free space.",
        ) from None


def replace_text(path: Path, text: str) -> None:
    """Writes all of `text` or none of it. Call it inside `changing`."""
    with atomic_write(path) as file:
        file.write(text.encode())
