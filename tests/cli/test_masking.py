"""With masking on, no command prints a planted secret, and none sends a masked record."""

import json

import pytest

import k2tui
from k2tui.cli.commands import COMMANDS
from k2tui.questions import QUESTIONS
from tests.masking.planted import BY_NAME, EMAIL, leaks, planted_records

MASK = ("--mask-field", ".customer.name")
RECORDS = planted_records()


@pytest.fixture
def planted(k2):
    stream = k2.add_stream("planted")
    stream.append([(k2.now_ms() - 60_000, record.content, record.headers) for record in RECORDS])
    return stream


def replay_options():
    yield from (["-o", form] for form in ("text", "json", "decoded", "content", "csv"))
    yield from (["--headers"], ["--decode", "binary"], ["--decode", "text"], ["--decode", "protobuf"])
    yield ["--decode-field", "body"]
    yield ["--columns", "password,h:cookie,notes,by_address,customer"]
    yield from (["-f", text] for text in ("pasword=x", "notes=seen", f"{EMAIL} (", f"nobody {EMAIL}"))
    for question in QUESTIONS.values():
        if not question.has_own_command:
            fields = ["notes", ".", "h:cookie"] if question.takes_field else []
            asked = [f"--{question.name}={field}" for field in fields] or [f"--{question.name}"]
            yield [*asked, "-f", "status=500", "--json"]


def test_no_command_prints_a_secret(call, planted, orders, tmp_path):
    assert leaks(call("replay", "-s", "planted", "--headers").out)
    (saved := tmp_path / "planted.ndjson").write_text(call("replay", "-s", "planted", "--json").out)
    runs = [("replay", "--file", saved, *options) for options in replay_options()]
    runs += [
        ("replay", "-s", "planted", "--headers"),
        ("tail", "-s", "planted", "--since", "1h", "--limit", len(RECORDS), "--json"),
        ("changes", "-s", "planted"),
        ("follow", EMAIL, "-s", "planted", "--headers"),
        ("sql", "select *, _content, _headers from planted", "--json"),
        ("sql", "select password::int from records", "--file", saved),
        ("redrive", "-s", "planted", "--to", "orders", "--grep", EMAIL, "--dry-run"),
    ]
    for words in runs:
        result = call(*words, *MASK)
        assert result.out or result.err, words
        assert leaks(result.out + result.err) == [], words
    tried = {words[0] for words in runs} | {"", "demo", "open", "mcp"}  # these have tests of their own
    assert {name for name, command in COMMANDS.items() if "--decode" in command.options} <= tried


def test_it_reports_by_kind_and_a_typed_value_finds_its_pseudonym(call, planted):
    result = call("replay", "-s", "planted", "--mask", "--json")
    assert all(line["masked"] is True for line in result.objects)
    assert not any("content-encoding" in line["headers"] for line in result.objects)
    assert " tokens, " in result.err
    assert "Withheld the content of 2 records" in result.err
    for chosen in (["-f", EMAIL], ["--grep", EMAIL], ["--header", f"cookie={BY_NAME['cookie']}"]):
        assert int(call("replay", "-s", "planted", "--mask", "--count", *chosen).out) > 0


def test_the_profile_masks_and_neither_a_file_nor_python_escapes_it(call, planted, home, tmp_path):
    first, *rest = call("replay", "-s", "planted", "--json").objects
    first["k2tui"] = {
        "version": 1,
        "streams": [{"name": "p", "decoding": {"format": "json", "masking": None}}],
    }
    (saved := tmp_path / "p.ndjson").write_text("\n".join(map(json.dumps, [first, *rest])))
    (folder := home / "config" / "k2tui").mkdir(parents=True)
    (folder / "profiles.toml").write_text(
        '[profiles.default]\nmask = true\nmask_fields = [".customer.name"]\n'
    )

    masked = call("replay", "--file", saved, "-o", "content").out
    assert leaks(masked) == []
    assert leaks(call("replay", "--file", saved, "--no-mask").out)
    assert (home / "state" / "k2tui" / "mask.key").stat().st_mode & 0o077 == 0
    with k2tui.read(files=saved) as records:
        shown = list(records.records())
        assert shown[0].text() == masked.splitlines()[0]  # the same pseudonyms in another run
        assert leaks(repr([shown, records.top("notes").rows, records.sql("from p").rows])) == []
        assert records.count(f"password={BY_NAME['password']}") > 0
    with k2tui.read(files=saved, mask=False) as records:
        assert next(records.records()).content == RECORDS[0].content


def test_a_redrive_sends_the_stored_bytes_and_masks_only_its_preview(call, k2, orders):
    content = json.dumps({"email": EMAIL, "currency": "eur"}).encode()
    k2.add_stream("dlq").append([(k2.now_ms() - 60_000, content, {"cookie": "a=b"})])
    result = call("redrive", "-s", "dlq", "--to", "orders", "--mask", "--through", "sed s/eur/EUR/", "--yes")
    assert '.example", "currency": "EUR"' in result.err
    assert leaks(result.err) == []
    [(_, sent, headers)] = orders.records()
    assert (sent, headers["cookie"]) == (content.replace(b"eur", b"EUR"), "a=b")


def test_masked_lines_stay_masked_and_are_sent_only_by_force(call, planted, orders, tmp_path):
    saved = tmp_path / "masked.ndjson"
    saved.write_text(call("replay", "-s", "planted", "--mask", "--json").out)
    again = call("replay", "--file", saved, "-f", "status=500", "--json")
    assert {line["masked"] for line in again.objects} == {True}
    for sending in (("redrive", "--to", "orders", "--yes"), ("produce", "-s", "orders")):
        before = len(list(orders.records()))
        refused = call(*sending, "--file", saved)
        assert (refused.status, len(list(orders.records()))) == (1, before)
        assert "is masked" in refused.err
        assert call(*sending, "--file", saved, "--force").status == 0
        assert len(list(orders.records())) == before + len(RECORDS)
