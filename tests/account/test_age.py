"""The bounds on a subscription's age hold, whatever its consumer and the stream do."""

from datetime import UTC, datetime

import msgspec
from hypothesis import given
from hypothesis import strategies as st

from k2tui.account.age import AgeEstimator, AgeEvidence
from k2tui.account.catalogue import Target
from k2tui.account.lag import LagView
from k2tui.model import Subscription

START_MS = 1_800_000_000_000
STEP_MS = 2000
LONG_AGO_MS = START_MS - 3 * 3_600_000


def subscription(name, start, created_ms, lag):
    created = datetime.fromtimestamp(created_ms / 1000, UTC).isoformat()
    lag = {"status": "available", "records": str(lag)}
    fields = {"id": name * 32, "name": name, "start_at": {"type": start}, "created_at": created, "lag": lag}
    return msgspec.convert(fields | {"modified_at": created}, Subscription)


def age_after(lags):
    """Takes each sample's lags: a consumer's, and that of an unread subscription made at the first."""
    view = LagView(Target("0" * 32, "orders", ""))
    for step, (own, unread) in enumerate(lags):
        consumer = subscription("a", "earliest", LONG_AGO_MS, own)
        listed = [consumer, subscription("b", "latest", START_MS, unread)]
        view = view.with_sample(listed, step * STEP_MS / 1000, START_MS + step * STEP_MS)
    return AgeEstimator(view, AgeEvidence()).age(consumer)


@given(st.integers(0, 60), st.lists(st.tuples(st.integers(0, 40), st.integers(0, 40)), max_size=8))
def test_there_is_an_upper_bound_exactly_when_the_first_lag_has_been_read(first_lag, steps):
    unread = [LONG_AGO_MS] * first_lag
    lags = [(first_lag, 0)]
    for step, (arriving, acked) in enumerate(steps):
        unread = [*unread, *[START_MS + step * STEP_MS] * arriving][acked:]
        lags.append((len(unread), lags[-1][1] + arriving))
    true_age_ms = START_MS + len(steps) * STEP_MS - unread[0] if unread else 0
    age = age_after(lags)
    assert (age.most_ms is None) == (LONG_AGO_MS in unread)
    assert age.least_ms <= true_age_ms
    assert age.most_ms is None or true_age_ms <= age.most_ms


def test_lags_that_k2_caches_at_different_times_give_no_upper_bound():
    # The consumer is stuck with 5 old records, while 100 arrive between samples.
    assert age_after([(5, 0), (105, 0), (105, 200)]).most_ms is None
