"""`k2tui serve`: a local K2 for other people's applications and tests."""

import asyncio
from argparse import Namespace
from collections.abc import Awaitable, Callable
from contextlib import ExitStack

from k2tui.cli.output import print_text, say
from k2tui.emulator import LocalK2
from k2tui.errors import K2tuiError


async def serve(args: Namespace) -> None:
    k2 = LocalK2(port=args.port)
    k2.switches.latency = args.latency / 1000
    k2.switches.faults = args.faults / 100
    with ExitStack() as stack:
        try:
            stack.enter_context(k2)
        except OSError as error:
            cause = str(error.strerror).partition(" (while")[0]
            raise K2tuiError(
                f"Cannot listen on port {args.port}: {cause}.",
                "Choose another with --port, or let --port 0 pick a free one.",
            ) from None
        activity: Callable[[], Awaitable[object]] = asyncio.Event().wait
        if args.demo:
            from k2tui.demo.story import Story

            activity = Story(k2).play
        print_text(" ".join(["export", *map("=".join, k2.env().items())]))
        say(f"A local K2 is at {k2.url}. It keeps everything in memory; Ctrl+C ends it.")
        await activity()
