"""Tests what k2tui assumes about K2 and K2 does not promise, on two temporary subscriptions.

The first is read the plain way: one worker, one batch at a time. The second is read the way that a replay
seeks: several workers, each hanging up on its reply and then asking again. They must give the same records.
"""

import asyncio
import statistics
import time
from collections.abc import Callable
from enum import StrEnum
from itertools import accumulate

from msgspec import Struct

from k2tui.account.catalogue import Catalogue, Target
from k2tui.account.probe import Exchange, Probe
from k2tui.api import Batch
from k2tui.api.transport import MAX_REPLY_BYTES
from k2tui.errors import ConfigError, ServiceError
from k2tui.model import Lag, Record
from k2tui.reading.plan import MARGIN_MS
from k2tui.temporary import TemporarySubscription, TempResources
from k2tui.units import format_duration, format_size, now_ms, plural

_LAG_TRIES = 4
_LAG_PAUSE_S = 0.5


class Outcome(StrEnum):
    HOLDS = "ok"
    DIFFERS = "differs"  # k2tui notices this by itself, and does without
    FAILS = "FAILED"
    MEASURED = "measured"
    UNTESTED = "not tested"


class Check(Struct, frozen=True):
    assumption: str
    outcome: Outcome
    detail: str


async def examine(
    catalogue: Catalogue, run: TempResources, target: Target, clock: Callable[[], int] = now_ms
) -> list[Check]:
    """Reads the stream's oldest 10,000 records or so, twice. No detail holds anything from a record."""
    client, account_id = catalogue.client(target), catalogue.settings.account_id
    began = clock()
    async with (
        run.subscription(client, "replay", "earliest", account_id) as plain,
        run.subscription(client, "replay", "earliest", account_id) as seeking,
    ):
        skew = _clock_check((await client.retry.run(plain.describe)).created_ms, began, clock())
        probe = Probe(client.retry)
        whole = await probe.read_plainly(plain)
        records = [record for exchange in whole if exchange.batch for record in exchange.batch.records]
        lag = await _lag_checks(catalogue, target, plain, seeking, len(records))
        pairs = await probe.read_seeking(seeking, len(records)) if records else []
    return [
        _order_check(records, [again.batch for _, again in pairs if again.batch]),
        _lease_check(pairs),
        _disorder_check(records),
        _key_order_check(whole),
        *lag,
        skew,
        _access_check(await catalogue.describe(target)),
        *_measurements(probe.exchanges),
    ]


async def _lag_checks(
    catalogue: Catalogue,
    target: Target,
    read: TemporarySubscription,
    unread: TemporarySubscription,
    acked: int,
) -> list[Check]:
    reported, exact = "Config Read shows lag", "Lag falls by exactly what is acked"
    began = time.monotonic()
    for attempt in range(_LAG_TRIES):
        await asyncio.sleep(attempt * _LAG_PAUSE_S)
        try:
            lags = {each.id: each.lag for each in await catalogue.lags(target)}
        except (ServiceError, ConfigError) as error:
            why = f"it needs an account id and K2 Config Read: {error.message}"
            return [Check(reported, Outcome.UNTESTED, why), Check(exact, Outcome.UNTESTED, "no lag")]
        # Both come from one reply, so records that arrive meanwhile add to both.
        ahead, behind = lags.get(read.id, Lag()), lags.get(unread.id, Lag())
        fall = None if ahead.count is None or behind.count is None else behind.count - ahead.count
        if fall == acked or ahead.status == "unsupported":
            break
    if fall is None:
        why = f"K2 says it is {ahead.status}; k2tui shows it as unknown"
        return [Check(reported, Outcome.DIFFERS, why), Check(exact, Outcome.UNTESTED, "no lag")]
    shown = Check(reported, Outcome.HOLDS, "K2 says it is available")
    if not acked:
        return [shown, Check(exact, Outcome.UNTESTED, "the stream gave no records")]
    detail = f"it fell by {fall:,} for {acked:,} acked, within {time.monotonic() - began:.1f} s"
    return [shown, Check(exact, Outcome.HOLDS if fall == acked else Outcome.FAILS, detail)]


