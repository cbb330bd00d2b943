import os

import pytest

from k2tui.config import find_wrangler
from k2tui.errors import ConfigError, FileError

A, B, C = "a" * 32, "b" * 32, "c" * 32
JSONC = f"""{{
  // see https://example.com/* not a comment
  "account_id": "{C}", "main": "src//index.ts",
  "k2": [{{"binding": "ORDERS", "stream": "{A.upper()}"}}, {{"binding": "TODO", "stream": "<id>"}},],
  /* staging */ "env": {{"staging": {{"k2": [{{"binding": "ORDERS", "stream": "{B}"}}]}}, "bare": {{}}}},
}}"""
TOML = f"""account_id = "{C}"
k2 = [{{binding = "ORDERS", stream = "{A}"}}, {{binding = "TODO", stream = "<id>"}}]

[env.bare]
[[env.staging.k2]]
binding = "ORDERS"
stream = "{B}"
"""


@pytest.mark.parametrize("windows", [False, True])
@pytest.mark.parametrize(("suffix", "text"), [("json", JSONC), ("jsonc", JSONC), ("toml", TOML)])
def test_bindings_are_found_up_the_tree_in_each_format(tmp_path, suffix, text, windows):
    saved = "\ufeff" + text.replace("\n", "\r\n") if windows else text
    (tmp_path / f"wrangler.{suffix}").write_bytes(saved.encode())
    found = [find_wrangler(tmp_path / "src" / "deep", env) for env in (None, "staging", "bare")]

    assert [(w.stream_id("ORDERS"), w.account_id) for w in found] == [(A, C), (B, C), (None, C)]
    with pytest.raises(ConfigError, match="no valid stream id"):
        found[0].stream_id("TODO")


def test_json_anywhere_above_comes_before_toml_and_then_the_nearest_wins(tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "wrangler.json").write_text("{}")
    (tmp_path / "wrangler.toml").write_text("")
    (tmp_path / "app" / "wrangler.toml").write_text("")
    assert find_wrangler(tmp_path / "app").path == tmp_path / "wrangler.json"
    (tmp_path / "wrangler.json").unlink()
    assert find_wrangler(tmp_path / "app").path == tmp_path / "app" / "wrangler.toml"


def test_a_mistyped_environment_does_not_fall_back_to_production(tmp_path):
    (tmp_path / "wrangler.toml").write_text(TOML)
    with pytest.raises(ConfigError, match="bare, staging"):
        find_wrangler(tmp_path, "stagin")


@pytest.mark.parametrize("text", ['{"k2": [', '{"k2": {"binding": 1}}', "[]", "", "[" * 3000], ids=len)
def test_a_damaged_file_is_named(tmp_path, text):
    (tmp_path / "wrangler.jsonc").write_text(text)
    with pytest.raises(FileError, match=r"wrangler\.jsonc is damaged"):
        find_wrangler(tmp_path)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_an_env_file_that_is_a_pipe_is_not_waited_for(tmp_path):
    (tmp_path / "wrangler.toml").write_text(TOML)
    os.mkfifo(tmp_path / ".env")
    with pytest.raises(FileError, match="is a pipe"):
        find_wrangler(tmp_path)
    assert find_wrangler(tmp_path, "staging").stream_id("ORDERS") == B


def test_the_env_file_beside_the_wrangler_file_counts_in_a_subfolder_that_has_none(tmp_path):
    (tmp_path / "src").mkdir()
    (tmp_path / "wrangler.toml").write_text(TOML)
    (tmp_path / ".env").write_text("CLOUDFLARE_ENV=staging")
    assert find_wrangler(tmp_path / "src").stream_id("ORDERS") == B
    (tmp_path / "src" / ".env").write_text("CLOUDFLARE_ENV=bare")
    assert find_wrangler(tmp_path / "src").stream_id("ORDERS") is None
