"""Keeps docs/commands.md and the examples in --help true."""

import os
import re
import shlex
import shutil
import subprocess

import pytest

from k2tui.cli.commands import COMMANDS
from k2tui.cli.parser import parse
from tests.support.command import K2TUI
from tests.support.docs import DOCS, examples, page
from tests.support.waiting import DEADLINE

PAGE = "commands.md"
RUNNABLE = [command for command in COMMANDS.values() if command.run]


def test_the_manual_names_every_command():
    manual = "".join(page(path.name) for path in DOCS.glob("*.md"))
    assert [command.prog for command in RUNNABLE if not re.search(rf"{command.prog}\b", manual)] == []


def test_every_option_on_the_page_exists():
    real = {"--help", *(flag for command in RUNNABLE for flag in command.options)}
    named = set(re.findall(r"(?<![\w-])--[a-z][a-z-]+", page(PAGE)))
    assert named
    assert named - real == set()


@pytest.mark.skipif(not shutil.which("bash"), reason="bash is not installed")
def test_the_examples_run_in_order(k2, tmp_path):
    script = f'set -eo pipefail\nk2tui() {{ {shlex.join(K2TUI)} "$@"; }}\n' + "".join(examples(PAGE, "sh"))
    options = {"env": os.environ | k2.env(), "cwd": tmp_path, "timeout": 3 * DEADLINE}
    ran = subprocess.run(["bash", "-c", script], capture_output=True, text=True, input="", **options)
    assert ran.returncode == 0, ran.stderr
    assert 'Z  {"id":2,"amount":250}\n' in ran.stdout
    assert re.search(r"^order.created +2 ", ran.stdout, re.MULTILINE)
    assert [content for _, content, _ in k2.streams["orders"].records()][2:] == [b"\xff\xfe", b'{"id":3}']
    assert k2.streams["orders"].names() == ["billing"]


def test_the_account_on_the_page_is_the_one_that_produce_gives(k2, call, orders, monkeypatch):
    monkeypatch.setattr("k2tui.cli.produce.LONGEST_WAIT_S", 600)
    k2.script("produce", None, 10212)
    account = call("produce", "-s", "orders", stdin=(b"x" * 900_000 + b"\n") * 9).err
    assert re.sub("(?<=k2tui replay ).*", "...", account) in examples(PAGE, "text")


def test_the_examples_in_the_help_are_valid():
    for command in RUNNABLE:
        for example in command.examples:
            words = re.match(r"""(?:'[^']*'|"[^"]*"|[^<>)|])*""", example.rpartition("k2tui ")[2])[0]
            assert parse(shlex.split(words)).run == command.run or not command.name
