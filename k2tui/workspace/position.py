"""Finds where a consumer is without consuming: it is as far behind k2tui as its lag is greater."""

import asyncio

from msgspec import Struct

from k2tui.account.catalogue import Catalogue, Target
from k2tui.capture import Capture
from k2tui.errors import K2tuiError, SubscriptionNotFound
from k2tui.model import Window
from k2tui.reading import Phase, Plan, Reader
from k2tui.units import plural

_REST_TIMEOUT_S = 20
_ENOUGH_FOR_A_RATE = 100  # records


class Position(Struct, frozen=True):
    message: str
    row: int | None = None  # of the first record that it has not acked, if the capture holds that
    approximate: bool = False
    replay: Plan | None = None  # a read that should reach the place, when the present one cannot


def not_reading() -> Position:
    return Position(
        "A consumer's place is measured from k2tui's own, and no read is running.", replay=Plan(replay=True)
    )


async def locate(
    subscription_id: str, catalogue: Catalogue, target: Target, reader: Reader, capture: Capture
) -> Position:
    if reader.snapshot().phase in (Phase.FINISHED, Phase.FAILED):
        return not_reading()
    try:
        async with asyncio.timeout(_REST_TIMEOUT_S), reader.at_rest() as (own_id, unbroken):
            by_id = {each.id: each for each in await catalogue.lags(target)}
            end_row = capture.end_row
    except TimeoutError:
        raise K2tuiError("K2 is not answering in time.", "Try again when the read is live.") from None
    if subscription_id not in by_id or own_id not in by_id:
        raise SubscriptionNotFound("That subscription no longer exists.", "Refresh the list.")
    name = by_id[subscription_id].name
    theirs, ours = by_id[subscription_id].lag.count, by_id[own_id].lag.count
    if theirs is None or ours is None:
        raise K2tuiError(f"K2 gives no lag for {name} just now.", "Its place cannot be found without one.")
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
    return Position(f"{waiting}, from before the capture starts.", replay=_reaching_back(behind, capture))


def _reaching_back(records: int, capture: Capture) -> Plan:
    """Twice as far as the rate so far suggests, since skipping to there costs far less than reading all."""
    if not capture.span or len(capture) < _ENOUGH_FOR_A_RATE or capture.span[1] - capture.span[0] < 60_000:
        return Plan(replay=True)
    oldest, newest = capture.span
    return Plan(Window(newest - 2 * (newest - oldest) * records // len(capture)), replay=True)
