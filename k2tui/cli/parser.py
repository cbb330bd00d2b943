"""Turns the words of a command line into a command and its arguments.

Options may stand anywhere, so the command is picked out here and argparse is given the rest.
A word in the wrong place may be a token, so errors name options and never repeat a stray word.
"""

import os
import re
from argparse import ArgumentParser, Namespace, RawDescriptionHelpFormatter
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from k2tui.cli.arguments import Option, OptionGroup, Subcommand, did_you_mean, options_in
from k2tui.cli.commands import COMMANDS
from k2tui.printable import printable_lines

_HELP = Option("-h --help", "show this help", action="help")
_ALIASES = {"ls": ["list"]}
_TAKE_FREE_TEXT = {"-f", "--filter", "--grep", "--header", "--prefix", "--token"}  # as in `-f -heartbeat`
_OPTION = re.compile(r"(--[^\s=]+)(?:=(.*))?|(-[a-zA-Z])(?:=?(.+))?", re.DOTALL)
_SAFE_TO_QUOTE = re.compile(r"--[a-z][a-z-]{0,20}|-[a-zA-Z]")
_TOKEN_LIKE = re.compile(r"[\w-]{24,}")


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        if token := os.environ.get("CLOUDFLARE_API_TOKEN", "").strip():
            message = message.replace(token, "***")
        message = printable_lines(_TOKEN_LIKE.sub("***", message))
        self.exit(2, f"{self.prog}: {message}\nSee `{self.prog} --help`.\n")


class _Given(NamedTuple):
    flag: str
    value: str | None

    def as_word(self) -> str:
        if self.value is None:
            return self.flag
        return f"{self.flag}={self.value}"


def parse(words: Sequence[str]) -> Namespace:
    """Returns the arguments, with the command's `run`. Wrong usage is reported, and exits with status 2."""
    given, positionals = _split(words)
    command = COMMANDS[""]
    while positionals and (child := _children(command).get(positionals[0])):
        command, positionals = child, positionals[1:]
    parser = build(command)
    if any(flag in _HELP.flags for flag, _ in given):
        parser.parse_args(["--help"])
    if (children := _children(command)) and (positionals or not command.run):
        parser.error(_unknown_command(positionals, children))
    if fault := _fault(given, command.options):
        parser.error(fault)
    reordered = [option.as_word() for option in given]
    if positionals:
        reordered += ["--", *positionals]
    args, strays = parser.parse_known_args(reordered)
    if strays and isinstance(getattr(args, "file", None), list) and _with_file_flags(words) != list(words):
        return parse(_with_file_flags(words))
    if strays and _with_file_flags(words) != list(words):
        parser.error("--file takes one file in this command. Run it for each, or join them with `cat`.")
    if strays:
        parser.error(
            "There are more arguments than this command takes. Put quotes around a value with spaces."
        )
    args.run = command.run
    if hasattr(args, "streams"):
        args.streams = list(dict.fromkeys(args.streams))
        args.stream = next(iter(args.streams), None)
    return args


def _with_file_flags(words: Sequence[str]) -> list[str]:
    """Repeats --file before each further file that follows it, as when a shell expands `--file *.log`."""
    flagged: list[str] = []
    for word in words:
        if flagged[-2:-1] == ["--file"] and not word.startswith("-") and os.path.exists(word):  # noqa: PTH110
            flagged.append("--file")
        flagged.append(word)
    return flagged


async def completion(args: Namespace) -> None:
    """Runs `k2tui completion`, which prints a shell's script for the whole parser."""
    import shtab

    from k2tui.cli.output import print_text

    print_text(shtab.complete(build(COMMANDS[""], file_completion=shtab.FILE), args.shell))


