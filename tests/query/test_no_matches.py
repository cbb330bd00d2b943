"""Why a filter matched nothing."""

import json

import pytest

from k2tui.capture import Block
from k2tui.filters import compile_filter, parse
from k2tui.model import Decoding, Record
from k2tui.query import MatchedBlock
from k2tui.query.no_matches import SampleSearched, why_no_matches
from tests.filters.matching import NOW

BODIES = [
    {
        "status": "failed",
        "level": "ERROR",
        "response": {"code": 503},
        "msg": "Gateway timeout",
        "took": "2.5s",
    },
    {
        "status": "paid",
        "level": "WARN",
        "response": {"code": 200},
        "pr": {"state": "open"},
        "orderId": 481520,
    },
    {"status": "paid", "level": "INFO", "url": "/find?id=68c1", "payload": '{"user":"bob"}', "wait": 1800},
    {"items": [{"sku": "A", "qty": 1}]},
]
RECORDS = [
    Record(NOW + row, json.dumps(each).encode(), {"event-type": "order.paid"})
    for row, each in enumerate(BODIES)
]


def matches(text, records=RECORDS):
    block = Block(records)
    block.stream = "orders"
    return block, compile_filter(parse(text, now_ms=NOW), Decoding())(block).rows


def why(text, records=RECORDS):
    block, rows = matches(text, records)
    assert not rows
    return why_no_matches(parse(text, now_ms=NOW), SampleSearched().answer([MatchedBlock(block, rows)]))


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("staus=failed", "status=failed"),
        ("status:failed", "status=failed"),
        ("status=faild", "status=failed"),
        ("level=WARN,ERROR", "level in (WARN, ERROR)"),
        ("code>=500", ".response.code>=500"),
        ("code=5xx", ".response.code>=500 .response.code<600"),
        ("msg=timeout", "msg~timeout"),
        ("WARN|ERROR", "WARN or ERROR"),
        ("level=WARN|ERROR", "level in (WARN, ERROR)"),
        ("level=[warn,error]", "level in (WARN, ERROR)"),
        ("levl in (WARN, ERROR)", "level in (WARN, ERROR)"),
        ("level=WARN level=ERROR", "level in (WARN, ERROR)"),
        ("pr.state=opn", "pr.state=open"),
        ("staus:faild", "status=failed"),
        ("status:refunded", "status=refunded"),
        ("code:>=500 level=error -healthcheck", ".response.code>=500 level=ERROR -healthcheck"),
        ("event_type=order.paid", "event-type=order.paid"),
        ("order_id=481520", "orderId=481520"),
        ('orderId="481520"', "orderId=481520"),
        ("response.code=500..599", "response.code>=500 response.code<=599"),
        ("status=ERROR", "level=ERROR"),
        ("id=68c1", '"id=68c1"'),
        ("took>500", "took>500ms"),
        ("wait>1.5s", "wait>1500"),
        ("Timeout", "timeout"),
        ("timout", "timeout"),
        ("gate*out", "/gate.*out/"),
        ("gate.*out", "/gate.*out/"),
        ("msg=/time.ut/", "msg~/time.ut/"),
        ('"status":"failed"', 'status="failed"'),
        ('{"status":"failed"}', 'status="failed"'),
        ("status: failed", "status=failed"),
        ("@status:failed", "status=failed"),
        ("response.code:[500 TO 599]", "response.code>=500 response.code<=599"),
        ('select(.status=="failed")', '.status=="failed"'),
        ("where msg like %timeout%", "msg=*timeout*"),
        ("msg contains timeout", "msg~timeout"),
    ],
)
def test_the_filter_that_was_meant_is_offered(text, meant):
    assert why(text)[-1] == f"Did you mean: {meant}"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("zebra=1", "Nothing named zebra was seen."),
        ("orderId=481521", "orderId is only ever 481520."),
        ("status=refunded", "status is only ever paid, failed."),
        ("status=paid level=ERROR", "Each term matches some records, but no record matches them all."),
        (
            "payload.user=bob",
            "user is inside the string .payload. Press b on that, or add --decode-field .payload",
        ),
        (".items[](sku=A qty>2)", "No element matches qty>2."),
        (
            "since:2026-10-12",
            "The newest record is from 2026-10-11T10:00:00.003Z, which is before 2026-10-12",
        ),
        ("paid until:1h", "The oldest record is from 2026-10-11T10:00:00.000Z"),
        (f"failed since:{NOW + 1}", "It has matches, but not in these times."),
        ("stream:order", "No record is from a stream named order. There are: orders."),
        ("is:marked", "No record is marked."),
    ],
)
def test_with_no_good_guess_it_says_what_there_is(text, words):
    (only,) = why(text)
    assert only.startswith(words)


def test_content_that_is_not_decoded_is_named():
    assert why("city=Porto", [Record(NOW, b"\0\x08\x01")])[0].startswith("The content is binary")


def test_a_word_that_is_simply_absent_gets_no_guess():
    assert why("zebra") == why("12:30") == why("ord_481521") == []
