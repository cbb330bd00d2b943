"""The arguments, the help and shell completion, and what each command imports."""

import shutil
import subprocess
import sys

import pytest

from k2tui import __version__
from k2tui.cli.commands import COMMANDS
from k2tui.cli.parser import build, parse
from k2tui.filters import parse as parse_filter

IMPORT_LOG = {"PYTHONPROFILEIMPORTTIME": "1"}
COMPLETE = """
COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
$(complete -p k2tui | sed 's/.*-F \\([^ ]*\\).*/\\1/')
echo "${COMPREPLY[@]}"
"""


def imported(command):
    assert command.status == 0, command
    return {line.rpartition("|")[2].strip() for line in command.err.splitlines()}


def test_help_has_examples_and_loads_nothing_heavy(run):
    command = run("--help", env=IMPORT_LOG)
    assert "examples:\n  k2tui demo" in command.out
    assert "k2tui.cli.parser" in imported(command)
    assert not imported(command) & {"textual", "httpx", "rich", "asyncio", "keyring", "aiohttp"}


def test_no_command_loads_textual():
    modules = {command.run.partition(":")[0] for command in COMMANDS.values()} - {""}
    script = f"import sys, {', '.join(f'k2tui.cli.{name}' for name in modules)}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "k2tui.cli.read" in loaded
    assert "textual" not in loaded


def test_a_replay_loads_neither_textual_nor_the_keyring(run, orders):
    loaded = imported(run("replay", "-s", "orders", "-f", "a=1", "--top", "a", env=IMPORT_LOG))
    assert "httpx" in loaded
    assert not loaded & {"textual", "keyring", "aiohttp"}


def test_version(call):
    assert call("--version")[:2] == (0, f"k2tui {__version__}\n")


def test_every_command_has_help_with_an_example():
    for command in COMMANDS.values():
        text = build(command).format_help()
        assert text.startswith(f"usage: {command.prog}")
        assert "examples:" in text or not command.run, command.prog


def test_the_filters_in_the_help_are_valid():
    [note] = {getattr(each, "note", "") for each in COMMANDS["replay"].arguments} - {""}
    filters = [line.rsplit("   ", 1)[0] for line in note.splitlines()]
    assert [parse_filter(text, now_ms=0).is_empty for text in filters] == [False] * 5


def test_a_flag_takes_a_value_in_every_command_or_in_none():
    uses = {(flag, option.takes_value) for each in COMMANDS.values() for flag, option in each.options.items()}
    assert len(uses) == len(dict(uses))


def test_options_go_before_or_after_the_command():
    for words in (
        "-s a --read-only subs ls",
        "subs -s a ls --read-only",
        "-sa subs list --stream=a --read-only",
    ):
        args = parse(words.split())
        assert (args.run, args.stream, args.read_only) == ("subs:ls", "a", True)
    args = parse(["--json", "--since", "2h", "-s", "tail", "replay", "-f", "-heartbeat"])
    assert (args.run, args.json, args.since, args.stream) == ("read:replay", True, "2h", "tail")
    assert args.filter == ["-heartbeat"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["replya"], "Did you mean replay?"),
        (["subs"], "COMMAND"),
        (["--since", "2h", "subs", "ls"], "no option --since"),
        (["subs", "ls", "-s", "a", "--stream", "b"], "--stream is given twice"),
        (["replay", "--since", "1h", "--since=2h"], "--since is given twice"),
        (["streams", "update", "a", "--http", "--no-http"], "contradict"),
        (["replay", "--json=yes"], "takes no value"),
        (["replay", "--decode", "jsno"], "Did you mean json?"),
        (["replay", "--limit"], "--limit"),
        (["tail", "--until", "1h"], "no option --until"),
        (["replay", "--since", "1h", "--until", "2h"], "is not after --since"),
        (["replay", "--limit", "0"], "1 or more"),
        (["replay", "--header", "bare"], "NAME=VALUE"),
        (["replay", "-f", "a", "b"], "Put quotes"),
        (["replay", "-f", "a and (b"], "  a and (b\n        ^"),
        (["replay", "--schema", "x"], "--decode"),
        (["replay", "-s", ""], "is empty"),
        (["subs", "rm", "--prefix", "", "--yes"], "is empty"),
        (["subs", "rm", "a", "--older-than", "1d"], "goes with --prefix"),
        (["produce", "--keep-ids"], "needs --file"),
        (["produce", "--raw", "--file", "x"], "not allowed with"),
        (["produce"], "No stream is chosen"),
    ],
)
def test_wrong_usage_names_its_cause_and_makes_no_request(k2, call, words, cause):
    result = call(*words)
    assert (result.status, result.out, k2.audit.requests.total()) == (2, "", 0)
    assert cause in result.err


def test_several_filters_must_all_match(k2, call):
    k2.add_stream("words", [(1, content, {}) for content in (b"a", b"b c", b"c")])
    assert call("replay", "-s", "words", "-f", "a or b or f(", "-f", "c").out.split()[1:] == ["b", "c"]


@pytest.mark.skipif(not shutil.which("bash"), reason="bash is not installed")
def test_bash_completes_commands_options_and_choices(call):
    script = call("completion", "bash").out + COMPLETE

    def complete(*words):
        return subprocess.check_output(["bash", "-c", script, "bash", "k2tui", *words], text=True).split()

    assert complete("red") == ["redrive"]
    assert complete("subs", "rm", "--ol") == ["--older-than"]
    assert complete("subs", "create", "x", "--start", "e") == ["earliest"]


@pytest.mark.parametrize("shell", ["zsh", "fish", "tcsh", "powershell"])
def test_other_shells_get_a_script(call, shell):
    assert "older-than" in call("completion", shell).out
