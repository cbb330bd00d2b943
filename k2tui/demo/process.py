"""Runs the demo in a process of its own, so that serving it never holds up the screen."""

import asyncio
import os
import subprocess
import sys
import threading
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from typing import NoReturn

from msgspec import json

from k2tui.config import Settings
from k2tui.errors import K2tuiError
from k2tui.model import Token


def _spawn() -> subprocess.Popen[bytes]:
    """Starts it out of reach of the terminal's signals, since it must answer while its parent cleans up."""
    # It has no use for the user's credentials, and no proxy may come between it and its own consumers.
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("CLOUDFLARE_") and not name.upper().endswith("_PROXY")
    }
    return subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        env=environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    )


def _variables(output: Iterable[bytes]) -> dict[str, str]:
    """Returns the variables that it prints. Warnings may come first, and a failure's cause comes last."""
    line = b"it printed nothing"
    for line in output:
        if line.startswith(b"{"):
            return json.decode(line, type=dict[str, str])
    cause = line.decode(errors="replace").strip()
    raise K2tuiError(f"The demo did not start: {cause}", "Run `k2tui serve --demo` to see more.")


@asynccontextmanager
async def demo_server() -> AsyncIterator[Settings]:
    """Gives the settings for a fresh demo, which ends with this block or with this process."""
    with _spawn() as process:
        assert process.stdout
        try:
            variables = await asyncio.to_thread(_variables, process.stdout)
            yield Settings(
                token=Token(variables["CLOUDFLARE_API_TOKEN"]),
                account_id=variables["CLOUDFLARE_ACCOUNT_ID"],
                api_base_url=variables["CLOUDFLARE_API_BASE_URL"],
            )
        finally:
            process.kill()


def _serve() -> None:
    """Runs in the demo's process: prints its variables as a line of JSON, and serves until stdin ends."""
    from k2tui.demo.story import Story
    from k2tui.emulator import LocalK2

    def end_with_parent() -> NoReturn:
        sys.stdin.buffer.read()  # it ends when the parent does, however that dies
        os._exit(0)

    with LocalK2() as k2:
        story = Story(k2)
        print(json.encode(k2.env()).decode(), flush=True)
        # The parent reads no more output, and a full pipe would block this process.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
        threading.Thread(target=end_with_parent, daemon=True).start()
        asyncio.run(story.play())


if __name__ == "__main__":
    _serve()
