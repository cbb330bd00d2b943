"""The names of temporary subscriptions. K2 shows no owner, so the name must."""

import getpass
import re
import socket
from contextlib import suppress
from typing import Literal

Purpose = Literal["tail", "replay"]

_PREFIXES = ("k2kit-tail-", "k2kit-replay-", "k2tui-tail-", "k2tui-replay-")


def is_temporary(name: str) -> bool:
    return name.lower().startswith(_PREFIXES)


def temporary_name(purpose: Purpose, run_id: str, serial: int) -> str:
    """Such as `k2tui-tail-ana-laptop-3f9c01d2e4b5-1`."""
    user = "someone"
    with suppress(KeyError, OSError):  # a container's user may have no name
        user = getpass.getuser()
    host = socket.gethostname().partition(".")[0]
    whose = (re.sub(r"[^a-z0-9]+", "_", part.lower())[:24] for part in (user, host))
    return "-".join(("k2tui", purpose, *whose, run_id, str(serial)))
