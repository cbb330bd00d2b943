"""Reports where a crash happened, without messages or variables, which may hold a token or a record."""

import platform
import traceback
from collections.abc import Iterator

from k2tui import __version__
from k2tui.printable import printable_lines


def crash_report(error: BaseException) -> str:
    closing = (
        f"k2tui {__version__} crashed (Python {platform.python_version()}, {platform.system()}). "
        "This is a bug: please report it with the lines above.\n"
        "They hold no token and no record, which is why the error's own message is left out."
    )
    return printable_lines("\n".join([*_tracebacks(error, set()), closing]))


def _tracebacks(error: BaseException, seen: set[int]) -> Iterator[str]:
    """The error's traceback, after those of the errors that led to it."""
    seen.add(id(error))
    members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    for cause in (error.__cause__ or error.__context__, *members):
        if cause is not None and id(cause) not in seen:
            yield from _tracebacks(cause, seen)
    frames = "".join(traceback.format_tb(error.__traceback__))
    yield f"Traceback (most recent call last):\n{frames}{type(error).__qualname__}\n"
