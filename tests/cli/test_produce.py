"""`k2tui produce`: what is stored, and what the user is told when not all of it is."""

import gzip
import json
import lzma
import os
import re
import shlex
import signal
import subprocess
import sys
import zlib
from itertools import count

import pytest

from tests.support.waiting import wait_until

PRODUCE = ("produce", "-s", "orders")
BIG_LINES = b"".join(b"%02d%s\n" % (number, b"x" * 899_998) for number in range(1, 13))  # four to a request


def contents(stream):
    return [content for _, content, _ in stream.records()]


def headers(stream):
    return [each for _, _, each in stream.records()]


def saved(*records):
    lines = ({"timestamp_ms": 1, "headers": {}, "content": "", "encoding": "utf8"} | r for r in records)
    return "".join(json.dumps(line) + "\n" for line in lines).encode()


@pytest.fixture(autouse=True)
def _no_timing(k2, monkeypatch):
    """So that a stalled machine does not change which records share a request."""
    k2.switches.write_rate = 0
    monkeypatch.setattr("k2tui.cli.produce.LONGEST_WAIT_S", 600)


@pytest.mark.parametrize(
    "text",
    [b"a\n b \xff\n", b"a\r\n b \xff\r\n", b"\xef\xbb\xbfa\n b \xff", b"\na\n\n \t\r\n b \xff\n\n"],
    ids=["clean", "crlf", "bom-and-no-last-line-end", "blank-lines"],
)
def test_lines_as_people_save_them_are_the_same_records(call, orders, text):
    result = call(*PRODUCE, stdin=text)
    assert (result.status, result.out) == (0, "")
    assert contents(orders) == [b"a", b" b \xff"]
    assert ("skipped 4 blank lines" in result.err) == text.startswith(b"\n")


@pytest.mark.parametrize(("text", "cause"), [("a\nb\n".encode("utf-16"), "UTF-16"), (b"a\rb\r", "CR alone")])
def test_text_that_would_be_misread_is_refused(call, orders, text, cause):
    result = call(*PRODUCE, stdin=text)
    assert (result.status, contents(orders)) == (1, [])
    assert cause in result.err


def test_no_input_sends_no_request(k2, call, orders):
    assert call(*PRODUCE).err == "Sent 0 records to orders.\n"
    assert k2.audit.requests["produce"] == 0


def test_each_record_gets_the_headers_and_an_id_of_its_own(call, orders):
    call(*PRODUCE, "--header", "kind=a=b", "--header", "Empty=", stdin="same\nsame\n")
    call(*PRODUCE, "--no-id", stdin="bare\n")
    first, second, bare = headers(orders)
    assert first.pop("k2kit-id") != second.pop("k2kit-id")
    assert first == second == {"kind": "a=b", "Empty": ""}
    assert bare == {}


def test_gzip_compresses_the_request_and_not_the_record(k2, call, orders):
    call(*PRODUCE, "--gzip", stdin="plain\n")
    assert k2.audit.calls_to("produce")[0].headers["content-encoding"] == "gzip"
    assert contents(orders) == [b"plain"]


def test_many_lines_are_packed_into_few_requests_in_order(k2, call, orders):
    lines = [b"%d" % number for number in range(110_000)]
    call(*PRODUCE, "--no-id", stdin=b"\r\n".join(lines))
    assert contents(orders) == lines
    assert k2.audit.requests["produce"] == 3


def test_the_largest_record_goes_without_an_id(call, orders):
    assert call(*PRODUCE, stdin=b"small\n" + b"x" * 999_986).status == 0
    assert [list(each) for each in headers(orders)] == [["k2kit-id"], []]


@pytest.mark.parametrize("size", [999_987, 3_000_000])
def test_a_line_past_the_limit_is_named_and_those_before_it_are_stored(call, orders, size):
    result = call(*PRODUCE, stdin=b"one\n\ntwo\n" + b"x" * size + b"\nafter\n")
    assert result.status == 1
    assert result.err.startswith("Line 4 cannot be sent.")
    assert "1,000,000" in result.err
    assert result.err.endswith("Stored: 2 records, line 1 to line 3\nNot sent: all from line 4 on\n")
    assert contents(orders) == [b"one", b"two"]


