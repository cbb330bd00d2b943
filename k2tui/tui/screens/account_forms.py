"""The forms for streams and subscriptions: open, create, change, delete, and begin one at a record."""

import asyncio
import os
import re
import shlex
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, tzinfo
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from textual.app import App, ComposeResult
from textual.containers import VerticalGroup
from textual.widgets import Input, Static

from k2tui.account.catalogue import Catalogue, Target
from k2tui.account.cleanup import PAUSED_READER_CAVEAT, Removal, remove_subscriptions, subscription_loss
from k2tui.account.streams import (
    DEFAULT_RETENTION_SECONDS,
    MAX_ORIGINS,
    HttpAccess,
    StreamChange,
    http_access,
    origins,
    retention_text,
    some_names,
    stream_loss,
)
from k2tui.errors import NameTaken, ServiceError, UsageError
from k2tui.model import Record, StartAt, Stream, Subscription
from k2tui.printable import printable
from k2tui.query import check_destination
from k2tui.reading import Phase, Placement, Placer
from k2tui.temporary import Owner, TempResources, is_temporary
from k2tui.tui.screens.dialog import Confirm, ConfirmByName, Dialog, ProgressDialog, Report, Row
from k2tui.tui.text import MUTED, safe
from k2tui.tui.times import moment
from k2tui.tui.widgets.controls import Choice, DestinationInput, TickBox
from k2tui.units import format_duration, format_price, parse_duration, plural
from k2tui.workspace.unhandled import UnhandledRecords

T = TypeVar("T")

