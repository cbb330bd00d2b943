"""Fields from a log's layout, key and value pairs, --extract and pattern(), in each command."""

import json
import re
from random import Random

import pytest

import k2tui
from k2tui.capture import encode_lines
from k2tui.capture.saved import Manifest, SavedStream, with_manifest
from k2tui.model import Decoding, Record
from tests.support.kinds_of_records import START_MS, Request, access_log, otlp_log, prose, records, text_log

EXTRACT = ("--extract", r"on (?P<host>\w+) ended", "--extract", r"with (?P<status>\d+)")
FAILURES = 243


@pytest.fixture
def on_file(call, tmp_path):
    """Saves contents as the file and table `logs`, and returns a function that runs a command on it."""

    def save(*contents, decoding=None):
        saved = [
            content if isinstance(content, Record) else Record(START_MS, content.encode())
            for content in contents
        ]
        lines = encode_lines(saved, "logs")
        if decoding:
            lines = with_manifest(lines, Manifest(1, (SavedStream("logs", decoding=decoding),)))
        (tmp_path / "logs.ndjson").write_bytes(lines)
        return lambda command, *args: call(command, *args, "--file", "logs.ndjson")

    return save


def top(run, field, *options):
    outcome = run("replay", "--top", field, "--json", *options)
    assert outcome.status == 0, outcome.err
    return {row["value"]: row["matches"] for row in outcome.objects if row["value"] is not None}


def count(run, text, *options):
    return int(run("replay", "-f", text, "--count", *options).out)


@pytest.mark.parametrize(
    ("kind", "options", "field", "failure", "cause"),
    [
        (text_log, (), "level", "ERROR", "host=a1"),
        (access_log, (), "status", "503", "client=10.0.0.1"),
        (otlp_log, (), '"http.status_code"', "503", '."host.name"=a1'),
        (prose, EXTRACT, "status", "503", "host=a1"),
        (text_log, (), "pattern(message)", "upstream refused order <*>", "host=a1"),
    ],
)
def test_each_kind_of_field_works_in_each_question(on_file, kind, options, field, failure, cause):
    run = on_file(*records(kind))
    failing = f"{field}={failure}" if failure.isalnum() else f'{field}="{failure}"'
    assert count(run, failing, *options) == FAILURES
    assert top(run, field, *options)[failure] == FAILURES
    findings = run("replay", "-f", failing, "--explain", "--json", *options).objects
    assert findings[0]["filter"] == cause
    [change] = run("changes", "--json", *options).objects
    assert count(run, change["filter"], *options) == FAILURES
    query = f"select count(*) as n from logs where {field}::varchar = '{failure}'"
    assert run("sql", query, "--json", *options).objects == [{"n": FAILURES}]


def test_a_level_that_is_a_letter_or_a_number_is_found_by_its_name(on_file):
    run = on_file("E1011 10:00:00.123456 7 a.go:1] down", "<11>Oct 11 10:00:00 web shop: down", "INFO: up")
    assert count(run, "level=ERROR") == 2


def test_a_batch_has_events_and_keeps_its_own_paths(on_file):
    good, bad = Request(Random(1), START_MS), Request(Random(2), START_MS)
    good.host, good.path, good.status, bad.path, bad.status = "a1", "/cart", 200, "/login", 503
    run = on_file(otlp_log(good, bad))
    assert count(run, "host.name=a1 http.route=/cart http.status_code>=500") == 1
    assert count(run, ".[](host.name=a1 http.route=/cart http.status_code>=500)") == 0
    assert count(run, ".[](host.name=a1 http.route=/login http.status_code>=500)") == 1
    assert count(run, ".[](-http.route=*)") == 0
    assert count(run, '.resource.attributes."host.name"=a1') == 1
    assert count(run, ".resourceLogs[].resource.attributes[](key=host.name value.stringValue=a1)") == 1
    query = """select "host.name" as host, event."http.status_code" as status, pattern(event.body) as said,
        resourceLogs[1].resource.attributes[1].key as key from logs, unnest(_events) t(event) order by 2"""
    shared = {"host": "a1", "said": "served in <*>", "key": "service.name"}
    assert run("sql", query, "--json").objects == [shared | {"status": 200}, shared | {"status": 503}]


