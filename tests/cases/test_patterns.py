"""Which messages `--patterns` takes for one, through the real command."""

import json
from pathlib import Path

import pytest

from tests.cli.conftest import call  # noqa: F401

PYTHON = 'job failed\nTraceback (most recent call last):\n  File "job.py", line 7, in run\n    step()\n'
JAVA = "job failed\n{}: order 7\n\tat com.acme.Job.run(Job.java:12)\n\t... 9 more"


@pytest.mark.parametrize(
    ("first", "second", "counts"),
    [
        (PYTHON + "MemoryError", PYTHON + "KeyError: 'id'", [1, 1]),
        ("job failed\nTraceback…\nMemoryError", "job failed\nTraceback…\nKeyError", [1, 1]),
        (PYTHON + "KeyError: 7", PYTHON.replace("step", "other") + "KeyError: 8\n", [2]),
        (JAVA.format("java.io.IOException"), JAVA.format("java.lang.OutOfMemoryError"), [1, 1]),
        ("用户7登录成功", "订单8支付失败", [1, 1]),
        ("用户7登录成功", "用户1234登录成功", [2]),
        ("注文7が失敗しました", "注文8が完了しました", [1, 1]),
        ("blk_12", "blk_-34", [2]),
        ("deleting blk_12", "deleting blk_-34", [2]),
        ("api.example.com", "db-7.eu.example.net", [2]),
        ("cannot reach api.example.com:443", "cannot reach mail.example.co.uk:25", [2]),
        ("lost the connection to web-1", "lost the connection to db-east-2", [2]),
    ],
)
def test_two_messages_are_one_pattern_or_two(call, first, second, counts):  # noqa: F811
    Path("in.ndjson").write_text("".join(json.dumps({"message": text}) + "\n" for text in (first, second)))
    found = call("replay", "--file", "in.ndjson", "--patterns", "message", "--json").objects
    assert [pattern["count"] for pattern in found] == counts
    for pattern in found:
        selected = call("replay", "--file", "in.ndjson", "-f", pattern["filter"], "--count")
        assert int(selected.out) == pattern["count"]


def test_stack_traces_in_a_text_log_are_grouped_by_their_error(call):  # noqa: F811
    errors = ["MemoryError", "KeyError: 7", "KeyError: 8"]
    Path("app.log").write_text("".join(f"2026-10-11 10:00:00 {PYTHON}{error}\n" for error in errors))
    found = call("replay", "--file", "app.log", "--patterns", ".", "--json").objects
    assert [(pattern["pattern"], pattern["count"]) for pattern in found] == [
        ("<*> job failed … KeyError: <*>", 2),
        ("<*> job failed … MemoryError", 1),
    ]
