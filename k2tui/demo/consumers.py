"""The shop's consumers. They run on `k2tui.consumer`, so their lag and their dead letters are real."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from functools import partial

from k2tui.api import StreamClient
from k2tui.consumer import Backoff, Batch, Consumer, DeadLetter, MemoryDedupe, to_stream
from k2tui.demo import facts, services
from k2tui.emulator import LocalK2
from k2tui.errors import K2Error

# Their failures belong to the story, and not on the terminal of `k2tui serve --demo`.
logging.getLogger("k2tui.consumer").addHandler(logging.NullHandler())

_consumer = partial(Consumer, max_records=100, idle_backoff=Backoff(1, 2), failure_backoff=Backoff(0.1, 5))


async def _run(consumer: Consumer, work: Callable[[bytes], None] = lambda _: None) -> None:
    async def handle(batch: Batch) -> None:
        for record in batch.records:
            work(record.content)

    with suppress(K2Error):  # the user may delete its subscription or its stream, and that ends it
        await consumer.run(handle)


async def run_consumers(k2: LocalK2) -> None:
    async with AsyncExitStack() as stack:
        clients = {
            name: await stack.enter_async_context(StreamClient(stream.id, k2.token, k2.endpoint(stream)))
            for name, stream in k2.streams.items()
        }
        orders, stock = clients[facts.ORDERS], clients[facts.FULL_STREAM]
        dead_letter = DeadLetter(to_stream(clients[facts.DEAD_LETTERS]), after_attempts=facts.ATTEMPTS)
        fulfilment = _consumer(
            orders, facts.DEAD_LETTERING_CONSUMER, dedupe=MemoryDedupe(), dead_letter=dead_letter
        )
        healthy = [
            _consumer(orders, facts.HEALTHY_CONSUMER),
            _consumer(clients[facts.PUBLIC_STREAM], facts.PUBLIC_STREAM_CONSUMER),
            *(_consumer(stock, name) for name in (*facts.FULL_STREAM_CONSUMERS, facts.COLLEAGUES_TAIL)),
        ]
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(_run(_consumer(orders, facts.STUCK_CONSUMER), services.bill))
            tasks.create_task(_run(fulfilment, services.fulfil))
            for consumer in healthy:
                tasks.create_task(_run(consumer))
