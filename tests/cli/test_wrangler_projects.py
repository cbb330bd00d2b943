"""A command that is run in a Worker's project uses the stream that wrangler binds."""

import json

import pytest


@pytest.fixture
def project(k2, tmp_path):
    """Writes a wrangler file that binds EVENTS to production, and to another stream in each environment."""
    streams = {name: k2.add_stream(name) for name in ("production", "staging", "dev")}

    def section(name):
        return {"k2": [{"binding": "EVENTS", "stream": streams[name].id}]}

    def write(environments=("staging", "dev"), **more):
        config = section("production") | {"env": {name: section(name) for name in environments}} | more
        (tmp_path / "wrangler.json").write_text(json.dumps(config))

    write()
    return write


def produce(k2, call, **env):
    """Returns the streams that a record for the binding went to, and stderr."""
    before = {name: len(stream.records()) for name, stream in k2.streams.items()}
    result = call("produce", "-s", "EVENTS", stdin="hello\n", env=env)
    return [name for name, stream in k2.streams.items() if len(stream.records()) > before[name]], result.err


def test_the_environment_comes_from_the_shell_then_env_local_then_env(k2, call, project, tmp_path):
    (tmp_path / ".env.local").mkdir()
    assert produce(k2, call)[0] == ["production"]
    (tmp_path / ".env.local").rmdir()
    (tmp_path / ".env").write_text("CLOUDFLARE_ENV=staging\n")
    assert produce(k2, call)[0] == ["staging"]
    (tmp_path / ".env.local").write_text("CLOUDFLARE_ENV=dev\n")
    assert produce(k2, call)[0] == ["dev"]
    assert produce(k2, call, CLOUDFLARE_ENV="staging")[0] == ["staging"]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffCLOUDFLARE_ENV=staging\r\n\r\n",
        "A=1\rCLOUDFLARE_ENV=staging\r",
        "CLOUDFLARE_ENV=dev\n  export CLOUDFLARE_ENV = 'staging' # was dev\n# CLOUDFLARE_ENV=dev",
        'CLOUDFLARE_ENV: staging # a note\nKEY="first \\" line\nCLOUDFLARE_ENV=dev\n"\nMY_CLOUDFLARE_ENV=dev',
        'EMPTY=\nSTAGE=staging\nCLOUDFLARE_ENV="${STAGE}"',
    ],
)
def test_env_files_are_read_as_people_write_them(k2, call, project, tmp_path, text):
    (tmp_path / ".env").write_bytes(text.encode())
    assert produce(k2, call)[0] == ["staging"]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"CLOUDFLARE_ENV=stagin", "It has staging, dev"),
        (b"CLOUDFLARE_ENV=${NOT_SET:-staging}", "cannot expand"),
        ("CLOUDFLARE_ENV=staging".encode("utf-16"), "not UTF-8"),
    ],
)
def test_an_environment_that_cannot_be_told_never_means_production(k2, call, project, tmp_path, data, cause):
    (tmp_path / ".env").write_bytes(data)
    streams, said = produce(k2, call)
    assert streams == []
    assert cause in said


def test_a_file_with_no_environments_keeps_its_top_level_and_says_so(k2, call, project):
    project(environments=())
    streams, said = produce(k2, call, CLOUDFLARE_ENV="staging")
    assert streams == ["production"]
    assert "has no environments" in said


def test_it_says_when_wrangler_would_use_another_account(k2, call, project):
    project(account_id="c" * 32)
    assert f"add --account {'c' * 32}" in produce(k2, call)[1]
    assert "wrangler" not in call("produce", "-s", "dev", stdin="hello\n").err


def test_a_typescript_config_is_named_and_not_run(k2, call, orders, tmp_path):
    (tmp_path / "cloudflare.config.ts").write_text(f'bindings.k2({{id: "{orders.id}"}})')
    streams, said = produce(k2, call)
    assert streams == []
    assert "k2tui does not run" in said
    assert "cloudflare.config.ts" in said
