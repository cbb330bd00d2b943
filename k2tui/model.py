"""The frozen values that every layer passes around."""

import json
import re
from collections.abc import Collection
from datetime import datetime
from enum import StrEnum
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Raw, Struct, field

from k2tui.errors import UsageError

CLOUDFLARE_API = "https://api.cloudflare.com/client/v4"

MAX_STREAMS = 20
MAX_SUBSCRIPTIONS = 100
DELIVERY_MS = 10_000  # from a record's timestamp until it can be read; K2 takes 7.5 s at p99

ID_HEADER = "k2kit-id"
DEAD_LETTER_PREFIX = "k2kit-dlq-"

Moment = Annotated[datetime, Meta(tz=True)]
StartAt = Literal["earliest", "latest"]


class Permission(StrEnum):
    CONFIG_READ = "K2 Config Read"
    CONFIG_WRITE = "K2 Config Write"
    CONSUME = "K2 Consume"
    PRODUCE = "K2 Produce"
    ANALYTICS = "Account Analytics Read"


class Token:
    """An API token that does not show itself in a repr, a log or a traceback."""

    __slots__ = ("_secret",)

    def __init__(self, secret: str) -> None:
        # httpx quotes an illegal header value in its error, so a bad token must never get that far.
        self._secret = secret.strip()
        if not re.fullmatch(r"[!-~]+", self._secret):
            raise UsageError(
                "The API token is empty, or holds a space or a character that no token has.",
                "Copy it again, without the word Bearer.",
            )

    def reveal(self) -> str:
        return self._secret

    def mask(self, text: str) -> str:
        """`text` without the token, for words from a server that may have quoted it."""
        return text.replace(self._secret, "***")

    def __repr__(self) -> str:
        return "Token(***)"


def is_id(text: str) -> bool:
    return re.fullmatch(r"[0-9a-fA-F]{32}", text.strip()) is not None


def checked_id(text: str, what: str) -> str:
    """An id as K2 wants it. Ids go into host names and paths, so nothing else may pass."""
    if not is_id(text):
        # The text is not quoted: it may be a token in the wrong place.
        raise UsageError(f"That is not a valid {what} id.", "An id is 32 hexadecimal digits.")
    return text.strip().lower()


class Record(Struct, frozen=True, gc=False):
    """One entry of a stream, exactly as it was sent."""

    timestamp_ms: int
    content: bytes
    headers: dict[str, str] = field(default_factory=dict)

    @property
    def id(self) -> str | None:
        """The producer's `k2kit-id`. A blank one counts as none."""
        value = self.headers.get(ID_HEADER)
        if not value or value.isspace():
            return None
        return value

    def text(self) -> str:
        return self.content.decode()

    def json(self) -> Any:
        """What `json.loads` makes of the content, in a quarter of the time."""
        try:
            return msgspec.json.decode(self.content)
        except (ValueError, msgspec.DecodeError):  # msgspec refuses NaN, a BOM and half a surrogate pair
            return json.loads(self.content)


class MaskedRecord(Record, frozen=True, gc=False):
    """A record with pseudonyms in place of its secrets. It is saved as masked, and is never sent to K2."""


class SentRecord(Struct, frozen=True, gc=False):
    """A record whose headers are still JSON. Reading them takes as long as the rest, often for nothing."""

    timestamp_ms: int
    content: bytes
    headers: Raw = Raw(b"{}")


class Window(Struct, frozen=True):
    """A span of time that includes `since_ms` and excludes `until_ms`. None is no bound."""

    since_ms: int | None = None
    until_ms: int | None = None

    @classmethod
    def spanning(cls, timestamps: Collection[int]) -> "Window | None":
        """Returns the least window that holds them all, or None if there are none."""
        if not timestamps:
            return None
        return cls(min(timestamps), max(timestamps) + 1)

    def __contains__(self, timestamp_ms: int) -> bool:
        return (self.since_ms is None or timestamp_ms >= self.since_ms) and (
            self.until_ms is None or timestamp_ms < self.until_ms
        )

    def __and__(self, other: "Window") -> "Window":
        return Window(
            max((bound for bound in (self.since_ms, other.since_ms) if bound is not None), default=None),
            min((bound for bound in (self.until_ms, other.until_ms) if bound is not None), default=None),
        )


