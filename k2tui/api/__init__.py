"""An async client for both of K2's planes."""

from k2tui.api.account import AccountClient
from k2tui.api.clock import K2Clock
from k2tui.api.metrics import BUCKET_MS, Backlog
from k2tui.api.produce import (
    Outgoing,
    ProduceRequest,
    RequestPacker,
    check_record,
    has_room,
    record_size,
    with_new_id,
)
from k2tui.api.retry import Backoff, RequestBudget, RetryPolicy
from k2tui.api.stream import MAX_BATCH_RECORDS, StreamClient
from k2tui.api.transport import checked_url, default_endpoint, is_loopback
from k2tui.api.wire import TOKENS_PAGE, LeasedBatch

__all__ = [
    "BUCKET_MS",
    "MAX_BATCH_RECORDS",
    "TOKENS_PAGE",
    "AccountClient",
    "Backlog",
    "Backoff",
    "K2Clock",
    "LeasedBatch",
    "Outgoing",
    "ProduceRequest",
    "RequestBudget",
    "RequestPacker",
    "RetryPolicy",
    "StreamClient",
    "check_record",
    "checked_url",
    "default_endpoint",
    "has_room",
    "is_loopback",
    "record_size",
    "with_new_id",
]
