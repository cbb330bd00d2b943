"""`k2tui completion`: a shell's completion script, made from the parser."""

from argparse import Namespace

import shtab

from k2tui.cli.commands import COMMANDS
from k2tui.cli.output import print_text
from k2tui.cli.parser import build


async def completion(args: Namespace) -> None:
    print_text(shtab.complete(build(COMMANDS[""], file_completion=shtab.FILE), args.shell))
