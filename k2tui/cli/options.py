"""Turns the options that several commands share into settings and a request to read."""

from __future__ import annotations

import os
from argparse import Namespace
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from k2tui.cli.output import say
from k2tui.config import Flags, Paths, Preferences, Settings, TokenWait, load_settings
from k2tui.errors import UsageError

if TYPE_CHECKING:
    from k2tui.account.catalogue import Catalogue
    from k2tui.api import RequestBudget
    from k2tui.scanning.request import ScanRequest
    from k2tui.temporary import TempResources


def settings(args: Namespace, *, saved_token: bool = True) -> Settings:
    return load_settings(
        _flags(args), os.environ, Paths.default(), saved_token=saved_token, wait=token_wait()
    )


def _flags(args: Namespace) -> Flags:
    stream = args.stream or None  # a bare `doctor --stream` means the one that is set
    mask, mask_fields = getattr(args, "mask", None), tuple(getattr(args, "mask_field", ()))
    return Flags(
        stream, args.account, args.token, args.profile, args.endpoint, args.read_only, mask, mask_fields
    )


def token_wait() -> TokenWait:
    """On a terminal the user may be typing a password, so the wait has no deadline."""
    if not os.isatty(2):
        return TokenWait()
    return TokenWait(lambda waiting: say(f"{waiting} Ctrl+C cancels."))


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
    if args.json:
        return "json"
    return args.output or "text"


def request(args: Namespace) -> ScanRequest:
    """Returns what the options ask to read. An option that the command lacks has its default."""
    from k2tui.query.mask_settings import masking_asked_for
    from k2tui.scanning.request import ScanRequest, decoding_of, time_rules_of

    given = vars(args)
    decoding = decoding_of(args.decode, args.schema, args.message, args.decode_field, args.extract)
    return ScanRequest(
        streams=given.get("streams", ()),
        all_streams=given.get("all_streams", False),
        files=_files(args),
        file_times=time_rules_of(given.get("time_field"), given.get("time_zone")),
        connection=_flags(args),
        since=given.get("since"),
        until=given.get("until"),
        skip=not given.get("no_skip"),
        filters=given.get("filter", ()),
        grep=given.get("grep", ()),
        headers=given.get("header", ()),
        named_filters=_named_filters,
        decoding=decoding.with_masking(masking_asked_for(_flags(args))),
        timeout_ms=given.get("timeout"),
        max_read=given.get("max_read"),
    )


def _files(args: Namespace) -> list[Path]:
    files = getattr(args, "file", None) or []
    if isinstance(files, Path):
        return [files]
    return files


@cache  # so that a damaged file is reported once
def _named_filters() -> Mapping[str, str]:
    return Preferences(Paths.default(), lambda error: say(str(error))).filters
