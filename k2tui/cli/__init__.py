"""The command line: parses the arguments, then imports and runs the one command that was asked for."""

import gc
import signal
import sys
from argparse import Namespace
from importlib import import_module


def main() -> None:
    # Where click is installed, httpx would load its own command line, a fifth of our time to start.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    gc.set_threshold(50_000)  # imports, batches and frames all make many containers and few cycles
    sys.setswitchinterval(0.001)  # threads that write, draw or feed workers wait this long for their turn
    try:
        from k2tui.cli.parser import parse

        args = parse(sys.argv[1:])

        from k2tui.cli.lifecycle import run

        sys.exit(run(lambda: _dispatch(args)))
    except KeyboardInterrupt:  # before the event loop has taken over the signals
        sys.exit(128 + signal.SIGINT)


async def _dispatch(args: Namespace) -> int | None:
    module, function = args.run.split(":")
    status: int | None = await getattr(import_module(f"k2tui.cli.{module}"), function)(args)
    return status
