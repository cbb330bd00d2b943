"""Tests what k2tui assumes about K2 and K2 does not promise, on temporary subscriptions.

The start of a stream is read plainly, by one worker. It is then read as a replay reads: hanging up on replies
and asking again, asking side by side, and by the reader itself. Every way must give the same records.
"""

import asyncio
import statistics
import time
from collections import Counter
from enum import StrEnum
from functools import partial
from itertools import accumulate, chain

from msgspec import Struct

from k2tui.account.catalogue import Catalogue, Target
from k2tui.account.probe import TUNING, Exchange, PlainRead, Probe, Replayed
from k2tui.account.source import source_of
from k2tui.api import MAX_BATCH_RECORDS
from k2tui.api.transport import MAX_REPLY_BYTES
from k2tui.errors import AccessDenied, ConfigError, ServiceError
from k2tui.model import Lag, Permission
from k2tui.reading import MARGIN_MS
from k2tui.temporary import TempResources
from k2tui.units import format_duration, format_size, now_ms, plural

_LAG_TRIES = 4
_LAG_PAUSE_S = 0.5
_CLOCK_TOLERANCE_MS = 5000
_TOO_FEW = "the stream gave too few records"
_EXPIRED = "the oldest records expired during the test; run it again"
_NO_CONFIG_READ = "it needs an account id and K2 Config Read"


class Verdict(StrEnum):
    HOLDS = "ok"
    DIFFERS = "differs"  # k2tui notices this by itself, and does without
    FAILS = "FAILED"
    MEASURED = "measured"
    UNTESTED = "not tested"


class Check(Struct, frozen=True):
    assumption: str
    verdict: Verdict
    detail: str


async def examine(catalogue: Catalogue, resources: TempResources, target: Target) -> list[Check]:
    """Reads up to about 40,000 of the stream's oldest records, four times. No detail is from a record."""
    target = await catalogue.describe(target)
    source = source_of(catalogue, resources, target)
    subscribe = partial(resources.subscription, source.client, "replay", "earliest", source.account_id)
    began_ms = now_ms()
    async with subscribe() as plain, subscribe() as unread:
        created_ms = (await source.client.retry.run(plain.describe)).created_ms
        clock = _clock_check(created_ms, began_ms, now_ms(), catalogue.clock.offset_ms)
        probe = Probe(source, created_ms)
        read = await probe.read_plainly(plain)
        lag = await _measure_lag(catalogue, target, plain.id, unread.id, len(read.hashes))
        metrics = await _metrics_check(catalogue, target, unread.id)
        pairs = await probe.read_peeking(unread, min(len(read.hashes), read.size))
    peeked = [again.hashes for _, again in pairs]
    log = []
    if peeked:
        log = _from_first_of(read.hashes, peeked[0])
    has_expired = len(log) < len(read.hashes)
    side_by_side: list[Exchange] = []
    alone = replayed = repeat = None
    async with subscribe() as subscription:
        if log:
            side_by_side, alone = await probe.read_side_by_side(subscription, read)
    if log:
        replayed = await probe.replay(len(log))
    async with subscribe() as subscription:
        if log:
            repeat = await probe.read_after_nack(subscription)
    is_one_sequence = lag.status != "unsupported"
    return [
        _order_check(log, peeked),
        _lease_check(pairs),
        _side_by_side_check(log, side_by_side, alone),
        _repeat_check(repeat),
        _stall_check(read, probe.stalls_s),
        _late_check(read),
        _expiry_check(read, has_expired=has_expired),
        _disorder_check(read.stamps, is_one_sequence=is_one_sequence),
        _replay_check(log, replayed),
        _speed_check(read),
        _key_order_check(read.batches),
        _length_check(read.batches),
        *_lag_checks(lag, len(read.hashes), has_expired=has_expired),
        metrics,
        clock,
        _access_check(target),
        *_measurements(probe.exchanges),
    ]


def _from_first_of(log: list[int], later: list[int]) -> list[int]:
    """Returns `log` from where a later read began, since its oldest records may have expired in between."""
    if later and later[0] in log:
        return log[log.index(later[0]) :]
    return []


def _order_check(log: list[int], batches: list[list[int]]) -> Check:
    check = partial(Check, "Batches follow the log, whatever the worker")
    if len(batches) < 2:
        return check(Verdict.UNTESTED, _TOO_FEW)
    if not log:
        return check(Verdict.UNTESTED, _EXPIRED)
    pairs = list(zip(log, chain.from_iterable(batches), strict=False))
    if wrong := sum(plain != other for plain, other in pairs):
        detail = f"{wrong:,} of {len(pairs):,} records were out of place, so a replay's order is not safe"
        return check(Verdict.FAILS, detail)
    return check(Verdict.HOLDS, f"{len(batches)} workers got {len(pairs):,} records in order")