def test_pairs_in_any_record_do_not_hide_its_own_fields(on_file):
    tags = '[{"Key":"env","Value":"prod"},{"Key":"id","Value":"x"},{"Key":"price","Value":19.90}]'
    run = on_file(f'{{"id":7,"Tags":{tags}}}', '{"id":8,"env":"dev"}')
    assert top(run, "env") == {"prod": 1, "dev": 1}
    assert top(run, "id") == {"7": 1, "8": 1}
    assert top(run, "price") == {"19.90": 1}
    assert count(run, "Tags.id=x Tags.env=prod .Tags[0].Key=env") == 1
    rows = run("sql", "select env, Tags[1].Key as key from logs order by id", "--json").objects
    assert rows == [{"env": "prod", "key": "env"}, {"env": "dev", "key": None}]


def test_extraction_reads_a_field_a_header_or_each_event(on_file, tmp_path):
    run = on_file(
        '{"path":"/users/ann","user":"old","note":"/users/not"}',
        '{"path":"/health","user":"kept"}',
        '{"path":"/users/bob","ms":1}{"path":"/users/eve","ms":900}',
        Record(START_MS, b"\x00\x01", {"path": "/users/kim"}),
    )
    options = ("--extract", r"path~^/users/(?P<user>\w+)")
    assert top(run, "user", *options) == {"ann": 1, "kept": 1, "bob": 1, "eve": 1, "kim": 1}
    assert count(run, ".[](user=eve ms>500)", *options) == 1
    assert count(run, ".[](user=bob ms>500)", *options) == 0
    assert count(run, "user=kim", *options) == 1
    assert run("replay", "--json", *options).out == run("replay", "--json").out
    with k2tui.read(files=tmp_path / "logs.ndjson", extract=options[1]) as read:
        assert read.count("user=ann") == 1


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (r"took (\d+)", "no named group"),
        ("m~(?P<a>x", "Bad regular expression"),
        ("(?P<a>x{99999})", "repeats"),
    ],
)
def test_a_bad_extraction_is_refused(on_file, text, cause):
    outcome = on_file("a")("replay", "--extract", text)
    assert (outcome.status, outcome.out) == (2, "")
    assert cause in outcome.err


def test_a_saved_extraction_applies_and_a_given_one_keeps_the_saved_decoding(on_file):
    saved = Decoding(unwrap=(("body",),), extract=(r"body.text~took (?P<ms>\d+)",))
    run = on_file(json.dumps({"body": '{"text":"took 7 s"}'}), decoding=saved)
    assert top(run, "ms") == {"7": 1}
    assert top(run, "unit", "--extract", r"body.text~(?P<unit>\w)$") == {"s": 1}


@pytest.mark.parametrize("text", [r"(?P<a>(x|xx)+)$", "(?P<a>((x{999}){999}){999})"])
def test_a_received_extraction_cannot_hang_a_command(on_file, text):
    run = on_file("x" * 80 + "!", decoding=Decoding(extract=(text,)))
    assert count(run, "xxx") == 1
    outcome = run("replay", "--top", "a")
    assert outcome.status == 1
    assert "takes too long" in outcome.err or "cannot be used" in outcome.err


def test_a_pattern_is_a_field(on_file):
    run = on_file("WARN: took 5 ms", "WARN: took 77 ms", "WARN: gave up", "other 9")
    assert count(run, 'pattern(message) in ("gave up", "took <*>")') == 3
    assert count(run, "pattern(message)~^took.<") == 2
    assert count(run, "-pattern(message)=*") == 1
    assert "took <*>" in run("replay", "-o", "csv", "--columns", "level,pattern(message)").out
    query = "select pattern(_content) as p, 'pattern(x)' as text from logs where message is null"
    assert run("sql", query, "--json").objects == [{"p": "other <*>", "text": "pattern(x)"}]
    assert "takes the name of one field" in run("sql", "select pattern(level || 'a') from logs").err
    _, line, pointer, *_ = run("sql", "select pattern(level), nope from logs").err.splitlines()
    assert pointer.index("^^^^") == line.index("nope")


