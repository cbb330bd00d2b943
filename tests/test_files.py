import stat
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from k2tui.files import LineTooLong, atomic_write, split_lines


@given(st.lists(st.text("a\n", max_size=6).map(str.encode)))
def test_lines_are_whole_and_numbered_however_the_input_is_cut(pieces):
    numbered = [
        each
        for first, data in split_lines(pieces, 1000)
        for each in enumerate(data.splitlines(keepends=True), first)
    ]
    assert numbered == list(enumerate(b"".join(pieces).splitlines(keepends=True), 1))


@pytest.mark.parametrize("pieces", [[b"a\n12345"], [b"a\n123", b"45\n"]])
def test_a_line_past_the_limit_is_named_after_those_before_it(pieces):
    assert b"".join(chunk.data for chunk in split_lines(pieces, 5)) == b"".join(pieces)
    chunks = split_lines(pieces, 4)
    assert next(chunks) == (1, b"a\n")
    with pytest.raises(LineTooLong) as caught:
        next(chunks)
    assert caught.value.number == 2


@pytest.mark.skipif(sys.platform == "win32", reason="needs modes and links")
def test_a_file_is_replaced_whole_and_privately_behind_its_link(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    real.write_text("old")
    link.symlink_to(real)
    with atomic_write(link) as file:
        file.write(b"new")
        assert real.read_text() == "old"
    assert (link.is_symlink(), real.read_text(), stat.S_IMODE(real.stat().st_mode)) == (True, "new", 0o600)
