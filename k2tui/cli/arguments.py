"""The values that options take, and an argument parser whose errors never quote a token."""

import argparse
import os
import re
from collections.abc import Callable, Sequence
from difflib import get_close_matches
from typing import Any, NoReturn, TypeVar

from k2tui.errors import UsageError
from k2tui.printable import printable_lines
from k2tui.units import now_ms, parse_duration, parse_time

T = TypeVar("T")

_TOKEN_LIKE = re.compile(r"[\w-]{24,}")
_OPTION_NAME = re.compile(r"--[a-z][a-z-]{0,20}(?==|$)|-[a-zA-Z]$")
_BAD_CHOICE = re.compile(r"(?:argument (\S+): )?invalid choice: (.*) \(choose from (.*)\)", re.DOTALL)
_TAKE_FREE_TEXT = {"-f", "--filter", "--grep", "--header", "--prefix", "--token"}


class Parser(argparse.ArgumentParser):
    """A word in the wrong place may be a token, so errors name options and do not repeat stray words."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter, **kwargs)

    @property
    def options(self) -> list[argparse.Action]:
        return [action for action in self._actions if action.option_strings]

    @property
    def positionals(self) -> list[argparse.Action]:
        return [action for action in self._actions if not action.option_strings]

    def family(self) -> list["Parser"]:
        """This parser, then those of all the commands under it."""
        tables = [action.choices for action in self.positionals if isinstance(action.choices, dict)]
        return [self, *(each for table in tables for child in table.values() for each in child.family())]

    def error(self, message: str) -> NoReturn:
        if found := _BAD_CHOICE.fullmatch(message):
            what, typed, choices = found[1], found[2].strip("'\""), re.findall(r"[\w-]+", found[3])
            message = f"{what} must be one of: {', '.join(choices)}.{_suggestion(typed, choices)}"
        message = re.sub(r"ignored explicit argument .*", "takes no value", message, flags=re.DOTALL)
        if token := os.environ.get("CLOUDFLARE_API_TOKEN", "").strip():
            message = message.replace(token, "***")
        message = printable_lines(_TOKEN_LIKE.sub("***", message))
        self.exit(2, f"{self.prog}: {message}\nSee `{self.prog} --help`.\n")

    def refuse_strays(self, words: Sequence[str]) -> NoReturn:
        for word in words:
            if name := _OPTION_NAME.match(word):
                known = [string for action in self.options for string in action.option_strings]
                self.error(f"There is no option {name[0]}.{_suggestion(name[0], known)}")
        self.error("There are more arguments than this command takes. Put quotes around a value with spaces.")


def _suggestion(typed: str, known: Sequence[str]) -> str:
    return "".join(f" Did you mean {near}?" for near in get_close_matches(typed, known, n=1, cutoff=0.7))


def attach_dashed_values(words: Sequence[str]) -> list[str]:
    """Joins `-f -heartbeat` into one word, since argparse would take the value for an option."""
    joined: list[str] = []
    for word in words:
        if joined and joined[-1] in _TAKE_FREE_TEXT and re.fullmatch(r"-[^-].+", word, re.DOTALL):
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return joined


def checked(convert: Callable[[str], T]) -> Callable[[str], T]:
    """`convert` as an argparse type."""

    def converted(text: str) -> T:
        try:
            return convert(text)
        except UsageError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return converted


instant = checked(lambda text: parse_time(text, now_ms()))
duration = checked(parse_duration)


def not_blank(text: str) -> str:
    # An unset shell variable must not fall back to a default stream, or match every subscription.
    if not text.strip():
        raise argparse.ArgumentTypeError("is empty")
    return text.strip()


def whole_number(least: int, most: int = 10**18) -> Callable[[str], int]:
    def converted(text: str) -> int:
        if re.fullmatch(r"[0-9]{1,18}", text.strip()) and least <= int(text) <= most:
            return int(text)
        bound = f"from {least} to {most}" if most < 10**18 else f"of {least} or more"
        raise argparse.ArgumentTypeError(f"must be a whole number {bound}")

    return converted


def header(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError("must be NAME=VALUE, such as event-type=order.created")
    return name, value