def test_with_masking_no_new_field_shows_a_real_value(on_file):
    secrets = {"auth.token": "s3cr3t-s3cr3t", "user.email": "ann@example.com", "tenant.name": "initech"}
    attributes = [{"key": key, "value": {"stringValue": value}} for key, value in secrets.items()]
    attributes.append({"value": {"stringValue": "hunter22"}, "key": "db.password"})
    run = on_file(
        json.dumps({"attributes": attributes}),
        '203.0.113.9 - - [11/Oct/2026:10:00:00 +0000] "GET /u/bob@example.com HTTP/1.1" 200 1',
        "ERROR: no mail for eve@example.com, who typed swordfish",
    )
    extract = ("--extract", r"for (?P<who>\S+), who typed (?P<password>\w+)")
    masking = ("--mask-field", "client", "--mask-field", "tenant.name")
    fields = '"auth.token", "user.email", "tenant.name", "db.password", client, path, who, password'
    real = [*secrets.values(), "hunter22", "203.0.113.9", "bob@", "eve@", "swordfish"]
    for question in (("sql", f"select {fields} from logs"), ("replay", "-o", "csv", "--columns", fields)):
        shown, masked = run(*question, *extract).out, run(*question, *extract, *masking).out
        assert [value for value in real if value in shown] == real
        assert [value for value in real if value in masked] == []
    assert count(run, "client=203.0.113.9 status=200", *masking) == 1


@pytest.mark.parametrize(
    ("record", "extraction", "masked"),
    [
        ("ann typed swordfish, bob typed tuna", r"typed (?P<password>\w+)", "ann typed P, bob typed P"),
        ('{"msg":"typed \\u00e9t\\u00e9s"}', r"typed (?P<password>\w+)", '{"msg":"typed P"}'),
        ('{"n":12,"code":12,"m":112}', r"code~^(?P<password>\d+)$", '{"n":"P","code":"P","m":112}'),
        ("ann typed a@example.com:tuna", r"typed (?P<password>\S+)", "ann typed P"),
        (Record(START_MS, b"with tuna", {"login": "ann/tuna"}), r"h:login~/(?P<password>.+)", "with P"),
    ],
    ids=["text", "escaped in JSON", "a short number", "partly masked", "a header"],
)
def test_the_text_behind_a_masked_extracted_field_is_masked_too(on_file, record, extraction, masked):
    run = on_file(record)
    [line] = run("replay", "--json", "--mask", "--extract", extraction).objects
    assert re.sub(r"\[password:\w+\]", "P", line["content"]) == masked
    assert "tuna" not in json.dumps(line)
    [value] = top(run, "password", "--mask", "--extract", extraction)
    assert value in line["content"]


def test_a_chosen_extracted_field_keeps_its_neighbours_and_is_found_by_its_real_value(on_file):
    run = on_file("tenant initech took 30 ms", "tenant hooli took 5 ms")
    options = ("--extract", r"tenant (?P<tenant>\w+) took (?P<ms>\d+)", "--mask-field", "tenant")
    assert top(run, "ms", "-f", "tenant=initech", *options)["30"] == 1
    assert "initech" not in run("replay", *options).out


def test_a_record_is_withheld_if_its_extracted_secret_cannot_be_replaced(on_file):
    run = on_file("GET /login?who=ann%2Fsword%20fish", "GET /login")
    outcome = run("replay", "--mask", "--extract", "who~/(?P<password>.+)")
    assert ("sword" in outcome.out, outcome.out.count("GET /login")) == (False, 1)
    assert "Withheld the content of 1 record" in outcome.err


def test_a_field_can_be_masked_by_the_path_that_describe_shows(on_file):
    request = Request(Random(1), START_MS)
    run = on_file(
        otlp_log(request), '::1 - ann [11/Oct/2026:10:00:00 +0000] "GET /?user=bobby HTTP/1.1" 200 1'
    )
    masking = [f"--mask-field={path}" for path in ('."host.name"', ".body", ".scope.name", ".query_user")]
    real = [f'"{request.host}"', request.message, "shop.http", "bobby"]
    shown, masked = run("replay").out, run("replay", *masking).out
    assert [value for value in real if value in shown] == real
    assert [value for value in real if value in masked] == []
    assert request.path in masked
