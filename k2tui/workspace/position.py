"""Finds where a consumer is in a capture, by comparing its lag with k2tui's own."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile

from msgspec import Struct

from k2tui.account.age import Age, AgeEstimator, AgeEvidence, read_log_start
from k2tui.account.catalogue import Catalogue, Target
from k2tui.account.lag import LagView
from k2tui.api import Backlog
from k2tui.capture import Capture
from k2tui.errors import ConfigError, K2tuiError, ServiceError, SubscriptionNotFound
from k2tui.model import Subscription, Window
from k2tui.reading import Plan, Reader, StartPoint
from k2tui.temporary import TempResources
from k2tui.units import format_duration, format_price, format_size, plural

_REST_TIMEOUT_S = 20
_ENOUGH_FOR_A_RATE = 100  # records
_SLACK_MS = 60_000
_NEEDS_LAG = "A consumer's place cannot be found without it."


class Position(Struct, frozen=True):
    message: str
    row: int | None = None  # of the first record that it has not acked, if the capture holds that
    approximate: bool = False
    replay: Plan | None = None  # a read that should reach the place, when the present one cannot


async def locate(
    subscription_id: str, catalogue: Catalogue, target: Target, reader: Reader, capture: Capture
) -> Position | None:
    """Returns the consumer's position, or None if the read has ended or is too short to estimate it."""
    if reader.snapshot().phase.has_ended:
        return None
    try:
        async with asyncio.timeout(_REST_TIMEOUT_S), reader.at_rest() as (own_id, unbroken):
            listed = await catalogue.lags(target)
            end_row = capture.end_row
    except TimeoutError:
        raise K2tuiError("K2 is not answering in time.", "Try again when the read is live.") from None
    consumer, lag = _with_lag(listed, subscription_id)
    _, own_lag = _with_lag(listed, own_id)
    name = consumer.name
    if lag == 0:
        return Position(f"{name} has acked every record.")
    behind = lag - own_lag  # records, from the end of the capture
    if behind <= 0 or not reader.has_found_start:
        return Position(f"k2tui has not yet read as far as {name}. Try again when it has.")

    waiting = f"{name} has {plural(lag, 'record')} to go"
    if end_row - behind >= capture.first_row:
        approximate = behind > unbroken
        where = "from here"
        if approximate:
            where = "from about here, as the capture lacks some"
        culprit = "K2 acks whole batches, so what holds it up is this record or one soon after."
        return Position(f"{waiting}, {where}. {culprit}", end_row - behind, approximate)
    holds_whole_stream = reader.plan.replay and reader.plan.window.since_ms is None and not capture.first_row
    if holds_whole_stream and end_row:
        message = f"{waiting}, more than the stream still holds. This is its oldest."
        return Position(message, 0, approximate=True)
    now_ms = catalogue.clock.now_ms()
    if not (replay := _further_back(consumer, target, capture, reader.plan, now_ms)):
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
    start = await read_log_start(catalogue, resources, target)
    if start is None:
        raise K2tuiError(f"K2 gives no lag for {target.name} just now.", _NEEDS_LAG)
    consumer, lag = _with_lag(start.subscriptions, subscription_id)
    if lag == 0:
        return Position(f"{consumer.name} has acked every record.")
    waiting = f"{consumer.name} has {plural(lag, 'record')} to go."
    if not start.first:
        return Position(waiting, replay=Plan(replay=True))
    now_ms = catalogue.clock.now_ms()
    evidence = AgeEvidence(backlogs=await _backlog(subscription_id, catalogue, target), log_start=start)
    back_ms = _SLACK_MS + _reach_ms(_age(consumer, target, evidence, now_ms))
    whole_ms = max(now_ms - start.first[0].timestamp_ms, 1)
    sampled_bytes = sum(len(record.content) + len(record.headers) for record in start.first)
    total_bytes = round(start.records * sampled_bytes / len(start.first))
    price = format_price(total_bytes)
    if back_ms >= whole_ms:
        whole = f"Reaching them takes the whole stream, about {format_size(total_bytes)} ({price})."
        return Position(f"{waiting} {whole}", replay=Plan(replay=True))
    part_bytes = total_bytes * back_ms // whole_ms
    part = f"the last {format_duration(back_ms / 1000)}, about {format_size(part_bytes)}"
    message = f"{waiting} They should lie in {part}. Older batches are skipped, but may be billed ({price})."
    return Position(message, replay=Plan(Window(now_ms - back_ms), replay=True))


def start_point(capture: Capture, row: int, *, after: bool) -> StartPoint:
    """Identifies a captured record by its content, and by how many identical ones come before it."""
    record = capture.record_as_sent(row)
    earlier = map(capture.record_as_sent, range(row - 1, capture.first_row - 1, -1))
    same_call = takewhile(lambda other: other.timestamp_ms == record.timestamp_ms, earlier)
    return StartPoint(record.timestamp_ms, record, sum(other == record for other in same_call), after)


def _with_lag(listed: Sequence[Subscription], subscription_id: str) -> tuple[Subscription, int]:
    """Returns one of the subscriptions, and its lag."""
    subscription = next((found for found in listed if found.id == subscription_id), None)
    if subscription is None:
        raise SubscriptionNotFound("That subscription no longer exists.", "Refresh the list.")
    if subscription.lag.count is None:
        raise K2tuiError(f"K2 gives no lag for {subscription.name} just now.", _NEEDS_LAG)
    return subscription, subscription.lag.count


async def _backlog(subscription_id: str, catalogue: Catalogue, target: Target) -> dict[str, Backlog]:
    """Returns what K2's metrics know of the subscription, which is nothing without the permission."""
    if target.stream:
        with suppress(ServiceError, ConfigError):
            return await catalogue.backlogs({target.stream: [subscription_id]})
    return {}


def _age(consumer: Subscription, target: Target, evidence: AgeEvidence, now_ms: int) -> Age:
    view = LagView(target).with_sample([consumer], 0, now_ms)
    return AgeEstimator(view, evidence).age(consumer)


def _reach_ms(age: Age) -> int:
    """Returns how far back a replay should start. A guess is doubled, since it may well be too low."""
    if age.measured_ms is not None and age.most_ms is not None:
        return age.most_ms
    return 2 * (age.guess_ms or 0)


def _further_back(
    consumer: Subscription, target: Target, capture: Capture, plan: Plan, now_ms: int
) -> Plan | None:
    """Plans a replay from the capture's rate or, with too few records for a rate, one that is much longer."""
    oldest_ms, newest_ms = capture.span or (0, 0)
    span_ms = newest_ms - oldest_ms
    if len(capture) >= _ENOUGH_FOR_A_RATE and span_ms >= _SLACK_MS:
        rate = 1000 * len(capture) / span_ms
        evidence = AgeEvidence(timestamps_since_ms=oldest_ms, records_per_second=rate)
        return Plan(Window(now_ms - _reach_ms(_age(consumer, target, evidence, now_ms))), replay=True)
    if not plan.replay or plan.window.since_ms is None:
        return None
    return Plan(Window(now_ms - 8 * max(now_ms - plan.window.since_ms, _SLACK_MS)), replay=True)
