"""What a scheduler asks for: requests, which a session makes, and outputs, which a reader acts on."""

from dataclasses import dataclass

from k2tui.model import Gap
from k2tui.reading.ordering import BatchLease


@dataclass(frozen=True, slots=True)
class Consume:
    """Asks for a new batch, or fetches again one that was peeked at."""

    lease: BatchLease


@dataclass(frozen=True, slots=True)
class Ack:
    lease: BatchLease  # its `batch` is None if it was skipped


@dataclass(frozen=True, slots=True)
class Extend:
    lease: BatchLease


class MeasureLag:
    """Asks for the subscription's lag."""


class FindOldest:
    """Asks for the timestamp of the oldest record that the stream now holds."""


ReadRequest = Consume | Ack | Extend | MeasureLag | FindOldest


@dataclass(frozen=True, slots=True)
class Deliver:
    """Gives a batch's records to the sink."""

    lease: BatchLease


@dataclass(frozen=True, slots=True)
class Advance:
    """Says how far the read has come."""

    read_to_ms: int | None  # every record before this time has been delivered
    passed: tuple[int, int] | None = None  # the oldest and newest timestamps of a batch that was passed
    was_left_out: bool = False  # none of that batch was delivered


@dataclass(frozen=True, slots=True)
class GoLive:
    """Says that the replay is complete, and that new records follow."""

    caveat: str = ""  # for the user, if the evidence of the replay's end was weak


@dataclass(frozen=True, slots=True)
class Finish:
    reason: str
    caveat: str = ""  # for the user, if the evidence of the end was weak


@dataclass(frozen=True, slots=True)
class Restart:
    """Says that this subscription can no longer give an exact result."""

    gap_reason: str = ""  # empty if a new subscription can go on with no gap


ReadOutput = Deliver | Advance | Gap | GoLive | Finish | Restart
