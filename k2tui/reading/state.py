"""What a read hands to the scheduler of each new subscription."""

import math
from dataclasses import dataclass

from k2tui.reading.expiry import ExpiryWatch


@dataclass(frozen=True, slots=True)
class StartState:
    """Where the read stands as one of its subscriptions is created."""

    now_ms: int  # by K2's clock, roughly
    is_live: bool = False
    needs_order: bool = True  # records must be delivered in log order
    resume_ms: int | None = None  # the newest timestamp that an earlier subscription delivered
    retention_seconds: int | None = None


@dataclass(slots=True)
class CrossRestartState:
    """What a read has found out about the stream and K2, which it keeps from one subscription to the next."""

    disorder_ms: int = 0  # the worst seen
    may_peek: bool = True  # false if replies have no usable head, or hanging up may end a lease
    is_partitioned: bool = False  # the stream is not one sequence
    has_used_timestamps: bool = False  # to skip a batch, or to order batches that came side by side
    expiry: ExpiryWatch | None = None  # kept, since records may expire between two subscriptions
    order_failures: int = 0  # the restarts for batches that could not be put in order
    # From this many records into the log, and up to this timestamp, batches are asked for one at a time.
    serial_from_record: float = math.inf
    serial_until_ms: float = -math.inf
