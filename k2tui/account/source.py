"""Joins a stream in the catalogue to the reader, which knows nothing of accounts."""

from contextlib import suppress

from k2tui.account.catalogue import Catalogue, Target
from k2tui.errors import ConfigError, ServiceError
from k2tui.model import Lag
from k2tui.reading import Source
from k2tui.temporary import TempResources


def source_of(catalogue: Catalogue, resources: TempResources, target: Target) -> Source:
    async def lag(subscription_id: str) -> Lag:
        with suppress(ServiceError, ConfigError):  # a token with K2 Consume alone reads just as well
            for subscription in await catalogue.lags(target):
                if subscription.id == subscription_id:
                    return subscription.lag
        return Lag()

    retention = target.stream.retention_seconds if target.stream else None
    return Source(resources, catalogue.client(target), lag, catalogue.settings.account_id, retention)