@pytest.mark.parametrize(
    ("pairs", "cause"),
    [
        ([f"h{number}=v" for number in range(33)], "33 headers"),
        (["é" * 129 + "=v"], "256 bytes"),
        (["h=" + "v" * 8193], "8,192 bytes"),
        ([f"h{number}=" + "v" * 8192 for number in range(8)], "65,536"),
    ],
)
def test_headers_past_a_limit_are_refused_before_any_request(k2, call, pairs, cause):
    result = call(*PRODUCE, *(f"--header={pair}" for pair in pairs), stdin="x\n")
    assert (result.status, k2.audit.requests.total()) == (2, 0)
    assert cause in result.err


def test_raw_input_past_the_limit_is_refused(call, orders):
    result = call(*PRODUCE, "--raw", stdin=b"x" * 2_000_000)
    assert (result.status, contents(orders)) == (1, [])
    assert "1,000,000" in result.err


def test_a_retryable_refusal_is_retried_with_the_same_ids(k2, call, orders):
    k2.script("produce", 10211, 10211)
    assert call(*PRODUCE, stdin="a\nb\n").status == 0
    assert contents(orders) == [b"a", b"b"]
    assert len({each.body for each in k2.audit.calls_to("produce")}) == 1


@pytest.mark.parametrize(("fault", "stored"), [(10212, 8), ("lost", 8), ("html", 4), (10213, 4)])
def test_an_unknown_outcome_stops_it_with_an_exact_account(k2, call, orders, fault, stored):
    k2.script("produce", None, fault)
    result = call(*PRODUCE, stdin=BIG_LINES)
    assert result.status == 1
    assert result.err.splitlines()[-3:] == [
        "Stored: 4 records, line 1 to line 4",
        "May be stored: 4 records, line 5 to line 8",
        "Not sent: all from line 9 on",
    ]
    assert (len(orders.records()), k2.audit.requests["produce"]) == (stored, 2)


def test_a_plain_refusal_leaves_nothing_in_doubt(k2, call, orders):
    result = call(*PRODUCE, stdin="a\n", env=k2.env(k2.token_for("read")))
    assert "K2 Produce" in result.err
    assert result.err.endswith("Stored: nothing\nNot sent: all from line 1 on\n")


def test_ctrl_c_waits_for_the_request_in_flight_and_a_second_does_not(k2, spawn, orders):
    hold = k2.hold("produce")
    command = spawn(*PRODUCE, stdin=subprocess.PIPE)
    command.process.stdin.write(b"a\n")
    command.process.stdin.flush()
    command.wait_until(hold.reached.is_set)
    wait_until(lambda: "Interrupted" in command.signal(signal.SIGINT).err)
    hold.release()
    assert "Stored: nothing\nMay be stored: 1 record, line 1\n" in command.finish().err


@pytest.mark.parametrize("by_name", [True, False])
def test_with_the_http_input_off_it_gives_a_command_that_turns_it_on(k2, call, by_name):
    stream = k2.add_stream("orders", http={"enabled": False})
    where = ("-s", "orders") if by_name else ("-s", stream.id, "--endpoint", k2.endpoint(stream))
    refused = call("produce", *where, stdin="x\n")
    assert refused.status == 1
    assert "HTTP input" in refused.err
    assert call(*re.search(r"k2tui (streams update .*)", refused.err)[1].split()).status == 0
    assert stream.settings["http"]["authentication"] is True
    assert call("produce", *where, stdin="x\n").status == 0
    assert contents(stream) == [b"x"]


def test_a_public_stream_needs_no_token(k2, call):
    stream = k2.add_stream("clicks", http={"enabled": True, "authentication": False})
    call("produce", "--endpoint", k2.endpoint(stream), stdin="x\n", env={"CLOUDFLARE_API_TOKEN": None})
    assert contents(stream) == [b"x"]


def test_saved_records_keep_their_bytes_and_headers_but_not_their_ids(call, orders, tmp_path):
    crowded = {f"h{number}": "v" for number in range(32)}
    records = saved(
        {"content": "/wA=", "encoding": "base64", "headers": {"k2kit-id": "old", "": "é"}},
        {"content": "two\nlines\r\n"},
        {"headers": crowded},
    )
    (tmp_path / "saved.gz").write_bytes(
        gzip.compress(b"\xef\xbb\xbf" + records.replace(b"}\n", b"}\r\n\r\n"))
    )
    assert call(*PRODUCE, "--file", "saved.gz").status == 0
    assert contents(orders) == [b"\xff\0", b"two\nlines\r\n", b""]
    first, second, third = headers(orders)
    assert len({"old", first.pop("k2kit-id"), second.pop("k2kit-id")}) == 3
    assert (first, second, third) == ({"": "é"}, {}, crowded)


