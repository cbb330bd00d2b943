"""Every question gives the same rows and caveats in a command, in the app and in Python."""

import gzip
from pathlib import Path

import pytest

import k2tui
from k2tui.capture import encode_lines
from k2tui.model import Record
from k2tui.questions import QUESTIONS
from tests.cases.user import using
from tests.query.test_changes import between, fail_in_osaka, traffic
from tests.query.test_explain import logs

FILTER = "status>=500"
SHARED = [question for question in QUESTIONS.values() if not question.has_own_command]


def comparable(rows):
    """Which of a field's many values are its examples depends on how the records fall into blocks."""
    return [row | {"examples": len(row["examples"])} if "examples" in row else row for row in rows]


@pytest.fixture
def saved(tmp_path, monkeypatch):
    """Requests of which one version fails, and one record that cannot be decoded."""
    monkeypatch.chdir(tmp_path)
    records = logs(1, lambda request: request["version"] == "4.12", 600)
    damaged = Record(records[-1].timestamp_ms, gzip.compress(b'{"status":500}' * 50)[:-12])
    Path("in.ndjson").write_bytes(encode_lines([*records, damaged]))
    return Path("in.ndjson")


@pytest.fixture
def printed(saved, call):
    outcomes = {}
    for question in SHARED:
        options = [f"--{question.name}", ".region"] if question.takes_field else [f"--{question.name}"]
        limit = question.create(".region" if question.takes_field else None).for_screen().limit
        options += ["--limit", limit] if limit else []
        outcomes[question.name] = limit, call("replay", "--file", saved, "-f", FILTER, "--json", *options)
    return outcomes


async def test_each_question_has_one_answer(saved, printed):
    with k2tui.read(files=saved) as records:
        async with using(file=saved) as user:
            user.context.set_filter(FILTER)
            for question in SHARED:
                limit, command = printed[question.name]
                field = ".region" if question.takes_field else None
                in_python = records.ask(question.name, field, filter=FILTER, limit=limit)
                assert comparable(in_python.rows) == comparable(command.objects) != []
                assert in_python.caveats == command.err.splitlines()
                assert any("could not be fully searched" in caveat for caveat in in_python.caveats)

                await user.press("ctrl+p", *f"Ask: {question.summary}", "enter")
                if field:
                    await user.sees("Of which field?")
                    await user.press(*field, "enter")

                def shown():
                    answer = getattr(user.app.screen, "answer", None)
                    return answer and answer.complete and (comparable(answer.rows), answer.caveats)

                expected = comparable(in_python.rows), in_python.caveats
                await user.sees(shown)
                assert shown() == expected
                await user.press("escape")


@pytest.fixture
def printed_changes(tmp_path, call):
    (path := tmp_path / "edge.ndjson").write_bytes(encode_lines(traffic(between(fail_in_osaka))))
    return path, call("changes", "--file", path, "--json")


async def test_what_changed_has_one_answer(printed_changes):
    path, command = printed_changes
    with k2tui.read(files=path) as records:
        in_python = records.changes()
    assert in_python.rows == command.objects != []
    assert all(caveat in command.err for caveat in in_python.caveats)
    async with using(file=path) as user:
        await user.press("W")
        await user.sees("1 change in")
        answer = user.app.screen.answer
    assert (answer.rows, answer.caveats) == (in_python.rows, in_python.caveats)
