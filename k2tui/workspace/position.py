"""Finds where a consumer is without consuming: it is as far behind k2tui as its lag is greater."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import takewhile

from msgspec import Struct

from k2tui.account.catalogue import Catalogue, Target
from k2tui.capture import Capture
from k2tui.errors import ConfigError, K2tuiError, ServiceError, SubscriptionNotFound
from k2tui.model import Subscription, Window
from k2tui.reading import Plan, Reader, StartPoint
from k2tui.temporary import TempResources
from k2tui.units import format_duration, format_price, format_size, plural

_REST_TIMEOUT_S = 20
_ENOUGH_FOR_A_RATE = 100  # records
_SAMPLE_RECORDS = 20
_SLACK_MS = 60_000


class Position(Struct, frozen=True):
    message: str
    row: int | None = None  # of the first record that it has not acked, if the capture holds that
    approximate: bool = False
    replay: Plan | None = None  # a read that should reach the place, when the present one cannot


async def locate(
    subscription_id: str, catalogue: Catalogue, target: Target, reader: Reader, capture: Capture
) -> Position | None:
    """Returns None if this read has ended, or gives no idea how far back to go."""
    if reader.snapshot().phase.has_ended:
        return None
    try:
        async with asyncio.timeout(_REST_TIMEOUT_S), reader.at_rest() as (own_id, unbroken):
            listed = await catalogue.lags(target)
            end_row = capture.end_row
    except TimeoutError:
        raise K2tuiError("K2 is not answering in time.", "Try again when the read is live.") from None
    name, theirs, ours = _lags(listed, subscription_id, own_id)
    if theirs == 0:
        return Position(f"{name} has acked every record.")
    behind = theirs - ours
    if behind <= 0 or not reader.has_found_start:
        return Position(f"k2tui has not yet read as far as {name}. Try again when it has.")

    waiting = f"{name} has {plural(theirs, 'record')} to go"
    if end_row - behind >= capture.first_row:
        approximate = behind > unbroken
        where = "from about here, as the capture lacks some" if approximate else "from here"
        culprit = "K2 acks whole batches, so what holds it up is this record or one soon after."
        return Position(f"{waiting}, {where}. {culprit}", end_row - behind, approximate)
    if reader.plan.replay and reader.plan.window.since_ms is None and not capture.first_row and end_row:
        message = f"{waiting}, more than the stream still holds. This is its oldest."
        return Position(message, 0, approximate=True)
    now_ms = catalogue.clock.now_ms()
    if not (replay := _further_back(behind, capture, reader.plan, now_ms)):
        return None
    back_s = (now_ms - (replay.window.since_ms or 0)) / 1000
    waiting += ", from before the capture starts."
    if not target.stream or back_s < target.stream.retention_seconds:
        return Position(f"{waiting} They should lie in the last {format_duration(back_s)}.", replay=replay)
    return Position(f"{waiting} Reaching them takes the whole stream.", replay=Plan(replay=True))


async def estimate(
    subscription_id: str, catalogue: Catalogue, target: Target, resources: TempResources
) -> Position:
    """Plans a replay that should reach a consumer, from its lag and the stream's length, age and metrics."""
    client = catalogue.client(target)
    async with resources.subscription(client, "replay", "earliest", catalogue.settings.account_id) as own:
        name, theirs, total = _lags(await catalogue.lags(target), subscription_id, own.id)
        if theirs == 0:
            return Position(f"{name} has acked every record.")
        sample = await client.retry.run(partial(own.first_records, _SAMPLE_RECORDS))
    waiting = f"{name} has {plural(theirs, 'record')} to go."
    if not sample:
        return Position(waiting, replay=Plan(replay=True))
    now_ms = catalogue.clock.now_ms()
    size = sum(len(each.content) + len(each.headers) for each in sample) / len(sample)
    whole_ms = max(now_ms - sample[0].timestamp_ms, 1)
    metered_ms = await _age_ms(subscription_id, catalogue, target)
    back_ms = _SLACK_MS + max(2 * whole_ms * theirs // max(total, 1), metered_ms)
    total_bytes = round(size * total)
    price = format_price(total_bytes)
    if back_ms >= whole_ms:
        whole = f"Reaching them takes the whole stream, about {format_size(total_bytes)} ({price})."
        return Position(f"{waiting} {whole}", replay=Plan(replay=True))
    part_bytes = total_bytes * back_ms // whole_ms
    part = f"the last {format_duration(back_ms / 1000)}, about {format_size(part_bytes)}"
    message = f"{waiting} They should lie in {part}. Older batches are skipped, but may be billed ({price})."
    return Position(message, replay=Plan(Window(now_ms - back_ms), replay=True))


def start_point(capture: Capture, row: int, *, after: bool) -> StartPoint:
    """Returns how to know a captured record again, among any others of its produce call that are the same."""
    record = capture.record_as_sent(row)
    earlier = map(capture.record_as_sent, range(row - 1, capture.first_row - 1, -1))
    same_call = takewhile(lambda other: other.timestamp_ms == record.timestamp_ms, earlier)
    return StartPoint(record.timestamp_ms, record, sum(other == record for other in same_call), after)


def _lags(listed: Sequence[Subscription], subscription_id: str, own_id: str) -> tuple[str, int, int]:
    """Returns a subscription's name and lag, and the lag of our own."""
    by_id = {each.id: each for each in listed}
    if subscription_id not in by_id or own_id not in by_id:
        raise SubscriptionNotFound("That subscription no longer exists.", "Refresh the list.")
    name = by_id[subscription_id].name
    theirs, ours = by_id[subscription_id].lag.count, by_id[own_id].lag.count
    if theirs is None or ours is None:
        raise K2tuiError(f"K2 gives no lag for {name} just now.", "Its place cannot be found without one.")
    return name, theirs, ours


async def _age_ms(subscription_id: str, catalogue: Catalogue, target: Target) -> int:
    """Returns the age of the oldest record that it has not acked, by K2's metrics, or 0 without them."""
    with suppress(ServiceError, ConfigError):
        wanted = {target.stream: [subscription_id]} if target.stream else {}
        backlog = (await catalogue.backlogs(wanted)).get(subscription_id)
        return (backlog and backlog.age_ms) or 0
    return 0


def _further_back(records: int, capture: Capture, plan: Plan, now_ms: int) -> Plan | None:
    """Goes twice as far as the rate so far suggests or, with too few records for a rate, much further."""
    if capture.span and len(capture) >= _ENOUGH_FOR_A_RATE and capture.span[1] - capture.span[0] >= _SLACK_MS:
        oldest, newest = capture.span
        return Plan(Window(newest - 2 * (newest - oldest) * records // len(capture)), replay=True)
    if not plan.replay or plan.window.since_ms is None:
        return None
    return Plan(Window(now_ms - 8 * max(now_ms - plan.window.since_ms, _SLACK_MS)), replay=True)
