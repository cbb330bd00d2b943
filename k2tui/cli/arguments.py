"""How a command and its options are declared, and the checks on the values that options take."""

import re
from argparse import ArgumentTypeError, BooleanOptionalAction
from collections.abc import Callable, Iterable, Sequence
from difflib import get_close_matches
from typing import Any, NamedTuple, TypeVar

from k2tui.errors import UsageError
from k2tui.model import Format
from k2tui.units import now_ms, parse_duration, parse_time

T = TypeVar("T")


class Option:
    """An option, or a positional argument. The keywords are those of argparse's `add_argument`."""

    def __init__(self, spelling: str, help: str, **keywords: Any) -> None:
        """`spelling` is as in the help: `-f --filter EXPR`, `--json`, or `name NAME` for a positional one."""
        *self.names, last = spelling.split()
        self.takes_value = not last.startswith("-")
        self.keywords = {"help": help, **keywords}
        if self.takes_value:
            self.keywords["metavar"] = last
        else:
            self.names.append(last)
            self.keywords.setdefault("action", "store_true")
        if self.is_repeatable:
            self.keywords.setdefault("default", [])
        if "choices" in keywords and "type" not in keywords:
            self.keywords["type"] = _one_of(keywords["choices"])  # argparse's own refusal quotes the word

    @property
    def is_repeatable(self) -> bool:
        return self.keywords.get("action") == "append"

    @property
    def flags(self) -> list[str]:
        """Every way to write it. A positional argument has none."""
        flags = [name for name in self.names if name.startswith("-")]
        has_opposite = self.keywords.get("action") is BooleanOptionalAction
        return flags + [f"--no-{flag[2:]}" for flag in flags if has_opposite]


class OptionGroup:
    """Options that share a heading in the help or, with no title, of which only one may be given."""

    def __init__(self, *options: Option, title: str = "", note: str = "", required: bool = False) -> None:
        self.options = options
        self.title = title
        self.note = note
        self.required = required


class Subcommand(NamedTuple):
    name: str  # its words, such as "subs ls"; empty for the app
    run: str  # `module:function` in this package; empty for a family of commands
    summary: str
    arguments: Sequence[Option | OptionGroup] = ()
    examples: Sequence[str] = ()

    @property
    def prog(self) -> str:
        return f"k2tui {self.name}".strip()

    @property
    def options(self) -> dict[str, Option]:
        """Its options, under each of their flags."""
        options = [option for argument in self.arguments for option in options_in(argument)]
        return {flag: option for option in options for flag in option.flags}


def options_in(argument: Option | OptionGroup) -> Sequence[Option]:
    if isinstance(argument, OptionGroup):
        return argument.options
    return [argument]


def did_you_mean(typed: str, known: Iterable[str]) -> str:
    return "".join(f" Did you mean {near}?" for near in get_close_matches(typed, known, n=1, cutoff=0.7))


def checked(convert: Callable[[str], T]) -> Callable[[str], T]:
    """Returns `convert` as an argparse type."""

    def converted(text: str) -> T:
        try:
            return convert(text)
        except UsageError as error:
            raise ArgumentTypeError(str(error)) from None

    return converted


duration = checked(parse_duration)


@checked
def time_text(text: str) -> str:
    """Returns a valid time as text: what `2h` means depends on K2's clock, which is not yet known."""
    parse_time(text, now_ms())
    return text.strip()


class Suggestions(list[str]):
    """`choices` that shell completion offers, but that leave the checking to the option's type."""

    def __contains__(self, value: object) -> bool:
        return True


def start_text(text: str) -> str:
    """Returns `earliest`, `latest` or a valid time."""
    if text.strip() in ("earliest", "latest"):
        return text.strip()
    try:
        return time_text(text)
    except ArgumentTypeError as error:
        raise ArgumentTypeError(f"{error} It may also be earliest or latest.") from None


def format_name(text: str) -> str:
    """Returns the name of a built-in format or of an installed decoder."""
    built_in = [str(name) for name in Format]
    if text in built_in:
        return text
    from k2tui.decoding import decoder_names

    return _one_of(list(dict.fromkeys([*built_in, *decoder_names()])))(text)


def not_blank(text: str) -> str:
    # An unset shell variable must not fall back to a default stream, or match every subscription.
    if not text.strip():
        raise ArgumentTypeError("is empty")
    return text.strip()


def whole_number(least: int, most: int = 10**18) -> Callable[[str], int]:
    def converted(text: str) -> int:
        if re.fullmatch(r"[0-9]{1,18}", text.strip()) and least <= int(text) <= most:
            return int(text)
        if most < 10**18:
            raise ArgumentTypeError(f"must be a whole number from {least} to {most}")
        raise ArgumentTypeError(f"must be a whole number of {least} or more")

    return converted


def header(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise ArgumentTypeError("must be NAME=VALUE, such as event-type=order.created")
    return name, value


def _one_of(choices: Sequence[str]) -> Callable[[str], str]:
    def converted(text: str) -> str:
        if text not in choices:
            raise ArgumentTypeError(f"must be one of: {', '.join(choices)}.{did_you_mean(text, choices)}")
        return text

    return converted
