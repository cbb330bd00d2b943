"""Private folders that belong to one run, and the way to tell that a run is dead.

A run holds a lock on `ID.lock` from before it makes the folder `ID` until it ends. The system drops
the lock with the process, so unlike a process id it cannot mislead after a reboot or in a container.
"""

import re
import secrets
import shutil
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

_RUN_ID_BYTES = 6


def new_run_id() -> str:
    return secrets.token_hex(_RUN_ID_BYTES)


class RunFolder:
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
        except (Timeout, OSError):  # in doubt, nothing is deleted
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

    def _new_lock(self) -> FileLock:
        return FileLock(self.path.with_suffix(".lock"), mode=0o600, thread_local=False)
