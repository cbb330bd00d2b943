"""`LocalK2`, which runs a local K2 on a thread of its own, adds data to it and injects faults."""

import asyncio
import socket
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import AbstractContextManager
from importlib.resources import files
from pathlib import Path
from random import Random
from threading import Thread
from typing import Any, Self

from msgspec import json

from k2tui.emulator.account import DEFAULT_RETENTION_SECONDS, PERMISSIONS, Account, Permission, Stream
from k2tui.emulator.calls import CONTROL_PREFIX, Route
from k2tui.emulator.control import ControlPlane
from k2tui.emulator.database import StoredAccount
from k2tui.emulator.log import Entry
from k2tui.emulator.server import Audit, Server
from k2tui.emulator.switches import Fault, Hold, Switches

_STAND_IN = "k2-local.mjs"


def _wall_clock() -> int:
    return time.time_ns() // 1_000_000


class LocalK2:
    """One account, served on loopback inside a `with` block. Port 0 picks a free one.

    It is kept in memory or, with `data`, in that folder.
    """

    def __init__(
        self,
        *,
        port: int = 0,
        seed: int = 0,
        clock: Callable[[], int] = _wall_clock,
        data: Path | None = None,
    ) -> None:
        self.switches = Switches(Random(seed))
        self.audit = Audit()
        if data is None:
            self._account = Account(clock, seed)
        else:
            self._account = StoredAccount(clock, Path(data))
        self.account_id = self._account.id
        self.token = self.token_for(*PERMISSIONS)
        for permission in PERMISSIONS:  # so that a client in another process can try a partial token
            self.token_for(permission)
        self._port = port

    def __enter__(self) -> Self:
        # Listening starts here, so a request can be sent at once and a port in use raises in the caller.
        listener = socket.create_server(("127.0.0.1", self._port), backlog=512)
        self._port = listener.getsockname()[1]
        control = ControlPlane(self._account, self.switches, self.endpoint)
        server = self._server = Server(self._account, control, self.switches, self.audit)
        self._stop: Future[None] = Future()
        # The loop is made in its own thread: on Windows, one made in the main thread takes over the signals.
        self._thread = Thread(target=asyncio.run, args=[server.run(listener, self._stop)], daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set_result(None)
        self._thread.join()
        self._account.close()

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self._port}"

    @property
    def api_base_url(self) -> str:
        return self.url + CONTROL_PREFIX

    def endpoint(self, stream: Stream) -> str:
        return f"{self.url}/streams/{stream.id}"

    def env(self, token: str | None = None) -> dict[str, str]:
        """Returns the variables that point a client at this server."""
        return {
            "CLOUDFLARE_API_BASE_URL": self.api_base_url,
            "CLOUDFLARE_ACCOUNT_ID": self.account_id,
            "CLOUDFLARE_API_TOKEN": token or self.token,
        }

    def token_for(self, *permissions: Permission) -> str:
        return self._account.issue_token(permissions)

    def revoke(self, token: str) -> None:
        with self._account.lock:
            del self._account.tokens[token]

    @property
    def streams(self) -> dict[str, Stream]:
        """The account's streams, by name."""
        with self._account.lock:
            return {stream.name: stream for stream in self._account.streams.values()}

    def add_stream(
        self,
        name: str,
        records: Iterable[Entry] = (),
        *,
        retention_seconds: int = DEFAULT_RETENTION_SECONDS,
        http: dict[str, Any] | None = None,
        worker_binding: bool = True,
    ) -> Stream:
        """Creates a stream. Unless `http`, K2's own object, is given, it takes produce calls with a token."""
        settings = {
            "retention_seconds": retention_seconds,
            "http": http or {"enabled": True, "authentication": True},
            "worker_binding": {"enabled": worker_binding},
        }
        stream = self._account.create_stream(name, settings)
        stream.append(records)
        return stream

    def delete_stream(self, stream: Stream) -> None:
        with self._account.change():
            del self._account.streams[stream.id]

    def transaction(self) -> AbstractContextManager[None]:
        """Returns a block whose changes reach the data folder all together, or not at all."""
        return self._account.change()

    def require_room(self) -> None:
        """Raises the Refusal that a produce call would get if the account is full."""
        self._account.require_room(self.switches.storage_bytes)

    def write_stand_in(self, folder: Path) -> Path:
        """Writes the Worker that stands in for `k2` bindings, aimed at this server. Returns its config."""
        worker = {"name": "k2-local", "vars": {"K2_URL": self.url}}
        config = worker | {
            "main": _STAND_IN,
            "compatibility_date": "2025-04-01",
            "compatibility_flags": ["nodejs_compat"],
            "env": {"local": worker},  # or `--env local` would add to its name
        }
        folder.mkdir(parents=True, exist_ok=True)
        (folder / _STAND_IN).write_bytes(files(__package__).joinpath("stand_in.mjs").read_bytes())
        # Not wrangler.json, which would replace a project's own if its folder were given.
        path = folder / "k2-local.json"
        path.write_bytes(json.format(json.encode(config)) + b"\n")
        return path

    def now_ms(self) -> int:
        return self._account.now_ms()

    def advance(self, seconds: float) -> None:
        """Moves the server's clock on, which expires leases, records and rate limits, or sets it back."""
        self._account.clock_offset_ms += round(1000 * seconds)

    def silence(self) -> None:
        """Makes every open connection go silent, as after a change of network. New ones work."""
        self._server.silence()

    def script(self, route: Route, *faults: Fault | None) -> None:
        """Decides what the next requests to `route` meet. None lets one through."""
        with self._account.lock:
            self.switches.scripts[route].extend(faults)

    def hold(self, route: Route) -> Hold:
        """Lets the next request to `route` take effect, and keeps back its reply."""
        hold = Hold()
        self.script(route, hold)
        return hold
