"""`k2tui produce`: what is stored, and what the user is told when not all of it is."""

import gzip
import json
import os
import re
import signal
import subprocess
import sys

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
