"""JSON that is nested past the limit on depth."""

import gzip

import pytest

from k2tui.decoding import MAX_DEPTH
from tests.filters.matching import check, record, search


def nested(depth, opener="[", closer="]"):
    return opener * depth + r'"]}\"id\":9"' + closer * depth


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("text", [".id=7", "id=8", "absent>1"])
def test_a_field_filter_counts_it_as_not_fully_searched(text, pack):
    contents = [f'{{"a":{nested(depth)},"id":7}}' for depth in (MAX_DEPTH - 1, MAX_DEPTH, 20_000)]
    contents += [f'{{"a":[{"[[1]]," * 2000}1],"id":7}}', "log " + nested(600), '{"id":7}']
    assert search(text, [record(pack(each.encode())) for each in contents]).unsearched == 2


@pytest.mark.parametrize("depth", [MAX_DEPTH + 1, 5000])
@pytest.mark.parametrize("brackets", [("[", "]"), ('{"id":', "}"), ('[0,{"b":', ',"id":9}]')])
def test_fields_beside_the_deep_part_are_found_and_those_inside_it_are_not_taken_for_them(depth, brackets):
    deep = nested(depth, *brackets)
    content = rf'{{"id":1,"a":{deep},"list":[{deep},{{"n":19.90}}],"\u0069d":7,"c":{{"d":{deep},"e":"x"}}}}'
    for text in (".id=7", "id>6", "id!=9", ".list[].n=19.9", ".list[-1].n<20", ".c.e~^x$", ".c.d=*"):
        check(text, [content], ["{}"])
    for text in (".id=9", ".id=1", "id>7", ".list[0].n=*", ".e=x"):
        check(text, [], [content])
