import json

import pytest

from k2tui.model import Record
from tests.support import kinds_of_records as kinds

DEAD_LETTER = [f"k2kit-dlq-{name}" for name in ("error", "attempts", "source-timestamp-ms")]


def request(number):
    content = {
        "id": number,
        "msg": f"took {number} ms",
        "log": {"level": ("info", "warn")[number % 2]},
        "http": {
            "request": {"path": f"/orders/{number}"},
            "response": {"statusCode": (200, 500)[number % 2]},
        },
        "items": [{"type": "in a list"}],
        "user": {"status": f"too varied {number}"},
    }
    return Record(number, json.dumps(content).encode(), {"region": "ab"[number % 2], "k2kit-id": "x"})


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        (request, [".log.level", ".http.response.statusCode", ".http.request.path", ".msg"]),
        (lambda n: Record(n, b"level=%s user=%d msg=hi" % (b"ab"[n % 2 :][:1], n)), [".level", ".msg"]),
        (lambda n: Record(n, b'{"type":"x"}', {"v": str(n % 2), "ce-type": str(n % 3)}), ["h:ce-type"]),
        (lambda n: Record(n, b"", {"content-type": "a", "trace": str(n), "v": str(n % 2)}), ["h:v"]),
        (
            lambda n: Record(n, b'{"op":"u","before":{"state":"%d"},"after":{"state":"paid"}}' % (n % 2)),
            [".op", ".after.state"],
        ),
        (lambda n: Record(n, b'{"level":"rare"}' if n < 10 else b"{}"), []),
        (
            lambda n: Record(n, b"", dict.fromkeys(["type", *DEAD_LETTER[::-1]], "x")),
            [f"h:{x}" for x in DEAD_LETTER],
        ),
    ],
    ids=["nested", "logfmt", "a kind", "another header", "a change", "too rare", "dead letters"],
)
async def test_the_automatic_columns_say_what_a_record_is(view_of, record, expected):
    view = await view_of(list(map(record, range(1, 201))))
    assert list(map(str, view.columns)) == expected


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        (kinds.logpush, [".Event.Response.Status", ".ScriptName", ".Event.Request.URL"]),
        (kinds.otlp_log, [".severityText", '."http.status_code"', '."http.route"', ".body"]),
        (kinds.access_log, [".status", ".path"]),
        (kinds.change, [".op", ".after.state", ".source.table"]),
        (kinds.text_log, [".level"]),
        (lambda request: json.dumps({"a": {"id": request.id, "b": {"host": request.host}}}), [".a.b.host"]),
    ],
)
async def test_the_automatic_columns_tell_common_kinds_of_records_apart(view_of, kind, expected):
    view = await view_of(kinds.records(kind, per_minute=1))
    assert list(map(str, view.columns)) == expected
