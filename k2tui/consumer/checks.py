"""Refuses a wrong option when it is given, rather than at the first batch."""

import inspect
import math

from k2tui.api import Backoff
from k2tui.errors import UsageError


def check_count(name: str, value: object, most: float = math.inf) -> None:
    if not isinstance(value, int) or not 1 <= value <= most:
        allowed = "1 or more" if most == math.inf else f"1 to {most:,}"
        raise UsageError(f"{name} cannot be {value!r}.", f"Give a whole number, {allowed}.")


def check_seconds(name: str, value: object, *, may_be_zero: bool = False) -> None:
    if not isinstance(value, int | float) or not (value > 0 or (may_be_zero and value == 0)):
        allowed = "0 or more" if may_be_zero else "above 0"
        raise UsageError(f"{name} cannot be {value!r}.", f"Give a number of seconds, {allowed}.")


def check_backoff(name: str, value: object) -> None:
    if not isinstance(value, Backoff):
        raise UsageError(f"{name} cannot be {value!r}.", "Give Backoff(first, longest), in seconds.")
    check_seconds(f"{name}.first", value.first)
    check_seconds(f"{name}.longest", value.longest)


def check_function(name: str, function: object, argument: str) -> None:
    """Refuses a function that cannot take one argument. As a handler, it would fail on every record."""
    try:
        inspect.signature(function).bind(argument)  # type: ignore[arg-type]
    except ValueError:
        pass  # some built-in functions do not say what they take
    except TypeError:
        raise UsageError(f"The {name} must be a function of one argument, the {argument}.") from None
