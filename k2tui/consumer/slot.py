"""One worker's loop: lease a batch, deliver it, settle it."""

import asyncio
from contextlib import suppress
from functools import partial

from k2tui import api
from k2tui.consumer import lease
from k2tui.consumer.crew import Crew
from k2tui.consumer.delivery import Delivery
from k2tui.consumer.events import Batch, Problem, Verdict
from k2tui.consumer.pacing import Stopped
from k2tui.errors import LeaseLost, ServiceError


class Slot:
    def __init__(self, crew: Crew, worker_id: str) -> None:
        self._crew = crew
        self._worker_id = worker_id

    async def run(self) -> None:
        """Ends when asked to stop, once its batch is settled. Cancelling it gives the batch back."""
        crew = self._crew
        with suppress(Stopped):
            while not crew.stopping.requested.done():
                await self._take_turn()

    async def _take_turn(self) -> None:
        crew, worker_id = self._crew, self._worker_id
        consume = partial(crew.client.consume, crew.subscription_id, worker_id, crew.options.max_records)
        # A stop lets a request finish: hanging up could leave a batch leased, with no id to nack it by.
        leased = await crew.retry.run(
            lambda: crew.reporter.watch(consume(), "consume", worker_id), sleep=crew.stopping.pause_or_raise
        )
        if leased is None:
            crew.reporter.idle(worker_id)
            await crew.gate.found_nothing(worker_id)
            return
        crew.gate.found_records()
        crew.reporter.count(in_flight=1)
        try:
            await self._work_on(leased)
        finally:
            crew.reporter.count(in_flight=-1)

    async def _work_on(self, leased: api.Batch) -> None:
        crew, records = self._crew, leased.records
        assert leased.id is not None
        batch = Batch(leased.id, records, self._worker_id, crew.attempts.number(records))
        announced = Batch(batch.id, list(records), batch.worker_id, batch.attempt)  # callbacks may change it
        crew.reporter.received(announced)
        verdict: Verdict = "nack"
        try:
            if not crew.stopping.requested.done():
                async with lease.Lease(crew, batch, leased.leased_until_ms) as held:
                    verdict = await Delivery(crew, batch, held).decide()
            # Counted before the nack, since another slot may have the batch before its reply is here.
            (crew.attempts.forget if verdict == "ack" else crew.attempts.failed)(records)
            await self._settle(verdict, announced)
        except LeaseLost as lost:
            crew.attempts.failed(records)
            crew.reporter.count(lost_leases=1)
            crew.reporter.failed(Problem(lost, "extend", batch.worker_id, batch.id))
        except ServiceError:
            raise  # K2 has refused the verdict for good, and would do so again
        except BaseException:
            with suppress(ServiceError, TimeoutError):  # the lease will expire, to the same effect
                async with asyncio.timeout(lease.GRACE_SECONDS):
                    await self._settle(verdict, announced)
            raise

    async def _settle(self, verdict: Verdict, batch: Batch) -> None:
        crew = self._crew
        route = crew.client.ack if verdict == "ack" else crew.client.nack
        send = partial(route, crew.subscription_id, batch.id, batch.worker_id)
        await crew.retry.run(lambda: crew.reporter.watch(send(), verdict, batch.worker_id, batch.id))
        crew.reporter.settled(verdict, batch)