def _lease_check(pairs: list[tuple[Exchange, Exchange]]) -> Check:
    check = partial(Check, "A lease outlives hanging up on its reply")
    known = [(cut.head.batch_id, cut, again) for cut, again in pairs if cut.head and cut.head.batch_id]
    if lost := sum(again.batch_id != batch_id for batch_id, _, again in known):
        return check(Verdict.FAILS, f"{plural(lost, 'batch')} came back changed; use --no-skip")
    if kept := sum(cut.size < again.size for _, cut, again in known):
        return check(Verdict.HOLDS, f"{plural(kept, 'batch')} came back under the same id")
    return check(Verdict.UNTESTED, "no reply was long enough to cut short after its batch id")


def _side_by_side_check(log: list[int], batches: list[Exchange], alone: Exchange | None) -> Check:
    check = partial(Check, "Consumes side by side leave no hole between them")
    leased = Counter(record_hash for batch in batches for record_hash in batch.hashes)
    total = leased.total()
    afterwards = alone.hashes if alone else []
    if log and log[0] not in leased and log[0] not in afterwards:
        return check(Verdict.UNTESTED, _EXPIRED)
    covered = 0
    while covered < len(log) and leased[log[covered]]:
        leased[log[covered]] -= 1
        covered += 1
    if covered < min(total, len(log)):
        if afterwards[:1] != [log[covered]]:
            return check(Verdict.FAILS, "they left one, and a worker that then asked alone did not get it")
        detail = "K2 gave back what did not fit after later batches; k2tui asks alone to fill such a hole"
        return check(Verdict.DIFFERS, detail)
    if len(batches) < 2:
        return check(Verdict.UNTESTED, _TOO_FEW)
    return check(Verdict.HOLDS, f"{len(batches)} workers each asked for {batches[0].asked:,} records at once")


def _repeat_check(repeat: tuple[Exchange, Exchange] | None) -> Check:
    check = partial(Check, "A nacked batch comes again first, and whole")
    if repeat is None or len(repeat[0].hashes) < 2:
        return check(Verdict.UNTESTED, _TOO_FEW)
    nacked, again = (exchange.hashes for exchange in repeat)
    if again == nacked:
        return check(Verdict.HOLDS, f"all {len(nacked)} records came back when one was asked for")
    if again == nacked[:1]:
        return check(Verdict.DIFFERS, "it came back in parts, which k2tui does not rely on")
    if again and again == nacked[-len(again) :]:
        return check(Verdict.UNTESTED, _EXPIRED)
    return check(Verdict.DIFFERS, "it did not come next, so `subs create --start TIME` may fail")


def _stall_check(read: PlainRead, stalls_s: list[float]) -> Check:
    check = partial(Check, "Replies are empty only at the end of the log")
    if read.withheld:
        detail = f"they stayed empty at a lag of {read.withheld:,}; a replay then says so, and exits 1"
        return check(Verdict.DIFFERS, detail)
    if stalls_s:
        waits = f"{TUNING.quiet_despite_lag:g} s with lag, {TUNING.quiet_without_lag:g} s without"
        detail = f"they were empty in mid-log for {max(stalls_s):.1f} s; k2tui waits {waits}"
        return check(Verdict.DIFFERS, detail)
    if not read.hashes:
        return check(Verdict.UNTESTED, _TOO_FEW)
    return check(Verdict.HOLDS, f"none was empty within the first {plural(len(read.hashes), 'record')}")


def _late_check(read: PlainRead) -> Check:
    check = partial(Check, "A consume that failed is not carried out later")
    if read.late_consumes:
        detail = "one was, after its retry had been acked; k2tui asks again under each worker id that failed"
        return check(Verdict.DIFFERS, detail)
    if not read.failures:
        return check(Verdict.UNTESTED, "no consume failed")
    return check(Verdict.HOLDS, f"none of {plural(read.failures, 'failed consume')} was seen to be")


def _expiry_check(read: PlainRead, *, has_expired: bool) -> Check:
    check = partial(Check, "Records stay while they are being read")
    if has_expired:
        return check(Verdict.DIFFERS, "retention took the oldest; a read that it overtakes reports a gap")
    if not read.hashes:
        return check(Verdict.UNTESTED, _TOO_FEW)
    return check(Verdict.HOLDS, "a second read began at the same record")


