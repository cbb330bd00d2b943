import json

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from k2tui.model import Record

_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters()),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


@given(_VALUES.map(lambda value: json.dumps(value).encode()))
@example(b"\xef\xbb\xbf{}")
@example(b'["\\ud83d", NaN, 1e999]')
@example(b'{"a": 1, "a": 123456789012345678901234567890, "b": -0.0}')
def test_json_gives_what_the_standard_library_does(content):
    assert repr(Record(0, content).json()) == repr(json.loads(content))


@pytest.mark.parametrize("content", [b"", b"{", b"{} {}", b"text"])
def test_content_that_is_not_json_raises_the_standard_error(content):
    with pytest.raises(json.JSONDecodeError):
        Record(0, content).json()
