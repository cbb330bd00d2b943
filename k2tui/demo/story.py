"""Puts the demo's streams, history and subscriptions on a local K2, and plays what happens next."""

import asyncio
from collections.abc import Callable, Iterator
from random import Random
from traceback import format_exception_only
from typing import Any

from msgspec import DecodeError

from k2tui.demo import facts, services, traffic
from k2tui.demo.orders import OUTAGE, POISONED, Orders, Payments, Receipts
from k2tui.demo.traffic import DemoTraffic, RequestLogs, SteadyTraffic, period_at, play, store_history
from k2tui.emulator import Entry, LocalK2, Stream

_HOUR, _DAY = 3600, 86_400
_STOCK_CHANGES_A_MINUTE = 120


class Story:
    """The demo on one local K2. Nothing moves until it is played, and a fixed clock gives the same bytes.

    `scale` thins out the history: 0.02 keeps every fact in about 15,000 records of `orders`.
    """

    def __init__(self, k2: LocalK2, scale: float = 1) -> None:
        self._k2 = k2
        self._random = Random(0)
        self._traffic: dict[Stream, DemoTraffic] = {}
        start_ms = k2.now_ms()

        orders = Orders(start_ms, scale)
        self._subscribe_to_orders(self._add(facts.ORDERS, orders), orders)
        letters = _dead_letters(
            orders, 6, lambda content, period: services.fulfil(content, warehouse_is_up=period not in OUTAGE)
        )
        stream = k2.add_stream(facts.DEAD_LETTERS, letters, retention_seconds=30 * _DAY)
        stream.subscribe("support-desk", age_seconds=45 * _DAY, position=stream.log.end)

        public = {"enabled": True, "authentication": False, "cors": {"origins": ["https://shop.example"]}}
        clicks = SteadyTraffic(traffic.click, 90, start_ms, scale)
        stream = self._add(facts.PUBLIC_STREAM, clicks, retention_seconds=_DAY, http=public)
        stream.subscribe(facts.PUBLIC_STREAM_CONSUMER, "latest", age_seconds=31 * _DAY)

        stock = SteadyTraffic(traffic.stock_change, _STOCK_CHANGES_A_MINUTE, start_ms, scale)
        self._fill_with_leaks(self._add(facts.FULL_STREAM, stock, retention_seconds=_DAY))

        invoices = SteadyTraffic(traffic.invoice, 6, start_ms, scale)
        self._add(facts.GZIP_STREAM, invoices, retention_seconds=30 * _DAY, http={"enabled": False})
        self._add(
            facts.BINARY_STREAM, SteadyTraffic(traffic.reading, 24, start_ms, scale), retention_seconds=_DAY
        )

        stream = self._add(facts.PAYMENTS, Payments(orders))
        stream.subscribe(facts.PAYMENTS_CONSUMER, age_seconds=180 * _DAY, position=stream.log.end)
        receipts = Receipts(orders)
        stream = self._add(facts.EMAILS, receipts, retention_seconds=_DAY)
        stream.subscribe(facts.EMAILS_CONSUMER, age_seconds=75 * _DAY, position=stream.log.end)
        letters = _dead_letters(receipts, 2, lambda content, _: services.send_receipt(content))
        k2.add_stream(facts.EMAIL_DEAD_LETTERS, letters, retention_seconds=30 * _DAY)
        self._add(facts.HTTP_LOGS, RequestLogs(start_ms, scale), retention_seconds=_DAY)

    async def play(self) -> None:
        """Plays the live traffic, and runs the consumers that read it, until cancelled."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(services.run_consumers(self._k2))
            for stream, source in self._traffic.items():
                tasks.create_task(play(source, stream, self._k2.now_ms))

    def _add(self, name: str, source: DemoTraffic, **settings: Any) -> Stream:
        stream = self._k2.add_stream(name, **settings)
        store_history(source, stream)
        self._traffic[stream] = source
        return stream

    def _subscribe_to_orders(self, stream: Stream, orders: Orders) -> None:
        end = stream.log.end
        contents = [content for _, content, _ in orders.records(POISONED)]

        def position_of(period: int) -> int:
            return end - sum(map(orders.count, range(period, 0)))

        poison = position_of(POISONED) + contents.index(facts.POISON)
        stream.subscribe(facts.HEALTHY_CONSUMER, age_seconds=212 * _DAY, position=end)
        stuck_at = poison - facts.RECORDS_BEFORE_POISON
        stream.subscribe(facts.STUCK_CONSUMER, age_seconds=140 * _DAY, position=stuck_at)
        stream.subscribe(facts.DEAD_LETTERING_CONSUMER, age_seconds=96 * _DAY, position=end)
        for hours_old in (140, 77, 51):
            position = position_of(period_at(60 * hours_old))
            stream.subscribe(self._name("tail"), "latest", age_seconds=hours_old * _HOUR, position=position)

    def _fill_with_leaks(self, stream: Stream) -> None:
        def leak(name: str, age_seconds: float) -> None:
            # An old leak's position is before the first record, since lag still counts expired records.
            position = stream.log.end - int(age_seconds / 60 * _STOCK_CHANGES_A_MINUTE)
            start_at = "earliest" if "replay" in name else "latest"
            stream.subscribe(name, start_at, age_seconds=age_seconds, position=position)

        for name in facts.FULL_STREAM_CONSUMERS:
            stream.subscribe(name, age_seconds=self._random.uniform(90, 200) * _DAY, position=stream.log.end)
        stream.subscribe(facts.COLLEAGUES_TAIL, "latest", age_seconds=3 * _DAY)
        for name in facts.RECENT_LEAKS:
            leak(name, self._random.uniform(2, 9) * _HOUR)
        for _ in range(facts.ABANDONED):
            kind = self._random.choice(("tail", "tail", "tail", "replay"))
            leak(self._name(kind), self._random.uniform(2, 60) * _DAY)

    def _name(self, kind: str) -> str:
        return f"k2kit-{kind}-{self._random.randbytes(4).hex()}"


def _dead_letters(source: DemoTraffic, hours: int, handle: Callable[[bytes, int], None]) -> Iterator[Entry]:
    """Yields what a consumer's own rules refused in the hours before the demo began."""
    for period in range(period_at(60 * hours), 0):
        for timestamp_ms, content, headers in source.records(period):
            try:
                handle(content, period)
            except (DecodeError, ValueError, LookupError, TimeoutError) as error:
                reasons = {
                    "k2kit-dlq-error": format_exception_only(error)[0].strip(),
                    "k2kit-dlq-attempts": str(facts.ATTEMPTS),
                    "k2kit-dlq-source-timestamp-ms": str(timestamp_ms),
                }
                yield min(timestamp_ms + 4200, source.start_ms), content, headers | reasons
