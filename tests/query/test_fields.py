import gzip

import pytest

from k2tui.filters import Field
from k2tui.model import Record
from k2tui.query.fields import MOST_FIELDS
from tests.support.captures import payments


async def test_it_lists_headers_and_then_fields_with_their_commonest_values(search_of):
    found = (await search_of(payments(3000))).fields()
    assert [str(each.field) for each in found.fields] == [
        "h:version",
        "h:event-type",
        ".id",
        ".customer.city",
    ]
    assert found.seen[Field.parse(".customer.city")] == ("Porto", "Lisbon")
    assert [each.varied for each in found.fields] == [False, False, True, False]


async def test_a_header_on_one_record_of_many_is_not_missed(search_of):
    records = payments(5000)
    records[4001] = Record(0, b"", {"X-Debug": "1"})
    found = (await search_of(records, block_records=1000)).fields()
    assert found.seen[Field.header("x-debug")] == ("1",)


async def test_odd_content_does_not_stop_it(search_of):
    odd = [
        b"[" * 20_000 + b"]" * 20_000,
        b'{"n":%s}' % (b"9" * 5000),
        b'{"t":NaN}',
        b'{"\\ud83d":1}',
        b"\xff",
    ]
    found = (await search_of([Record(0, each) for each in [*odd, b'{"a":[{"b":19.90}]}']])).fields()
    assert found.seen[Field.parse(".a[].b")] == ("19.90",)


async def test_names_past_the_limit_are_owned_up_to(search_of):
    found = (await search_of([Record(0, b'{"k%d":1}' % number) for number in range(900)])).fields()
    assert (len(found.fields), found.crowded) == (MOST_FIELDS, True)


async def test_the_sample_does_not_favour_the_oldest_records(search_of):
    records = [Record(1, b'{"old":1}' if row < 1000 else b'{"new":1}') for row in range(10_000)]
    found = (await search_of(records, block_records=1000)).fields()
    assert [(str(each.field), round(each.share, 2)) for each in found.fields] == [
        (".old", 0.1),
        (".new", 0.9),
    ]
    assert found.sampled < 2000


async def test_the_sample_decodes_only_a_few_of_many_large_records(search_of):
    large = Record(1, gzip.compress(b'{"text":"%s"}' % (b"x" * 1_000_000)))
    found = (await search_of([large] * 100)).fields()
    assert [(str(each.field), each.share) for each in found.fields] == [(".text", pytest.approx(1))]
    assert found.sampled < 10
