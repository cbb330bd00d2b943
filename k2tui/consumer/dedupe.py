"""Stores that remember which `k2kit-id`s a subscription has handled."""

from __future__ import annotations

import inspect
from collections import defaultdict, deque
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from k2tui.consumer.checks import check_count
from k2tui.errors import UsageError

if TYPE_CHECKING:
    from redis.asyncio import Redis, RedisCluster

_LONGEST_ID = 128  # in UTF-16 units

# One command for a batch: redis-py takes ten times as long over a pipeline of SETs.
_SET_ALL = "for _, key in ipairs(KEYS) do redis.call('SET', key, '1', 'EX', ARGV[1]) end"


@runtime_checkable
class DedupeStore(Protocol):
    """Each method is called at most once a batch, with at least one id."""

    async def seen(self, subscription_id: str, ids: Sequence[str], /) -> Collection[str]:
        """Returns those of `ids` that were added for this subscription."""

    async def add(self, subscription_id: str, ids: Sequence[str], /) -> None: ...


class MemoryDedupe:
    """The latest `size` ids of each subscription, in this process."""

    def __init__(self, size: int = 100_000) -> None:
        check_count("size", size)
        self._size = size
        self._known: defaultdict[str, set[str]] = defaultdict(set)
        self._oldest_first: defaultdict[str, deque[str]] = defaultdict(deque)

    async def seen(self, subscription_id: str, ids: Sequence[str], /) -> Collection[str]:
        return self._known[subscription_id].intersection(ids)

    async def add(self, subscription_id: str, ids: Sequence[str], /) -> None:
        known, order = self._known[subscription_id], self._oldest_first[subscription_id]
        for record_id in ids:
            if record_id not in known:
                known.add(record_id)
                order.append(record_id)
        for _ in range(len(order) - self._size):
            known.remove(order.popleft())


class RedisDedupe:
    """Ids in Redis under k2kit's keys, for `ttl_seconds`. The application opens and closes `redis`.

    Subscriptions with the same `namespace` skip each other's records. By default each has its own: its id.
    """

    def __init__(
        self,
        redis: Redis | RedisCluster,
        *,
        ttl_seconds: int = 604_800,
        namespace: str | None = None,
        prefix: str = "k2kit:dedupe:",
    ) -> None:
        check_count("ttl_seconds", ttl_seconds)
        if namespace is not None and not (isinstance(namespace, str) and namespace.strip()):
            raise UsageError(f"namespace cannot be {namespace!r}.", "Give some text, or leave it out.")
        self._execute: Any = getattr(redis, "execute_command", None)
        if not inspect.iscoroutinefunction(self._execute):
            raise UsageError(
                "RedisDedupe needs an async Redis client.",
                "Install k2tui[redis], and pass redis.asyncio.from_url(URL).",
            )
        self._ttl_seconds = ttl_seconds
        self._namespace = namespace
        self._prefix = prefix

    async def seen(self, subscription_id: str, ids: Sequence[str], /) -> Collection[str]:
        values = await self._execute("MGET", *self._keys(subscription_id, ids))
        return {record_id for record_id, value in zip(ids, values, strict=True) if value is not None}

    async def add(self, subscription_id: str, ids: Sequence[str], /) -> None:
        await self._execute("EVAL", _SET_ALL, len(ids), *self._keys(subscription_id, ids), self._ttl_seconds)

    def _keys(self, subscription_id: str, ids: Sequence[str]) -> list[str]:
        # The braces keep a namespace's keys on one node of a cluster, so one command can reach them all.
        start = f"{self._prefix}{{{self._namespace or subscription_id}}}:"
        return [start + _shortened(record_id) for record_id in ids]


def _shortened(record_id: str) -> str:
    """Returns the id as k2kit puts it in a key. One that is long in UTF-16 becomes its FNV-1a hash."""
    if len(record_id) * 2 <= _LONGEST_ID or len(record_id.encode("utf-16-le")) <= 2 * _LONGEST_ID:
        return record_id
    digest = 0xCBF29CE484222325
    for byte in record_id.encode():
        digest = (digest ^ byte) * 0x100000001B3 % 2**64
    return f"id-fnv:{digest:016x}"
