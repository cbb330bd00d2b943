"""The data plane: a stream's own endpoint, for subscriptions, batches and produce."""

import re
from collections.abc import Callable
from typing import Annotated, Literal

from msgspec import Meta, Struct

from k2tui.emulator.account import Account, Permission, Stream
from k2tui.emulator.calls import Call
from k2tui.emulator.produce import checked_records
from k2tui.emulator.replies import OVER_QUOTA, Refusal, Reply, success
from k2tui.emulator.subscription import Lease, Subscription
from k2tui.emulator.switches import Fault, Switches

MAX_LEASES = 128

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


class DataPlane:
    def __init__(self, account: Account, switches: Switches) -> None:
        self._account = account
        self._switches = switches
        self._reading: dict[tuple[str, str], Call] = {}  # unanswered consumes, by subscription and worker

    def answer(self, call: Call, fault: Fault | None) -> Reply:
        stream = self._account.stream(call.ids["stream"])
        if call.route in ("produce", "preflight"):
            if not stream.settings["http"]["enabled"]:
                raise Refusal(10200)
            return self._produce(call, stream) if call.route == "produce" else Reply(204)
        self._authorize(call, "consume")
        if call.route == "consume":
            return self._consume(call, stream, fault)
        handler: Callable[[Call, Stream], Reply] = getattr(self, f"_{call.route}")
        return handler(call, stream)

    def finish(self, call: Call) -> None:
        """The reply to `call` is on its way, so its worker may read again."""
        self._reading = {reader: other for reader, other in self._reading.items() if other is not call}

    def _authorize(self, call: Call, needed: Permission) -> None:
        if call.token is None:
            raise Refusal(10208)
        if call.token not in self._account.tokens:
            raise Refusal(10209)
        if needed not in self._account.tokens[call.token]:
            raise Refusal(10210)

    def _produce(self, call: Call, stream: Stream) -> Reply:
        # Whether K2 asks for a token when the setting is missing is unknown. Public is the worse case.
        if stream.settings["http"].get("authentication"):
            self._authorize(call, "produce")
        records = checked_records(call, self._account.now_ms())
        if self._account.stored_bytes() >= self._switches.storage_bytes:
            raise Refusal(OVER_QUOTA, "The account's storage is full")
        stream.append(records)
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
        return success([subscription.view()] if subscription else [])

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
        if self._reading.setdefault((subscription.id, read.worker_id), call) is not call:
            raise Refusal(10217)
        if lease := subscription.leases.get(read.worker_id):
            if records := stream.log.read(lease.start, lease.stop, most_bytes=2**62):
                return self._batch(lease, records)
            subscription.ack(read.worker_id)  # its records have expired under the lease
        if len(subscription.leases) >= MAX_LEASES:
            raise Refusal(10216)
        subscription.skip_to(stream.log.first)
        records = self._next_records(stream, subscription, read.max_records, fault)
        if not records:
            return _NO_BATCH
        return self._batch(subscription.grant(read.worker_id, self._account.new_id(), len(records)), records)

    def _next_records(
        self, stream: Stream, subscription: Subscription, most: int, fault: Fault | None
    ) -> list[bytes]:
        switches = self._switches
        if fault == "empty" or switches.chance(switches.empty_batches):
            return []
        delay_ms = round(1000 * switches.delivery_delay)
        end = stream.log.end_at(self._account.now_ms() - delay_ms) if delay_ms else stream.log.end
        start, stop = subscription.next_run(end)
        count = min(stop - start, most, switches.batch_records)
        if count > 1 and fault == "short":
            count //= 2
        elif count > 1 and not subscription.is_redelivering and switches.chance(switches.short_batches):
            count = switches.random.randrange(1, count)
        return stream.log.read(start, start + count, switches.batch_bytes)

    def _batch(self, lease: Lease, records: list[bytes]) -> Reply:
        fields = b'"batch_id":"%b","leased_until_ms":%d' % (lease.batch_id.encode(), self._renew(lease))
        before, after = (b"", b"," + fields) if self._switches.records_first else (fields + b",", b"")
        # The envelope is put on the end records, so that one join makes the whole body.
        records[0] = (
            b'{"success":true,"errors":[],"messages":[],"result":{%b"records":[' % before + records[0]
        )
        records[-1] += b"]%b}}" % after
        return Reply(200, b",".join(records))

    def _renew(self, lease: Lease) -> int:
        lease.until_ms = self._account.now_ms() + round(1000 * self._switches.lease_seconds)
        return lease.until_ms

    def _held(self, call: Call, stream: Stream) -> tuple[Subscription, str, Lease | None]:
        subscription = self._subscription(stream, call.checked_id("subscription"))
        worker_id = call.parse(_Worker).worker_id
        return subscription, worker_id, subscription.lease(worker_id, call.ids["batch"])

    def _ack(self, call: Call, stream: Stream) -> Reply:
        subscription, worker_id, lease = self._held(call, stream)
        if lease:
            subscription.ack(worker_id)
        return success({})

    def _nack(self, call: Call, stream: Stream) -> Reply:
        subscription, worker_id, lease = self._held(call, stream)
        if lease:
            subscription.nack(worker_id)
        return success({})

    def _extend(self, call: Call, stream: Stream) -> Reply:
        _, _, lease = self._held(call, stream)
        if lease is None:
            raise Refusal(10218)
        return success({"leased_until_ms": self._renew(lease)})