def _disorder_check(stamps: list[int], *, is_one_sequence: bool) -> Check:
    check = partial(Check, f"Timestamps are out of order by under {format_duration(MARGIN_MS / 1000)}")
    if len(stamps) < 2:
        return check(Verdict.UNTESTED, _TOO_FEW)
    worst = max(newest - stamp for newest, stamp in zip(accumulate(stamps, max), stamps, strict=True))
    detail = f"at most {worst / 1000:.3f} s in {len(stamps):,} records"
    if worst < MARGIN_MS:
        return check(Verdict.HOLDS, detail)
    if is_one_sequence:
        return check(Verdict.FAILS, f"{detail}; use --no-skip, and no --until")
    return check(Verdict.DIFFERS, f"{detail}; k2tui trusts none where lag is unsupported")


def _replay_check(log: list[int], replayed: Replayed | None) -> Check:
    check = partial(Check, "A replay gives what a plain read gives")
    if replayed is None:
        return check(Verdict.UNTESTED, _TOO_FEW)
    if replayed.is_cut_short:
        return check(
            Verdict.UNTESTED, f"it had given only {plural(len(replayed.hashes), 'record')} in a minute"
        )
    if not (expected := _from_first_of(log, replayed.hashes)):
        return check(Verdict.UNTESTED, _EXPIRED)
    if replayed.hashes[: len(expected)] == expected:
        return check(Verdict.HOLDS, f"the same {plural(len(expected), 'record')}, in the same order")
    if replayed.has_gap:
        return check(Verdict.DIFFERS, "it did not, and it reported a gap")
    return check(Verdict.FAILS, "it gave other records, and reported no gap; use --no-skip")


def _speed_check(read: PlainRead) -> Check:
    check = partial(Check, "A full batch comes within seconds")
    if not read.batches:
        return check(Verdict.UNTESTED, _TOO_FEW)
    slowest = max(read.batches, key=lambda batch: batch.total_s)
    detail = f"the slowest was {plural(len(slowest.hashes), 'record')} in {slowest.total_s:.1f} s"
    if read.is_slow:
        return check(Verdict.DIFFERS, f"{detail}, so k2tui asks for fewer than {MAX_BATCH_RECORDS:,}")
    return check(Verdict.HOLDS, detail)


def _key_order_check(batches: list[Exchange]) -> Check:
    check = partial(Check, "A reply opens with its batch id and first time")
    if not batches:
        return check(Verdict.UNTESTED, _TOO_FEW)
    if all(batch.head and batch.head.batch_id and batch.head.first_ms is not None for batch in batches):
        return check(Verdict.HOLDS, "so --since can skip what comes before it")
    return check(Verdict.DIFFERS, "its keys are in another order, so --since downloads more")


def _length_check(batches: list[Exchange]) -> Check:
    check = partial(Check, "A reply states its length")
    if not batches:
        return check(Verdict.UNTESTED, _TOO_FEW)
    if all(batch.has_length for batch in batches):
        return check(Verdict.HOLDS, "so the size of a skipped batch is known")
    return check(Verdict.DIFFERS, "it does not, so the price of skipped batches is an estimate")


class _LagSeen(Struct, frozen=True):
    status: str | None = None  # None: K2 would not say
    fall: int | None = None  # by how much the read subscription's lag is below the unread one's
    seconds: float = 0


async def _measure_lag(
    catalogue: Catalogue, target: Target, read_id: str, unread_id: str, acked: int
) -> _LagSeen:
    began = time.monotonic()
    for attempt in range(_LAG_TRIES):
        await asyncio.sleep(attempt * _LAG_PAUSE_S)
        try:
            lags = {listed.id: listed.lag for listed in await catalogue.lags(target)}
        except (ServiceError, ConfigError):
            return _LagSeen()
        # Both come from one reply, so records that arrive meanwhile add to both.
        ahead = lags.get(read_id, Lag())
        behind = lags.get(unread_id, Lag())
        fall = None
        if ahead.count is not None and behind.count is not None:
            fall = behind.count - ahead.count
        if fall == acked or ahead.status == "unsupported":
            break
    return _LagSeen(ahead.status, fall, time.monotonic() - began)