def _order_check(records: list[Record], batches: list[Batch]) -> Check:
    assumption = "Batches follow the log, whatever the worker"
    sought = [record for batch in batches for record in batch.records]
    if len(batches) < 2 or len(records) < 2:
        return Check(assumption, Outcome.UNTESTED, "the stream gave too few records")
    if not sought or sought[0] not in records:
        return Check(assumption, Outcome.UNTESTED, "the oldest records expired during the test; run it again")
    pairs = list(zip(records[records.index(sought[0]) :], sought, strict=False))
    if wrong := sum(plain != other for plain, other in pairs):
        detail = f"{wrong:,} of {len(pairs):,} records were out of place, so a replay's order is not safe"
        return Check(assumption, Outcome.FAILS, detail)
    return Check(assumption, Outcome.HOLDS, f"{len(batches)} workers got {len(pairs):,} records in order")


def _lease_check(pairs: list[tuple[Exchange, Exchange]]) -> Check:
    assumption = "A lease outlives hanging up on its reply"
    known = [(cut, again) for cut, again in pairs if cut.head and cut.head.batch_id]
    if lost := sum(
        not (cut.head and again.batch and again.batch.id == cut.head.batch_id) for cut, again in known
    ):
        return Check(assumption, Outcome.FAILS, f"{plural(lost, 'batch')} came back changed; use --no-skip")
    if kept := sum(cut.size < again.size for cut, again in known):
        return Check(assumption, Outcome.HOLDS, f"{plural(kept, 'batch')} came back under the same id")
    return Check(assumption, Outcome.UNTESTED, "no reply was long enough to cut short after its batch id")


def _disorder_check(records: list[Record]) -> Check:
    assumption = f"Timestamps are out of order by under {format_duration(MARGIN_MS / 1000)}"
    if len(records) < 2:
        return Check(assumption, Outcome.UNTESTED, "the stream gave too few records")
    stamps = [record.timestamp_ms for record in records]
    worst = max(newest - stamp for newest, stamp in zip(accumulate(stamps, max), stamps, strict=True))
    detail = f"at most {worst / 1000:.3f} s in {len(records):,} records"
    if worst >= MARGIN_MS:
        return Check(assumption, Outcome.FAILS, f"{detail}; use --no-skip, and no --until")
    return Check(assumption, Outcome.HOLDS, detail)


def _key_order_check(whole: list[Exchange]) -> Check:
    assumption = "A reply opens with its batch id and first time"
    if not whole:
        return Check(assumption, Outcome.UNTESTED, "the stream gave no records")
    if all(each.head and each.head.batch_id and each.head.first_ms is not None for each in whole):
        return Check(assumption, Outcome.HOLDS, "so --since can skip what comes before it")
    return Check(assumption, Outcome.DIFFERS, "its keys are in another order, so --since downloads more")


def _clock_check(created_ms: int, earliest_ms: int, latest_ms: int) -> Check:
    apart = max(earliest_ms - created_ms, created_ms - latest_ms, 0) / 1000
    if apart < 5:
        return Check("K2's clock agrees with this machine's", Outcome.HOLDS, "within 5 s")
    detail = f"they are {format_duration(apart)} apart, and so is a time such as --since 2h"
    return Check("K2's clock agrees with this machine's", Outcome.DIFFERS, detail)


def _access_check(target: Target) -> Check:
    assumption = "K2 says whether the HTTP input is public"
    if target.stream is None or not target.stream.http.enabled:
        why = "the input is off" if target.stream else "it needs an account id and K2 Config Read"
        return Check(assumption, Outcome.UNTESTED, why)
    if target.stream.http.authentication is None:
        return Check(assumption, Outcome.DIFFERS, "it does not, so k2tui shows that as unknown")
    return Check(assumption, Outcome.HOLDS, "it is public" if target.stream.is_public else "it is private")


def _measurements(exchanges: list[Exchange]) -> list[Check]:
    waits = [exchange.seconds * 1000 for exchange in exchanges]
    largest = max(exchanges, key=lambda exchange: exchange.size)
    found = {
        "Time until a batch starts to arrive": (
            f"median {statistics.median(waits):.0f} ms, longest {max(waits):.0f} ms, in {len(waits)} requests"
        ),
        "Largest reply": f"{format_size(largest.size)}; k2tui takes {format_size(MAX_REPLY_BYTES)}",
        "Compression of replies": largest.encoding or "none",
    }
    return [Check(name, Outcome.MEASURED, detail) for name, detail in found.items()]
