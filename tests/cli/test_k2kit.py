"""What a script written for k2kit's command line relies on. Every test here starts the real command."""

import json
import signal
import subprocess

import pytest

from k2tui.units import now_ms

NOON_MS = 1_790_164_800_000  # 2026-09-23T12:00:00Z
MIDNIGHT_MS = NOON_MS + 43_200_000
RECORDS = [
    (NOON_MS, '{"city":"Malmö"}'.encode(), {"type": "order.created", "by": "web"}),
    (NOON_MS + 7, b"ok\xff\xfe\x00\x80", {}),
    (MIDNIGHT_MS - 1, b"two\nlines\x1b[2J\r", {"type": "order.paid", "by": "web"}),
    (MIDNIGHT_MS, b"Two", {"type": "order.paid", "by": "app\n"}),
]


@pytest.fixture
def orders(k2):
    return k2.add_stream("orders", RECORDS)


@pytest.fixture
def replay(run, orders):
    return lambda *args, **options: run("replay", "--stream", orders.id, *args, **options)


def stamps(command):
    assert command.status == 0, command
    return [each["timestamp_ms"] for each in command.objects]


def typing(command, data):
    command.process.stdin.write(data)
    command.process.stdin.flush()


def test_json_is_one_line_a_record_and_the_format_of_saved_files(replay, run, tmp_path):
    printed = replay("--json")
    assert (printed.status, printed.err, len(printed.lines)) == (0, "", 4)
    assert [list(each.items()) for each in printed.objects[:2]] == [
        [
            ("timestamp_ms", NOON_MS),
            ("headers", {"type": "order.created", "by": "web"}),
            ("content", '{"city":"Malmö"}'),
            ("encoding", "utf8"),
        ],
        [("timestamp_ms", NOON_MS + 7), ("headers", {}), ("content", "b2v//gCA"), ("encoding", "base64")],
    ]
    (tmp_path / "saved").write_bytes(printed.stdout)
    assert run("replay", "--file", "saved", "--json").stdout == printed.stdout


def test_a_text_line_is_the_time_and_the_content_with_controls_escaped(replay):
    assert replay(env={"TZ": "Asia/Tokyo"}).lines == [
        '2026-09-23T12:00:00.000Z  {"city":"Malmö"}',
        "2026-09-23T12:00:00.007Z  base64:b2v//gCA",
        r"2026-09-23T23:59:59.999Z  two\nlines\x1b[2J\r",
        "2026-09-24T00:00:00.000Z  Two",
    ]


def test_headers_go_between_them_and_limit_stops_it(replay):
    assert replay("--headers", "--limit", "2").lines == [
        '2026-09-23T12:00:00.000Z  type=order.created by=web  {"city":"Malmö"}',
        "2026-09-23T12:00:00.007Z  -  base64:b2v//gCA",
    ]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (("--grep", "two"), [MIDNIGHT_MS - 1]),
        (("--header", "type=order.paid", "--header", "by=web"), [MIDNIGHT_MS - 1]),
        (("--header", "type=order"), []),
        (("--grep", "wo", "--header", "type=order.paid", "-f", "-lines"), [MIDNIGHT_MS]),
        (("--since", "2026-09-24"), [MIDNIGHT_MS]),
        (("--since", "2026-09-23T14:00:00.007+02:00", "--until", "2026-09-23T23:59:59.999Z"), [NOON_MS + 7]),
    ],
)
def test_filters_and_times_choose_the_records(replay, options, expected):
    assert stamps(replay("--json", *options, env={"TZ": "Asia/Tokyo"})) == expected


def test_a_duration_counts_back_from_now(k2, run):
    ago = [now_ms() - 60_000 * minutes for minutes in (11_000, 10_000, 60, 20)]
    k2.add_stream("recent", [(stamp, b"", {}) for stamp in ago])
    assert stamps(run("replay", "-s", "recent", "--json", "--since", "7d", "--until", "30m")) == ago[1:3]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--since", "30"), "bare number"),
        (("--until", "2026-10-11T10:00"), "no zone"),
        (("--jsno",), "--json"),
    ],
)
def test_wrong_usage_exits_2_before_any_request(k2, replay, options, cause):
    refused = replay(*options)
    assert (refused.status, refused.out, k2.audit.requests.total()) == (2, "", 0)
    assert cause in refused.err


def test_a_failure_from_k2_exits_1_with_its_code_and_what_to_do(run, orders):
    failed = run("subs", "rm", "0" * 32, "-s", "orders")
    cause, advice = failed.err.splitlines()
    assert (failed.status, failed.out, cause) == (1, "", "K2 10215: Subscription not found")
    assert "k2tui subs ls" in advice


