"""Deletes several subscriptions, and says what became of each."""

import asyncio
from collections.abc import Callable, Sequence

from msgspec import Struct

from k2tui.account.catalogue import Catalogue, Target
from k2tui.errors import K2tuiError, ServiceError, SubscriptionNotFound
from k2tui.model import Subscription
from k2tui.units import plural

_AT_ONCE = 8


class Removal(Struct, frozen=True):
    target: Target
    subscription: Subscription
    already_gone: bool = False
    error: ServiceError | None = None


async def remove_subscriptions(
    catalogue: Catalogue,
    chosen: Sequence[tuple[Target, Subscription]],
    on_removal: Callable[[Removal], object] = lambda _: None,
) -> None:
    """One failure does not stop the rest, and is raised at the end. Already gone counts as done."""
    catalogue.require_writable("delete subscriptions")
    turns = asyncio.Semaphore(_AT_ONCE)

    async def remove(target: Target, subscription: Subscription) -> Removal:
        async with turns:
            try:
                await catalogue.delete_subscription(target, subscription.id)
                removal = Removal(target, subscription)
            except SubscriptionNotFound:
                removal = Removal(target, subscription, already_gone=True)
            except ServiceError as error:
                removal = Removal(target, subscription, error=error)
        on_removal(removal)
        return removal

    removals = await asyncio.gather(*(remove(*pair) for pair in chosen))
    if failures := [removal.error for removal in removals if removal.error]:
        count = f"{len(failures)} of {plural(len(removals), 'subscription')}"
        raise K2tuiError(f"{count} could not be deleted. {failures[0].message}", failures[0].advice)
