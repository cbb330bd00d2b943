"""Everything that `facts` promises can be found in the demo's records."""

import gzip
import json
from collections import Counter, defaultdict
from statistics import median

import pytest
from msgspec import msgpack

from k2tui.demo import facts
from k2tui.demo.orders import Orders
from k2tui.demo.story import Story
from k2tui.emulator import LocalK2

NOW = 1_791_712_800_000
MINUTE, DAY = 60_000, 86_400_000


def told(scale, now=NOW):
    k2 = LocalK2(clock=lambda: now)
    Story(k2, scale)
    return k2.streams


@pytest.fixture(scope="module", params=[0.02, 1], ids=["thinned", "whole"])
def streams(request):
    return told(request.param)


@pytest.fixture(scope="module")
def orders(streams):
    """The last 50,000 records, which hold every incident."""
    stream = streams[facts.ORDERS]
    return stream.records(stream.log.end - 50_000)


def test_there_is_a_week_of_over_200_000_orders():
    week = Orders(NOW, 1)
    assert sum(len(week.ids(period)) for period in week.history) > 200_000
    assert 0 <= week.records(week.history[0])[0][0] - (NOW - 7 * DAY) < MINUTE


def test_history_is_in_order_and_ends_when_the_demo_starts(orders):
    times = [timestamp for timestamp, _, _ in orders]
    assert times == sorted(times)
    assert NOW - 5 * MINUTE < times[-1] <= NOW
    assert len({headers["k2kit-id"] for _, _, headers in orders}) == len(orders)


def test_the_order_has_its_events_in_the_last_two_hours(orders):
    found = [record for record in orders if str(facts.ORDER_ID).encode() in record[1]]
    assert tuple(headers["event-type"] for _, _, headers in found) == facts.ORDER_EVENTS
    assert {json.loads(content)["order_id"] for _, content, _ in found} == {facts.ORDER_ID}
    assert found[0][0] >= NOW - facts.ORDER_MINUTES_AGO * MINUTE


def test_one_version_causes_the_spike(orders):
    since, until = (NOW - minutes * MINUTE for minutes in facts.SPIKE_MINUTES_AGO)
    during = [headers for timestamp, _, headers in orders if since <= timestamp < until]
    failed = [headers for headers in during if headers["event-type"] == "payment.failed"]

    def on_bad_version(records):
        return sum(headers[facts.VERSION_HEADER] == facts.BAD_VERSION for headers in records)

    assert on_bad_version(failed) / len(failed) > 0.95
    assert on_bad_version(during) / len(during) < 0.3
    assert on_bad_version(headers for _, _, headers in orders) == on_bad_version(during)
    assert len(failed) > 2 * sum(h["event-type"] == "payment.failed" for t, _, h in orders if t >= until)


def is_json(content):
    try:
        json.loads(content, parse_constant=int)
    except ValueError:
        return False
    return True


def test_the_only_malformed_record_lies_just_past_the_stuck_consumer(streams, orders):
    assert [content for _, content, _ in orders if not is_json(content)] == [facts.POISON]
    unacked = orders[-streams[facts.ORDERS].lag(facts.STUCK_CONSUMER) :]
    assert unacked[facts.RECORDS_BEFORE_POISON][1] == facts.POISON


def test_each_dead_letter_is_a_record_of_orders_with_its_cause(streams, orders):
    by_id = {headers["k2kit-id"]: (timestamp, content) for timestamp, content, headers in orders}
    letters = streams[facts.DEAD_LETTERS].records()
    for _, content, headers in letters:
        assert by_id[headers["k2kit-id"]] == (int(headers["k2kit-dlq-source-timestamp-ms"]), content)
    errors = Counter(headers["k2kit-dlq-error"] for _, _, headers in letters)
    assert errors.most_common(1)[0][0].startswith(facts.TIMEOUT_ERROR)
    for cause in (facts.UNKNOWN_SKU_ERROR, facts.NO_POSTCODE_ERROR):
        assert any(error.startswith(cause) for error in errors)


def parsed(records):
    return [(timestamp, json.loads(content)) for timestamp, content, _ in records]


@pytest.fixture(scope="module")
def charges(streams):
    """By order, the status of each attempt in the last 20,000, which reach back past `orders`' own."""
    stream, found = streams[facts.PAYMENTS], defaultdict(list)
    for _, payment in parsed(stream.records(stream.log.end - 20_000)):
        found[payment["order"]["id"]].append(payment["status"])
    return found


