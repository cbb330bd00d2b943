import json

from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from k2tui.decoding import decode
from k2tui.filters import EVERYTHING
from k2tui.printable import printable
from k2tui.tui.widgets.detail.views import ContentMode, content_rows

PIECES = ["word", " ", '"', "\\", "ö", "注", "👩‍🚒", "e\u0301", "7\ufe0f", "\x1b", "\u202e", "\t"]
TEXTS = st.lists(st.sampled_from(PIECES), min_size=1, max_size=60).map("".join)


def wrapped(content, mode, width):
    rows = content_rows(content, decode(content, {}), mode)
    rows.reset(width, wrap=True)
    while not rows.done:
        rows.grow()
    drawn = [rows.draw(row, 0, EVERYTHING).text for row in range(len(rows))]
    assert all(cell_len(row) <= width and printable(row) == row for row in drawn)
    return "".join(drawn)


@given(TEXTS, st.integers(16, 60))
def test_wrapped_text_fits_and_loses_nothing(text, width):
    assert wrapped(text.encode(), ContentMode.RAW, width) == printable(text)


@given(TEXTS, st.integers(16, 60), st.booleans())
def test_a_wrapped_json_string_still_has_its_value(text, width, ensure_ascii):
    content = json.dumps(text, ensure_ascii=ensure_ascii).encode()
    assert json.loads(wrapped(content, ContentMode.PRETTY, width)) == text