@pytest.mark.parametrize("content", ["small", "x" * 999_000], ids=["by-the-batch", "one-by-one"])
def test_saved_ids_are_replaced_kept_or_dropped(call, orders, content):
    line = saved({"content": content, "headers": {"k2kit-id": "old", "note": "n" * 500}})
    for option in ("--gzip", "--keep-ids", "--no-id"):
        call(*PRODUCE, "--file", "-", option, stdin=line)
    new, kept, dropped = (each.get("k2kit-id") for each in headers(orders))
    assert (len(new), kept, dropped) == (32, "old", None)


@pytest.mark.parametrize(
    "bad", [b'{"content":\n', saved({"headers": {"h": "v" * 9000}})], ids=["cut", "large"]
)
def test_a_file_with_a_bad_line_sends_nothing(call, orders, tmp_path, bad):
    (tmp_path / "saved").write_bytes(saved({}, {}) + bad + saved({}))
    result = call(*PRODUCE, "--file", "saved")
    assert (result.status, contents(orders)) == (1, [])
    assert "line 3" in result.err.lower()
    assert "Nothing was sent." in result.err


@pytest.mark.skipif(sys.platform == "win32", reason="its pipes always block")
def test_a_pipe_that_another_program_made_non_blocking_is_read_to_its_end(spawn, orders):
    def unblock():
        os.set_blocking(0, False)

    command = spawn("produce", "-s", "orders", stdin=subprocess.PIPE, preexec_fn=unblock)
    command.process.stdin.write(b"one\n")
    command.process.stdin.flush()
    command.wait_until(orders.records)
    command.process.stdin.write(b"two\n")
    command.process.stdin.close()
    command.finish()
    assert (command.status, [content for _, content, _ in orders.records()]) == (0, [b"one", b"two"])


ORDER = {"id": 1, "items": [{"sku": "A"}], "note": "привет"}
TEXT = "first line\nsecond line\n" * 3


@pytest.mark.parametrize(
    ("given", "advice"),
    [
        (json.dumps(ORDER, indent=2), "jq -c ."),
        ("\ufeff\r\n" + json.dumps([ORDER] * 900, indent=1).replace("\n", "\r\n"), "jq -c ."),
        (f"// exported today\n{json.dumps(ORDER, indent=4)}", "jq -c ."),
        ('{"id": 1,\n "items": []}\n', "jq -c ."),
        ('[{"id":1},\n{"id":2}]', "jq -c '.[]'"),
        (gzip.compress(TEXT.encode()), "Unpack"),
        (zlib.compress(TEXT.encode()), "Unpack"),
        (lzma.compress(TEXT.encode()), "Unpack"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "--raw"),
        (TEXT.encode("utf-16-le"), "iconv -f UTF-16LE"),
        ('{"id":1}'.encode("utf-16-be"), "iconv -f UTF-16BE"),
        ("привет\nмир\n".encode("utf-16-le"), "iconv -f UTF-16LE"),
        (TEXT.encode("utf-32"), "iconv -f UTF-32"),
        (saved({"content": "a"}, {"content": "b"}), "--file"),
        ('{"time":"2026-10-11T10:00:00Z","stream":"a","headers":{},"content":{"id":1}}\n', "--json"),
    ],
    ids=count(),
)
def test_what_is_not_one_record_a_line_is_refused_unless_forced(k2, call, orders, given, advice):
    refused = call(*PRODUCE, stdin=given)
    assert (refused.status, k2.audit.requests["produce"]) == (1, 0)
    assert advice in refused.err
    assert "--force" in refused.err
    assert call(*PRODUCE, "--force", stdin=given).status == 0
    assert contents(orders)


@pytest.mark.parametrize(
    "lines",
    [
        [b'{"id":1,'],
        [b'{"broken":', b'{"id":2}', b'{"id":3}', b'{"id":4}'],
        [b'{"broken":', b'{"id":2}', b'{"id":3}'],
        [b"[INFO] started", b"{", b"}"],
        [b'[{"id":1},{"id":2}]', b"[]"],
        [b'{"timestamp_ms":1,"content":"hello"}'],
        [b"caf\xe9 \x1b[31mred\x1b[0m", b"a\tb"],
        [b"a\0b"],
    ],
    ids=count(),
)
def test_lines_that_only_resemble_a_mistake_are_sent(call, orders, lines):
    assert call(*PRODUCE, stdin=b"\n".join(lines) + b"\n").status == 0
    assert contents(orders) == lines