_BLANK = Stream("", "", "", DEFAULT_RETENTION_SECONDS)
_ACCESS: dict[HttpAccess, str] = {
    "off": "Off",
    "private": "On, and asks for a token",
    "public": "On and public: anyone can send records",
    "unknown": "On; K2 does not say if it asks for a token",
}
_RISK = f"Whatever still reads from one will fail. {PAUSED_READER_CAVEAT}"
_STARTS: dict[StartAt, str] = {
    "latest": "Latest: only what is stored from now on",
    "earliest": "Earliest: all that the stream still holds",
}
_AT_OR_AFTER = {False: "At it: it is the first to be delivered", True: "Just after it: it is left out"}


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
        if stream:
            super().__init__(f"Change {stream.name}", "Save")
        else:
            super().__init__("Create a stream", "Create")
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
        verb = "Changed" if self._stream else "Created"
        self.app.notify(f"{verb} {stream.name}.")
        return stream

    def _change(self) -> StreamChange:
        old = self._stream or _BLANK
        access = _if_changed(self._access.value, http_access(old))
        authentication = None
        if access in ("private", "public"):
            authentication = access == "private"
        return StreamChange(
            retention_seconds=_if_changed(
                parse_duration(self._retention.value) // 1000, old.retention_seconds
            ),
            http=_if_changed(self._access.value != "off", old.http.enabled),
            authentication=authentication,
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


def _name_row(name: str) -> Row:
    return Row(
        "Name", Input(name, "letters, digits, _ and -", compact=True), "It stays until someone deletes it."
    )


class SubscriptionForm(Dialog[str]):
    """Gives the id of the new subscription."""

    def __init__(self, catalogue: Catalogue, target: Target, existing: Sequence[Subscription]) -> None:
        super().__init__(f"Create a subscription to {target.name}", "Create")
        self._catalogue = catalogue
        self._target = target
        self._taken = {subscription.name.lower() for subscription in existing}
        self._start = Choice(_STARTS)

    def compose_body(self) -> ComposeResult:
        yield _name_row("")
        yield Row("Start at", self._start, "To start at a record, select it and press B.")

    async def submit(self) -> str:
        name = self.query_one(Input).value.strip()
        if name.lower() in self._taken:  # K2 would hand back the old one, wherever it has got to
            raise NameTaken(f"{self._target.name} already has {name}.", "Choose another name.")
        subscription_id = await self._catalogue.create_subscription(self._target, name, self._start.value)
        notice = f"Created {name}."
        if is_temporary(name):
            notice += " Its name marks it as temporary, so a clean-up may delete it."
        self.app.notify(notice)
        return subscription_id


async def delete_subscriptions(
    app: App[Any],
    catalogue: Catalogue,
    resources: TempResources,
    chosen: Sequence[tuple[Target, Subscription]],
    on_removal: Callable[[Removal], object],
) -> None:
    """Deletes all or, if the user declines any question, none. Call it in a worker."""
    catalogue.require_writable("delete a subscription")
    subscriptions = [subscription for _, subscription in chosen]
    temporary = [subscription for subscription in subscriptions if is_temporary(subscription.name)]
    if any(resources.owner(subscription.name) is Owner.THIS_RUN for subscription in temporary):
        raise UsageError(
            "This k2tui is reading from that subscription.", "It is deleted when you leave the stream."
        )
    questions: list[Confirm] = []
    if temporary:
        count = plural(len(temporary), "temporary subscription")
        loss = f"This deletes {some_names(temporary)}.\n\n{_RISK}"
        questions.append(Confirm(f"Delete {count}", loss, "Delete", danger=True))
    for target, subscription in chosen:
        if not is_temporary(subscription.name):
            heading = f"Delete {subscription.name} from {target.name}"
            questions.append(ConfirmByName(heading, subscription_loss(subscription), subscription.name))
    for question in questions:
        if not await app.push_screen_wait(question):
            return
    await remove_subscriptions(catalogue, chosen, on_removal)
    if len(chosen) > 1:
        app.notify(f"Deleted {plural(len(chosen), 'subscription')}.")
    else:
        app.notify(f"Deleted {subscriptions[0].name}.")


class StartChoice(NamedTuple):
    name: str
    after: bool  # start just after the record, and not at it
    saved_note: str = ""  # says where the records that are left out were saved


class StartForm(Dialog[StartChoice]):
    """Asks for a free name and where to start, and saves the records that a stuck consumer would lose.

    `unhandled` is given if the user has found a consumer's place in this stream.
    """

    def __init__(
        self,
        catalogue: Catalogue,
        target: Target,
        record: Record,
        zone: tzinfo | None,
        unhandled: UnhandledRecords | None,
    ) -> None:
        super().__init__(f"Begin a subscription to {target.name}", "Create")
        self._catalogue = catalogue
        self._target = target
        self._unhandled = unhandled
        self._time = moment(record.timestamp_ms, zone, dated=True)
        self._start = Choice(_AT_OR_AFTER)
        self._saves = TickBox("Save them to this file, to send again", value=True)
        self._file = Input(compact=True)

    def compose_body(self) -> ComposeResult:
        unhandled = self._unhandled
        name = _next_name(unhandled.consumer) if unhandled else ""
        yield _name_row(name)
        yield Row("Record", Static(safe(self._time)))
        yield Row("Start", self._start)
        if unhandled and unhandled.rows:
            about = "about " if unhandled.is_approximate else ""
            count = plural(len(unhandled.rows), "earlier record")
            warning = safe(f"{about}{count} that {unhandled.consumer} has not acked", "$text-warning")
            self._file.value = f"{unhandled.consumer}-unhandled-{datetime.now(UTC):%Y%m%d-%H%M%S}.ndjson"
            yield Row("Left out", VerticalGroup(Static(warning), self._saves, self._file))
            note = "Passing earlier records is billed as reading."
        elif unhandled:
            note = f"{unhandled.consumer} has acked all earlier records. Passing them is billed as reading."
        else:
            note = (
                "All earlier records are left out, and passing them is billed as reading. To count and "
                "save those that a consumer has not acked, first press Enter on that consumer."
            )
        yield Static(safe(f"{note} No other subscription is touched.", MUTED))

    def on_mount(self) -> None:
        self._start.value = self._unhandled is not None

    async def submit(self) -> StartChoice | None:
        name = self.query_one(Input).value.strip()
        if await self._catalogue.client(self._target).subscriptions(name):
            raise NameTaken(f"{self._target.name} already has {name}.", "Choose another name.")
        unhandled = self._unhandled
        if not (unhandled and unhandled.rows and self._saves.value):
            return StartChoice(name, self._start.value)
        saved_note = await self._save(unhandled)
        if not saved_note:
            return None
        return StartChoice(name, self._start.value, saved_note)

    async def _save(self, unhandled: UnhandledRecords) -> str:
        """Returns a note on the file, or nothing if it was not written."""
        typed = self._file.value.strip()
        if not typed:
            raise UsageError("The file has no name.", "Type one, or untick the box.")
        path = Path(os.path.expanduser(typed)).absolute()  # noqa: PTH111 - Path's raises for an unknown user
        check_destination(path, overwrite=False)

        async def job(report: Report) -> int:
            def tell(written: int) -> None:
                report(written, len(unhandled.rows), f"{plural(written, 'record')} written")

            return await unhandled.save(path, tell)

        count = await self.app.push_screen_wait(ProgressDialog(f"Writing {path.name}", job))
        if not count:
            return ""
        command = shlex.join(["k2tui", "produce", "-s", self._target.name, "--keep-ids", "--file", str(path)])
        saved = f"Saved {plural(count, 'record')} that it leaves out."
        return f"{saved} To send them to every consumer again:\n{command}"


def placing_dialog(
    name: str, placer: Placer, track: Callable[[asyncio.Task[Any]], None]
) -> Dialog[Placement]:
    """Returns a dialog that runs `placer`. `track` is given its task, which cleans up when cancelled."""

    async def job(report: Report) -> Placement:
        async def show() -> None:
            while True:
                progress = placer.snapshot()
                is_skipping = progress.phase is Phase.SKIPPING
                words = [f"{plural(progress.skipped_batches, 'batch')} skipped"]
                words.append(format_price(progress.billed_bytes))
                if progress.trouble:
                    words.append(f"retrying: {progress.trouble.message}")
                elif is_skipping and progress.seconds_left is not None:
                    words.append(f"{format_duration(progress.seconds_left)} left")
                total = 100 if is_skipping else None
                report(round(100 * (progress.fraction or 0)), total, " · ".join(words))
                await asyncio.sleep(0.1)

        showing = asyncio.create_task(show())
        placing = asyncio.create_task(placer.run())
        track(placing)
        try:
            return await placing
        finally:
            showing.cancel()

    return ProgressDialog(f"Placing {name}", job)


def _next_name(name: str) -> str:
    """Returns `billing-2` for `billing`, and `billing-3` for that."""
    stem, number = re.fullmatch(r"(.*?)(?:-([0-9]{1,6}))?", name).groups()  # type: ignore[union-attr]
    return f"{stem}-{int(number or 1) + 1}"