def _lag_checks(lag: _LagSeen, acked: int, *, has_expired: bool) -> list[Check]:
    shown = partial(Check, "Config Read shows lag")
    single = partial(Check, "The log is one sequence")
    exact = partial(Check, "Lag falls by exactly what is acked")
    no_lag = exact(Verdict.UNTESTED, "no lag")
    if lag.status is None:
        return [
            shown(Verdict.UNTESTED, _NO_CONFIG_READ),
            single(Verdict.UNTESTED, "only lag can show it"),
            no_lag,
        ]
    if lag.fall is None:
        unknown = shown(Verdict.DIFFERS, f"K2 says it is {lag.status}; k2tui shows it as unknown")
        if lag.status == "unsupported":
            return [unknown, single(Verdict.DIFFERS, "it may be several, so k2tui reads all of it"), no_lag]
        return [unknown, single(Verdict.UNTESTED, "only lag can show it"), no_lag]
    detail = f"it fell by {lag.fall:,} for {acked:,} acked, within {lag.seconds:.1f} s"
    if has_expired:
        fall = exact(Verdict.UNTESTED, _EXPIRED)
    elif not acked:
        fall = exact(Verdict.UNTESTED, _TOO_FEW)
    elif lag.fall < acked:
        fall = exact(Verdict.DIFFERS, f"{detail}; it is late, so a consumer may be further on than shown")
    elif lag.fall == acked:
        fall = exact(Verdict.HOLDS, detail)
    else:
        fall = exact(Verdict.FAILS, detail)
    return [
        shown(Verdict.HOLDS, "K2 says it is available"),
        single(Verdict.HOLDS, "K2 can measure its lag"),
        fall,
    ]


async def _metrics_check(catalogue: Catalogue, target: Target, subscription_id: str) -> Check:
    check = partial(Check, "Metrics answer the queries that k2tui makes")
    if target.stream is None:
        return check(Verdict.UNTESTED, _NO_CONFIG_READ)
    try:
        now = catalogue.clock.now_ms()
        traffic = await catalogue.traffic([target.id], now - 3_600_000, now)
        await catalogue.backlogs({target.stream: [subscription_id]})
    except AccessDenied:
        return check(Verdict.UNTESTED, f"it needs {Permission.ANALYTICS}")
    except ServiceError as error:
        return check(Verdict.DIFFERS, f"health is estimated without them: {error.message}")
    size = format_size(sum(traffic.get(target.id, {}).values()))
    return check(Verdict.HOLDS, f"traffic and lag; the stream took about {size} in the last hour")


def _clock_check(created_ms: int, earliest_ms: int, latest_ms: int, offset_ms: int) -> Check:
    """`created_ms` is by K2's clock, and fell between the next two times by this machine's."""
    check = partial(Check, "K2's clock agrees with this machine's")

    def distance(correction_ms: int) -> int:
        return max(earliest_ms + correction_ms - created_ms, created_ms - latest_ms - correction_ms, 0)

    if distance(offset_ms) >= _CLOCK_TOLERANCE_MS:
        apart = format_duration(distance(offset_ms) / 1000)
        return check(Verdict.FAILS, f"its replies' dates do not show it, so --since 2h is out by {apart}")
    if offset_ms:
        return check(Verdict.DIFFERS, f"they are {abs(offset_ms) / 1000:,.0f} s apart, so k2tui goes by K2's")
    return check(Verdict.HOLDS, "within 5 s")


def _access_check(target: Target) -> Check:
    check = partial(Check, "K2 says whether the HTTP input is public")
    if target.stream is None:
        return check(Verdict.UNTESTED, _NO_CONFIG_READ)
    if not target.stream.http.enabled:
        return check(Verdict.UNTESTED, "the input is off")
    if target.stream.http.authentication is None:
        return check(Verdict.DIFFERS, "it does not, so k2tui shows that as unknown")
    access = "public" if target.stream.is_public else "private"
    return check(Verdict.HOLDS, f"it is {access}")


def _measurements(exchanges: list[Exchange]) -> list[Check]:
    waits = [exchange.wait_s * 1000 for exchange in exchanges]
    largest = max(exchanges, key=lambda exchange: exchange.size)
    found = {
        "Time until a batch starts to arrive": (
            f"median {statistics.median(waits):.0f} ms, longest {max(waits):.0f} ms, in {len(waits)} requests"
        ),
        "Largest reply": f"{format_size(largest.size)}; k2tui takes {format_size(MAX_REPLY_BYTES)}",
        "Compression of replies": largest.encoding or "none",
    }
    return [Check(name, Verdict.MEASURED, detail) for name, detail in found.items()]