def test_indented_json_after_compact_json_stops_it_before_the_first_fragment(call, orders):
    result = call(*PRODUCE, stdin='{"id":0}\n' * 200 + json.dumps(ORDER, indent=2))
    assert (result.status, contents(orders)) == (1, [b'{"id":0}'] * 200)
    assert result.err.startswith("From line 201 on")


def test_empty_raw_input_sends_nothing_unless_forced(call, orders):
    assert "nothing was sent" in call(*PRODUCE, "--raw").err
    assert contents(orders) == []
    call(*PRODUCE, "--raw", "--force")
    assert contents(orders) == [b""]


@pytest.mark.parametrize(
    "pairs", [["content-type: text/plain; charset=utf-8"], ["link:https://a/?b=c"], ["a = b"], ["a=1", "a=2"]]
)
def test_a_header_that_cannot_be_what_was_meant_is_refused(k2, call, pairs):
    result = call(*PRODUCE, *(f"--header={pair}" for pair in pairs), stdin="x\n")
    assert (result.status, k2.audit.requests.total()) == (2, 0)


def test_a_colon_in_a_name_and_a_repeat_of_the_same_value_are_fine(call, orders):
    call(*PRODUCE, "--no-id", "--header", "ce:type=a: b", "--header", "ce:type=a: b", stdin="x\n")
    assert headers(orders) == [{"ce:type": "a: b"}]


@pytest.mark.parametrize("content", ["small", "x" * 999_000], ids=["by-the-batch", "one-by-one"])
def test_saved_copies_that_share_an_id_share_the_new_one(call, orders, content):
    copy, other = ({"content": content, "headers": {"k2kit-id": old, "n": "n" * 300}} for old in "AB")
    for _ in range(2):
        call(*PRODUCE, "--file", "-", stdin=saved(copy, other, copy))
    ids = [each["k2kit-id"] for each in headers(orders)]
    assert (ids[0], ids[3]) == (ids[2], ids[5])
    assert len({"A", "B", *ids}) == 6


@pytest.mark.skipif(sys.platform == "win32", reason="it has no process groups")
def test_ctrl_c_on_a_pipeline_never_sends_the_half_line_that_it_leaves(spawn, orders):
    writer = subprocess.Popen(
        ["sh", "-c", "printf 'whole\\nhal'; exec sleep 60"], stdout=subprocess.PIPE, process_group=0
    )
    with writer:
        command = spawn(
            *PRODUCE, process_group=writer.pid, preexec_fn=lambda: os.dup2(writer.stdout.fileno(), 0)
        )
        command.wait_until(orders.records)
        os.killpg(writer.pid, signal.SIGINT)
        assert (command.finish().status, contents(orders)) == (130, [b"whole"])
    assert "unfinished line, which was not sent" in command.err
    assert command.err.endswith("Not sent: all from line 2 on\n")


def test_the_rate_spaces_the_requests_and_ctrl_c_does_not_wait_for_the_rest(spawn, orders):
    command = spawn(*PRODUCE, "--rate", "2", "--json", stdin="x\n" * 1000)
    command.wait_until(lambda: len(orders.records()) > 2)
    assert command.signal(signal.SIGINT).finish().status == 130
    stamps = [stamp for stamp, _, _ in orders.records()]
    assert stamps[2] - stamps[0] > 500
    sent = {"stored": len(stamps), "in_doubt": 0, "in_doubt_from": None, "not_sent_from": len(stamps) + 1}
    assert command.objects == [{"stream": "orders", **sent}]


@pytest.mark.parametrize(("fault", "found"), [(10212, "1\n"), (10213, "0\n")])
def test_the_command_that_it_advises_tells_whether_the_doubtful_lines_are_stored(
    k2, call, orders, fault, found
):
    call(*PRODUCE, stdin="same\n")
    k2.script("produce", fault)
    advice = call(*PRODUCE, stdin="same\nsame\n").err
    assert call(*shlex.split(re.search(r"sleep 60; k2tui (.*)", advice)[1])).out == found
