"""The command line: parses the arguments, then imports and runs the one command that was asked for."""

import atexit
import gc
import signal
import sys
from argparse import Namespace
from importlib import import_module

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # from glibc's malloc.h


def main() -> None:
    # Where click is installed, httpx would load its own command line, a fifth of our time to start.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    gc.set_threshold(50_000)  # imports, batches and frames all make many containers and few cycles
    atexit.register(gc.freeze)  # or the exit would search all that the imports made for cycles
    sys.setswitchinterval(0.001)  # threads that write, draw or feed workers wait this long for their turn
    try:
        from k2tui.cli.parser import parse

        args = parse(sys.argv[1:])
        _keep_batches_off_the_heap()

        from k2tui.cli.lifecycle import run

        sys.exit(run(lambda: _dispatch(args)))
    except KeyboardInterrupt:  # before the event loop has taken over the signals
        sys.exit(128 + signal.SIGINT)


def _keep_batches_off_the_heap() -> None:
    """Has glibc map each large buffer apart. On its heap, the holes that they leave add 30 MB."""
    import ctypes

    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_MMAP_THRESHOLD, 2_000_000)
        mallopt(_M_TRIM_THRESHOLD, 8_000_000)
        mallopt(_M_ARENA_MAX, 1)  # or the threads that take the workers' answers would each keep a heap


async def _dispatch(args: Namespace) -> int | None:
    module, function = args.run.split(":")
    status: int | None = await getattr(import_module(f"k2tui.cli.{module}"), function)(args)
    return status
