"""Why nothing matched, what is different and patterns, through the command and the app."""

import json
import shlex
from pathlib import Path
from random import Random

import pytest

from k2tui.capture import encode_lines
from k2tui.demo.story import Story
from k2tui.model import Record
from k2tui.questions.export import save_answer
from tests.cases.user import opened
from tests.cli.conftest import call  # noqa: F401
from tests.query.test_explain import START, logs
from tests.query.test_patterns import message
from tests.support.docs import examples
from tests.tui.running import settled

BODY = b'{"status":"failed","level":"WARN","response":{"code":503,"status":503},"pr":{"state":"open"}}'


@pytest.fixture(scope="module")
def requests():
    rng = Random(1)

    def write(fields):
        return json.dumps(fields | {"message": message(rng, fields["order"] - 5000)})

    return logs(1, lambda each: (each["version"], each["plan"]) == ("4.12", "pro"), 1000, write)


@pytest.fixture
def replay(call, requests):  # noqa: F811
    Path("in.ndjson").write_bytes(encode_lines(requests))
    return lambda *options: call("replay", "--file", "in.ndjson", *options)


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("staus=failed", "status=failed"),
        ("status:failed", "status=failed"),
        ("WARN|ERROR", "WARN or ERROR"),
        ("level=WARN,ERROR", "level in (WARN, ERROR)"),
        ("code>=500", ".response.code>=500"),
        ("status>=500", ".response.status>=500"),
        ("status=failed,level=WARN", "status=failed level=WARN"),
        ("pr.state=opn", "pr.state=open"),
    ],
)
def test_a_count_of_zero_comes_with_the_filter_that_was_meant(k2, call, text, meant):  # noqa: F811
    Path("in.ndjson").write_bytes(encode_lines([Record(START, BODY)]))
    done = call("replay", "--file", "in.ndjson", "-f", text, "--count")
    assert (done.status, done.out, done.err.endswith(f"Did you mean: {meant}\n")) == (0, "0\n", True)
    assert call("replay", "--file", "in.ndjson", "-f", meant, "--count")[1:] == ("1\n", "")


def test_a_stream_that_prints_nothing_says_why_too(k2, call):  # noqa: F811
    k2.add_stream("orders", [(k2.now_ms() - 1000, BODY, {})])
    done = call("replay", "-s", "orders", "-f", "staus=failed")
    assert done == (0, "", "No matches. Nothing named staus was seen.\nDid you mean: status=failed\n")


def test_a_tail_does_not_wait_for_its_end_to_say_so(k2, spawn):
    stream = k2.add_stream("orders", [(k2.now_ms() - 1000, BODY, {})] * 300)
    command = spawn("tail", "-s", "orders", "--since", "1m", "-f", "staus=failed")
    command.wait_until(lambda: "No matches so far. Nothing named staus" in command.err)
    command.process.terminate()
    assert (command.finish().err.count("Did you mean"), stream.names()) == (1, [])


def test_a_window_beyond_a_file_is_named(replay):
    assert "The newest record is from 2026-09-23T12:16:39.000Z" in replay("--since", "2026-10-01").err


def test_explain_gives_filters_with_their_true_shares(replay):
    (finding,) = replay("-f", "status>=500", "--explain", "--json").objects
    assert finding["filter"] == 'version="4.12" plan=pro'
    failed, both, found = (
        int(replay("-f", text, "--count").out)
        for text in ("status>=500", f"status>=500 {finding['filter']}", finding["filter"])
    )
    assert (finding["matches"], finding["rest"]) == (both / failed, (found - both) / (1000 - failed))
    line = replay("-f", "status>=500", "--explain").out.splitlines()[1]
    assert line.split() == [
        f"{finding['matches']:.1%}",
        f"{finding['rest']:.1%}",
        'version="4.12"',
        "plan=pro",
    ]


def test_explain_with_only_a_time_reads_the_rest_too(replay):
    first = replay("-f", f"since:{START + 700_000}", "--explain", "--json").objects[0]
    assert (first["filter"], first["rest"]) == ('pattern(message)="disk \\"<*>\\" is full"', 0)


