"""Runs an application's handler on a subscription, at least once for every record."""

from k2tui.api import Backoff
from k2tui.consumer.consumer import Consumer
from k2tui.consumer.dead_letters import DeadLetter, DeadLetterSink, Letter, to_stream
from k2tui.consumer.dedupe import DedupeStore, MemoryDedupe, RedisDedupe
from k2tui.consumer.events import Batch, Handler, Problem, Stats
from k2tui.model import Record

__all__ = [
    "Backoff",
    "Batch",
    "Consumer",
    "DeadLetter",
    "DeadLetterSink",
    "DedupeStore",
    "Handler",
    "Letter",
    "MemoryDedupe",
    "Problem",
    "Record",
    "RedisDedupe",
    "Stats",
    "to_stream",
]
