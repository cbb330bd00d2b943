"""The dialogs that open, create, change and delete a stream."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, TypeVar

from textual.app import App, ComposeResult
from textual.widgets import Input

from k2tui.account.catalogue import Catalogue, Target
from k2tui.account.streams import (
    DEFAULT_RETENTION_SECONDS,
    MAX_ORIGINS,
    HttpAccess,
    StreamChange,
    http_access,
    origins,
    retention_text,
    stream_loss,
)
from k2tui.errors import ServiceError
from k2tui.model import Stream
from k2tui.printable import printable
from k2tui.tui.screens.dialog import ConfirmByName, Dialog, Row
from k2tui.tui.widgets.controls import Choice, DestinationInput, TickBox
from k2tui.units import parse_duration

T = TypeVar("T")

_BLANK = Stream("", "", "", DEFAULT_RETENTION_SECONDS)
_ACCESS: dict[HttpAccess, str] = {
    "off": "Off",
    "private": "On, and asks for a token",
    "public": "On and public: anyone can send records",
    "unknown": "On; K2 does not say if it asks for a token",
}


class OpenStreamForm(Dialog[Target]):
    def __init__(self, catalogue: Catalogue, names: Sequence[str]) -> None:
        super().__init__("Read a stream", "Read")
        self._catalogue = catalogue
        self._stream = DestinationInput("", names)

    def compose_body(self) -> ComposeResult:
        yield Row("Stream", self._stream, "A name, a wrangler binding or an id. An id needs only K2 Consume.")

    async def submit(self) -> Target:
        return await self._catalogue.resolve(self._stream.value)


class StreamForm(Dialog[Stream]):
    """Creates a stream, or changes `stream`. Only the settings that the user touched are sent."""

    def __init__(self, catalogue: Catalogue, stream: Stream | None = None) -> None:
        super().__init__(
            f"Change {stream.name}" if stream else "Create a stream", "Save" if stream else "Create"
        )
        self._catalogue = catalogue
        self._stream = stream
        old = stream or _BLANK
        access = http_access(old)
        self._new_name = Input(placeholder="letters, digits and _", compact=True)
        self._retention = Input(retention_text(old.retention_seconds), compact=True)
        self._access = Choice(
            {key: text for key, text in _ACCESS.items() if key != "unknown" or key == access}
        )
        self._access.value = access
        self._origins = Input(printable(" ".join(origins(old))), compact=True)
        self._binding = TickBox("Workers can send to it", old.worker_binding.enabled)

    def compose_body(self) -> ComposeResult:
        if self._stream is None:
            yield Row("Name", self._new_name, "It cannot be changed later.")
        yield Row("Keep records", self._retention, "From 1h to 30d.")
        yield Row("HTTP input", self._access)
        yield Row(
            "CORS origins", self._origins, f"Up to {MAX_ORIGINS}, as https://example.com, or * for any."
        )
        yield Row("Binding", self._binding)

    async def submit(self) -> Stream | None:
        change = self._change()
        if self._stream is None:
            stream = await self._catalogue.create_stream(self._new_name.value, change)
        else:
            change.check(self._stream)
            if not await self._may_shorten(self._stream, change.retention_seconds):
                return None
            stream = await self._catalogue.update_stream(self._catalogue.target(self._stream), change)
        self.app.notify(f"{'Changed' if self._stream else 'Created'} {stream.name}.")
        return stream

    def _change(self) -> StreamChange:
        old = self._stream or _BLANK
        access = _if_changed(self._access.value, http_access(old))
        return StreamChange(
            retention_seconds=_if_changed(
                parse_duration(self._retention.value) // 1000, old.retention_seconds
            ),
            http=_if_changed(self._access.value != "off", old.http.enabled),
            authentication=access == "private" if access in ("private", "public") else None,
            origins=_if_changed(tuple(self._origins.value.replace(",", " ").split()), origins(old)),
            worker_binding=_if_changed(self._binding.value, old.worker_binding.enabled),
        )

    async def _may_shorten(self, stream: Stream, seconds: int | None) -> bool:
        if seconds is None or seconds >= stream.retention_seconds:
            return True
        loss = f"K2 will delete this stream's records older than {retention_text(seconds)}, read or not."
        return bool(await self.app.push_screen_wait(ConfirmByName("Keep less", loss, stream.name, "Save")))


async def delete_stream(app: App[Any], catalogue: Catalogue, target: Target) -> bool:
    """Shows what would be lost, and deletes it if the user types its name. Call it in a worker."""
    catalogue.require_writable("delete a stream")
    stream = target.stream or await catalogue.stream(target)
    subscriptions = None
    with suppress(ServiceError):
        subscriptions = await catalogue.subscriptions(target)
    loss = stream_loss(stream, subscriptions)
    if not await app.push_screen_wait(ConfirmByName(f"Delete {stream.name}", loss, stream.name)):
        return False
    await catalogue.delete_stream(target)
    app.notify(f"Deleted {stream.name}.")
    return True


def _if_changed(new: T, old: T) -> T | None:
    return None if new == old else new
