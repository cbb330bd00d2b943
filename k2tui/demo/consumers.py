"""The shop's consumers. They run on `k2tui.consumer`, so their lag and their dead letters are real."""

import asyncio
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress

from k2tui.api import StreamClient
from k2tui.consumer import Batch, Consumer, DeadLetter, MemoryDedupe, to_stream
from k2tui.demo import facts, services
from k2tui.emulator import LocalK2
from k2tui.errors import K2Error

_STUCK_BATCH = 100


async def _run(consumer: Consumer, handle_one: Callable[[bytes], object] = len) -> None:
    async def handle(batch: Batch) -> None:
        for record in batch.records:
            handle_one(record.content)

    with suppress(K2Error):  # the user may delete its subscription or its stream, and that ends it
        await consumer.run(handle)


async def run_consumers(k2: LocalK2, attempts: int) -> None:
    async with AsyncExitStack() as stack:
        orders, dead_letters, clicks, stock = [
            await stack.enter_async_context(StreamClient(stream.id, k2.token, k2.endpoint(stream)))
            for stream in map(
                k2.streams.__getitem__,
                (facts.ORDERS, facts.DEAD_LETTERS, facts.PUBLIC_STREAM, facts.FULL_STREAM),
            )
        ]
        billing = Consumer(orders, facts.STUCK_CONSUMER, start_at="earliest", max_records=_STUCK_BATCH)
        fulfilment = Consumer(
            orders,
            facts.DEAD_LETTERING_CONSUMER,
            start_at="earliest",
            dedupe=MemoryDedupe(),
            dead_letter=DeadLetter(to_stream(dead_letters), after_attempts=attempts),
        )
        healthy = [
            Consumer(orders, facts.HEALTHY_CONSUMER, start_at="earliest"),
            Consumer(clicks, "sessions", start_at="latest"),
            Consumer(stock, facts.COLLEAGUES_TAIL, start_at="latest"),
            *(Consumer(stock, name, start_at="earliest") for name in facts.FULL_STREAM_CONSUMERS),
        ]
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(_run(billing, services.bill))
            tasks.create_task(_run(fulfilment, services.fulfil))
            for consumer in healthy:
                tasks.create_task(_run(consumer))
