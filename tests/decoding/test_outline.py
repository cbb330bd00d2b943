import json

from hypothesis import given
from hypothesis import strategies as st

from k2tui.decoding import Outline

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text('"\\,:[{a é'), inner),
    max_leaves=15,
)


def walk(value, path=()):
    yield path, value
    if isinstance(value, dict | list):
        for step, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from walk(child, (*path, step))


@given(VALUES, st.sampled_from([None, 0, "\t"]), st.booleans())
def test_it_finds_what_a_parser_finds_however_slowly_it_grows(value, indent, ensure_ascii):
    outline = Outline(" " + json.dumps(value, indent=indent, ensure_ascii=ensure_ascii) + "\r\n")
    while not outline.done:
        outline.grow(1)
    found = [(outline.path(index), json.loads(outline.value(index))) for index in range(len(outline))]
    assert found == list(walk(value))


def test_numbers_and_repeated_keys_stay_as_written():
    text = r'{"a":19.90,"\u0061":1e400,"b":{"a":0}}'
    assert [text[node.start : node.end] for node in Outline(text).find(("a",))] == ["19.90", "1e400"]


def test_a_branch_is_whole_before_the_rest_has_been_read():
    outline = Outline('{"a":[true,[2,3]],"b":1}')
    outline.grow(2)
    assert outline.value(1) == "[true,[2,3]]"


def test_a_long_list_of_numbers_is_one_value():
    outline = Outline(json.dumps({"samples": [0] * 1000}))
    outline.grow(10)
    assert (outline.done, len(outline), outline.node(1).is_branch) == (True, 2, False)
