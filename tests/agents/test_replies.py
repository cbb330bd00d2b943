"""A result is valid JSON of a bounded size, whatever the records hold."""

import json

import pytest
from msgspec import Raw

from k2tui.agents.replies import ToolReply, reply_json

LONG = '\x1b"東\ud800' * 5000


@pytest.mark.parametrize(
    "rows",
    [
        [{"content": LONG}] * 30,
        [{"id": number, "text": "x" * 100} for number in range(500)],
        [{f"column{number}": "y" * 5000 for number in range(100)}],
        [{f"column{number}": number for number in range(1500)}],
        [{"content": Raw(json.dumps(list(range(50_000))).encode())}],
    ],
)
def test_it_fits_and_says_what_it_left_out(rows):
    notes = [f"{number} {LONG[:2000]}" for number in range(50)]
    details = {"covers": notes, "ids": notes, "filter": LONG}
    text = reply_json(ToolReply(summary=LONG, rows=rows, complete=True, caveats=notes, details=details))
    result = json.loads(text)
    assert len(text.encode()) < 40_000
    assert not result["complete"]
    assert result["left_out"][0].startswith("Cut ") or "did not fit in one result" in result["left_out"][0]
    assert "more caveats" in result["caveats"][-1]


def test_what_fits_is_as_it_was_written_and_the_newest_rows_are_kept():
    rows = [{"content": Raw(b'{"price":19.90,"n":%d}' % number), "pad": "x" * 900} for number in range(50)]
    text = reply_json(ToolReply(summary="", rows=rows, complete=True, keeps_last=True))
    numbers = [row["content"]["n"] for row in json.loads(text)["rows"]]
    assert '"price":19.90' in text
    assert 10 < len(numbers) < 50
    assert numbers == list(range(50 - len(numbers), 50))
