from collections import Counter

from k2tui.capture import Block
from k2tui.filters import Field
from k2tui.model import Record
from k2tui.query import MatchedBlock, TopValues, ValueCount, top
from tests.support.captures import add, payments


async def ranking_of(search, name):
    counting = search.ask(TopValues(Field.parse(name), search.filter))
    await counting.wait()
    counting.close()
    return counting.answer.ranking()


def ranking_in(contents, block_records=100):
    starts = range(0, len(contents), block_records)
    blocks = (
        Block([Record(0, each) for each in contents[start : start + block_records]]) for start in starts
    )
    return (
        TopValues(Field.parse(".v")).answer(MatchedBlock(each, range(len(each))) for each in blocks).ranking()
    )


async def test_each_value_is_counted_among_the_matches_and_among_all(search_of):
    ranking = await ranking_of(await search_of(payments(2000), "event-type=failed"), "version")
    assert ranking.values == (
        ValueCount("4.12", 120, 160, filter='version="4.12"'),
        ValueCount("4.11", 40, 1840, filter='version="4.11"'),
    )
    assert (ranking.matches, ranking.total, ranking.distinct, ranking.caveats) == (160, 2000, 2, [])


async def test_all_records_means_those_in_the_filters_window(search_of):
    search = await search_of(payments(2000), "event-type=failed until:2026-09-23T12:00:50Z")
    ranking = await ranking_of(search, "version")
    assert (ranking.values, ranking.total) == ((ValueCount("4.12", 6, 8, filter='version="4.12"'),), 50)


async def test_it_keeps_up_until_it_is_closed(search_of):
    search = await search_of(payments(100))
    listening = len(search.streams[0].capture.listeners)
    counting = search.ask(TopValues(Field.parse("customer.city"), search.filter))
    await counting.wait()
    add(search.streams[0].capture, payments(300, 100))
    assert not counting.progress().done
    await counting.wait()
    counting.close()
    assert counting.answer.ranking(1).values == (ValueCount("Porto", 300, 300, filter="customer.city=Porto"),)
    assert len(search.streams[0].capture.listeners) == listening


async def test_elements_are_counted_where_a_record_has_several_and_so_are_records_without(search_of):
    contents = [b'{"tags":["a","a","b"]}', b'{"tags":["a"]}', b'{"tags":[]}', b"\xff"]
    ranking = await ranking_of(await search_of([Record(0, each) for each in contents]), ".tags[]")
    assert ranking.values == (
        ValueCount("a", 3, 3, filter=".tags[]=a"),
        ValueCount("b", 1, 1, filter=".tags[]=b"),
    )
    assert (ranking.unit, ranking.matches, ranking.matches_without, ranking.records) == ("element", 6, 2, 4)


def test_values_are_as_they_were_written():
    written = ["19.90", "9007199254740992", "9007199254740993", "null"]
    ranking = ranking_in([b'{"v":%s}' % each.encode() for each in written])
    assert [each.value for each in ranking.values] == written


def test_long_values_that_start_alike_are_counted_apart():
    ranking = ranking_in([b'{"v":"%s%s"}' % (b"x" * 5000, end) for end in (b"a", b"a", b"b")])
    assert ranking.values == (ValueCount("x" * 1000, 2, 2, cut=True), ValueCount("x" * 1000, 1, 1, cut=True))


def test_past_its_limit_it_keeps_the_common_values_and_bounds_its_error(monkeypatch):
    monkeypatch.setattr(top, "MOST_VALUES", 100)
    values = [number % 7 if number % 3 else number for number in range(6000)]
    ranking, exact = ranking_in([b'{"v":%d}' % value for value in values]), Counter(map(str, values))
    assert ranking.distinct <= 100
    assert {each.value for each in ranking.values[:7]} == set("0123456")
    assert all(0 <= exact[each.value] - each.matches <= ranking.undercount for each in ranking.values)
    assert ranking.caveats == [f"Too many values to keep: a count may be up to {ranking.undercount} too low."]


async def test_a_header_that_repeats_a_field_is_not_a_second_element(search_of):
    ranking = await ranking_of(await search_of([Record(1, b'{"v":"a"}', {"V": "a"})]), "v")
    assert (ranking.values, ranking.unit) == ((ValueCount("a", 1, 1, filter="v=a"),), "record")