def test_one_customer_is_charged_twice_and_the_receipt_is_dead_lettered(streams, orders, charges):
    assert [order for order in charges if charges[order].count("succeeded") != 1] == [
        facts.DOUBLE_CHARGED_ORDER
    ]
    [(at, created)] = parsed(
        record for record in orders if facts.DOUBLE_CHARGED_CUSTOMER.encode() in record[1]
    )
    assert (created["order_id"], at > NOW - 120 * MINUTE) == (facts.DOUBLE_CHARGED_ORDER, True)
    letters = streams[facts.EMAIL_DEAD_LETTERS].records()
    [(_, receipt, headers)] = [
        each for each in letters if each[2]["k2kit-dlq-error"] != facts.BAD_ADDRESS_ERROR
    ]
    assert headers["k2kit-dlq-error"] == facts.TWO_CHARGES_ERROR
    assert json.loads(receipt)["subject"].endswith(f"order {facts.DOUBLE_CHARGED_ORDER}")
    emails = streams[facts.EMAILS]
    assert receipt in [content for _, content, _ in emails.records(emails.log.end - 4000)]


def test_the_unpaid_orders_are_in_no_payment_and_were_not_shipped(orders, charges):
    events = defaultdict(list)
    for _, content, headers in orders:
        events[json.loads(content)["order_id"]].append(headers["event-type"])
    unpaid = {order: kinds for order, kinds in events.items() if order not in charges}
    assert unpaid == {order: ["order.created"] for order in facts.UNPAID_ORDERS}


def test_one_path_is_slow_for_an_hour_and_one_deployment_fails():
    logs = parsed(told(0.02)[facts.HTTP_LOGS].records())
    since, until = (NOW - minutes * MINUTE for minutes in facts.SLOW_MINUTES_AGO)
    latencies = defaultdict(list)
    for at, line in logs:
        latencies[line["request"]["path"], since <= at < until].append(line["latency_ms"])
    rose = {
        path for path, _ in latencies if median(latencies[path, True]) > 2 * median(latencies[path, False])
    }
    assert rose == {facts.SLOW_PATH}

    def share(lines):
        return sum(line["service"] == culprit for line in lines) / len(lines)

    culprit = {"version": facts.FAILING_VERSION, "region": facts.FAILING_REGION}
    assert share([line for _, line in logs if line["response"]["status"] >= 500]) > 0.85
    assert share([line for _, line in logs]) < 0.12


def test_the_stuck_consumer_is_the_only_real_one_that_is_behind(streams):
    behind = [name for stream in streams.values() for name in stream.names() if stream.lag(name)]
    assert [name for name in behind if not name.startswith("k2kit-")] == [facts.STUCK_CONSUMER]


def test_the_full_stream_is_mostly_old_leaks(streams):
    stream = streams[facts.FULL_STREAM]
    kept = {*facts.FULL_STREAM_CONSUMERS, facts.COLLEAGUES_TAIL, *facts.RECENT_LEAKS}
    leaks = [found for found in stream.oldest_first() if found.name not in kept]
    assert (len(stream.names()), len(leaks)) == (100, facts.ABANDONED)
    for leak in leaks:
        assert leak.name.startswith(("k2kit-tail-", "k2kit-replay-"))
        assert leak.created_ms < NOW - DAY
        assert stream.lag(leak.name) > 0
    assert all(stream.subscription(name).created_ms > NOW - DAY for name in facts.RECENT_LEAKS)


def test_the_other_streams_show_other_formats():
    streams = told(0.02)
    assert streams[facts.PUBLIC_STREAM].settings["http"]["authentication"] is False
    assert all(json.loads(gzip.decompress(content)) for _, content, _ in streams[facts.GZIP_STREAM].records())
    readings = {
        headers["content-type"]: content for _, content, headers in streams[facts.BINARY_STREAM].records()
    }
    assert "bean_celsius" in msgpack.decode(readings["application/msgpack"])
    assert readings["application/octet-stream"].startswith(b"\xc0\xfe")


def test_it_is_the_same_every_time():
    def everything():
        return [
            (stream.id, stream.records(), list(map(vars, stream.oldest_first())))
            for stream in told(0.005).values()
        ]

    assert everything() == everything()
