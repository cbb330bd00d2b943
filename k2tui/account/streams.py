"""A stream's settings as users give and read them, and the checks before a change or a deletion."""

import re
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from k2tui.errors import UsageError
from k2tui.model import Cors, HttpInput, Stream, Subscription
from k2tui.units import plural

MIN_RETENTION_SECONDS = 3600
DEFAULT_RETENTION_SECONDS = 604_800
MAX_ORIGINS = 5

HttpAccess = Literal["off", "private", "public", "unknown"]


class StreamChange(Struct, frozen=True):
    """The settings to change, or to create a stream with. None leaves one as it is."""

    retention_seconds: int | None = None
    http: bool | None = None
    authentication: bool | None = None
    origins: tuple[str, ...] | None = None
    worker_binding: bool | None = None

    def check(self, stream: Stream | None) -> None:
        """Refuses what K2 would. Retention has no upper bound here: Cloudflare raises it on request."""
        if stream and self == StreamChange():
            raise UsageError("There is nothing to change.", "Give at least one setting.")
        if self.retention_seconds is not None and self.retention_seconds < MIN_RETENTION_SECONDS:
            raise UsageError("That retention is too short.", "K2 keeps records for 1h to 30d.")
        if self.origins is not None:
            _check_origins(self.origins)
        had_http = stream is not None and stream.http.enabled
        had_binding = stream is None or stream.worker_binding.enabled
        if not (_either(self.http, had_http) or _either(self.worker_binding, had_binding)):
            raise UsageError("A stream needs an input.", "Leave the HTTP input or the Worker binding on.")

    def http_input(self, stream: Stream | None) -> HttpInput | None:
        """Returns the whole HTTP input after this change, or None if the change leaves it alone."""
        if stream and (self.http, self.authentication, self.origins) == (None, None, None):
            return None
        old = stream.http if stream else HttpInput()
        # An input that was off lets nobody in, so turning it on asks for a token unless told otherwise.
        turned_on = self.http and not old.enabled
        authentication = self.authentication
        if authentication is None and (turned_on or stream is None):
            authentication = True
        elif authentication is None:
            authentication = old.authentication
        cors = old.cors if self.origins is None else Cors(self.origins)
        return HttpInput(enabled=_either(self.http, old.enabled), authentication=authentication, cors=cors)


def checked_stream_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_]{1,128}", name.strip()):
        raise UsageError("That cannot name a stream.", "Use 1 to 128 letters, digits or underscores.")
    return name.strip()


def retention_text(seconds: int) -> str:
    """Returns the retention exactly, as users type it: `7d`, but `50h`."""
    units = {"d": 86_400, "h": 3600, "m": 60, "s": 1}
    return next(f"{seconds // size}{unit}" for unit, size in units.items() if seconds % size == 0)


def http_access(stream: Stream) -> HttpAccess:
    """Returns who may produce over HTTP. K2's docs disagree on what a missing `authentication` means."""
    if not stream.http.enabled:
        return "off"
    if stream.http.authentication is None:
        return "unknown"
    return "public" if stream.is_public else "private"


def origins(stream: Stream) -> tuple[str, ...]:
    """Returns the sites whose pages may produce."""
    cors = stream.http.cors
    if cors is None or cors.origins is None:
        return ("*",)
    return cors.origins


def _either(chosen: bool | None, otherwise: bool) -> bool:
    return otherwise if chosen is None else chosen


def _check_origins(origins: tuple[str, ...]) -> None:
    advice = f"Give up to {MAX_ORIGINS} different origins such as https://example.com, or * alone."
    if origins == ("*",):
        return
    for origin in origins:
        if not re.fullmatch(r"https?://([\w.-]+|\[[0-9a-fA-F:]+\])(:[0-9]{1,5})?", origin, re.ASCII):
            raise UsageError(f"{origin!r} is not an origin.", advice)
    if len(origins) > MAX_ORIGINS or len(set(origins)) < len(origins):
        raise UsageError("There are too many origins, or one is repeated.", advice)


def stream_loss(stream: Stream, subscriptions: Sequence[Subscription] | None) -> str:
    """Says what deleting a stream loses. `subscriptions` is None if they could not be listed."""
    records = f"all of its records (up to {retention_text(stream.retention_seconds)} of them)"
    if subscriptions is None:
        return f"This deletes {stream.name}, {records} and any subscriptions that it has, for good."
    if not subscriptions:
        return f"This deletes {stream.name} and {records}, for good. It has no subscriptions."
    count = plural(len(subscriptions), "subscription")
    return f"This deletes {stream.name}, {records} and its {count}, for good: {some_names(subscriptions)}."


def some_names(subscriptions: Sequence[Subscription], most: int = 8) -> str:
    names = ", ".join(subscription.name for subscription in subscriptions[:most])
    if len(subscriptions) > most:
        names += f" and {len(subscriptions) - most} more"
    return names
