"""Where k2tui keeps its files, and how the small settings files among them are read and replaced."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec import Struct
from platformdirs import PlatformDirs

from k2tui.errors import ConfigError, FileError, UsageError
from k2tui.files import atomic_write
from k2tui.units import format_size

MAX_FILE_BYTES = 1_000_000
_LOCK_SECONDS = 5
_MEND = "Mend it, or move it away. k2tui has not changed it."


class Paths(Struct, frozen=True):
    """The user's folders. Each is made by whoever first writes to it."""

    config: Path
    state: Path
    cache: Path

    @classmethod
    def default(cls) -> "Paths":
        folders = PlatformDirs("k2tui", appauthor=False)
        try:
            paths = folders.user_config_path, folders.user_state_path, folders.user_cache_path
            return cls(*(path.expanduser() for path in paths))  # an older platformdirs leaves `~` in them
        except RuntimeError:
            raise ConfigError(
                "You have no home folder: set HOME to a folder that you can write to."
            ) from None

    @property
    def profiles(self) -> Path:
        return self.config / "profiles.toml"

    @property
    def preferences(self) -> Path:
        return self.config / "preferences.json"

    @property
    def journal(self) -> Path:
        return self.state / "journal"

    @property
    def resume(self) -> Path:
        return self.state / "resume"

    @property
    def ledger(self) -> Path:
        return self.state / "redrives" / "ledger.sqlite"

    @property
    def mask_key(self) -> Path:
        return self.state / "mask.key"  # not with the settings, which people copy and publish

    @property
    def captures(self) -> Path:
        return self.cache / "captures"


def read_text(path: Path, limit: int = MAX_FILE_BYTES) -> str:
    """Returns the file's text. A missing file reads as an empty one."""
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
