import gzip

from k2tui.decoding import diff
from k2tui.model import Decoding, Record


def compare(left, right):
    return diff.compare(Record(0, left), Record(0, right), Decoding())


def test_json_is_compared_by_path_and_as_written():
    found = compare(b'{"a":19.90,"b":[1],"x y":1,"x y":2}', gzip.compress(b'{"x y":1,"b":[1,{}],"a":19.9}'))
    assert found.content == [
        (".a", "19.90", "19.9"),
        (".b[0]", "1", "1"),
        (".b[1]", None, "{}"),
        ('."x y"', "1", "1"),
        ('."x y"', "2", None),
    ]


def test_headers_are_compared_by_name():
    found = diff.compare(
        Record(0, b"", {"a": "1", "b": ""}), Record(0, b"", {"c": "3", "a": "2"}), Decoding()
    )
    assert found.headers == [("c", None, "3"), ("a", "1", "2"), ("b", "", None)]


def test_text_is_aligned_by_line_and_binary_by_offset():
    assert compare(b"a\nc", b"a\nb\nc").content == [("1", "a", "a"), ("2", None, "b"), ("2", "c", "c")]
    assert compare(bytes(9), bytes(8) + b"\1").content[1] == ("0008", "00", "01")


def test_a_difference_that_no_row_shows_is_told(monkeypatch):
    assert compare(b'{"a":1}', b'{"a": 1}').notes == [
        "These fields are the same, but the stored bytes are not."
    ]
    monkeypatch.setattr(diff, "MAX_COMPARED", 2)
    assert "Only the first 2 lines" in compare(b"a\nb\nc", b"a\nb\nd").notes[0]
