"""A record as text that a person can edit."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from k2tui.account.draft import Draft
from k2tui.api import Outgoing
from k2tui.errors import UsageError
from k2tui.printable import printable_lines

TEXT = st.text(
    st.one_of(st.sampled_from("\\=\n\r\t xun0\x1b\u202e\x85"), st.characters(codec="utf-8")), max_size=12
)


@given(st.one_of(st.binary(), TEXT.map(str.encode)), st.dictionaries(TEXT, TEXT, max_size=4))
def test_an_untouched_draft_is_the_same_record_and_safe_to_show(content, headers):
    draft = Draft.of(Outgoing(content, headers))
    assert draft.record() == Outgoing(content, headers)
    assert printable_lines(draft.content + draft.headers) == draft.content + draft.headers


@pytest.mark.parametrize(
    ("draft", "cause"),
    [
        (Draft("", "a=1\n\nb"), "Line 3 of the headers has no ="),
        (Draft("", "a=1\na=2"), "given twice"),
        (Draft(r"\ud800", escapes=True), "no escape like"),
        (Draft("", r"a=\xff", escapes=True), "not valid Unicode"),
    ],
)
def test_a_draft_that_is_no_record_is_refused(draft, cause):
    with pytest.raises(UsageError, match=cause):
        draft.record()
