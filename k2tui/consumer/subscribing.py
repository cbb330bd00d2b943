"""Finds or creates the subscription that a consumer reads."""

from k2tui.api import StreamClient
from k2tui.errors import NameTaken, SubscriptionNotFound
from k2tui.model import StartAt, is_id


async def subscribe(client: StreamClient, subscription: str, start_at: StartAt | None) -> str:
    """Its id. With no `start_at`, one that exists is taken as it is, and a new one misses nothing."""
    if start_at is None and (found := await client.subscriptions(subscription)):
        return found[0].id
    if is_id(subscription):
        try:
            return (await client.subscription(subscription)).id
        except SubscriptionNotFound:
            if start_at is None:  # with a start, it is taken as a name that only looks like an id
                raise
    try:
        return await client.create_subscription(subscription, start_at or "earliest")
    except NameTaken as error:
        error.advice = f"Leave out start_at to go on from where {subscription} is, or choose another name."
        raise
