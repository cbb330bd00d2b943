"""Keeps docs/filters.md true."""

import re
import shlex

import pytest

from k2tui.config.preferences import MAX_HISTORY
from k2tui.filters import fields, lexer, parse, parser, regex
from tests.filters.matching import NOW, record, search
from tests.support.docs import examples, page

PAGE = page("filters.md")
LINES = [line.split(maxsplit=2) for line in examples("filters.md", "records")[0].splitlines()]
RECORDS = [record(content, dict([header.split("=")])) for _, header, content in LINES]


def rows_under(heading):
    section = PAGE.split(f"## {heading}\n")[1].split("\n## ")[0]
    return [line[2:-2].split(" | ") for line in section.splitlines() if line.startswith("| `")]


@pytest.mark.parametrize(("text", "matches"), [row[:2] for row in rows_under("Examples")])
def test_an_example_matches_what_the_page_says(text, matches):
    assert (", ".join(LINES[row][0] for row in search(text.strip("`"), RECORDS).rows) or "none") == matches


def test_the_command_runs(k2, run):
    k2.add_stream("orders", [(k2.now_ms() - 1000, each.content, each.headers) for each in RECORDS])
    done = run(*shlex.split(examples("filters.md", "sh")[0])[1:])
    assert [line.split("  ")[1] for line in done.lines] == [RECORDS[1].text()]


def test_the_times_are_understood():
    times = [time for row in rows_under("Times") for time in re.findall("`(.+?)`", row[0])]
    assert len({parse(f"since:{time}", now_ms=NOW).window for time in times}) == len(times) > 0


def test_the_limits_are_the_real_ones():
    for limit in (
        f"| {lexer.MAX_LENGTH:,} characters |",
        f"| {parser.MAX_NESTING} deep |",
        f"| {fields.MAX_STEPS} steps |",
        f"| {lexer.MAX_UNROLLED:,} characters |",
        f"| {regex.MAX_SECONDS:g} s, and {regex._SECONDS_PER_CHARACTER * 1e6:g} s more",
        f"| {regex._SECONDS_WITH_STACK} s |",
        f"the last {MAX_HISTORY} filters",
    ):
        assert limit in PAGE