class Gap(Struct, frozen=True):
    """A place in a read where records may be missing or repeated."""

    reason: str
    after_ms: int | None = None
    before_ms: int | None = None


class Account(Struct, frozen=True):
    id: str
    name: str = ""


class Cors(Struct, frozen=True):
    origins: tuple[str, ...] | None = None


class HttpInput(Struct, frozen=True):
    enabled: bool = False
    authentication: bool | None = None  # None: K2 did not say, and its docs disagree on the default
    cors: Cors | None = None


class WorkerBinding(Struct, frozen=True):
    enabled: bool = True


class Stream(Struct, frozen=True):
    id: str
    name: str
    endpoint: str
    retention_seconds: int
    http: HttpInput = HttpInput()
    worker_binding: WorkerBinding = WorkerBinding()
    created_at: Moment | None = None
    modified_at: Moment | None = None

    @property
    def is_public(self) -> bool:
        return self.http.enabled and self.http.authentication is False


class Start(Struct, frozen=True):
    type: str


class Lag(Struct, frozen=True):
    status: str = "unavailable"
    records: str | int | None = None

    @property
    def count(self) -> int | None:
        """An upper bound on the records not yet acked, or None when it is unknown."""
        if self.status != "available" or not re.fullmatch(r"[0-9]{1,30}", str(self.records)):
            return None
        return int(str(self.records))


class Subscription(Struct, frozen=True):
    id: str
    name: str
    start_at: Start
    created_at: Moment
    modified_at: Moment | None = None
    lag: Lag = Lag()  # only the control plane reports it

    @property
    def created_ms(self) -> int:
        return round(self.created_at.timestamp() * 1000)


class Format(StrEnum):
    """The built-in ways to read content."""

    AUTO = "auto"
    JSON = "json"
    TEXT = "text"
    BINARY = "binary"
    MSGPACK = "msgpack"
    CBOR = "cbor"
    PROTOBUF = "protobuf"
    AVRO = "avro"


class MaskKey(bytes):
    """The key of the pseudonyms. It hides from a repr, and msgspec can neither write nor read it."""

    def __repr__(self) -> str:
        return "MaskKey(***)"


class MaskedField(Struct, frozen=True):
    """A field that the user chose to mask."""

    spelling: str  # as a filter writes it
    name: str | None  # of a header; with `keys`, also of a member or a pair at any depth
    keys: tuple[str, ...]  # its path in the content, without the steps into lists


class Masking(Struct, frozen=True):
    key: MaskKey
    fields: tuple[MaskedField, ...] = ()
    # Secrets that no pattern would find, each with its pseudonym, for masking filters and notes.
    known: tuple[tuple[str, str], ...] = ()

    def __repr__(self) -> str:
        return f"Masking(fields={self.fields})"


class Decoding(Struct, frozen=True, omit_defaults=True):
    """How the user wants a stream's records shown. `capture.visible` applies it."""

    format: str = Format.AUTO  # a Format, or the name of another package's decoder
    schema: str = ""  # the path of a Protobuf descriptor set or an Avro schema
    message: str = ""  # the Protobuf message's full name
    unwrap: tuple[tuple[str | int, ...], ...] = ()  # the paths of JSON fields that hold base64 or JSON
    schema_data: bytes = b""  # the schema itself, as a saved file embeds it; `schema` then only names it
    masking: Masking | None = None  # it belongs to the run, so only `unmasked` can be saved
    extract: tuple[str, ...] = ()  # each is [FIELD~]REGEX, whose named groups become fields

    @property
    def is_automatic(self) -> bool:
        """Whether no format or field to decode was chosen."""
        return self.unmasked == Decoding(extract=self.extract)

    def over(self, saved: "Decoding") -> "Decoding":
        """Returns what the options ask for, and where they ask for nothing, what was saved or remembered."""
        chosen = saved if self.is_automatic else self
        return msgspec.structs.replace(chosen, masking=self.masking, extract=self.extract or saved.extract)

    @property
    def unmasked(self) -> "Decoding":
        return self.with_masking(None)

    def with_masking(self, masking: Masking | None) -> "Decoding":
        return msgspec.structs.replace(self, masking=masking)
