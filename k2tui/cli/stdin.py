"""Waits for input, and for answers from the user, while the event loop stays free to handle signals."""

import os
import select
import stat
import sys
from contextlib import ExitStack, suppress

from k2tui.background import in_background
from k2tui.errors import FileError, K2tuiError, UsageError
from k2tui.printable import printable

END_OF_INPUT = "Ctrl+Z and Enter" if sys.platform == "win32" else "Ctrl+D"

_CHUNK_BYTES = 1 << 18


def read_some() -> bytes:
    """Returns what stdin has now, or nothing at its end."""
    # Not sys.stdin: Python aborts at exit if a thread is waiting on that.
    try:
        with open(0, "rb", buffering=0, closefd=False) as raw:  # unlike os.read, UTF-8 from a Windows console
            while (data := raw.read(_CHUNK_BYTES)) is None:  # another program made it non-blocking
                select.select([raw], [], [])
            return data
    except OSError as error:
        raise FileError(f"The input cannot be read: {error.strerror}.", "Pipe the input in.") from None


async def read_all(limit: int) -> bytes:
    """Returns all of stdin, or the start of it once that is longer than `limit`."""
    data = bytearray()
    while len(data) <= limit and (more := await in_background(read_some)):
        data += more
    return bytes(data)


def is_terminal() -> bool:
    return os.isatty(0)


def is_pipe() -> bool:
    """Returns whether stdin comes from another program, which may end at any moment."""
    with suppress(OSError):
        return not (is_terminal() or stat.S_ISREG(os.fstat(0).st_mode))
    return False


async def ask(question: str) -> str:
    print(printable(question), end=" ", file=sys.stderr, flush=True)
    return (await in_background(read_some)).decode(errors="replace").strip()


async def ask_secret(question: str) -> str:
    from getpass import getpass

    with ExitStack() as undo, suppress(EOFError):
        if sys.platform != "win32":
            import termios

            # After Ctrl+C, getpass's thread never gets to turn the echo back on.
            undo.callback(termios.tcsetattr, 0, termios.TCSANOW, termios.tcgetattr(0))
        return await in_background(lambda: getpass(f"{question} "))
    return ""


def require_terminal(action: str, advice: str = "Confirm with --yes.") -> None:
    if not is_terminal():
        raise UsageError(f"There is no terminal on which to ask whether to {action}.", advice)


async def confirm(action: str, *, by_typing: str | None = None) -> None:
    """Returns only if the user agrees to `action`, which reads like "delete 3 subscriptions"."""
    require_terminal(action)
    if by_typing is None:
        agreed = (await ask(f"{action[0].upper()}{action[1:]}? [y/N]")).lower() in ("y", "yes")
    else:
        agreed = await ask(f"Type {by_typing} to {action}:") == by_typing
    if not agreed:
        raise K2tuiError("That was not a confirmation, so nothing was changed.")
