"""Takes one batch through dedupe, the handler and the dead letters, to a verdict."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

from msgspec import structs

from k2tui.consumer.crew import Crew
from k2tui.consumer.dead_letters import DeadLetter, Letter
from k2tui.consumer.dedupe import DedupeStore
from k2tui.consumer.events import Batch, Problem, Step, Verdict
from k2tui.consumer.lease import CallFailed, Lease
from k2tui.model import Record

T = TypeVar("T")

_STUCK_AFTER_ATTEMPTS = 5


async def _seen(store: DedupeStore, subscription_id: str, ids: list[str]) -> set[str]:
    """The set is made here, so that a senseless answer counts as the store's failure."""
    return set(await store.seen(subscription_id, ids))


class Delivery:
    def __init__(self, crew: Crew, batch: Batch, lease: Lease) -> None:
        self._crew = crew
        self._options = crew.options
        self._batch = batch
        self._lease = lease

    async def decide(self) -> Verdict:
        records, ids = await self._unseen(self._batch.records)
        if not records:
            return "ack"
        error = await self._handle(records)
        if error is None:
            await self._remember(ids)
            return "ack"
        self._report(error, "handler")
        attempt, dead_letter = self._batch.attempt, self._options.dead_letter
        if dead_letter is None and attempt >= _STUCK_AFTER_ATTEMPTS:
            self._crew.reporter.stuck(self._batch)
        if (
            dead_letter
            and attempt >= dead_letter.after_attempts
            and await self._sort_out(records, dead_letter)
        ):
            return "ack"
        # The wait comes before the nack. After it, other slots would use up the attempts in an instant.
        await self._lease.call(self._crew.stopping.pause, self._options.failure_backoff.delay(attempt))
        return "nack"

    async def _handle(self, records: list[Record]) -> BaseException | None:
        try:
            # The list is the handler's own, to sort or empty.
            await self._lease.call(self._crew.handler, structs.replace(self._batch, records=list(records)))
        except CallFailed as failure:
            return failure.error
        return None

    async def _sort_out(self, records: list[Record], dead_letter: DeadLetter) -> bool:
        """Tries each record alone. Returns whether every one is now handled or in the sink."""
        handled, letters = [], []
        for record in records:
            if (error := await self._handle([record])) is None:
                handled.append(record)
            else:
                letters.append(Letter(record, error, self._batch.attempt))
        # A dead letter's id is not stored, or it would be skipped when it is sent back.
        await self._remember([record.id for record in handled if record.id])
        if letters:
            try:
                await self._lease.call(dead_letter.sink, list(letters))
            except CallFailed as failure:
                self._report(failure.error, "sink")
                return False
            self._crew.reporter.dead_lettered(letters)
        return True

    async def _unseen(self, records: list[Record]) -> tuple[list[Record], list[str]]:
        """Those to handle, and the ids to store once they have been."""
        if (store := self._options.dedupe) is None:
            return records, []
        ids = [record.id for record in records]
        distinct = list(dict.fromkeys(filter(None, ids)))
        seen = await self._ask_store(partial(_seen, store), distinct) or set()
        if not seen and len(distinct) == len(records):
            return records, distinct
        unseen, new_ids = [], []
        for record, record_id in zip(records, ids, strict=True):
            if record_id is None:
                unseen.append(record)
            elif record_id not in seen:
                unseen.append(record)
                new_ids.append(record_id)
                seen.add(record_id)
        self._crew.reporter.count(duplicates=len(records) - len(unseen))
        return unseen, new_ids

    async def _remember(self, ids: list[str]) -> None:
        if (store := self._options.dedupe) is not None:
            await self._ask_store(store.add, ids)

    async def _ask_store(self, method: Callable[[str, list[str]], Awaitable[T]], ids: list[str]) -> T | None:
        """A store that fails knows nothing, which can only cause a repeat. It is given a list of its own."""
        if ids:
            subscription_id, timeout = self._crew.subscription_id, self._options.dedupe_timeout
            try:
                return await self._lease.call(method, subscription_id, list(ids), timeout=timeout)
            except CallFailed as failure:
                self._report(failure.error, "dedupe")
        return None

    def _report(self, error: BaseException, step: Step) -> None:
        self._crew.reporter.failed(Problem(error, step, self._batch.worker_id, self._batch.id))
