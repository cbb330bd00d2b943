"""The shop's services: what each does with a record, and the consumers that run them.

They run on `k2tui.consumer`, so their lag and their dead letters are real.
"""

import asyncio
import logging
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress

from msgspec import Struct, json

from k2tui.demo import facts
from k2tui.demo.traffic import PRICES
from k2tui.emulator import LocalK2

# These consumers fail on purpose, so their errors are kept off the terminal of `k2tui serve --demo`.
logging.getLogger("k2tui.consumer").addHandler(logging.NullHandler())


class _Customer(Struct):
    postcode: str


class _Item(Struct):
    sku: str


class _Event(Struct):
    order_id: int
    amount: float = 0
    customer: _Customer | None = None
    items: tuple[_Item, ...] = ()


class _Receipt(Struct):
    to: str
    charges: list[str]


_decode = json.Decoder(_Event).decode


def bill(content: bytes) -> None:
    _decode(content)


def fulfil(content: bytes, *, warehouse_is_up: bool = True) -> None:
    event = _decode(content)
    if event.customer is None:
        return
    if not event.customer.postcode:
        raise ValueError("the address has no postcode")
    for item in event.items:
        if item.sku not in PRICES:
            raise LookupError(f"no product has the SKU {item.sku}")
    if not warehouse_is_up:
        raise TimeoutError("the warehouse did not answer in 30 s")


def send_receipt(content: bytes) -> None:
    receipt = json.decode(content, type=_Receipt)
    if "," in receipt.to:
        raise ValueError("the address is not valid")
    if len(receipt.charges) != 1:
        raise ValueError(f"a receipt is for one charge, and this has {len(receipt.charges)}")


async def run_consumers(k2: LocalK2) -> None:
    # These are imported late, so that the demo's first request need not wait for them.
    from k2tui.api import StreamClient
    from k2tui.consumer import Backoff, Batch, Consumer, DeadLetter, MemoryDedupe, to_stream
    from k2tui.errors import K2Error

    async def run(
        stream: str, name: str, work: Callable[[bytes], object] = len, dead_letters: str = ""
    ) -> None:
        async def handle(batch: Batch) -> None:
            for record in batch.records:
                work(record.content)

        dedupe = dead_letter = None
        if dead_letters:
            dedupe = MemoryDedupe()
            dead_letter = DeadLetter(to_stream(clients[dead_letters]), facts.ATTEMPTS)
        consumer = Consumer(
            clients[stream],
            name,
            max_records=100,
            idle_backoff=Backoff(1, 2),
            failure_backoff=Backoff(0.1, 5),
            dedupe=dedupe,
            dead_letter=dead_letter,
        )
        with suppress(K2Error):  # the user may delete its subscription or its stream, and that ends it
            await consumer.run(handle)

    async with AsyncExitStack() as stack:
        clients = {
            name: await stack.enter_async_context(StreamClient(stream.id, k2.token, k2.endpoint(stream)))
            for name, stream in k2.streams.items()
        }
        running = [
            run(facts.ORDERS, facts.STUCK_CONSUMER, bill),
            run(facts.ORDERS, facts.DEAD_LETTERING_CONSUMER, fulfil, facts.DEAD_LETTERS),
            run(facts.ORDERS, facts.HEALTHY_CONSUMER),
            run(facts.PAYMENTS, facts.PAYMENTS_CONSUMER),
            run(facts.EMAILS, facts.EMAILS_CONSUMER, send_receipt, facts.EMAIL_DEAD_LETTERS),
            run(facts.PUBLIC_STREAM, facts.PUBLIC_STREAM_CONSUMER),
            *(run(facts.FULL_STREAM, name) for name in (*facts.FULL_STREAM_CONSUMERS, facts.COLLEAGUES_TAIL)),
        ]
        async with asyncio.TaskGroup() as tasks:
            for consumer in running:
                tasks.create_task(consumer)
