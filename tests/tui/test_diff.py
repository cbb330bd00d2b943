import json

from k2tui.model import Decoding, Record
from k2tui.tui.screens.diff import DiffDialog, DiffTable
from tests.tui.harness import press, screen_text, show, until, until_gone


def compared(left, right, headers=None):
    return show(
        DiffDialog(("Record 1", Record(0, left)), ("Record 2", Record(0, right, headers or {})), Decoding())
    )


def rows(pilot):
    return [" ".join(line.strip(" │").split()) for line in screen_text(pilot.app).split("\n")]


def underlined(pilot):
    table = pilot.app.screen.query_one(DiffTable)
    return [
        part.text for y in range(table.size.height) for part in table.render_line(y) if part.style.underline
    ]


async def test_it_marks_what_differs_and_hides_the_rest_on_request():
    left, right = rb'{"c":"Malm\u00f6","ok":false,"n":19.90}', rb'{"c":"Malm\u00f6","ok":true,"n":19.901}'
    async with compared(left, right, {"[/x]": "\x1b[2J"}) as pilot:
        await until(pilot, "1 of 1 header differs · 2 of 3 fields differ")
        await until(
            pilot,
            lambda: {r"+ [/x] ‹none› \x1b[2J", '.c "Malmö" "Malmö"', "≠ .n 19.90 19.901"} <= set(rows(pilot)),
        )
        await until(pilot, lambda: underlined(pilot) == [r"\x1b[2J", "false", "true", "1"])
        await press(pilot, "u")
        await until_gone(pilot, "Malmö")


async def test_a_difference_deep_in_a_long_value_is_brought_into_view():
    left, right = (json.dumps(["x " * 400_000 + end]).encode() for end in ("paid", "void"))
    async with compared(left, right) as pilot:
        await until(pilot, "1 of 1 field differs")
        await until(pilot, lambda: underlined(pilot) == ["paid", "void"])
        await until(pilot, lambda: "time ‹none› ‹none›" in rows(pilot))  # and not 1970


async def test_escapes_are_shown_where_they_are_the_only_difference():
    async with compared(rb'["a\/b"]', b'["a/b"]') as pilot:
        await until(pilot, "1 of 1 field differs")
        await until(pilot, lambda: r'≠ [0] "a\/b" "a/b"' in rows(pilot))
