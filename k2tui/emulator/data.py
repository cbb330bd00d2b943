"""The data plane: a stream's own endpoint, for subscriptions, batches and produce."""

import math
import re
from collections.abc import Callable, Iterator
from typing import Annotated, Literal

from msgspec import Meta, Struct, field, structs

from k2tui.emulator.account import Account, Permission, Stream
from k2tui.emulator.calls import Call
from k2tui.emulator.log import Entry, Input, Run
from k2tui.emulator.replies import LazyBody, Refusal, Reply, success
from k2tui.emulator.subscription import Lease, Subscription
from k2tui.emulator.switches import Fault, Switches

MAX_LEASES = 128
MAX_RECORD_BYTES = 1_000_000
MAX_RECORDS = 50_000  # the most that is known to work; 150,000 are known to give 10212
MAX_HEADERS = 32
MAX_NAME_BYTES = 256
MAX_VALUE_BYTES = 8192
MAX_HEADER_BYTES = 65_536

# K2's overhead was measured at 11 to 14 bytes for a bare record, and 47 with ten headers.
_RECORD_OVERHEAD = 14
_HEADER_OVERHEAD = 3.3

_NAME = r"\A[A-Za-z0-9_-]{1,128}\Z"
_NO_BATCH = success({"batch_id": None, "leased_until_ms": None, "records": []})


class _Start(Struct, forbid_unknown_fields=True):
    type: Literal["earliest", "latest"]


class _NewSubscription(Struct, forbid_unknown_fields=True):
    name: Annotated[str, Meta(pattern=_NAME)]
    start_at: _Start


class _Worker(Struct, forbid_unknown_fields=True):
    worker_id: Annotated[str, Meta(min_length=1, max_length=256)]


class _Read(_Worker):
    max_records: Annotated[int, Meta(ge=1, le=10_000)]


class _Record(Struct, forbid_unknown_fields=True, gc=False):
    content: bytes
    headers: Annotated[dict[str, str], Meta(max_length=MAX_HEADERS)] = field(default_factory=dict)


class _Produce(Struct, forbid_unknown_fields=True):
    records: Annotated[list[_Record], Meta(min_length=1)]