def test_tail_prints_only_new_matches_up_to_its_limit(spawn, orders):
    tail = spawn("tail", "--json", "--grep", "wo", "--limit", "2", env={"K2_STREAM_ID": orders.id})
    tail.wait_until(orders.names)
    orders.append([(stamp, b"two" if stamp % 2 else b"one", {}) for stamp in range(1, 7)])
    assert stamps(tail.finish()) == [1, 3]


def test_tail_since_replays_then_follows_and_a_signal_gives_128_plus_n(spawn, orders):
    tail = spawn("tail", "-s", "orders", "--since", "2026-09-24", "--headers")
    tail.wait_until(lambda: tail.lines)
    orders.append([(MIDNIGHT_MS + 1, b"new", {})])
    tail.wait_until(lambda: len(tail.lines) == 2)
    assert tail.signal(signal.SIGTERM).finish().status == 128 + signal.SIGTERM
    assert [line[26:] for line in tail.lines] == [r"type=order.paid by=app\n  Two", "-  new"]


@pytest.mark.parametrize("command", [("replay",), ("subs", "ls")])
def test_a_closed_pipe_is_success(spawn, orders, command):
    started = spawn(*command, "-s", "orders", stdout=subprocess.PIPE)
    started.process.stdout.close()
    assert (started.finish().status, started.err) == (0, "")


def test_subs_ls_has_k2kits_columns_first(run, orders):
    billing = orders.subscribe("billing")
    heading, row = map(str.split, run("subs", "ls", "-s", "orders").lines)
    assert heading[:4] == ["NAME", "ID", "START_AT", "CREATED_AT"]
    assert row[:3] == ["billing", billing.id, "earliest"]
    assert json.loads(run("subs", "ls", "-s", "orders", "--json").out)["created_at"] == row[3]


def test_every_ls_prints_one_json_object_a_line(k2, run, orders):
    k2.add_stream("payments")
    orders.subscribe("billing")
    assert run("subs", "create", "audit", "--start", "latest", "-s", "orders").status == 0
    listed = run("subs", "ls", "-s", "orders", "--json").objects
    assert [(each["name"], each["start_at"]["type"]) for each in listed] == [
        ("billing", "earliest"),
        ("audit", "latest"),
    ]
    assert [each["name"] for each in run("streams", "ls", "--json").objects] == ["orders", "payments"]


def test_without_a_terminal_nothing_lasting_is_deleted_without_yes(k2, run, orders):
    for name in ("billing", "Test-a", "test-b", "a-test-"):
        orders.subscribe(name)
    assert run("subs", "rm", orders.subscription("billing").id, "-s", "orders", "--yes").status == 0
    assert run("subs", "rm", "--prefix", "TEST-", "-s", "orders", stdin="y\n").status == 2
    assert run("streams", "rm", "orders", stdin="orders\n").status == 2
    assert k2.streams["orders"].names() == ["Test-a", "test-b", "a-test-"]
    assert run("subs", "rm", "--prefix", "TEST-", "-s", "orders", "--yes").status == 0
    assert orders.names() == ["a-test-"]


def test_produce_sends_after_a_pause_and_on_ctrl_c(k2, spawn):
    stream = k2.add_stream("typed")
    produce = spawn("produce", "-s", "typed", stdin=subprocess.PIPE)
    typing(produce, b"first\n")
    produce.wait_until(stream.records)
    # More than a pipe holds, so the lines have been read by the time that the write returns.
    typing(produce, b"second\nthird\n" + b" " * 900_000)
    assert produce.signal(signal.SIGINT).finish().status == 130
    assert [content for _, content, _ in stream.records()] == [b"first", b"second", b"third"]
    assert "Stored: 3 records, line 1 to line 3" in produce.err


def test_produce_sends_when_about_4_mb_is_waiting(k2, spawn):
    stream, hold = k2.add_stream("busy"), k2.hold("produce")
    produce = spawn("produce", "-s", "busy", stdin=(b"x" * 99_999 + b"\n") * 60)
    produce.wait_until(hold.reached.is_set)
    assert 0 < len(stream.records()) <= 40
    hold.release()
    assert (produce.finish().status, len(stream.records())) == (0, 60)


def test_produce_raw_sends_the_input_as_one_record(k2, run):
    stream, data = k2.add_stream("images"), b"\xef\xbb\xbf\r\n\n" + bytes(range(256)) + b"\n"
    assert run("produce", "-s", "images", "--raw", stdin=data).status == 0
    assert [content for _, content, _ in stream.records()] == [data]
