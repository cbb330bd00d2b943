"""Turns the options that several commands share into settings, a window, a filter and so on."""

from __future__ import annotations

import os
from argparse import Namespace
from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING

from k2tui.cli.output import say
from k2tui.config import Flags, Paths, Preferences, Settings, TokenWait, load_settings
from k2tui.errors import FilterError, UsageError
from k2tui.model import Decoding, Format, Window
from k2tui.printable import with_pointer
from k2tui.units import iso, parse_window

if TYPE_CHECKING:
    from k2tui.account.catalogue import Catalogue
    from k2tui.api import RequestBudget
    from k2tui.filters import Filter
    from k2tui.temporary import TempResources


def settings(args: Namespace, *, saved_token: bool = True) -> Settings:
    stream = args.stream or None  # a bare `doctor --stream` means the one that is set
    flags = Flags(stream, args.account, args.token, args.profile, args.endpoint, args.read_only)
    return load_settings(flags, os.environ, Paths.default(), saved_token=saved_token, wait=token_wait())


def token_wait() -> TokenWait:
    """On a terminal the user may be typing a password, so the wait has no deadline."""
    return TokenWait((lambda waiting: say(f"{waiting} Ctrl+C cancels.")) if os.isatty(2) else None)


def catalogue(args: Namespace, budget: RequestBudget | None = None) -> Catalogue:
    from k2tui.account.catalogue import Catalogue

    return Catalogue(settings(args), budget, on_notice=say)


def resources() -> TempResources:
    from k2tui.temporary import TempResources

    paths = Paths.default()
    return TempResources(paths.journal, paths.captures, on_notice=say)


def output_form(args: Namespace) -> str:
    if args.json and args.output not in (None, "json"):
        raise UsageError(f"--json cannot be used with -o {args.output}.", "--json is the same as -o json.")
    return args.output or ("json" if args.json else "text")


def window(args: Namespace, now_ms: int, held: Window | None = None) -> Window:
    """Returns the window of --since and --until. `held` is the time that the files cover, if any are read."""
    chosen = parse_window(args.since, args.until, now_ms, held=held)
    since, until = chosen.since_ms, chosen.until_ms
    if since is not None and until is not None and until <= since:
        raise UsageError(
            f"--until ({iso(until)}) is not after --since ({iso(since)}).",
            "A duration counts back from now, so the longer one goes with --since.",
        )
    return chosen


def filter_text(args: Namespace) -> str:
    """Returns every -f as one text. Each must be valid."""
    from k2tui.filters import bracketed

    texts: list[str] = [text for text in args.filter if text.strip()]
    return texts[0] if len(texts) == 1 else " ".join(map(bracketed, texts))


def typed_filter(args: Namespace, now_ms: int, held: Window | None = None) -> Filter:
    """Returns every -f as one filter. A bad one is refused, with a mark under its fault."""
    from k2tui.filters import parse

    def parsed(text: str) -> Filter:
        try:
            return parse(text, now_ms=now_ms, named=_named_filters() if text else {}, held=held)
        except FilterError as error:
            raise FilterError(with_pointer(error.message, text, error.position), error.advice) from None

    for text in args.filter:
        parsed(text)
    return parsed(filter_text(args))


def record_filter(args: Namespace, now_ms: int, held: Window | None = None) -> Filter:
    """Returns -f, --grep and --header as one filter."""
    from k2tui.filters import combine

    whole = typed_filter(args, now_ms, held)
    for text in args.grep:
        whole = combine(whole, grep=text)
    return combine(whole, headers=args.header)


@cache  # so that a damaged file is reported once
def _named_filters() -> Mapping[str, str]:
    return Preferences(Paths.default(), lambda error: say(str(error))).filters


def decoding(args: Namespace) -> Decoding:
    """Returns the decoding that the options ask for. A schema that cannot be used is refused now."""
    if not (args.decode or args.schema or args.message or args.decode_field):
        return Decoding()
    from k2tui.decoding import check

    if (args.schema or args.message) and args.decode not in (Format.PROTOBUF, Format.AVRO):
        raise UsageError("--schema and --message need a format.", "Add --decode protobuf or --decode avro.")
    chosen = Decoding(
        Format(args.decode or Format.AUTO),
        str(args.schema.absolute()) if args.schema else "",
        args.message or "",
        tuple(map(_content_path, args.decode_field)),
    )
    check(chosen)
    return chosen


def _content_path(text: str) -> tuple[str | int, ...]:
    from k2tui.filters import Field

    path = Field.parse(text).path
    if path is None:
        raise UsageError(f"--decode-field takes a field of the content, and {text} is a header.")
    return tuple(0 if step is None else step for step in path)  # an index there stands for every element