def build(command: Subcommand, make: Any = _Parser, file_completion: object = None) -> ArgumentParser:
    """Returns the parser of a command and those under it. shtab completes paths with `file_completion`."""
    parser: ArgumentParser = make(
        prog=command.prog,
        usage=None if command.name else "k2tui [COMMAND] [options]",
        description=f"{command.summary}.",
        epilog=_examples_text(command),
        formatter_class=RawDescriptionHelpFormatter,
        add_help=False,
    )
    if children := _children(command):
        _add_children(parser, children, file_completion)
    for argument in (_HELP, *command.arguments):
        group: Any = parser
        if isinstance(argument, OptionGroup) and argument.title:
            group = parser.add_argument_group(argument.title, argument.note or None)
        elif isinstance(argument, OptionGroup):
            group = parser.add_mutually_exclusive_group(required=argument.required)
        for option in options_in(argument):
            action = group.add_argument(*option.names, **option.keywords)
            if action.type is Path:
                action.complete = file_completion
    return parser


def _unknown_command(positionals: Sequence[str], children: dict[str, Subcommand]) -> str:
    names = dict.fromkeys(child.name.split()[-1] for child in children.values())
    message = f"COMMAND must be one of: {', '.join(names)}."
    if positionals:
        message += did_you_mean(positionals[0], children)
    return message


def _examples_text(command: Subcommand) -> str | None:
    if not command.examples:
        return None
    lines = ["examples:"]
    for example in command.examples:
        if "k2tui " in example:
            lines.append(f"  {example}")
        else:
            lines.append(f"  k2tui {example}")
    return "\n".join(lines)


def _add_children(parser: ArgumentParser, children: dict[str, Subcommand], file_completion: object) -> None:
    group = parser.add_subparsers(title="commands", metavar="COMMAND")
    for word, child in children.items():
        if child.name.endswith(word):  # and not an alias

            def make(word: str = word, summary: str = child.summary, **keywords: Any) -> ArgumentParser:
                return group.add_parser(word, help=summary, **keywords)

            build(child, make, file_completion)


def _children(parent: Subcommand) -> dict[str, Subcommand]:
    """Returns the commands directly under `parent`, by each word that names them."""
    return {
        word: child
        for child in COMMANDS.values()
        for family, _, last in [child.name.rpartition(" ")]
        if last and family == parent.name
        for word in (last, *_ALIASES.get(last, ()))
    }


def _split(words: Sequence[str]) -> tuple[list[_Given], list[str]]:
    """Returns the options and the other words. A flag takes a value in all commands or in none."""
    valued: set[str] = set()
    for command in COMMANDS.values():
        valued.update(flag for flag, option in command.options.items() if option.takes_value)
    given, positionals, rest = [], [], deque(words)
    while rest and (word := rest.popleft()) != "--":
        if not (found := _OPTION.fullmatch(word)):
            positionals.append(word)
            continue
        flag, value = found.group(1, 2)
        if flag is None:
            flag, value = found.group(3, 4)  # a short option
        if value is None and flag in valued and rest and _is_value(rest[0], flag):
            value = rest.popleft()
        given.append(_Given(flag, value))
    return given, [*positionals, *rest]


def _is_value(word: str, flag: str) -> bool:
    found = _OPTION.fullmatch(word)
    return word != "--" and (not found or (flag in _TAKE_FREE_TEXT and not found[1]))


def _fault(given: Sequence[_Given], options: dict[str, Option]) -> str | None:
    first: dict[Option, _Given] = {}
    for flag, value in given:
        if flag not in options:
            named = "such option"
            if _SAFE_TO_QUOTE.fullmatch(flag):
                named = f"option {flag}"
            return f"There is no {named}.{did_you_mean(flag, options)}"
        option = options[flag]
        if value is not None and not option.takes_value:
            return f"{flag} takes no value."
        earlier = first.setdefault(option, _Given(flag, value))
        if value != earlier.value and not option.is_repeatable:
            return f"{flag} is given twice, with different values. This command takes one."
        if (flag in option.names) != (earlier.flag in option.names):
            return f"{earlier.flag} and {flag} contradict each other."
    return None