def test_explain_says_when_it_has_nothing_to_say(replay):
    done = replay("-f", "method=GET", "--explain", "--json")
    assert (done.out, "Nothing stands out in 12 fields" in done.err) == ("", True)
    assert "nothing to compare" in replay("-f", "method=*", "--explain").err
    assert "too few" in replay("-f", "order=5001", "--explain").err
    assert replay("--explain").status == 2


def test_patterns_are_listed_with_filters_that_count_the_same(replay):
    found = replay("--patterns", "message", "--json").objects
    assert [each["pattern"] for each in found[:2]] == [
        "GET /orders/<*> took <*>",
        "login failed for <word> from <*>",
    ]
    assert [int(replay("-f", each["filter"], "--count").out) for each in found] == [
        each["count"] for each in found
    ]
    done = replay("--patterns", "message", "--limit", "1")
    assert done.out.splitlines()[1].endswith("GET /orders/<*> took <*>")
    assert "3 rarer patterns" in done.err


def test_the_pages_commands_give_its_answers_on_the_demo(k2, call):  # noqa: F811
    Story(k2, 0.05)
    for command, shown in zip(examples("causes.md", "sh"), examples("causes.md", "text"), strict=True):
        lines = call(*shlex.split(command)[1:]).out.splitlines()
        expected = [line.rpartition("  ")[2] for line in shown.splitlines()]
        assert [sorted(line.rpartition("  ")[2].split()) for line in lines] == [
            sorted(each.split()) for each in expected
        ]


async def apply(user, text):
    user.context.set_filter(text)
    await settled(user.pilot)
    return user.listed


async def test_the_app_explains_a_zero_and_then_the_matches_and_enter_narrows(requests):
    async with opened(requests, size=(80, 24)) as user:
        user.context.set_filter("staus>=500")
        await user.sees("Did you mean: status>=500")
        failed = await apply(user, "status>=500")
        await user.press("W")
        await user.sees(f"{len(failed)} matches against {1000 - len(failed)} other records")
        await user.press("enter")
        cause = [each for each in failed if (each.json()["version"], each.json()["plan"]) == ("4.12", "pro")]
        await user.sees(lambda: user.listed == cause)
        await apply(user, "status>=500")
        await user.press("W")
        await user.sees('version is "4.12" and plan is pro')
        await user.sees("holds for")
        await user.press("-")
        await user.sees(lambda: user.listed == [each for each in failed if each not in cause])


async def test_the_app_words_a_few_findings_and_folds_the_rest_under_them(tmp_path):
    records = []
    for row in range(600):
        fails = row % 10 == 0
        place = {name: f"{name}-{int(fails)}" for name in ("region", "host", "rack", "pool", "zone")}
        content = {"status": 500 if fails else 200, "took_ms": row % 7 + 900 * fails, **place}
        records.append(Record(START + row, json.dumps(content).encode()))
    async with opened(records, size=(80, 24)) as user:
        await apply(user, "status=500")
        await user.press("W")
        await user.sees("region is region-1")
        await user.sees("└ host is host-1")
        await user.sees("3 weaker findings in the export")
        for as_csv, lines in ((True, 7), (False, 6)):
            save_answer(user.app.screen.answer, tmp_path / "findings", as_csv=as_csv, overwrite=True)
            assert len((tmp_path / "findings").read_bytes().splitlines()) == lines


async def test_the_app_puts_the_newest_pattern_first_and_enter_keeps_its_records(requests):
    async with opened(requests, size=(80, 24)) as user:
        await user.press("M")
        await user.sees("4 patterns in 1,000 records")
        await user.press("escape", "#", *"message")
        await user.sees(lambda: "region" not in user.screen.partition("FIELD")[2])
        await user.press("enter")
        await user.sees("Nearly all differ: p group them by pattern")
        await user.press("p")
        await user.sees("4 patterns in 1,000 records")
        await user.press("o", "enter")
        await user.sees(lambda: user.listed == [each for each in requests if b"is full" in each.content])


async def test_the_app_says_when_a_filter_compares_a_field_with_the_name_of_another():
    content = b'{"before":{"title":"a"},"after":{"title":"a"}}'
    async with opened([Record(START, content)], size=(160, 24)) as user:
        user.context.set_filter("before.title!=after.title")
        await user.sees("a filter cannot compare two fields")
