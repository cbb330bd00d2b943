"""What the slots of one running consumer share."""

from msgspec import Struct

from k2tui.api import Backoff, RetryPolicy, StreamClient
from k2tui.consumer.attempts import Attempts
from k2tui.consumer.dead_letters import DeadLetter
from k2tui.consumer.dedupe import DedupeStore
from k2tui.consumer.events import Handler, Reporter
from k2tui.consumer.pacing import IdleGate, Stopping


class Options(Struct, frozen=True):
    max_records: int
    dedupe: DedupeStore | None
    dedupe_timeout: float
    dead_letter: DeadLetter | None
    extend_every: float
    failure_backoff: Backoff


class Crew(Struct, frozen=True):
    client: StreamClient  # it tries once, so that every failure is reported and every wait can be cut short
    retry: RetryPolicy
    subscription_id: str
    handler: Handler
    options: Options
    reporter: Reporter
    attempts: Attempts
    stopping: Stopping
    gate: IdleGate
