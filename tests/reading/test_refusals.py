"""When the scheduler gives up a consume for which K2 says that no lease is free."""

import pytest

from k2tui.api.wire import Head
from k2tui.errors import Unreachable
from k2tui.reading import Plan, Tuning
from k2tui.reading.ordering import BatchLease
from k2tui.reading.scheduler import Scheduler
from k2tui.reading.state import CrossRestartState, StartState
from tests.reading.simulation import refusal


@pytest.mark.parametrize(("was_unanswered", "retries"), [(False, 0), (True, 3)])
def test_a_consume_that_may_hold_a_batch_is_retried_but_not_for_ever(was_unanswered, retries):
    scheduler = Scheduler(Plan(), Tuning(), StartState(now_ms=0), CrossRestartState(), lambda: 1e9)
    held, refused = BatchLease("first", 10), BatchLease("second", 10)
    scheduler.sequencer.order.add(held)
    scheduler.sequencer.order.add(refused)
    scheduler.note_head(held, Head("batch", first_ms=0), scheduler.clock(), is_whole=False)
    if was_unanswered:
        assert scheduler.note_failure(refused, Unreachable("The reply was lost."))

    for _ in range(retries):
        assert scheduler.note_failure(refused, refusal(10216, 429))
    assert not scheduler.note_failure(refused, refusal(10216, 429))
