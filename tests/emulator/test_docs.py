"""docs/local-k2.md: its examples run, and its tables tell the truth."""

import ast
import dataclasses
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from k2tui.emulator import LocalK2
from tests.emulator.wire import send
from tests.support.docs import examples, page

PAGE = "local-k2.md"


def test_the_python_example_runs():
    [example] = examples(PAGE, "python")
    exec(example, {})


@pytest.mark.skipif(sys.platform == "win32", reason="the example is for a POSIX shell")
def test_the_shell_example_runs_on_a_real_server(spawn):
    server = spawn("serve", "--port", 0)
    [export] = server.wait_until(lambda: server.lines)
    [shown], [example] = examples(PAGE, "console"), examples(PAGE, "sh")
    assert re.sub(r":\d+/", ":8788/", export) == shown.splitlines()[1]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    printed = subprocess.check_output(["sh", "-ec", f"{export}\n{example}"], env=os.environ | {"PATH": path})
    assert printed.endswith(b"Z  hello\n")


def test_each_listed_token_has_its_permission(k2, control, data):
    tokens = re.findall(r"^\| `(local-k2-\S+)`", page(PAGE), re.MULTILINE)
    query = f'{{viewer {{accounts(filter: {{accountTag: "{k2.account_id}"}}) {{__typename}}}}}}'
    allowed = [
        [
            control.using(token)("GET").status == 200,
            control.using(token)("DELETE", f"/{'f' * 32}").status == 200,
            data.using(token)("GET", "/subscriptions").status == 200,
            data.using(token)("POST", "/produce", {"records": [{"content": ""}]}).status == 200,
            not send("POST", f"{k2.api_base_url}/graphql", token, {"query": query}).json["errors"],
        ]
        for token in tokens
    ]
    assert allowed == [
        [1, 1, 1, 1, 1],
        [1, 0, 0, 0, 0],
        [1, 1, 0, 0, 0],
        [0, 0, 1, 0, 0],
        [0, 0, 0, 1, 0],
        [0, 0, 0, 0, 1],
    ]


def test_every_switch_is_listed_with_its_default():
    table = page(PAGE).partition("### Switches")[2].partition("\n## ")[0]
    listed = {
        name: default
        for names, default in re.findall(r"^\| (`.*?) \| (.*?) \|", table, re.MULTILINE)
        for name in re.findall(r"\w+", names)
    }
    switches = LocalK2().switches
    assert set(listed) == {field.name for field in dataclasses.fields(switches)} - {"random", "scripts"}
    for name, default in listed.items():
        if default.startswith("`"):
            assert getattr(switches, name) == ast.literal_eval(default.strip("`")), name
