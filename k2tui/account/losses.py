"""Says what deleting a stream or a subscription would lose, for the question that comes first."""

from collections.abc import Sequence

from k2tui.account.changes import retention_text
from k2tui.model import Stream, Subscription
from k2tui.units import plural


def stream_loss(stream: Stream, subscriptions: Sequence[Subscription] | None) -> str:
    """What goes with a stream. `subscriptions` is None if they could not be listed."""
    records = f"all of its records (up to {retention_text(stream.retention_seconds)} of them)"
    if subscriptions is None:
        return f"This deletes {stream.name}, {records} and any subscriptions that it has, for good."
    if not subscriptions:
        return f"This deletes {stream.name} and {records}, for good. It has no subscriptions."
    count = plural(len(subscriptions), "subscription")
    return f"This deletes {stream.name}, {records} and its {count}, for good: {some_names(subscriptions)}."


def some_names(subscriptions: Sequence[Subscription], most: int = 8) -> str:
    more = f" and {len(subscriptions) - most} more" if len(subscriptions) > most else ""
    return ", ".join(subscription.name for subscription in subscriptions[:most]) + more


def subscription_loss(subscription: Subscription) -> str:
    lag = subscription.lag.count
    behind = "Its lag is unknown" if lag is None else f"It has {plural(lag, 'record')} still to read"
    return (
        f"This deletes {subscription.name} and its position in the stream, for good. {behind}. "
        "Whatever reads from it will fail, and a new one can start only at the earliest or latest record."
    )
