"""Everything that one process must give back, and the clean-up after processes that could not."""

import asyncio
import itertools
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Self

from msgspec.structs import replace

from k2tui.api import RetryPolicy, StreamClient
from k2tui.api.stream import checked_subscription_name
from k2tui.background import outlast_cancellation
from k2tui.errors import FileError, K2tuiError, LeftBehind, NameTaken, ServiceError, StreamNotFound
from k2tui.files import folder_advice
from k2tui.model import StartAt
from k2tui.temporary.journal import AnyEntry, Entry, HalfPlaced, Journal, Owner, RunFolder, new_run_id
from k2tui.temporary.subscription import (
    Purpose,
    TemporarySubscription,
    delete_named,
    lock_suffix,
    temporary_name,
)
from k2tui.units import plural

CLEAN_UP_S = 10.0
_LAST_TRY_S = 2.0  # short, since a deletion may only just have run out of time
_LOCK_TRIES = 20
_LOCK_PAUSE_S = 0.25


class TempResources:
    """Hands out subscriptions and scratch folders. On exit it raises `LeftBehind` for any that remain."""

    def __init__(
        self,
        journal_dir: Path,
        captures_dir: Path,
        on_notice: Callable[[str], None] = lambda _: None,
        clean_up_s: float = CLEAN_UP_S,
    ) -> None:
        self.id = new_run_id()
        self.on_notice = on_notice
        self._clean_up_s = clean_up_s
        self._journal = Journal(journal_dir, self.id)
        self._captures = RunFolder(captures_dir, self.id)
        self._serials = itertools.count(1)
        self._undeleted: list[Entry] = []
        self._failed_deletions: list[tuple[Entry, StreamClient]] = []  # not those that the user cut short
        self._reported: set[HalfPlaced] = set()
        self._swept: set[tuple[str, str | None]] = set()

    async def __aenter__(self) -> Self:
        for folder in RunFolder.all_in(self._captures.path.parent):
            if not folder.is_in_use():
                folder.release(keep_contents=False)
        return self

    async def __aexit__(self, *_: object) -> None:
        self._captures.release(keep_contents=False)
        try:
            if self._failed_deletions:
                await outlast_cancellation(asyncio.create_task(self._retry_deletions()))
        finally:
            self._journal.close()
            self._raise_if_any_remain()

    def _raise_if_any_remain(self) -> None:
        if left := [entry for entry in self._undeleted if self.owner(entry.name) is not Owner.UNKNOWN]:
            commands = "".join(f"\n  {entry.removal_command}" for entry in left)
            raise LeftBehind(
                f"k2tui could not delete {plural(len(left), 'temporary subscription')}.",
                f"The next read from this account tries again. To do it now, with a working token:{commands}",
            )

    def owner(self, name: str) -> Owner:
        """Says whose a subscription is, as far as this machine's journal knows."""
        return self._journal.owner(name)

    def scratch(self) -> Path:
        """Returns a new folder that only the user can read, which lasts as long as this run at most."""
        try:
            folder = self._captures.claim() / str(next(self._serials))
            folder.mkdir(mode=0o700)
        except OSError as error:
            raise FileError(
                f"Cannot make a folder in {self._captures.path.parent}: {error.strerror}.",
                folder_advice("Free some space there", "HOME"),
            ) from None
        return folder

    @asynccontextmanager
    async def subscription(
        self,
        client: StreamClient,
        purpose: Purpose,
        start_at: StartAt,
        account_id: str | None = None,
        *,
        retry: RetryPolicy | None = None,
        on_retry: Callable[[ServiceError], None] | None = None,
        sweep: bool = True,
        suffix: str = "",
    ) -> AsyncIterator[TemporarySubscription]:
        """Creates a subscription for the length of the block. `client` must stay open until the block ends.

        Without `sweep`, what dead runs left behind is not touched.
        """
        name = temporary_name(purpose, self.id, next(self._serials)) + suffix
        entry = Entry(1, name, client.stream_id, client.endpoint, account_id)
        if sweep:
            await self._sweep(client, entry)  # first, since the dead may hold the stream's last places
        self._journal.add(entry)
        self._undeleted.append(entry)
        subscription = TemporarySubscription(client, name)
        try:
            await subscription.create(start_at, retry or client.retry, on_retry)
            yield subscription
        finally:
            await outlast_cancellation(asyncio.create_task(self._delete(subscription, entry, client)))

    @asynccontextmanager
    async def placing(
        self, client: StreamClient, name: str, account_id: str | None = None
    ) -> AsyncIterator[TemporarySubscription]:
        """Creates a subscription at the earliest record, which is kept if the block ends normally.

        Otherwise it is deleted, unless another reader has been seen on it. Raises `NameTaken` if the name
        is in use, since K2 would hand back that subscription and the caller would then ack on it.
        """
        entry = HalfPlaced(1, checked_subscription_name(name), client.stream_id, client.endpoint, account_id)
        subscription = TemporarySubscription(client, entry.name)
        is_ours = False
        try:
            async with self._lock_name(client, entry.name, account_id):
                self._journal.add(entry)
                is_ours = True
                await subscription.create("earliest", client.retry, None)
                entry = replace(entry, id=subscription.id)
                self._journal.add(entry)
            yield subscription
        except BaseException:
            if is_ours:
                await outlast_cancellation(asyncio.create_task(self._abandon(subscription, entry)))
            raise
        self._journal.remove(entry)

    @asynccontextmanager
    async def _lock_name(
        self, client: StreamClient, name: str, account_id: str | None
    ) -> AsyncIterator[None]:
        """Runs a block in which `name` is free, and no other k2tui, on any machine, can start to place it.

        K2 gives the same id to all who create one name, so creating it shows nothing. Instead each run
        creates a temporary subscription as a lock, and goes on only when it lists no other run's lock.
        Of two that see each other, the later gives up and the earlier waits for that.
        """
        suffix = lock_suffix(name)
        async with self.subscription(client, "tail", "latest", account_id, suffix=suffix) as own_lock:
            for tries_left in reversed(range(_LOCK_TRIES)):
                names = [subscription.name for subscription in await client.subscriptions()]
                if name.lower() in map(str.lower, names):
                    raise NameTaken(
                        f"The stream already has {name}.", "Choose another name, or delete it first."
                    )
                locks = [other for other in names if other.endswith(suffix)]  # oldest first
                rivals = [lock for lock in locks if lock != own_lock.name]
                if not rivals:
                    break
                if locks[0] != own_lock.name or not tries_left:
                    raise NameTaken(
                        f"Another k2tui is creating {name}.",
                        f"Choose another name. If that run has died, delete the subscription {rivals[0]}.",
                    )
                await asyncio.sleep(_LOCK_PAUSE_S)
            yield

    async def report_half_placed(self, client: StreamClient, account_id: str | None = None) -> None:
        """Tells of each subscription in this account that a dead run was moving to its start."""
        ours = Entry(1, "", client.stream_id, client.endpoint, account_id)
        for entry in self._orphans(HalfPlaced, ours):
            if entry in self._reported:
                continue
            self._reported.add(entry)
            with suppress(K2tuiError, TimeoutError):
                async with (
                    asyncio.timeout(self._clean_up_s),
                    client.for_stream(entry.stream_id, entry.endpoint) as other,
                ):
                    found = await other.subscriptions(entry.name)
                if any(entry.id in ("", each.id) for each in found):
                    self._tell_half_placed(entry, "An earlier run ended before it had placed")
                else:
                    self._journal.remove(entry)

    async def _abandon(self, subscription: TemporarySubscription, entry: HalfPlaced) -> None:
        if subscription.is_shared:
            self._tell_half_placed(entry, "Another reader was seen, so k2tui has not deleted")
            return
        with suppress(K2tuiError, TimeoutError):
            async with asyncio.timeout(self._clean_up_s):
                if await subscription.delete():
                    self._journal.remove(entry)
                    return
        self._tell_half_placed(entry, "k2tui could not delete")

    def _tell_half_placed(self, entry: HalfPlaced, cause: str) -> None:
        paths = " and ".join(map(str, self._journal.paths(entry)))
        self.on_notice(
            f"{cause} the subscription {entry.name}. It is half-placed: it may start too early.\n"
            f"To remove it: {entry.removal_command}\n"
            f"To keep it, and hear no more of this, delete {paths}"
        )

    def _orphans(self, kind: type[AnyEntry], ours: Entry) -> list[AnyEntry]:
        everywhere = self._journal.orphans(kind, on_damage=lambda error: self.on_notice(str(error)))
        return list(filter(ours.may_share_account, everywhere))

    async def _delete(self, subscription: TemporarySubscription, entry: Entry, client: StreamClient) -> None:
        try:
            async with asyncio.timeout(self._clean_up_s):
                if await subscription.delete():
                    self._journal.remove(entry)
            self._undeleted.remove(entry)
        except (K2tuiError, TimeoutError):
            self._failed_deletions.append((entry, client))

    async def _retry_deletions(self) -> None:
        """Tries each again, since K2 or the network may be back."""
        await asyncio.gather(*itertools.starmap(self._retry_deletion, self._failed_deletions))

    async def _retry_deletion(self, entry: Entry, closed_client: StreamClient) -> None:
        with suppress(K2tuiError, TimeoutError):  # reported from `_undeleted`
            async with (
                asyncio.timeout(min(self._clean_up_s, _LAST_TRY_S)),
                closed_client.for_stream(entry.stream_id, entry.endpoint) as client,
            ):
                if await delete_named(client, entry.name):
                    self._journal.remove(entry)  # otherwise an unanswered create may yet be carried out
            self._undeleted.remove(entry)

    async def _sweep(self, client: StreamClient, ours: Entry) -> None:
        """Deletes what dead runs left in this account. The token goes to no other service."""
        if (ours.service, ours.account_id) in self._swept:
            return
        await self.report_half_placed(client, ours.account_id)
        orphans = self._orphans(Entry, ours)
        deleted = await asyncio.gather(*(self._delete_orphan(client, orphan, ours) for orphan in orphans))
        self._swept.add((ours.service, ours.account_id))
        if any(deleted):
            self.on_notice(f"Deleted {plural(sum(deleted), 'subscription')} that an earlier run left behind.")

    async def _delete_orphan(self, client: StreamClient, orphan: Entry, ours: Entry) -> bool:
        deleted = False
        try:
            async with (
                asyncio.timeout(self._clean_up_s),
                client.for_stream(orphan.stream_id, orphan.endpoint) as other,
            ):
                deleted = await delete_named(other, orphan.name)
        except StreamNotFound:
            if orphan.account_id is None or ours.account_id is None:
                return False  # it may be another account's, which this token cannot see
        except (K2tuiError, TimeoutError):
            return False
        self._journal.remove(orphan)
        return deleted
