"""`--fail-if-any`: makes a command a check, whose last line on stderr says why it failed."""

from collections.abc import Callable
from types import TracebackType
from typing import Self

from k2tui.cli.output import say
from k2tui.errors import K2tuiError, UsageError
from k2tui.units import plural


class FailIfAny:
    """Surrounds a command. It passes only if the command found nothing, and could look at everything."""

    def __init__(self, is_on: bool, noun: str) -> None:
        self.count_found: Callable[[], int] = lambda: 0
        self.doubt = ""  # why finding nothing would prove nothing, although the command has not failed
        self._is_on = is_on
        self._noun = noun

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> None:
        if not self._is_on or isinstance(error, UsageError):
            return
        found = self.count_found()
        doubt = self.doubt
        if isinstance(error, K2tuiError):
            doubt = str(error)
        elif isinstance(error, BrokenPipeError):
            if not found:
                doubt = "The reader of the output went away."
        elif error:
            return

        if doubt:
            say(doubt)
            verdict = "Check failed: could not look at everything"
            if found:
                verdict += f", and found {plural(found, self._noun)} in the rest"
            raise K2tuiError(f"{verdict}.") from None
        if found:
            raise K2tuiError(f"Check failed: found {plural(found, self._noun)}.") from None