class DataPlane:
    """Answers each route with the method of its name."""

    def __init__(self, account: Account, switches: Switches) -> None:
        self._account = account
        self._switches = switches
        self._reading: dict[int, tuple[Subscription, str]] = {}  # the worker of each unanswered consume

    def answer(self, call: Call, fault: Fault | None) -> Reply:
        if call.route == "send":
            return self._send(call)
        stream = self._account.stream(call.ids["stream"])
        if call.route in ("produce", "preflight"):
            if not stream.settings["http"]["enabled"]:
                raise Refusal(10200)
            if call.route == "preflight":
                return Reply(204)
            return self._produce(call, stream)
        self._authorize(call, "consume")
        if call.route == "consume":
            return self._consume(call, stream, fault)
        handler: Callable[[Call, Stream], Reply] = getattr(self, f"_{call.route}")
        return handler(call, stream)

    def finish(self, call: Call) -> None:
        """Ends a consume whose reply is on its way, so that its worker may read again."""
        if reader := self._reading.pop(id(call), None):
            subscription, worker_id = reader
            subscription.give_back(worker_id)

    def _authorize(self, call: Call, needed: Permission) -> None:
        if call.token is None:
            raise Refusal(10208)
        if call.token not in self._account.tokens:
            raise Refusal(10209)
        if needed not in self._account.tokens[call.token]:
            raise Refusal(10210)

    def _produce(self, call: Call, stream: Stream) -> Reply:
        if stream.settings["http"].get("authentication", True):
            self._authorize(call, "produce")
        return self._store(call, stream, "http")

    def _send(self, call: Call) -> Reply:
        """Does what a Worker's binding does: it needs no token, and no HTTP input."""
        wanted = call.ids["stream"].lower()
        streams = self._account.streams.values()
        stream = next((stream for stream in streams if wanted in (stream.id, stream.name.lower())), None)
        if stream is None:
            raise Refusal(10200, "The local K2 has no such stream. Make it with `k2tui streams create NAME`")
        if not stream.settings["worker_binding"]["enabled"]:
            raise Refusal(10200, "The stream's Worker binding input is off")
        return self._store(call, stream, "binding")

    def _store(self, call: Call, stream: Stream, source: Input) -> Reply:
        records = _checked_records(call, self._account.now_ms())
        self._account.require_room(self._switches.storage_bytes)
        stream.append(records, source)
        # What K2 does above its write rate is unknown. Making the producer wait loses nothing.
        delay = stream.intake.delay(sum(len(content) for _, content, _ in records), self._switches.write_rate)
        return Reply(200, b'{"success":true}', delay=delay)

    def _create_subscription(self, call: Call, stream: Stream) -> Reply:
        wanted = call.parse(_NewSubscription)
        return success({"id": stream.subscribe(wanted.name, wanted.start_at.type).id})

    def _list_subscriptions(self, call: Call, stream: Stream) -> Reply:
        if "name" not in call.query:
            return success([subscription.view() for subscription in stream.oldest_first()])
        if not re.match(_NAME, call.query["name"]):
            raise Refusal(10204, "Invalid request: that is not a subscription name")
        subscription = stream.subscription(call.query["name"])
        if subscription is None:
            return success([])
        return success([subscription.view()])

    def _get_subscription(self, call: Call, stream: Stream) -> Reply:
        return success(self._subscription(stream, call.checked_id("subscription")).view())

    def _delete_subscription(self, call: Call, stream: Stream) -> Reply:
        subscription = self._subscription(stream, call.checked_id("subscription"))
        stream.unsubscribe(subscription.name)
        return success({"id": subscription.id})

    def _subscription(self, stream: Stream, subscription_id: str) -> Subscription:
        if subscription_id not in stream.subscriptions:
            raise Refusal(10215)
        subscription = stream.subscriptions[subscription_id]
        subscription.expire_leases(self._account.now_ms())
        return subscription

    def _consume(self, call: Call, stream: Stream, fault: Fault | None) -> Reply:
        subscription = self._subscription(stream, call.ids["subscription"])
        read = call.parse(_Read)
        reader = (subscription, read.worker_id)
        if reader in self._reading.values():
            raise Refusal(10217)
        self._reading[id(call)] = reader
        lease = subscription.leases.get(read.worker_id)
        if lease and fault != 10214:
            if (run := stream.log.read(lease.start, lease.stop)).count:
                return self._batch(lease, run)
            subscription.ack(read.worker_id)  # its records have expired under the lease
        if len(subscription.leases) >= MAX_LEASES:
            raise Refusal(10216)
        return self._read_storage(stream, subscription, read, fault)

    def _read_storage(
        self, stream: Stream, subscription: Subscription, read: _Read, fault: Fault | None
    ) -> Reply:
        """Leases a new batch, in a reply that is delayed for as long as reading it takes."""
        switches = self._switches
        start, available = self._next_run(stream, subscription, read.max_records)
        found = self._found(available, subscription, fault)
        is_whole_repeat = switches.whole_repeats and start in subscription.repeats
        if is_whole_repeat and found:
            run = stream.log.read(*subscription.next_run())
        else:
            run = stream.log.read(start, start + found, switches.batch_bytes)
        reserved = available if switches.reserves and not is_whole_repeat else run.count
        if reserved:
            subscription.reserve(read.worker_id, reserved)
        if run.count:
            reply = self._batch(subscription.grant(read.worker_id, self._account.new_id(), run.count), run)
        elif fault == 10214:
            reply = Refusal(10214).reply("consume")
        else:
            reply = _NO_BATCH
        seconds = 0.0
        if switches.read_seconds:
            seconds = switches.read_seconds * switches.random.uniform(0.5, 1.5)
        if not reserved:
            return reply
        return structs.replace(reply, delay=seconds + run.count * switches.record_seconds)

    def _next_run(self, stream: Stream, subscription: Subscription, most: int) -> tuple[int, int]:
        """Returns the position of the oldest record that is not leased, and how many can be read from it."""
        subscription.skip_to(stream.log.first)
        end = stream.readable_end(subscription.next_run()[0])
        subscription.skip_to(stream.log.first)  # getting there may have set off an expiry
        if delay_ms := round(1000 * self._switches.delivery_delay):
            end = min(end, stream.log.end_at(self._account.now_ms() - delay_ms))
        start, stop = subscription.next_run()
        return start, max(min(stop, end, start + most) - start, 0)

    def _found(self, available: int, subscription: Subscription, fault: Fault | None) -> int:
        """Returns how many of the available records this consume finds."""
        switches = self._switches
        if fault in ("empty", 10214) or switches.chance(switches.empty_batches):
            return 0
        count = min(available, switches.batch_records)
        if count > 1 and fault == "short":
            return count // 2
        if count > 1 and not subscription.returned and switches.chance(switches.short_batches):
            return switches.random.randrange(1, count)
        return count

    def _batch(self, lease: Lease, run: Run) -> Reply:
        fields = b'"batch_id":"%b","leased_until_ms":%d' % (lease.batch_id.encode(), self._renew(lease))
        before = after = b""
        if self._switches.records_first:
            after = b"," + fields
        else:
            before = fields + b","
        opening = b'{"success":true,"errors":[],"messages":[],"result":{%b"records":[' % before
        closing = b"]%b}}" % after

        def pieces() -> Iterator[bytes]:
            lead = opening
            for records in run.pieces():
                records[0] = lead + records[0]
                yield b",".join(records)
                lead = b","
            yield closing

        return Reply(200, LazyBody(len(opening) + run.size - 1 + len(closing), pieces()))

    def _renew(self, lease: Lease) -> int:
        lease.until_ms = self._account.now_ms() + round(1000 * self._switches.lease_seconds)
        return lease.until_ms

    def _held(self, call: Call, stream: Stream) -> tuple[Subscription, str | None]:
        """Returns the subscription, and the worker that holds the batch."""
        subscription = self._subscription(stream, call.checked_id("subscription"))
        call.parse(_Worker)
        return subscription, subscription.holder(call.ids["batch"])

    def _ack(self, call: Call, stream: Stream) -> Reply:
        subscription, holder = self._held(call, stream)
        if holder:
            subscription.ack(holder)
        return success({})

    def _nack(self, call: Call, stream: Stream) -> Reply:
        subscription, holder = self._held(call, stream)
        if holder:
            subscription.nack(holder)
        return success({})

    def _extend(self, call: Call, stream: Stream) -> Reply:
        subscription, holder = self._held(call, stream)
        if holder != call.parse(_Worker).worker_id:
            raise Refusal(10218)
        return success({"leased_until_ms": self._renew(subscription.leases[holder])})


