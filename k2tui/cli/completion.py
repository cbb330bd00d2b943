"""`k2tui completion`: a shell's completion script, made from the parser."""

from argparse import Namespace
from pathlib import Path

import shtab

from k2tui.cli.output import print_text
from k2tui.cli.parser import build


async def completion(args: Namespace) -> None:
    root = build()
    for parser in root.family():
        for action in (*parser.options, *parser.positionals):
            if action.type is Path:
                action.complete = shtab.FILE  # type: ignore[attr-defined]
    print_text(shtab.complete(root, args.shell))
