"""Times that are easy to misread, and a list that must hold still."""

import time

import pytest

from k2tui.model import Record
from tests.cases.user import opened, using
from tests.tui.running import REPLAY, settings_for


@pytest.fixture
def _in_berlin():
    if not hasattr(time, "tzset"):
        pytest.skip("changing the time zone needs Unix")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "Europe/Berlin")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.usefixtures("_in_berlin")
async def test_the_hour_that_comes_twice_is_told_apart_and_a_shown_time_finds_its_row():
    records = [Record(1792888200123, b"first"), Record(1792891800123, b"second")]
    in_utc = ["2026-10-25T00:30:00.123Z", "2026-10-25T01:30:00.123Z"]
    in_berlin = ["2026-10-25T02:30:00.123+02:00", "2026-10-25T02:30:00.123+01:00"]
    async with opened(records) as user:
        for first, second in (in_utc, in_berlin):
            await user.sees(f"{first}     5 B  first")
            await user.sees(f"{second}     6 B  second")
            assert await user.filter(f"since:{second}") == records[1:]
            assert await user.filter(f"since:{first}") == records
            await user.press("T")


async def test_the_selection_and_the_view_hold_still_while_records_arrive(k2):
    stream = k2.add_stream("orders", [(k2.now_ms(), b"early %d" % number, {}) for number in range(100)])
    async with using(settings_for(k2, "orders"), plan=REPLAY) as user:
        await user.sees("newest ─")
        await user.press(*"kkk")
        await user.finds(detail=["early 96"])
        before = user.rows
        stream.append([(k2.now_ms(), b"late", {})] * 50_000)
        await user.sees("↓ 50,000 new")
        assert (user.rows, user.detail) == (before, ["early 96"])
