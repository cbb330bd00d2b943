"""The demo's process: prints its variables as a line of JSON, and serves until stdin ends."""

import asyncio
import json
import os
import sys
import threading
from typing import NoReturn

from k2tui.demo.story import Story
from k2tui.emulator import LocalK2


def _end_with_parent() -> NoReturn:
    """Stdin ends when the parent does, however it dies."""
    sys.stdin.buffer.read()
    os._exit(0)


def main() -> None:
    with LocalK2() as k2:
        story = Story(k2)
        print(json.dumps(k2.env()), flush=True)
        with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
            os.dup2(nowhere.fileno(), sys.stderr.fileno())  # nobody reads on, and a full pipe would block
        threading.Thread(target=_end_with_parent, daemon=True).start()
        asyncio.run(story.play())


if __name__ == "__main__":
    main()
