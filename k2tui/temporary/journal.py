"""The record of unfinished subscriptions, written before each is created so that it outlives SIGKILL.

Each is a JSON file in `JOURNAL/RUN_ID/`, whose suffix tells its kind. It holds no token.
"""

import re
import secrets
import shlex
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from k2tui.api import default_endpoint
from k2tui.errors import FileError
from k2tui.files import DRAFT_SUFFIX, atomic_write, folder_advice

if TYPE_CHECKING:
    from filelock import FileLock

_RUN_ID_BYTES = 6


def new_run_id() -> str:
    return secrets.token_hex(_RUN_ID_BYTES)


class RunFolder:
    """A private folder that belongs to one run, and shows whether that run is alive.

    A run holds a lock on `ID.lock` from before it makes the folder `ID` until it ends. The system drops
    the lock with the process, so unlike a process id it cannot mislead after a reboot or in a container.
    """

    def __init__(self, parent: Path, run_id: str) -> None:
        self.path = parent / run_id
        self._lock: FileLock | None = None

    @classmethod
    def all_in(cls, parent: Path) -> list["RunFolder"]:
        names = sorted(path.name for path in parent.glob("*"))
        return [cls(parent, name) for name in names if re.fullmatch(f"[0-9a-f]{{{2 * _RUN_ID_BYTES}}}", name)]

    def claim(self) -> Path:
        """Makes the folder the first time, and again if it has been deleted."""
        if self._lock and not Path(self._lock.lock_file).exists():
            self._lock.release()
            self._lock = None
        if self._lock is None:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock = self._new_lock()
            lock.acquire(timeout=5)
            self._lock = lock
        self.path.mkdir(mode=0o700, exist_ok=True)
        return self.path

    def is_in_use(self) -> bool:
        try:
            with self._new_lock().acquire(blocking=False):
                return False
        except OSError:  # the lock is held, or we cannot tell, and then nothing is deleted
            return True

    def release(self, *, keep_contents: bool) -> None:
        """Gives up the folder, or a dead run's, and removes it unless it has contents to keep."""
        with suppress(OSError):
            if keep_contents:
                self.path.rmdir()
            else:
                shutil.rmtree(self.path)
        if self._lock is not None:
            self._lock.release()
            self._lock = None
        with suppress(OSError):
            self.path.with_suffix(".lock").unlink()

    def _new_lock(self) -> "FileLock":
        from filelock import FileLock  # slow to import, and the app's first frame does not need it

        return FileLock(self.path.with_suffix(".lock"), mode=0o600, thread_local=False)


class Owner(Enum):
    THIS_RUN = auto()
    ALIVE = auto()
    DEAD = auto()
    UNKNOWN = auto()


class Entry(Struct, frozen=True):
    """A temporary subscription, which a later run deletes if this one could not."""

    SUFFIX: ClassVar[str] = ".json"

    version: Literal[1]
    name: Annotated[str, Meta(pattern=r"^k2tui-(tail|replay)-[a-z0-9_-]{1,100}\Z")]
    stream_id: Annotated[str, Meta(pattern=r"^[0-9a-f]{32}\Z")]
    endpoint: str
    account_id: str | None = None

    @property
    def file_name(self) -> str:
        return self.name + self.SUFFIX

    @property
    def service(self) -> str:
        """The same for all the streams that one K2 serves, and so for all that one token may be sent to."""
        return self.endpoint.replace(self.stream_id, "*")

    def may_share_account(self, other: "Entry") -> bool:
        """Returns whether both may be of one account. A token with K2 Consume alone does not tell its own."""
        is_unknown = self.account_id is None or other.account_id is None
        return self.service == other.service and (is_unknown or self.account_id == other.account_id)

    @property
    def removal_command(self) -> str:
        elsewhere = [] if self.endpoint == default_endpoint(self.stream_id) else ["--endpoint", self.endpoint]
        return shlex.join(["k2tui", "subs", "rm", self.name, "--stream", self.stream_id, *elsewhere])


class HalfPlaced(Entry, frozen=True):
    """A subscription that is being moved to its start. A later run reports it, and never deletes it."""

    SUFFIX: ClassVar[str] = ".placing"

    name: Annotated[str, Meta(pattern=r"^[A-Za-z0-9_-]{1,128}\Z")]
    id: str = ""  # once it is known, since the name may be used again

    @property
    def file_name(self) -> str:
        return f"{self.stream_id}-{self.name.lower()}{self.SUFFIX}"


AnyEntry = TypeVar("AnyEntry", bound=Entry)


class Journal:
    def __init__(self, folder: Path, run_id: str) -> None:
        self._folder = folder
        self._own = RunFolder(folder, run_id)

    def add(self, entry: Entry) -> None:
        try:
            with atomic_write(self._own.claim() / entry.file_name) as file:
                file.write(msgspec.json.encode(entry))
        except OSError as error:
            raise FileError(
                f"Cannot write the journal in {self._folder}: {error.strerror}.",
                "k2tui creates no subscription that it could lose track of. "
                + folder_advice("Free some space there", "HOME"),
            ) from None

    def paths(self, entry: Entry) -> list[Path]:
        return list(self._folder.glob(f"*/{entry.file_name}"))

    def remove(self, entry: Entry) -> None:
        for path in self.paths(entry):
            with suppress(OSError):  # an entry that stays costs a later run one look
                path.unlink()

    def owner(self, name: str) -> Owner:
        for folder in RunFolder.all_in(self._folder):
            if name.lower() in (path.stem for path in folder.path.glob("*.json")):
                if folder.path == self._own.path:
                    return Owner.THIS_RUN
                return Owner.ALIVE if folder.is_in_use() else Owner.DEAD
        return Owner.UNKNOWN

    def orphans(self, kind: type[AnyEntry], on_damage: Callable[[FileError], None]) -> Iterator[AnyEntry]:
        """Yields the entries of runs that are dead."""
        for folder in self._dead_runs():
            for path in sorted(folder.path.glob(f"*{kind.SUFFIX}")):
                try:
                    yield msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=kind)
                except FileNotFoundError:
                    continue  # another run has just dealt with it
                except (OSError, ValueError, RecursionError, msgspec.DecodeError) as error:
                    advice = "Look for that subscription with `k2tui subs prune`, then delete the file."
                    on_damage(FileError(f"The journal file {path} is damaged: {error}.", advice))

    def close(self) -> None:
        """Entries that remain are left for a later run."""
        for folder in (*self._dead_runs(), self._own):
            for draft in folder.path.glob(f"*{DRAFT_SUFFIX}"):
                draft.unlink(missing_ok=True)
            folder.release(keep_contents=True)

    def _dead_runs(self) -> list[RunFolder]:
        others = (folder for folder in RunFolder.all_in(self._folder) if folder.path != self._own.path)
        return [folder for folder in others if not folder.is_in_use()]