def _checked_records(call: Call, now_ms: int) -> list[Entry]:
    """Returns a produce call's records under their shared timestamp, if every one is within the limits."""
    records = call.parse(_Produce).records
    if len(records) > MAX_RECORDS:
        raise Refusal(10212, f"The outcome of appending over {MAX_RECORDS:,} records is unknown")
    for index, record in enumerate(records):
        if len(record.content) + _RECORD_OVERHEAD + _headers_size(index, record.headers) > MAX_RECORD_BYTES:
            raise Refusal(10207, f"Record {index} is over {MAX_RECORD_BYTES:,} bytes")
    return [(now_ms, record.content, record.headers) for record in records]


def _headers_size(index: int, headers: dict[str, str]) -> int:
    total = 0
    for name, value in headers.items():
        name_bytes = len(name.encode())
        value_bytes = len(value.encode())
        total += name_bytes + value_bytes
        if name_bytes > MAX_NAME_BYTES or value_bytes > MAX_VALUE_BYTES or total > MAX_HEADER_BYTES:
            raise Refusal(
                10204,
                f"Invalid request: the headers of record {index} are over {MAX_NAME_BYTES} bytes for a name, "
                f"{MAX_VALUE_BYTES:,} for a value or {MAX_HEADER_BYTES:,} in all",
            )
    return total + math.ceil(_HEADER_OVERHEAD * len(headers))


def cors_headers(call: Call, stream: Stream | None) -> dict[str, str]:
    """Returns the headers that let a browser produce, if its page's origin is one that the stream allows."""
    origin = call.headers.get("origin")
    if origin is None or stream is None or call.route not in ("produce", "preflight"):
        return {}
    allowed = stream.settings["http"].get("cors", {}).get("origins", ["*"])
    if allowed != ["*"] and origin not in allowed:
        return {}
    if allowed == ["*"]:
        origin = "*"
    return {
        "Access-Control-Allow-Origin": origin,
        "Access-Control-Allow-Methods": "POST",
        "Access-Control-Allow-Headers": "Authorization, Content-Type, Content-Encoding",
        "Vary": "Origin",
    }
